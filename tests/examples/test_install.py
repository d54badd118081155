"""The package, installed outside the checkout, and the demo that it runs."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from rig.checkout import copy_of_checkout, run, succeed
from rig.command import ROOT, backwalk
from rig.debugger import backwalk_gdb
from rig.kernels import Run


@pytest.fixture
def repository(tmp_path):
    """The working tree's files, and nothing built, as a repository of their own."""
    folder = copy_of_checkout(tmp_path / "source")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All files"]):
        succeed("git", *command, cwd=folder)
    return folder


@pytest.mark.long
def test_the_demo_runs_from_a_package_that_pip_built_from_git(repository, tmp_path):
    requirement = f"git+{repository.as_uri()}"
    succeed(sys.executable, "-m", "venv", tmp_path / "venv")
    succeed(tmp_path / "venv/bin/pip", "install", requirement)
    shutil.rmtree(repository)
    no_cache = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PATH": "/nowhere"}
    story = succeed(tmp_path / "venv/bin/backwalk", "demo", cwd=tmp_path, env=no_cache)
    assert re.search(r"write_back\+0x\w+ cleared D and did not flush the TLB", story)


def test_a_missing_build_dependency_is_named_with_its_package(repository, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name != "ninja":
            (tmp_path / "bin" / program.name).symlink_to(program)
    lacking = os.environ | {"PATH": str(tmp_path / "bin"), "PKG_CONFIG_LIBDIR": str(tmp_path)}
    done = run(sys.executable, "setup.py", "build", cwd=repository, env=lacking)
    assert done.returncode
    assert re.search(r"sudo apt-get install .*libzstd-dev ninja-build", done.stderr)


def test_the_demos_commands_find_the_bug_by_hand(tmp_path):
    demo = backwalk("demo", env=os.environ | {"BACKWALK_CACHE": str(tmp_path)})
    assert "panic: a deposit is lost" in demo.stdout
    query, debugger, *typed = demo.stdout.partition("by hand:\n")[2].strip().splitlines()
    assert re.search(r"cpu +-D .* write_back\+", succeed(*shlex.split(query)))
    path, kernel, _, at = shlex.split(debugger)[2:]
    folder = Path(demo.stdout.partition("The files are in:")[2].split()[0])
    assert Path(path).parent == Path(kernel).parent == folder == tmp_path / "demo"
    assert "*balance + amount" in succeed(
        "gdb", "-batch", kernel, "-ex", "list deposit", cwd=folder
    )
    commands = [line.strip().removeprefix("(gdb) ") for line in typed]
    shown = "".join(backwalk_gdb(Run(path, kernel, ""), *commands, at=at))
    assert re.findall(r"\$\d = (\d+)", shown) == ["100", "150"]
    assert "deposit (amount=50)" in shown
    assert re.search(r"D last cleared at time \d+ by cpu, RIP 0x\w+ <write_back\+", shown)
    assert (
        "\n".join(line.strip() for line in typed)
        in (ROOT / "examples/lost-write/README.md").read_text()
    )
