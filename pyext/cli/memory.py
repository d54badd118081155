"""The commands about address spaces: ps, mappings, working-set, space and diff."""

from pathlib import Path

import click

from ..listings import spaces
from ..listings.processes import process_table
from ..text.notation import parse_address, parse_time
from .options import (
    check_is_no_file,
    json_option,
    opened,
    recording_argument,
    space_options,
    symbols_argument,
)
from .output import print_listing

_cpu_option = click.option(
    "--cpu", type=int, metavar="N", help="Take the CR3 of this CPU. [default: the running one]"
)
_user_option = click.option("--user", is_flag=True, help="Only the pages that user mode can reach.")


@click.command()
@recording_argument
@symbols_argument
@click.option("--user", is_flag=True, help="Leave out the kernel's threads.")
@json_option
def ps(path: str, symbol_file: Path | None, user: bool, as_json: bool) -> None:
    """List the processes that lived in a Linux guest."""
    with opened(path, symbol_file) as recording:
        found = [process for process in recording.processes() if process.spaces or not user]
    print_listing(found, as_json, process_table, "no process was started")


@click.command()
@recording_argument
@click.argument("address", metavar="PADDR", type=check_is_no_file)
@space_options("all")
@json_option
def mappings(
    path: str,
    address: str,
    cr3: int | None,
    pid: int | str | None,
    symbols: Path | None,
    as_json: bool,
) -> None:
    """Show which virtual addresses ever led to a physical address, which is hex."""
    paddr = parse_address(address)
    with opened(path, symbols) as recording:
        found = recording.mappings(paddr, cr3, pid)
    print_listing(found, as_json, spaces.mappings_table, f"no page table ever maps {paddr:#x}")


@click.command("working-set")
@recording_argument
@click.option("--from", "start", default="start", metavar="T", help="From this time on.")
@click.option("--to", "end", default="end", metavar="T", help="Before this time.")
@space_options("all")
@click.option(
    "--exact", is_flag=True, help="Replay the span, to also find pages whose bits were already set."
)
@json_option
def working_set(
    path: str,
    start: str,
    end: str,
    cr3: int | None,
    pid: int | str | None,
    symbols: Path | None,
    exact: bool,
    as_json: bool,
) -> None:
    """Show the pages that gained their accessed or dirty bit between two times."""
    with opened(path, symbols) as recording:
        span = parse_time(start, recording), parse_time(end, recording)
        pages = recording.working_set(*span, cr3, pid, exact)
    nothing = "no page is used then" if exact else "no page gains A or D then; see also --exact"
    print_listing(pages, as_json, spaces.working_set_table, nothing)


@click.command()
@recording_argument
@click.option("--at", default="end", metavar="T", help="At this time. [default: end]")
@space_options("the one in CR3 then")
@_cpu_option
@_user_option
@json_option
def space(
    path: str,
    at: str,
    cr3: int | None,
    pid: int | str | None,
    symbols: Path | None,
    cpu: int | None,
    user: bool,
    as_json: bool,
) -> None:
    """Show all that an address space maps at a time."""
    with opened(path, symbols) as recording:
        regions = recording.address_space(parse_time(at, recording), cr3, pid, user, cpu)
    print_listing(regions, as_json, spaces.regions_table, "no such page is mapped then")


@click.command()
@recording_argument
@click.option("--from", "start", default="start", metavar="T", help="The first time.")
@click.option("--to", "end", default="end", metavar="T", help="The second time.")
@space_options("the one in CR3 at the second time")
@_cpu_option
@_user_option
@json_option
def diff(
    path: str,
    start: str,
    end: str,
    cr3: int | None,
    pid: int | str | None,
    symbols: Path | None,
    cpu: int | None,
    user: bool,
    as_json: bool,
) -> None:
    """Show how an address space differs between two times."""
    with opened(path, symbols) as recording:
        times = parse_time(start, recording), parse_time(end, recording)
        found = recording.space_diff(*times, cr3, pid, user, cpu)
    print_listing(found, as_json, spaces.differences_table, "nothing differs")
