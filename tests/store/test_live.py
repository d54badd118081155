"""A recording that is still being written."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

import backwalk
from rig.command import BACKWALK, PATIENCE, children_of, output_of, read_until, running, wait_until
from rig.command import backwalk as command
from rig.debugger import time_in
from rig.flight import WINDOW, flying, rows
from rig.kernels import small_machine
from rig.log_format import alter


@pytest.fixture
def flight(endless, tmp_path):
    with flying(endless, tmp_path / "live.db") as started:
        yield started


def test_force_does_not_overwrite_it(flight, calls):
    record = ["record", "--timeout", 5, "--", *small_machine(calls.kernel)]
    for words in (record, ["trim", calls.path]):
        done = command(words[0], "--force", "-o", flight.path, *words[1:])
        assert (done.returncode, "is still being recorded" in done.stderr) == (2, True)
    flight.land()
    assert output_of("verify", flight.path).startswith("ok")


def test_the_end_moves_on_under_an_open_recording(flight):
    seen = []
    with backwalk.open(flight.path) as recording, recording.replay() as machine:
        assert recording.live
        for _ in range(3):
            wait_until(lambda: recording.end > machine.time)
            machine.seek(recording.end)
            machine.step(-1000)
            seen.append(
                (machine.time, machine.digest(), recording.pte_history(WINDOW, end=machine.time))
            )
            machine.step(1000)
        assert json.loads(output_of("info", flight.path, "--json"))["live"]
        assert "mmu" in output_of("pte", flight.path, hex(WINDOW))
        recording.bookmarks["seen"] = machine.time
        flight.land()
        assert not recording.live
        assert recording.info()["complete"]
        assert recording.console().count(b"round=") == flight.rounds()
        machine.seek(recording.end)
        # The main file is whole even now.
        alone = shutil.copyfile(flight.path, flight.path.parent.parent / "alone.db")
    assert not list(flight.path.parent.glob("*.db-*"))
    with backwalk.open(alone) as recording, recording.replay() as machine:
        assert recording.info()["complete"]
        assert recording.verify() == []
        assert 0 < len(seen[0][2]) < len(seen[2][2])
        for time, digest, history in seen:
            machine.seek(time)
            assert (machine.digest(), recording.pte_history(WINDOW, end=time)) == (digest, history)


def test_gdb_runs_on_into_what_is_new_and_never_holds_the_guest(flight):
    with running(BACKWALK, "gdb", flight.path, flight.kernel, "--at", "end", "--", "-nx") as gdb:

        def ask(line):
            gdb.stdin.write(f"{line}\necho <done>\n".encode())
            return read_until(gdb.stdout, "<done>")

        first = time_in(ask("when"))
        assert "one_round" in ask("break one_round\nreverse-continue")
        stopped = [gdb.pid, *children_of(gdb.pid)]
        for pid in stopped:
            os.kill(pid, signal.SIGSTOP)
        try:
            latest = "SELECT max(time) FROM checkpoints"
            wait_until(lambda: rows(flight.path, latest)[0][0] > first + 3_000_000)
        finally:
            for pid in stopped:
                os.kill(pid, signal.SIGCONT)
        assert "Breakpoint 1, one_round" in ask("continue 10")
        assert time_in(ask("when")) > first
        assert time_in(ask("delete 1\ncontinue\nwhen")) > first + 3_000_000


def test_followers_end_with_the_recorder_and_leave_nothing_to_do(endless, tmp_path, cache):
    path = tmp_path / "live.db"
    with (
        flying(endless, path) as flight,
        running(BACKWALK, "verify", "--follow", path) as verifier,
        running(BACKWALK, "index", "--follow", path) as indexer,
        running(BACKWALK, "index", "--follow", path) as rival,
    ):
        reaches = set()

        def has_grown():
            for index in cache.glob("*/index.db"):
                reaches.update(rows(index, "SELECT * FROM index_reach"))
            return len(reaches) > 3

        wait_until(has_grown)
        flight.land()
        for follower in (verifier, indexer, rival):
            assert follower.wait(PATIENCE) == 0, follower.stderr.read()
        verdict = verifier.stdout.read().decode()
    info = json.loads(output_of("info", path, "--json"))
    assert verdict.startswith(f"ok: {info['end']} steps in {info['checkpoints'] - 1} intervals")
    assert info["indexed"]
    assert not list(cache.glob("*/index.db"))
    assert output_of("verify", path) == verdict
    tables = ("pte_changes", "root_changes", "link_changes", "table_births", "table_links")
    followed = [rows(path, f"SELECT * FROM {table}") for table in tables]
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM facts WHERE name = 'indexed_until'")
    output_of("index", path)
    assert followed == [rows(path, f"SELECT * FROM {table}") for table in tables]


def test_a_divergence_is_known_while_the_guest_runs_and_a_kill_ends_the_follower(flight):
    altered = alter(
        flight.path, "port", 0, lambda event: setattr(event, "value", event.value ^ 0x40)
    )
    with running(BACKWALK, "verify", "--follow", flight.path) as verifier:
        assert time_in(read_until(verifier.stdout, "\n")) > altered.time
        assert flight.recorder.poll() is None
        os.killpg(flight.recorder.pid, signal.SIGKILL)
        assert verifier.wait(PATIENCE) == 1


def test_following_a_finished_recording_is_plain_work(copy):
    assert output_of("verify", "--follow", copy) == output_of("verify", copy)
    output_of("index", "--follow", copy)
    assert json.loads(output_of("info", copy, "--json"))["indexed"]
