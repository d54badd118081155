"""A log leaves out the pages that a device wrote, if the next checkpoint has them."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

import backwalk
from rig.command import output_of
from rig.kernels import recorded
from rig.log_format import read_interval

NOISE = random.Random(3).randbytes(1 << 20)


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """The firmware loads the noise by DMA. Returns the file, and the interval that has it."""
    folder = tmp_path_factory.mktemp("gaps")
    (folder / "noise").write_bytes(NOISE)
    path = recorded("calls", 4, folder, "-initrd", folder / "noise").path
    most_gaps = "SELECT interval, max(length(data)) FROM event_chunks WHERE part = -1"
    [(interval, _size)] = execute(path, most_gaps)
    return path, interval


def test_what_a_device_wrote_is_stored_once_and_replays(loaded, tmp_path):
    path, interval = loaded
    assert execute(path, "SELECT sum(length(data)) FROM event_chunks") < [(len(NOISE) / 2,)]
    assert NOISE in b"".join(e.data for e in read_interval(path, interval) if e.kind == "dma")
    with backwalk.open(path) as recording, recording.replay() as machine:
        assert recording.verify() == []
        after = max(recording.events("dma"), key=lambda event: event.size).time + 1
        machine.seek(after)
        digest = machine.digest()
    # The copy ends before the checkpoint that had the pages.
    output_of("trim", path, "-o", tmp_path / "cut.db", "--to", after)
    with backwalk.open(tmp_path / "cut.db") as recording, recording.replay() as machine:
        assert recording.verify() == []
        machine.seek(after)
        assert machine.digest() == digest


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM event_chunks WHERE part = -1",
        "UPDATE event_chunks SET data = substr(data, 2) WHERE part = -1",
        "UPDATE page_contents SET data = x'00' WHERE length(data) > 4096",
    ],
)
def test_a_gap_that_cannot_be_filled_loses_its_interval(loaded, tmp_path, damage):
    path, interval = shutil.copy(loaded[0], tmp_path), loaded[1]
    execute(path, damage)
    with backwalk.open(path) as recording, recording.replay() as machine:
        with pytest.raises(backwalk.DamageError):
            machine.seek(recording.checkpoints[interval + 1] - 1)
        machine.seek(recording.start)
