"""The log: everything that entered the CPU or RAM from outside, and the MMU's own writes."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from .engine.client import Engine, Request
from .errors import ArgumentError


class EventKind(StrEnum):
    """In the order of their numbers in the log, from 1."""

    PORT = "port"
    MMIO = "mmio"
    TSC = "tsc"
    RANDOM = "random"
    CPUID = "cpuid"
    RDMSR = "rdmsr"
    WRMSR = "wrmsr"
    CR8 = "cr8"
    INTERRUPT = "interrupt"
    NMI = "nmi"
    TRAP = "trap"
    MMU = "mmu"
    DMA = "dma"
    MAP = "map"
    RESET = "reset"
    CONSOLE = "console"
    FAULT = "fault"
    PATCH = "patch"
    DIVERGENCE = "divergence"
    EXCEPTION = "exception"
    TRIPLE_FAULT = "triple-fault"


_KINDS = list(EventKind)


@dataclass(frozen=True, slots=True)
class Event:
    """db-schema/README.md says what `address`, `value` and `size` mean for each kind."""

    time: int
    kind: EventKind
    rip: int
    address: int
    value: int
    size: int


def event_kind(name: str) -> EventKind:
    try:
        return EventKind(name.strip().lower())
    except ValueError:
        raise ArgumentError(
            f"{name!r} is no kind of event; the kinds are {', '.join(EventKind)}"
        ) from None


def read_events(
    engine: Engine, interval: int, kinds: Iterable[EventKind], start: int, end: int
) -> Iterator[Event]:
    mask = sum(2 << _KINDS.index(kind) for kind in set(kinds))
    rows = engine.ask(Request.EVENTS, interval, mask, start, end)
    for time, kind, rip, address, value, size in struct.iter_unpack("<6Q", rows):
        yield Event(time, _KINDS[kind - 1], rip, address, value, size)
