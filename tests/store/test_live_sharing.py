"""Nothing that a reader or a follower does holds a recorder up, or locks a recording."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import backwalk as api
from backwalk.store import Store
from rig.command import (
    BACKWALK,
    PATIENCE,
    children_of,
    output_of,
    read_until,
    running,
    wait_until,
)
from rig.flight import WINDOW, await_checkpoints, flying, rows
from rig.kept import unpacked

pytestmark = pytest.mark.usefixtures("cache")


@contextmanager
def shell_on(path, statements):
    """The sqlite3 shell runs them, and stays until the block ends. Then it quits in good order."""
    with running("sqlite3", "-cmd", ".timeout 60000", path) as shell:
        shell.stdin.write(f"{statements}\n.shell echo ready\n".encode())
        read_until(shell.stdout, "ready")
        yield shell
        shell.stdin.close()
        assert shell.wait(PATIENCE) == 0


def test_a_shell_that_outlasts_a_flight_recorder_loses_nothing(endless, tmp_path):
    path = tmp_path / "flight.db"
    with flying(endless, path, "--keep", "300ms") as flight:
        wait_until(lambda: rows(path, "SELECT min(id) FROM checkpoints") != [(0,)])
        with shell_on(path, "BEGIN; SELECT count(*) FROM checkpoints;"):
            await_checkpoints(path, 2)
            flight.land()
    assert not list(tmp_path.glob("*.db-*"))
    with api.open(path) as recording:
        assert (recording.loss, recording.verify()) == (None, [])
        assert path.with_suffix(".log").read_bytes().count(recording.console()) == 1
        assert recording.info()["complete"]


def test_only_the_recorder_writes_a_live_file(endless, tmp_path, cache):
    path = tmp_path / "live.db"
    with flying(endless, path) as flight, running(BACKWALK, "index", "--follow", path) as follower:
        wait_until(
            lambda: any(rows(i, "SELECT * FROM index_reach") for i in cache.glob("*/index.db"))
        )
        # It is suspended in the middle of a commit, when it has a journal.
        while True:
            if list(cache.glob("*/index.db-journal")):
                follower.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, follower.pid, os.WSTOPPED)
                if list(cache.glob("*/index.db-journal")):
                    break
                follower.send_signal(signal.SIGCONT)
            assert flight.recorder.poll() is None
        await_checkpoints(path, 3)
        with api.open(path) as recording:
            recording.bookmarks["here"] = time = recording.end
            assert rows(path, "SELECT * FROM bookmarks") == [("here", time)]
            assert recording.info()["live"]
        with running(BACKWALK, "pte", path, hex(WINDOW)) as question:
            said = read_until(question.stderr, "\n")
            assert f"waiting for backwalk (pid {follower.pid}) to end its transaction" in said
            flight.land()
            follower.send_signal(signal.SIGCONT)
            assert b"mmu" in question.stdout.read()
        assert follower.wait(PATIENCE) == 0
    assert output_of("verify", path).startswith("ok")
    assert rows(path, "SELECT * FROM index_reach") == rows(
        path, "SELECT max(time) FROM checkpoints"
    )


def test_the_recorder_takes_changes_and_drops_their_counts_with_the_interval(endless, tmp_path):
    """The changes stand in for those of the timing pass under KVM."""
    path = tmp_path / "flight.db"
    with flying(endless, path, "--keep", "300ms") as flight, closing(Store(path)) as store:
        with pytest.raises(api.Error, match="has refused a change"):
            store.change("DELETE FROM checkpoints; SELECT nonsense")
        store.change(
            "REPLACE INTO follower_counts SELECT max(id), 5, 1 FROM checkpoints;"
            "REPLACE INTO facts VALUES ('patched_bytes', 7), ('diverged_intervals', 1)"
        )
        wait_until(lambda: not store.rows("SELECT * FROM follower_counts"))
        assert (store.fact("patched_bytes"), store.fact("diverged_intervals")) == (2, 0)
        flight.land()
    assert output_of("verify", path).startswith("ok")


def test_a_bookmark_outlives_a_recorder_that_is_killed_before_storing_it(endless, tmp_path):
    path = tmp_path / "live.db"
    with flying(endless, path) as flight, api.open(path) as recording:
        [engine] = children_of(flight.recorder.pid)
        os.kill(engine, signal.SIGSTOP)
        script = f"until [ -e {path}-inbox/*.sql ]; do sleep 0.05; done; kill -9 {engine}"
        with running("sh", "-c", script):
            recording.bookmarks["last"] = 7
    assert rows(path, "SELECT * FROM bookmarks") == [("last", 7)]
    assert output_of("verify", path).startswith("ok")
    assert not list(tmp_path.glob("*.db-*"))


def test_the_recorder_says_why_its_wal_grows_and_shrinks_it_afterwards(endless, tmp_path):
    path = tmp_path / "flight.db"
    wal, log = Path(f"{path}-wal"), path.with_suffix(".log")
    with flying(endless, path, "--keep", "1M", "--checkpoint-steps", 20_000) as flight:
        with shell_on(path, "BEGIN; SELECT count(*) FROM checkpoints;"):
            wait_until(lambda: b"another program keeps a read transaction" in log.read_bytes())
            assert wal.stat().st_size > 16 << 20
        wait_until(lambda: wal.stat().st_size < 16 << 20)
        flight.land()
    assert output_of("verify", path).startswith("ok")


def test_a_command_that_waits_says_for_whom_and_holds_up_no_other(tmp_path):
    path = unpacked("tcg", tmp_path)
    with (
        shell_on(path, "BEGIN; SELECT count(*) FROM checkpoints;") as shell,
        running(BACKWALK, "pte", path, "5000") as question,
    ):
        said = read_until(question.stderr, "\n")
        assert f"waiting for sqlite3 (pid {shell.pid}) to end its transaction on {path}" in said
        assert "checkpoints" in output_of("info", path)
        shell.stdin.write(b"COMMIT;\n")
        assert b"mmu" in question.stdout.read()


def on_another_host(*arguments):
    script = "import socket, backwalk.cli as cli; socket.gethostname = lambda: 'other'; cli.main()"
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)


def test_another_host_is_refused_only_while_the_recorder_runs(endless, tmp_path):
    (tmp_path / "here").mkdir()
    path = tmp_path / "here" / "live.db"
    with flying(endless, path) as flight:
        refused = on_another_host("info", path)
        assert refused.returncode == 2
        assert f"is being recorded on the host {os.uname().nodename!r}" in refused.stderr
        # Where locks do not reach the other host, it sees a file that nobody has locked.
        (view := tmp_path / "view").mkdir()
        shutil.copy(path, view)
        (view / "live.db-inbox").symlink_to(f"{path}-inbox")
        assert "is being recorded on the host" in on_another_host("info", view / "live.db").stderr
        os.killpg(flight.recorder.pid, signal.SIGKILL)
    done = on_another_host("verify", path)
    assert (done.returncode, done.stdout[:2]) == (0, "ok"), done.stderr
    assert not list(path.parent.glob("*.db-*"))
