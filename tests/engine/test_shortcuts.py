"""What makes a long recording quick to debug, and that none of it changes an answer."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import backwalk as api
from backwalk import StopReason, Trigger
from rig.command import backwalk, running, wait_until
from rig.debugger import serving
from rig.kernels import Run, recorded_linux
from rig.story import PAGE


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def test_a_run_replays_only_intervals_that_can_hold_a_hit(busy, tmp_path):
    """The firmware's logs are gone, so replaying any of its intervals would fail."""
    path = shutil.copyfile(busy.path, tmp_path / "copy.db")
    execute(path, "DELETE FROM event_chunks WHERE interval BETWEEN 100 AND 200")
    with api.open(path) as recording, recording.replay() as machine:
        found = busy.run_to(recording, machine, "use_stale_entry")
        assert found > recording.checkpoints[201]
        watch = Trigger(StopReason.READ, busy.symbols["nmis"])
        assert machine.run(0, watch).reason is StopReason.LIMIT
        machine.take_shortcuts(False)
        with pytest.raises(api.DamageError):
            busy.run_to(recording, machine, "use_stale_entry")


def test_an_interval_without_a_summary_is_replayed(calls, copy):
    with api.open(calls.path) as recording, recording.replay() as machine:
        expected = calls.run_to(recording, machine, "finish")
    execute(copy, "DELETE FROM summaries")
    with api.open(copy) as recording, recording.replay() as machine:
        assert calls.run_to(recording, machine, "finish") == expected


def test_a_damaged_summary_is_named(copy):
    execute(copy, "UPDATE summaries SET data = substr(data, 2)")
    assert "summary fails its checksum" in backwalk("verify", copy).stdout


def test_stops_in_linux_are_the_same_without_shortcuts(linux_at_fixed_address):
    names = linux_at_fixed_address.symbols
    triggers = [
        Trigger(StopReason.BREAKPOINT, names["clear_refs_write"]),
        Trigger(StopReason.BREAKPOINT, names["kernel_execve"]),
        Trigger(StopReason.WRITE, names["system_state"], 4),
        Trigger(StopReason.ACCESS, PAGE),
    ]
    with api.open(linux_at_fixed_address.path) as recording:
        found = []
        for take in (True, False):
            with recording.replay() as machine:
                machine.take_shortcuts(take)
                stops = [machine.run(recording.end, triggers)]
                while stops[-1].reason is not StopReason.LIMIT:
                    stops.append(machine.run(recording.end, triggers))
                found.append(stops)
                if take:
                    backwards = [machine.run(0, triggers).address for _ in stops]
        assert found[0] == found[1]
        assert {stop.address for stop in stops} == {None, *(t.address for t in triggers)}
        assert backwards[:-1] == [stop.address for stop in reversed(stops[:-1])]


def test_last_write_goes_back_across_a_boot(linux_at_fixed_address):
    variable = linux_at_fixed_address.symbols["saved_command_line"]
    path, symbols = linux_at_fixed_address.path, linux_at_fixed_address.kernel
    with api.open(path, symbols) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        write = machine.last_write(variable, 8)
        assert machine.time == recording.end
        assert machine.name_at(write.rip).startswith(("start_kernel", "setup_command_line"))
        assert write.old == 0
        assert machine.read(write.new, 13) == b"console=ttyS0"


def test_a_small_cache_changes_nothing(debian, tmp_path, monkeypatch):
    """A boot translates more code than fits, so both engines throw theirs away in mid-run."""
    monkeypatch.setenv("BACKWALK_CACHE_MB", "192")
    run = recorded_linux(debian, tmp_path / "run.db")
    assert backwalk("verify", "-j1", run.path).stdout.startswith("ok")


@pytest.mark.parametrize("size", ["1", "lots", "1e9"])
def test_an_impossible_cache_is_refused(calls, monkeypatch, size):
    monkeypatch.setenv("BACKWALK_CACHE_MB", size)
    done = backwalk("verify", calls.path)
    assert done.returncode == 2
    assert "BACKWALK_CACHE_MB must be a number from" in done.stderr


@pytest.fixture
def unindexed(calls, copy):
    execute(copy, "DELETE FROM facts WHERE name = 'indexed_until'")
    return Run(copy, calls.kernel, calls.console)


def test_a_stub_builds_the_index_that_nobody_has_asked_for(unindexed):
    with serving(unindexed):
        query = "SELECT 1 FROM facts WHERE name = 'indexed_until'"
        wait_until(lambda: execute(unindexed.path, query))


def test_a_question_waits_for_the_index_in_the_background(calls, unindexed):
    with api.open(calls.path) as recording:
        expected = recording.pte_history(0x40000000)
    with api.open(unindexed.path) as recording:
        recording.index_in_background()
        assert recording.pte_history(0x40000000) == expected != []


def test_closing_abandons_the_index(linux, tmp_path):
    path = shutil.copyfile(linux.path, tmp_path / "copy.db")
    execute(path, "DELETE FROM facts WHERE name = 'indexed_until'")
    with api.open(path) as recording:
        recording.index_in_background()
    with api.open(path) as recording:
        assert not recording.info()["indexed"]


def test_a_commit_that_was_killed_is_rolled_back(copy):
    spill = "PRAGMA cache_size = 1; BEGIN; UPDATE page_contents SET data = zeroblob(9000);"
    with running("sqlite3", copy) as shell:
        shell.stdin.write(f"{spill}\n.shell touch {copy}.done\n".encode())
        wait_until(copy.with_name(f"{copy.name}.done").exists)
    assert copy.with_name(f"{copy.name}-journal").exists()
    assert backwalk("verify", copy).returncode == 0
