"""Trimmed, salvaged, live and flight recordings of several CPUs, against whole ones."""

import os
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import zstandard

import backwalk
from rig.command import PATIENCE, output_of, wait_until
from rig.flight import WINDOW, flying, misplaced_rows, rows
from rig.kernels import compiled
from rig.log_format import pack

pytestmark = [
    pytest.mark.usefixtures("cache"),
    pytest.mark.filterwarnings("ignore::backwalk.CutOffWarning", "ignore::backwalk.DamageWarning"),
]
FILE_PAGE = 16384
# As in tests/guests/endless_smp.c.
FIRST_FRAME, FRAMES = 0x200000, 16


def state_at(machine, time):
    machine.seek(time)
    return machine.digest(), machine.cpu, [cpu.regs for cpu in machine.cpus]


def test_a_trim_can_cut_anywhere_among_the_turns(smp, tmp_path):
    chance = random.Random(0)
    with backwalk.open(smp.path) as whole, whole.replay() as original:
        begun = smp.run_to(whole, original, "guest_main")
        first = next(whole.events("switch")).time
        switches = [event.time for event in whole.events("switch", begun, cpu=[1, 2])]
        reset = [event.time for event in whole.events("reset")][-1]
        one, other = switches[len(switches) // 2 :][:2]
        spans = [(max(first - 900, 0), first + 900), (begun, switches[2]), (one, one + 1)]
        spans += [
            (one + 1, other + 1),
            (one - 3, other + 2),
            (reset, reset + 1),
            (reset + 1, whole.end),
        ]
        for start, end in spans:
            whole.trim(tmp_path / "cut.db", start, end, force=True)
            assert misplaced_rows(tmp_path / "cut.db") == (0, 0, 0)
            with backwalk.open(tmp_path / "cut.db") as part, part.replay() as machine:
                assert (part.cpus, part.start, part.end) == (3, start, end)
                assert part.verify(jobs=1) == []
                assert list(part.events()) == list(whole.events(start=start, end=end))
                for time in (end, start, *chance.choices(range(start, end), k=3)):
                    assert state_at(machine, time) == state_at(original, time)


def test_verify_finds_damage_to_the_state_of_a_parked_cpu(smp, tmp_path):
    """The forged checkpoint is sound as a blob, and right about the CPU that is running."""
    path = shutil.copyfile(smp.path, tmp_path / "forged.db")
    with backwalk.open(path) as recording, recording.replay() as machine:
        assert recording.verify() == []
        machine.seek(recording.end)
        parked = next(cpu for cpu in machine.cpus if cpu.number != machine.cpu and cpu.number)
        stack = parked.regs.rsp.to_bytes(8, "little")
    [(number, blob)] = rows(path, "SELECT max(id), cpu FROM checkpoints")
    with closing(sqlite3.connect(path)) as db, db:
        forged = pack(zstandard.decompress(blob).replace(stack, bytes(8), 1))
        db.execute("UPDATE checkpoints SET cpu = ? WHERE id = ?", (forged, number))
    with backwalk.open(path) as recording:
        [failure] = recording.verify()
    assert f"CPU {parked.number}" in str(failure)
    assert "rsp" in str(failure)


@pytest.mark.parametrize("harm", ["cut", "header"])
def test_salvage_keeps_every_cpu(smp, tmp_path, harm):
    with backwalk.open(smp.path) as whole, whole.replay() as original:
        whole.trim(broken := tmp_path / "broken.db")
        if harm == "cut":
            os.truncate(broken, broken.stat().st_size - FILE_PAGE // 2)
        else:
            with broken.open("r+b") as file:
                file.write(bytes(100))
        output_of("salvage", broken, "-o", tmp_path / "new.db")
        with backwalk.open(tmp_path / "new.db") as part, part.replay() as machine:
            end = min([part.end, *(f.affected.start for f in part.verify() if f.affected)])
            assert (part.cpus, end == whole.end or harm == "cut") == (3, True)
            assert list(part.events("switch", end=end)) == list(whole.events("switch", end=end))
            assert end > next(whole.events("switch")).time
            assert state_at(machine, end) == state_at(original, end)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return compiled("endless_smp", 4, tmp_path_factory.mktemp("endless"))


def check_owners(history):
    """Each CPU maps only frames of its own."""
    assert [(change.new - FIRST_FRAME >> 12) // FRAMES for change in history] == [
        change.cpu for change in history
    ]
    assert {change.cpu for change in history} == {0, 1, 2}


def test_followers_of_a_live_recording_agree_with_the_finished_one(kernel, tmp_path):
    def follow(work):
        with backwalk.open(flight.path) as recording:
            return list(work(recording))

    reached = []
    with (
        ThreadPoolExecutor(2) as executor,
        flying(kernel, tmp_path / "live.db", machine=["-smp", "3"]) as flight,
    ):
        failures = executor.submit(follow, lambda live: live.verify(follow=True))
        indexed = executor.submit(follow, lambda live: map(reached.append, live.follow_index()))
        wait_until(lambda: len(reached) > 2 or indexed.done())
        with backwalk.open(flight.path) as live, live.replay() as machine:
            time, history = live.end, live.pte_history(WINDOW, end=live.end)
            state = state_at(machine, time)
        flight.land()
        assert failures.result(PATIENCE) == []
        indexed.result(PATIENCE)
    check_owners(history)
    with backwalk.open(flight.path) as grown, grown.replay() as machine:
        assert state_at(machine, time) == state
        grown.trim(tmp_path / "anew.db")
        with backwalk.open(tmp_path / "anew.db") as anew:
            assert anew.pte_history(WINDOW) == grown.pte_history(WINDOW)
            assert anew.pte_history(WINDOW)[: len(history)] == history


def test_a_flight_recorder_keeps_every_cpu_and_its_root(kernel, tmp_path):
    path = tmp_path / "flight.db"
    with flying(kernel, path, "--keep", "1s", machine=["-smp", "3"]) as flight:
        [(begun,)] = rows(path, "SELECT max(id) FROM checkpoints")
        wait_until(lambda: rows(path, "SELECT min(id) FROM checkpoints")[0][0] > begun)
        flight.await_rounds(3)
        flight.land()
    with backwalk.open(path) as recording:
        assert recording.verify() == []
        history = recording.pte_history(WINDOW)
        check_owners(history)
        entries = [(entry, 8) for entry in {change.entry for change in history}]
        writes = recording.trace(access="w", by="all", ranges=entries, physical=True).read_all()
        traced = zip(*(writes[name].to_pylist() for name in ("time", "cpu", "value")), strict=True)
        assert [(change.time, change.cpu, change.new) for change in history] == list(traced)
