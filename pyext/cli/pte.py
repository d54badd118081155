"""`backwalk pte`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from warnings import catch_warnings

import click

from ..analysis.cpu_choice import chosen_cpus
from ..analysis.paging import questions
from ..errors import CutOffWarning, ReplayError
from ..linux.absent import AbsentEntries
from ..linux.callers import Callers
from ..listings.changes import history_table
from ..recording import Recording
from ..text.notation import parse_address, parse_time
from ..x86.entries import FRAME, PRESENT_BIT, PteChange, bit_or_frame, frame_moves
from .options import (
    address_in,
    check_is_no_file,
    cpus_option,
    json_option,
    opened,
    recording_argument,
    space_options,
)
from .output import as_json_object, print_json_list, say


def _json_objects(
    changes: list[PteChange], moves: set[PteChange], recording: Recording
) -> Iterator[dict[str, object]]:
    absent, callers = AbsentEntries(recording.symbols), Callers(recording.replay())
    for change in changes:
        meaning = absent.decode(change.new, change.level)
        caller, task = callers.behind(change)
        yield as_json_object(change) | {
            "present": bool(change.new & PRESENT_BIT),
            "moved": change in moves,
            "absent": meaning and as_json_object(meaning),
            "caller": caller,
            "process": task and task._asdict(),
        }


@click.command()
@recording_argument
@click.argument("address", metavar="VADDR", type=check_is_no_file)
@space_options("all")
@click.option(
    "--level",
    type=click.IntRange(1, 5),
    metavar="N",
    help="The level of the entry, where 1 is the PTE. [default: leaf]",
)
@click.option(
    "--bit", metavar="NAME", help="Show only changes that set or clear this bit, such as dirty."
)
@cpus_option
@click.option("--entry", is_flag=True, help="VADDR is the physical address of an entry.")
@click.option("--from", "start", default="start", metavar="T", help="From this time on.")
@click.option("--to", "end", default="end", metavar="T", help="Before this time.")
@json_option
def pte(
    path: str,
    address: str,
    cr3: int | None,
    pid: int | str | None,
    level: int | None,
    bit: str | None,
    cpus: tuple[int, ...],
    entry: bool,
    start: str,
    end: str,
    symbols: Path | None,
    as_json: bool,
) -> None:
    """Show every change to the page-table entry of an address, which is hex or a symbol."""
    if entry and (cr3, pid, level) != (None, None, None):
        raise click.UsageError(
            "--entry names one entry, so it goes with no --cr3, --pid or --level"
        )
    name = None if bit is None else bit_or_frame(bit)
    with opened(path, symbols) as recording:
        chosen = chosen_cpus(cpus or None, recording.cpus)
        number = parse_address(address) if entry else address_in(address, recording)
        first, last = parse_time(start, recording), parse_time(end, recording)
        if entry:
            questions.check_entry(recording.paging_modes, number)
            history = partial(recording.entry_history, number)
        else:
            questions.check_address(recording.paging_modes, number, level, name)
            history = partial(recording.pte_history, number, cr3, level, pid=pid)
        changes, earlier = history(start=first, end=last), []
        if first > recording.start and any("P" in change.set for change in changes):
            # Whether such an entry has moved depends on where it pointed before.
            with suppress(ReplayError), catch_warnings(action="ignore", category=CutOffWarning):
                earlier = history(end=first)
        moves = set(frame_moves(earlier + changes))
        changes = [change for change in changes if not chosen or change.cpu in chosen]
        if name == FRAME:
            changes = [change for change in changes if change in moves]
        elif name:
            changes = [change for change in changes if name in change.set | change.cleared]
        if as_json:
            print_json_list(_json_objects(changes, moves, recording))
        elif changes:
            print(history_table(changes, recording.replay(), recording.symbols, moves))
        else:
            where = "" if cr3 is None else f" under CR3 {cr3:#x}"
            where += "" if pid is None else f" in process {pid}"
            say(f"the recording has no such change for {number:#x}{where}")
