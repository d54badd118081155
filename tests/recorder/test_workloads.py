"""The benchmark's guests pass their own checks when recorded, and their recordings verify."""

import sys

import pytest

import backwalk
from rig import command

sys.path.append(str(command.ROOT / "bench"))

from suite import WORKLOADS

# No other quick test has an instruction that keeps reaching MMIO, or that patches its own loop.
QUICK = {"scroll": 0.002, "patching": 0.002}
BY_NAME = {workload.name: workload for workload in WORKLOADS}


def record_and_verify(workload, scale, folder):
    path, machine = folder / "run.db", workload.machine(folder, scale)
    workload.new_disk(folder)
    done = command.backwalk("record", "-o", path, "--timeout", 280, "--", *machine)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    assert f"@{workload.mark}" in done.stdout
    command.output_of("verify", "-j1", path)
    return path


@pytest.mark.parametrize("name", QUICK)
def test_a_fresh_replay_agrees_with_one_that_has_learnt_the_code(name, tmp_path):
    path = record_and_verify(BY_NAME[name], QUICK[name], tmp_path)
    with backwalk.open(path) as recording, recording.replay() as old:
        begin, end = [time for time, byte in recording.console_rows() if byte == ord("@")][1:]
        middle = (begin + end) // 2
        old.run(recording.end)
        with recording.replay() as fresh:
            fresh.take_shortcuts(False)
            fresh.run(middle)
            old.seek(middle)
            assert old.digest() == fresh.digest()


@pytest.mark.long
@pytest.mark.parametrize("name", BY_NAME)
def test_a_small_run_verifies(name, tmp_path):
    record_and_verify(BY_NAME[name], 0.05, tmp_path)
