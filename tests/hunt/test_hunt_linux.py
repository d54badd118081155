"""`backwalk hunt` on Debian's kernel, with the modules in tests/guests/racy."""

import json
import re

import pytest

from rig.command import backwalk, output_of
from rig.racy import BUGS, DATA_RACES, FAILED, HANGS, PASSED, STARTS, built_racy, is_guilty

pytestmark = pytest.mark.long

TEXTS = ["--from-console", STARTS, "--pass", PASSED, *(f"--fail={text}" for text in FAILED)]


@pytest.fixture(scope="module")
def racy(debian, tmp_path_factory):
    return built_racy(debian, tmp_path_factory.mktemp("racy"))


def hunt(path, machine, runs, *more):
    return backwalk("hunt", "-o", path, *TEXTS, *more, "--seed", 1, "--runs", runs, "--", *machine)


@pytest.mark.parametrize("module", BUGS)
def test_the_bug_is_found_and_a_stall_is_in_its_module(racy, tmp_path, module):
    done = hunt(tmp_path / "bug.db", racy.machine(module), runs=3000)
    assert done.returncode == 1, done.stderr
    assert ("failed: the guest hung" in done.stderr) == (module in HANGS)
    assert 1 <= len(re.findall(r"^stall-\d+:", done.stdout, re.MULTILINE)) <= 3
    assert re.search(rf"\b{module}\.c:\d+", done.stdout), done.stdout
    assert output_of("verify", tmp_path / "bug.db").startswith("ok")
    if module in DATA_RACES:
        races = json.loads(output_of("races", tmp_path / "bug.db", racy.vmlinux, "--json"))
        assert any(is_guilty(race, module) for race in races[:3])


@pytest.mark.parametrize("module", BUGS)
def test_the_fixed_twin_survives_with_no_word_from_a_watchdog(racy, tmp_path, module):
    machine = [word.replace("quiet", "loglevel=5") for word in racy.machine(f"{module}_fixed")]
    complaints = [f"--fail={text}" for text in ("WARNING", "stall", "lockup", "unstable")]
    done = hunt(tmp_path / "bug.db", machine, 1000, *complaints)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1,000 runs passed" in done.stderr
