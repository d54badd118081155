"""The guest that changes pages in every way, just after a checkpoint that holds them."""

import sqlite3
from contextlib import closing

import backwalk as api

from .kernels import MACHINE, Run, compiled

# Each sweep then ends an interval, and the guest's pages outgrow the room for saved ones.
SETTINGS = {"BACKWALK_CHECKPOINT_PAGES": "4096", "BACKWALK_CACHE_MB": "192"}
BULK, BULK_PAGES = 0x800000, 4500
# The generation of each sweep over the bulk. There is one before the reset.
SWEEPS = (1, 2, 2, 1, 2)
OTHER_CPUS_PAGES = 64


def rewriter_machine(folder):
    kernel = compiled("rewriter", 2, folder)
    return ["-kernel", kernel, "-cpu", "max", "-smp", 2, "-nodefaults", *MACHINE]


def sweeps_of(machine, page):
    """Each sweep adds the page's number and the generation to the page's first word."""
    word = int.from_bytes(machine.read_phys(BULK + 4096 * page, 4), "little")
    count, rest = divmod(word, page)
    assert rest == sum(SWEEPS[:count])
    return count


def check_rewriting(path, console):
    assert Run(path, None, console).reports == {
        "alias": 0x60,
        "signature": int.from_bytes(b"QEMU", "little"),
    }
    with api.open(path) as recording, recording.replay() as machine:
        # Each interval is replayed from its checkpoint, and its RAM compared with the next one's.
        assert recording.verify() == []
        assert recording.info().get("patched_bytes", 0) == 0
        with closing(sqlite3.connect(path)) as db:
            times = [time for (time,) in db.execute("SELECT time FROM checkpoints")]
        assert len(times) > len(SWEEPS)
        for time in times:
            machine.seek(time)
            counts = [sweeps_of(machine, page) for page in range(OTHER_CPUS_PAGES, BULK_PAGES, 37)]
            # The guest sweeps upwards.
            assert counts == sorted(counts, reverse=True)
        assert set(counts) == {len(SWEEPS)}
