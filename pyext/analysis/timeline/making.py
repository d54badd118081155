"""Gathers what the page shows from a recording's answers."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

from ...linux.absent import AbsentEntries
from ...linux.callers import Callers
from ...text.notation import printable
from ...text.progress import progress_bar
from ...text.ranges import checked_address
from ...x86.entries import PteChange, page_of
from ..paging.working_set import Touch
from . import data, page


def pages_of(vaddrs: int | Iterable[int]) -> list[int]:
    if isinstance(vaddrs, str) or not isinstance(vaddrs, Iterable):
        vaddrs = [vaddrs]
    return list(dict.fromkeys(page_of(checked_address(vaddr)) for vaddr in vaddrs))


def _authors(changes: Iterable[PteChange], callers: Callers) -> dict[PteChange, str]:
    """In the order of time, so that the machine runs through the recording only once."""
    authors = {}
    in_order = sorted(changes, key=lambda change: change.time) if callers.are_known else []
    with progress_bar("Naming callers", len(in_order)) as advance:
        for change in in_order:
            authors[change] = callers.words_for(change)
            advance(1)
    return authors


def make(
    name: str,
    cr3: int | None,
    pid: int | str | None,
    span: range,
    histories: Mapping[int, Sequence[PteChange]],
    touches: Iterable[Touch],
    console: Sequence[tuple[int, int]],
    place: Callable[[int, int], str],
    callers: Callers,
    cpus: int,
    screens: Mapping[str, object] | None,
) -> str:
    """`histories` has the changes of each page, in the address space of `cr3` or `pid`."""
    whose = f", process {pid}" if pid is not None else "" if cr3 is None else f", CR3 {cr3:#x}"
    authors = _authors((change for its in histories.values() for change in its), callers)
    absent, tracks = AbsentEntries(callers.symbols), []
    for vaddr, changes in histories.items():
        tracks += data.tracks(vaddr, changes, place, authors, absent)
        if not changes:
            message = f"no page-table entry of {vaddr:#x} ever changes{whose}, so it has no lanes"
            warnings.warn(message, stacklevel=5)
    columns = {
        "start": span.start,
        "end": span.stop,
        "cpus": cpus,
        "tracks": tracks,
        "console": data.console(console),
        "screens": screens,
        "workingSet": data.working_set(touches),
    }
    return page.render(printable(name + whose), columns)
