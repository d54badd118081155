"""Snapshots in an interval that writes more pages than the cache holds."""

import random
import re
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

import backwalk as api
from backwalk.engine.client import Engine
from rig.command import backwalk
from rig.kernels import compiled, small_machine

MEGABYTES = 96


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """The recording, and a time in its longest interval at which all of RAM has been written."""
    folder = tmp_path_factory.mktemp("swept")
    path, machine = folder / "run.db", small_machine(compiled("sweeper", 2, folder))
    options = "-o", path, "--timeout", 200, "--pass", "sweep=00000005"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BACKWALK_CHECKPOINT_PAGES", str(2**40))
        assert backwalk("record", *options, "--", *machine, "-m", MEGABYTES).returncode == 0
    with api.open(path) as recording:
        _start, end = max(pairwise(recording.checkpoints), key=lambda ends: ends[1] - ends[0])
        assert end > recording.console_times()[-30]
        return path, end - 5000


@pytest.fixture
def engine(swept, monkeypatch):
    monkeypatch.setenv("BACKWALK_CACHE_MB", "192")
    with closing(Engine(swept[0])) as started:
        yield started


def peak_megabytes(engine):
    status = Path(f"/proc/{engine._process._child.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10


def test_steps_back_replay_little_and_copy_no_whole_write_set(swept, engine):
    path, goal = swept
    with closing(Engine(path)) as plain:
        plain.keep_snapshots(False)
        expected = plain.digest(goal - 999)
        least = peak_megabytes(plain)
    engine.seek(goal)
    before = engine.steps_replayed()
    for time in range(goal, goal - 1000, -1):
        engine.seek(time)
    assert engine.steps_replayed() - before < 100 * 1000
    assert engine.digest(time) == expected
    assert peak_megabytes(engine) - least < 192 // 4 + 16 < MEGABYTES - 16


@pytest.mark.long
def test_states_are_right_while_snapshots_are_dropped_for_room(swept, engine):
    path, goal = swept
    chance = random.Random(1)
    times = [goal - chance.randrange(10 ** chance.randrange(2, 6)) for _ in range(30)]
    with closing(Engine(path)) as plain:
        plain.keep_snapshots(False)
        expected = {time: plain.digest(time) for time in sorted(times)}
    assert {time: engine.digest(time) for time in times} == expected
