"""Debian's stock kernel, recorded under KVM in the lab, and replayed outside it."""

import re
import sqlite3
from contextlib import closing

import pytest

import backwalk
from rig.command import output_of
from rig.debugger import backwalk_gdb, value_in
from rig.fast_host import join_intervals
from rig.kvm import linux_story, untimed_copy
from rig.stored_ram import FRAME, StoredRam
from rig.story import PAGE, WRITER_OF_JIFFIES, check_story
from rig.waypoints import check_routes, spaced_copy

LONG_MODE = 1 << 10


@pytest.fixture(scope="module")
def story(debian, tmp_path_factory):
    """The lab's writer shares the guest's core, so the usual pace would give few checkpoints."""
    setup = "export BACKWALK_CHECKPOINT_PAGES=2048"
    return linux_story(debian, tmp_path_factory.mktemp("kvm"), parameters="nokaslr", setup=setup)


def check_verifies(run):
    assert "has lived its life" in run.console
    assert "sysrq triggered crash" in run.console
    said = output_of("verify", run.path)
    assert said.startswith("ok")
    return said


def test_the_story_verifies_with_no_patch(story):
    assert "\n0 bytes" in check_verifies(story)


def test_pte_history_tells_the_story(story, debian):
    with backwalk.open(story.path) as recording, recording.replay() as machine:
        check_story(recording, debian / "story")
        dirtied = recording.when_set(PAGE, "D", cr3=recording.pte_history(PAGE)[0].cr3)
        machine.seek(dirtied.time)
        assert machine.regs.rip == dirtied.rip


def test_gdb_goes_back_from_the_panic(story):
    answers = backwalk_gdb(
        story,
        *("break panic", "reverse-continue", "reverse-finish", "print jiffies_64"),
        *("watch jiffies_64", "reverse-continue", "backtrace", "print jiffies_64"),
        at="end",
    )
    assert "sysrq_handle_crash" in answers[2]
    assert re.search(WRITER_OF_JIFFIES, answers[6])
    assert value_in(answers[7]) < value_in(answers[3])


def test_the_replays_tables_are_the_recorders_at_each_checkpoint(story):
    """A replay stands one step short of each, so that nothing of the checkpoint is in it."""
    compared = 0
    with (
        backwalk.open(story.path) as recording,
        recording.replay() as machine,
        closing(StoredRam(story.path)) as recorded,
    ):
        recording.build_index()
        assert list(recording.events("patch")) == []
        assert sum(1 for _ in recording.events("mmu")) > 100
        for checkpoint, time in list(enumerate(recording.checkpoints))[1:]:
            machine.seek(time)
            if machine.regs.efer & LONG_MODE:
                tables = recorded.tables(checkpoint, machine.regs.cr3 & FRAME)
                machine.seek(time - 1)
                replayed = {table: bytearray(machine.read_phys(table, 4096)) for table in tables}
                for entry, new in last_steps_changes(story.path, time):
                    if entry & FRAME in replayed:
                        at = slice(entry % 4096, entry % 4096 + 8)
                        replayed[entry & FRAME][at] = new.to_bytes(8, "little", signed=True)
                assert replayed == tables, checkpoint
                compared += len(tables)
    assert compared > 1000


def last_steps_changes(path, time):
    with closing(sqlite3.connect(path)) as db:
        query = "SELECT entry, new FROM pte_changes WHERE time = ? ORDER BY turn"
        return db.execute(query, [time - 1]).fetchall()


@pytest.mark.long
def test_scrambled_flags_still_place_every_event(story, tmp_path, monkeypatch):
    with backwalk.open(story.path) as recording:
        expected = [(event.time, event.kind) for event in recording.events()]
    monkeypatch.setenv("BACKWALK_SCRAMBLE_FLAGS", "1")
    with backwalk.open(untimed_copy(story, tmp_path)) as recording:
        assert recording.verify() == []
        assert recording.info()["patched_bytes"] > 0
        assert [(e.time, e.kind) for e in recording.events() if e.kind != "patch"] == expected


@pytest.mark.long
def test_a_host_that_is_50_times_faster_gives_the_same_times(story, tmp_path):
    path = spaced_copy(story, tmp_path, 5_000_000)
    join_intervals(path, 50)
    check_routes(path, goals=20)
    with backwalk.open(story.path) as slow, backwalk.open(path) as fast:
        assert list(fast.events("interrupt")) == list(slow.events("interrupt"))


@pytest.mark.long
@pytest.mark.parametrize("number", range(10))
def test_ten_recordings_verify_on_amd(debian, tmp_path, number):
    check_verifies(linux_story(debian, tmp_path))


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_recording_verifies_on_intel(debian, tmp_path):
    check_verifies(linux_story(debian, tmp_path, cpu="intel", timeout=3000))


@pytest.mark.long
def test_a_recording_verifies_on_a_newer_host(debian, tmp_path):
    check_verifies(linux_story(debian, tmp_path, "--kernel", "6.12"))


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_recording_of_two_cpus_verifies_and_they_have_one_clock(debian, tmp_path):
    run = linux_story(debian, tmp_path, cpus=2, timeout=1500)
    check_verifies(run)
    with backwalk.open(run.path) as recording:
        reads = list(recording.events("tsc"))
        assert min(sum(read.cpu == cpu for read in reads) for cpu in (0, 1)) > 100
        assert [read.value for read in reads] == sorted(read.value for read in reads)
