"""A recorder of tests/guests/endless.c, which runs while a test looks at its file."""

import subprocess
from contextlib import closing, contextmanager

from backwalk.jobs.following import await_recording
from backwalk.store import connect

from .command import BACKWALK, PATIENCE, running, wait_until
from .kernels import Run, small_machine

WINDOW, UNTOUCHED = 0x40000000, 0x40001000


class Flight(Run):
    def __init__(self, path, kernel, recorder):
        super().__init__(path, kernel, "")
        self.recorder = recorder

    def type(self, key):
        self.recorder.stdin.write(key.encode())

    def land(self):
        self.type("q")
        assert self.recorder.wait(PATIENCE) == 1

    def rounds(self):
        return self.path.with_suffix(".log").read_bytes().count(b"round=")

    def await_rounds(self, count):
        goal = self.rounds() + count
        wait_until(lambda: self.rounds() >= goal)


@contextmanager
def flying(kernel, path, *options, machine=()):
    """It yields once the guest's own code is in the file."""
    options = ["-o", path, "--timeout", PATIENCE, "--checkpoint-steps", 200_000, *options]
    with (
        path.with_suffix(".log").open("wb") as log,
        running(
            *(BACKWALK, "record", *options, "--", *small_machine(kernel), "-vga", "none", *machine),
            stdout=log,
            stderr=subprocess.STDOUT,
        ) as recorder,
    ):
        flight = Flight(path, kernel, recorder)
        flight.await_rounds(1)
        await_recording(path)
        wait_until(lambda: rows(path, "SELECT count(*) FROM console")[0][0] > 100)
        yield flight


def rows(path, query):
    with closing(connect(path, "ro")) as db:
        return db.execute(query).fetchall()


def misplaced_rows(path):
    """The counts of unneeded contents, of unneeded versions, and of missing contents."""
    needed = """SELECT content FROM page_versions WHERE content
        UNION SELECT base FROM page_versions JOIN page_contents ON id = content WHERE base"""
    return rows(
        path,
        f"""SELECT (SELECT count(*) FROM page_contents WHERE id NOT IN ({needed})),
            (SELECT count(*) - count(DISTINCT page) FROM page_versions
                WHERE checkpoint <= (SELECT min(id) FROM checkpoints)),
            (SELECT count(*) FROM ({needed})
                WHERE content NOT IN (SELECT id FROM page_contents))""",
    )[0]


def await_checkpoints(path, count):
    """Until the recorder has committed that many more."""
    query = "SELECT max(id) FROM checkpoints"
    [(latest,)] = rows(path, query)
    wait_until(lambda: rows(path, query)[0][0] >= latest + count)
