"""Reads and forges the event log from db-schema/README.md alone, which checks that text."""

import io
import sqlite3
import struct
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace

import zstandard

from .stored_ram import StoredRam

KINDS = (
    "port mmio tsc random cpuid rdmsr wrmsr cr8 interrupt nmi trap mmu dma map reset console "
    "fault patch divergence exception triple-fault mark port-write mmio-write switch fill "
    "result screen disk-read disk-write disk-flush"
).split()
_WITH_DATA = (
    "cpuid",
    "dma",
    "map",
    "reset",
    "patch",
    "divergence",
    "mark",
    "fill",
    "result",
    "screen",
    "disk-read",
    "disk-write",
)
_RELATIVE = ("rip", "address", "value")


@dataclass
class Logged:
    kind: str
    own_step: bool
    landmark: bytes
    time: int
    rip: int
    address: int
    value: int
    size: int
    data: bytes
    cpu: int = 0

    def with_fitting_data(self):
        if self.kind not in _WITH_DATA:
            return replace(self, data=b"")
        size = self.size % 8192
        return replace(self, size=size, data=self.data.ljust(size, b"\1")[:size])


def pack(data):
    return zstandard.ZstdCompressor(write_checksum=True).compress(data)


def _read_number(stream):
    number = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift


def _number(number):
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _number(number >> 7)
    )


def _start_of(path, interval, table):
    if table == "untimed_chunks":
        return 0
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT time FROM checkpoints WHERE id = ?", [interval]).fetchone()[0]


def _whole_log(path, interval, table):
    with closing(StoredRam(path)) as ram:
        query = f"SELECT part, data FROM {table} WHERE interval = ? ORDER BY part"
        parts = {n: zstandard.decompress(data) for n, data in ram.db.execute(query, [interval])}
        gaps = struct.iter_unpack("<2Q", parts.pop(-1, b""))
        rest, log = io.BytesIO(b"".join(parts.values())), bytearray()
        for offset, page in gaps:
            log += rest.read(offset - len(log)) + ram.page(interval + 1, page << 12)
    return log + rest.read()


def read_interval(path, interval, table="event_chunks"):
    stream = io.BytesIO(_whole_log(path, interval, table))
    events, time, last = [], _start_of(path, interval, table), defaultdict(int)
    cpu = 0
    while first := stream.read(1):
        cpu = stream.read(1)[0] if first[0] & 0x40 else cpu
        kind, landmark = KINDS[(first[0] & 0x3F) - 1], stream.read(4)
        time += _read_number(stream)
        for name in _RELATIVE:
            folded = _read_number(stream)
            last[kind, name] = (last[kind, name] + (folded >> 1 ^ -(folded & 1))) % 2**64
        size = _read_number(stream)
        data = stream.read(size) if kind in _WITH_DATA else b""
        fields = (last[kind, name] for name in _RELATIVE)
        events.append(Logged(kind, first[0] > 0x7F, landmark, time, *fields, size, data, cpu))
    return events


def encoded(events, time):
    log, last, cpu = bytearray(), defaultdict(int), 0
    for event in events:
        first = KINDS.index(event.kind) + 1 | event.own_step << 7
        log += bytes([first] if event.cpu == cpu else [first | 0x40, event.cpu]) + event.landmark
        log += _number(event.time - time)
        time, cpu = event.time, event.cpu
        for name in _RELATIVE:
            difference = (getattr(event, name) - last[event.kind, name] + 2**63) % 2**64 - 2**63
            last[event.kind, name] = getattr(event, name)
            log += _number(difference << 1 ^ difference >> 63)
        log += _number(event.size) + event.data
    return bytes(log)


def write_interval(path, interval, events, table="event_chunks"):
    log = encoded(events, _start_of(path, interval, table))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"DELETE FROM {table} WHERE interval = ?", [interval])
        db.execute(f"INSERT INTO {table} VALUES (?, 0, ?, ?)", [interval, len(events), pack(log)])


def alter(path, kind, index, change):
    """Change one of a kind's events in the file, and return it."""
    with closing(sqlite3.connect(path)) as db:
        intervals = db.execute("SELECT DISTINCT interval FROM event_chunks ORDER BY 1").fetchall()
    logs = {interval: read_interval(path, interval) for (interval,) in intervals}
    interval, event = [(i, e) for i, log in logs.items() for e in log if e.kind == kind][index]
    change(event)
    write_interval(path, interval, logs[interval])
    return event
