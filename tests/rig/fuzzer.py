"""Forges one value of a recording at a time, with a good checksum, and has an engine replay it."""

import dataclasses
import random
import sqlite3
import zlib
from collections import Counter
from contextlib import closing, suppress

import zstandard

from backwalk import ArgumentError, EngineError, ReplayError
from backwalk.engine.client import Engine
from builder.sanitized import build_sanitized

from .command import ROOT
from .log_format import KINDS, encoded, pack, read_interval

DECODERS = (
    *(
        "format/contents.c",
        "format/event.c",
        "format/gaps.c",
        "format/packing.c",
        "format/summary.c",
        "format/page_versions.c",
        "play/file/reader.c",
    ),
    *(
        "play/file/stored_pages.c",
        "play/effects.c",
        "machine/tcg/cpus.c",
        "machine/tcg/state.c",
        "machine/mmu/tlb.c",
        "machine/memory/map.c",
    ),
)
_EDGES = [0, 1, 2, 7, 8, 9, 16, 32, 255, 4095, 4096, 4097]
_EDGES += [2**bits + off for bits in (20, 25, 31, 32, 52, 63) for off in (-4096, -1, 0)]
_EDGES += [2**64 - 4096, 2**64 - 8, 2**64 - 1]
_LONGEST_SEEK = 2000


def sanitized_engine(folder, patterns=DECODERS):
    engine = folder / "backwalk-engine"
    wrapped = "-Wl,--wrap=bw_unpack,--wrap=g_byte_array_set_size"
    build_sanitized(engine, patterns, ROOT / "tests/rig/poison.c", wrapped)
    return engine


def other_number(rng, old):
    choices = [rng.choice(_EDGES), old + rng.randint(-9, 9), old ^ 1 << rng.randrange(64)]
    return rng.choice(choices) % 2**64


def other_bytes(rng, old):
    data = bytearray(old)
    for _ in range(rng.choice([1, 1, 1, 2, 5, 40])):
        at = rng.randrange(len(data) + 1)
        match rng.randrange(12):
            case 0:
                del data[at:]
            case 1:
                size = rng.choice([1, 8, 16, 32])
                data[at:at] = data[at - size : at] or rng.randbytes(size)
            case 2 | 3 | 4 | 5 if at - at % 8 + 8 <= len(data):
                word = slice(at - at % 8, at - at % 8 + 8)
                number = other_number(rng, int.from_bytes(data[word], "little"))
                data[word] = number.to_bytes(8, "little")
            case _ if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def other_events(rng, old, start):
    """A log that decodes, so that it reaches the code that plays it."""
    events = list(old)
    for _ in range(rng.choice([1, 1, 2, 4]) if events else 0):
        kind = rng.choice(sorted({event.kind for event in events}))
        at = rng.choice([index for index, event in enumerate(events) if event.kind == kind])
        event = dataclasses.replace(events[at])
        match rng.randrange(8):
            case 0 | 1:
                event.kind = rng.choice(KINDS)
                event.own_step ^= rng.random() < 0.5
            case 2 | 3 if event.data:
                event.data = other_bytes(rng, event.data)
                event.size = len(event.data)
            case 7:
                event.cpu = rng.randrange(10)
            case 4:
                event.size = other_number(rng, event.size) % 2**32
            case _:
                name = rng.choice(["address", "value"])
                setattr(event, name, other_number(rng, getattr(event, name)))
        events[at] = event.with_fitting_data()
    return encoded(events, start)


class Fuzzer:
    """`outcomes` counts the engine's answers. A crash raises, with the seed that repeats it."""

    def __init__(self, path):
        self.path = path
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
        self.times = dict(self.db.execute("SELECT id, time FROM checkpoints"))
        self.intervals = range(min(self.times), max(self.times))
        self.on_hardware = bool(self.db.execute("SELECT 1 FROM untimed_chunks").fetchall())
        self.engine = Engine(path)
        self.outcomes = Counter()

    def close(self):
        self.engine.close()
        self.db.close()

    def _target(self, rng, interval):
        checkpoint = f"id = {interval + (rng.random() < 0.25)}"
        content = "id = (SELECT max(content) FROM page_versions WHERE checkpoint <= {})"
        logs = ["event_chunks", *["untimed_chunks"] * self.on_hardware]
        return rng.choice(
            [
                *[(log, "data", f"interval = {interval} AND part = 0") for log in logs] * 6,
                *[(log, "events", f"interval = {interval}") for log in logs],
                *[("checkpoints", blob, checkpoint) for blob in ("tlb", "memory_map", "pages")],
                *[("checkpoints", "cpu", checkpoint)] * 4,
                *[("page_contents", c, content.format(interval)) for c in ("data", "base", "hash")],
                ("summaries", "data", f"interval = {interval}"),
            ]
        )

    def _forgery(self, rng, table, column, old, interval):
        if rng.random() < 0.03:
            return rng.choice([b"", "text", 1.5, -1])
        if not isinstance(old, bytes):
            return other_number(rng, old or 0) - 2**63 * rng.randrange(2) >> 1
        if column == "hash" or rng.random() < 0.05:
            return other_bytes(rng, old)
        if column == "pages":
            return zlib.compress(other_bytes(rng, zlib.decompress(old)))
        if table.endswith("chunks") and rng.random() < 0.7:
            start = self.times[interval] if table == "event_chunks" else 0
            return pack(other_events(rng, read_interval(self.path, interval, table), start))
        return pack(other_bytes(rng, zstandard.decompress(old)))

    def _ask(self, engine, request, *arguments):
        try:
            request(engine, *arguments)
            self.outcomes["replayed"] += 1
        except (ReplayError, ArgumentError) as failure:
            self.outcomes[type(failure).__name__] += 1

    def _replay(self, rng, engine, interval):
        start, end = self.times[interval], self.times[interval + 1]
        # The engine keeps the last log that it has read, and the state that it stands at.
        with suppress(ReplayError):
            engine.events(interval + 1 if interval + 1 in self.intervals else min(self.times), [])
        self._ask(engine, Engine.verify, interval)
        time = min(end, start + rng.randrange(_LONGEST_SEEK))
        further = [(Engine.survey, interval, []), (Engine.walk, time, rng.choice(_EDGES))]
        further += [(Engine.stale_uses, interval, 9), (Engine.tlb, time)] * (not self.on_hardware)
        self._ask(engine, *rng.choice(further))
        if self.on_hardware:
            self._time(engine, interval)

    def _time(self, engine, interval):
        """An untimed log can have the timing pass search for as long as the engine's cap allows."""
        try:
            self._ask(engine, Engine.time_interval, interval, 50_000)
        except EngineError as ending:
            if "one interval takes over" not in str(ending):
                raise
            self.engine.close()
            self.engine = Engine(self.path)

    def run(self, seed):
        rng = random.Random(seed)
        interval = rng.choice(self.intervals)
        # An engine reads the model when it starts, which takes as long as many replays.
        anew = rng.random() < 0.01
        model = ("facts", "value", "name = 'cpu_model'")
        table, column, where = model if anew else self._target(rng, interval)
        update = f"UPDATE {table} SET {column} = ? WHERE {where}"
        for (old,) in self.db.execute(f"SELECT {column} FROM {table} WHERE {where}").fetchall()[:1]:
            self.db.execute(update, [self._forgery(rng, table, column, old, interval)])
            try:
                if anew:
                    with suppress(ReplayError), closing(Engine(self.path)) as engine:
                        self._replay(rng, engine, interval)
                else:
                    self._replay(rng, self.engine, interval)
            except EngineError as crash:
                raise AssertionError(f"seed {seed}, {table}.{column}, {where}: {crash}") from None
            finally:
                self.db.execute(update, [old])
