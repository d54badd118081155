"""A reader of the index of written bytes from its description, and an oracle from a trace."""

import gzip
import random
import sqlite3
import struct
from collections import defaultdict
from contextlib import closing
from itertools import accumulate

import numpy as np

from backwalk import StopReason, Trigger

PHYSICAL, VIRTUAL, CODE = 0, 1, 5


def read_blocks(path, condition="1"):
    """For each level and number: for each key, the slice of each byte, or -1 if it is not there."""
    blocks = defaultdict(dict)
    with closing(sqlite3.connect(path)) as db:
        query = f"SELECT level, number, first_key, data FROM written_bytes WHERE {condition}"
        for level, number, first_key, blob in db.execute(query):
            data = gzip.decompress(blob)
            _since, _until, stated_key, _end_key, pages, runs = struct.unpack_from("<4Q2I", data)
            assert stated_key == first_key
            numbers = struct.unpack(f"<{pages}Q{pages}H{runs}H{runs}H{runs}B", data[40:])
            columns = (numbers[2 * pages + n * runs :][:runs] for n in range(3))
            rows, block = zip(*columns, strict=True), blocks[level, number]
            for distance, count in zip(accumulate(numbers[:pages]), numbers[pages:], strict=False):
                block[first_key + distance] = page = np.full(4096, -1, np.int16)
                end = 0
                for _, (gap, size, its_slice) in zip(range(count), rows, strict=False):
                    end += gap + size
                    page[end - size : end] = its_slice
    return blocks


def addresses_in(block, space):
    """In order, with the slice of each."""
    keys = sorted(key for key in block if key >> 56 == space)
    places = [np.flatnonzero(block[key] >= 0) for key in keys]
    addresses = [
        at.astype(np.uint64) + np.uint64(key % 2**56 << 12)
        for key, at in zip(keys, places, strict=True)
    ]
    slices = [block[key][at] for key, at in zip(keys, places, strict=True)]
    return np.concatenate([np.uint64([]), *addresses]), np.concatenate([np.int8([]), *slices])


class Writes:
    """Every write between two times, as the probes of a trace see them."""

    def __init__(self, recording, start=0, end=None):
        table = recording.trace(start, end, access="w", by="all").read_all()
        self.time, self.paddr = (table[name].to_numpy() for name in ("time", "paddr"))
        self.vaddr = table["vaddr"].fill_null(0).to_numpy()
        self.size = table["size"].to_numpy().astype(np.uint64)
        self.by_cpu = table["vaddr"].is_valid().to_numpy(zero_copy_only=False)

    def last_times(self, span, virtual=False):
        """Each address that a span writes, in order, and when it last does."""
        first, stop = np.searchsorted(self.time, [span.start, span.stop])
        rows = np.arange(first, stop)[self.by_cpu[first:stop] | (not virtual)]
        used = np.arange(8) < self.size[rows, None]
        starts = (self.vaddr if virtual else self.paddr)[rows, None]
        addresses = (starts + np.arange(8, dtype=np.uint64))[used][::-1]
        times = np.repeat(self.time[rows], self.size[rows].astype(int))[::-1]
        addresses, latest = np.unique(addresses, return_index=True)
        return addresses, times[latest]

    def times_of(self, paddr, size):
        ends = self.paddr + self.size
        return self.time[(self.paddr < np.uint64(paddr + size)) & (ends > np.uint64(paddr))]


def compare_interval(block, writes, span):
    """Check that the block has all that was written. Return the addresses that it has besides."""
    slice_steps = max(-(-len(span) // 15), 4096)
    for space in (VIRTUAL, PHYSICAL):
        noted, slices = addresses_in(block, space)
        written, times = writes.last_times(span, virtual=space == VIRTUAL)
        assert not [hex(at) for at in np.setdiff1d(written, noted, assume_unique=True)[:9]]
        due = (times.astype(np.int64) - span.start) // slice_steps + 1
        assert (slices[np.searchsorted(noted, written)] >= due).all()
    return np.setdiff1d(noted, written, assume_unique=True).tolist()


def random_runs(writes, times, count, seed=1):
    """Watchpoints at and beside what was written, rare bytes as often as busy ones."""
    dice = random.Random(seed)
    _addresses, rows = np.unique(writes.paddr >> np.uint64(3), return_index=True)
    pages = defaultdict(list)
    for row in rows:
        pages[int(writes.paddr[row]) >> 12].append(row)
    pages = list(pages.values())
    for _ in range(count):
        row = dice.choice(dice.choice(pages))
        physical = dice.random() < 0.5
        address = int((writes.vaddr if writes.by_cpu[row] and not physical else writes.paddr)[row])
        address = max(address + dice.choice([0, 0, 0, -8, -1, 1, 8, 64]), 0)
        trigger = Trigger(StopReason.WRITE, address, dice.choice([1, 2, 8, 100]), physical)
        before = dice.choice(times[: times.index(int(writes.time[row])) + 1])
        yield trigger, *dice.sample([before, dice.choice([times[-1], dice.choice(times)])], 2)


def stops_of(recording, runs, shortcuts=True):
    with recording.replay() as machine:
        machine.take_shortcuts(shortcuts)
        return [(machine.seek(start), machine.run(limit, one))[1] for one, start, limit in runs]
