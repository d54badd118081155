"""`backwalk pte`."""

from pathlib import Path

import click

from ..debugger.listings import history_table, moves_frame
from ..notation import parse_address, parse_time
from ..paging import questions
from ..paging.entries import FRAME, bit_or_frame
from ..recording import Recording
from .options import (
    address_in,
    check_is_no_file,
    json_option,
    recording_argument,
    space_options,
)
from .output import as_json_object, print_json_list, say


@click.command()
@recording_argument
@click.argument("address", metavar="VADDR", type=check_is_no_file)
@space_options("all")
@click.option(
    "--level", type=click.IntRange(1, 5), metavar="N", help="1 is the PTE. [default: leaf]"
)
@click.option("--bit", metavar="NAME", help="Only changes that set or clear it, such as dirty.")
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
    with Recording(path, symbols) as recording:
        number = parse_address(address) if entry else address_in(address, recording)
        span = parse_time(start, recording), parse_time(end, recording)
        if entry:
            questions.check_entry(recording.paging_modes, number)
            changes = recording.entry_history(number, *span)
        else:
            questions.check_address(recording.paging_modes, number, level, name)
            changes = recording.pte_history(number, cr3, level, *span, pid=pid)
        if name == FRAME:
            changes = list(filter(moves_frame, changes))
        elif name:
            changes = [change for change in changes if name in change.set | change.cleared]
        if as_json:
            print_json_list(map(as_json_object, changes))
        elif changes:
            print(history_table(changes, recording.replay()))
        else:
            where = "" if cr3 is None else f" under CR3 {cr3:#x}"
            where += "" if pid is None else f" in process {pid}"
            say(f"the recording has no such change for {number:#x}{where}")
