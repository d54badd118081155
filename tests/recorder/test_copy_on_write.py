"""A checkpoint holds the RAM of its own time, however far the writer lags behind the guest."""

import os
import select
import sqlite3
from contextlib import closing

from rig.command import BACKWALK, read_until, running, wait_until
from rig.rewriter import SETTINGS, check_rewriting, rewriter_machine

STALL_SECONDS = 0.5


def console_with_writer_held_back(process, path):
    """Keep the file locked, and let the writer go on only whenever the guest stands still."""
    console = ""
    wait_until(lambda: path.exists() or process.poll() is not None)
    assert path.exists(), process.stderr.read()
    with closing(sqlite3.connect(path, isolation_level=None, timeout=60)) as db:

        def newest():
            return db.execute("SELECT max(id) FROM checkpoints").fetchone()

        db.execute("BEGIN IMMEDIATE")
        process.stdin.write(b"\n")
        while "signature=" not in console:
            if select.select([process.stdout], [], [], STALL_SECONDS)[0]:
                console += read_until(process.stdout, "\n")
                continue
            held_at = newest()
            db.execute("ROLLBACK")
            wait_until(lambda at=held_at: newest() != at or process.poll() is not None)
            db.execute("BEGIN IMMEDIATE")
    return console


def test_pages_that_change_before_the_writer_reads_them_are_saved(tmp_path):
    path = tmp_path / "run.db"
    record = [BACKWALK, "record", "-o", path, "--timeout", 280, "--from-console", "go"]
    machine = rewriter_machine(tmp_path)
    with running(*record, "--", *machine, env=os.environ | SETTINGS) as process:
        console = console_with_writer_held_back(process, path)
        assert process.wait() == 1, process.stderr.read()  # isa-debug-exit's status for 0
    check_rewriting(path, console)
