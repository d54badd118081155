"""Processes as text that a person can read."""

from collections.abc import Sequence

from ..linux.processes import Process
from ..text.notation import printable
from ..text.tables import table


def process_table(processes: Sequence[Process]) -> str:
    rows = [
        (
            str(process.pid),
            str(process.parent),
            str(process.start),
            "end" if process.end is None else str(process.end),
            printable(process.name if process.spaces else f"[{process.name}]"),
            ", ".join("/".join(map(hex, space.roots)) for space in process.spaces),
        )
        for process in processes
    ]
    return table(("pid", "parent", "from", "until", "name", "roots"), rows)
