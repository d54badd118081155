"""The engine, as it replays a KVM recording, against the CPU of this host."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

import backwalk as api
from rig.differential.comparison import (
    differences,
    in_engine,
    on_host,
    recorded_cases,
    seeded_cases,
    write_cases,
)
from rig.differential.forms import forms_of_host
from rig.kernels import recorded
from rig.log_format import alter


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    return forms_of_host(tmp_path_factory.mktemp("forms"))


@pytest.fixture(scope="module", autouse=True)
def imitation():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BACKWALK_IMITATE_HOST", "1")
        yield


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    return recorded("floats", 2, tmp_path_factory.mktemp("floats"), checkpoint_steps=20_000)


def check_cases(cases, folder):
    """A replay never asks the host's CPU, so its results are the engine's own or from the log."""
    given = write_cases(cases, folder)
    path = recorded_cases(given)
    with api.open(path) as recording:
        assert recording.verify() == []
    found = list(differences(cases, on_host(given), in_engine(path)))
    assert not found, f"{len(found)} of {len(cases)} cases differ:\n" + "\n".join(found[:40])


def test_arithmetic_and_what_a_real_cpu_does_otherwise_than_tcg_are_as_on_the_host(forms, tmp_path):
    names = r"(add|adc|sub|sbb|cmp|neg|tzcnt|rcpss|rsqrtps|fsin|fnstenv)[bwlq]?\b"
    chosen = [form for form in forms if re.match(names, form.text)]
    assert len(chosen) > 50
    check_cases(seeded_cases(chosen, 0, 10, is_portable=True), tmp_path)


@pytest.mark.long
def test_what_the_manuals_define_is_as_on_the_host(forms, tmp_path):
    # Any x86-64 CPU has that many.
    assert len(forms) > 3000
    check_cases(seeded_cases(forms, 0, 3, is_portable=True), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1, 11))
def test_faults_and_reserved_bits_are_as_on_the_host_too(forms, seed, tmp_path):
    check_cases(seeded_cases(forms, seed, 4, is_portable=False), tmp_path)


def test_logged_results_replay_on_another_cpu_by_any_route(floats, tmp_path):
    assert (floats.reports["x87_faults"], floats.reports["simd_faults"]) == (4, 4)
    path = shutil.copy(floats.path, tmp_path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE facts SET value = 'another' WHERE name = 'host_cpu'")
    with api.open(path) as recording, recording.replay() as machine:
        assert recording.verify() == []
        results = list(recording.events("result"))
        assert len(results) > 1600  # each FSIN, FCOS, FSINCOS and FPTAN
        for event in results[:: len(results) // 20]:
            machine.seek(event.time)
            assert machine.regs.rip == event.rip
            machine.step()
            stepped = machine.digest()
            machine.scramble_blocks(event.time)
            machine.seek(0)
            machine.seek(event.time + 1)
            assert machine.digest() == stepped


def test_a_result_that_fits_no_instruction_is_a_divergence(floats, tmp_path):
    path = shutil.copy(floats.path, tmp_path)
    alter(path, "result", 0, lambda event: setattr(event, "address", 1 << 40))
    with api.open(path) as recording:
        [failure] = recording.verify()
    assert "a result of the host's CPU" in str(failure)
