"""Reads which of Linux's tasks runs a call."""

from collections.abc import Callable
from typing import NamedTuple

from ...engine.hooks import Readings
from ...engine.protocol import OtherRegister
from ...linux.layout.structs import Layout
from ...text.notation import printable


class Owner(NamedTuple):
    pid: int | None = None
    tid: int | None = None
    name: str | None = None


NOBODY = Owner()
OwnerDecoder = Callable[[bytes], Owner]


def read_owner(readings: Readings, layout: Layout | None) -> OwnerDecoder:
    """Without a layout, the guest is no Linux."""
    if not layout:
        return lambda _values: NOBODY
    # From Linux 6.2 to 6.14 it is the first member of pcpu_hot.
    current = layout.address("current_task", "pcpu_hot")
    task = readings.memory(readings.register(OtherRegister.PER_CPU), current)
    pid, tid = (
        readings.keep(readings.memory(task, *layout[f"task_struct.{member}"]))
        for member in ("tgid", "pid")
    )
    name = readings.keep(readings.string(task, *layout["task_struct.comm"]))
    known: dict[bytes, Owner] = {}

    def decode(values: bytes) -> Owner:
        key = values[pid.start : name.start + name.size]
        if key not in known:
            text = name.text_in(values)
            found = Owner(pid.number_in(values), tid.number_in(values), printable(text or ""))
            known[key] = NOBODY if text is None else found
        return known[key]

    return decode
