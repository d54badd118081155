"""`backwalk trace`."""

from functools import partial
from pathlib import Path

import click

from ..text.notation import parse_address, parse_range, parse_time
from .options import (
    address_in,
    cpus_option,
    jobs_option,
    opened,
    recording_argument,
    scheduler_option,
    space_options,
)
from .output import say


@click.command()
@recording_argument
@click.option("-o", "--output", type=Path, metavar="FILE", help="The Parquet file to write.")
@click.option("--count", is_flag=True, help="Write no file, and print the number of rows.")
@click.option("--from", "start", default="start", metavar="T", help="From this time on.")
@click.option("--to", "end", default="end", metavar="T", help="Before this time.")
@click.option(
    "--access",
    default="rw",
    metavar="r|w|rw|x",
    help="r is reads, w is writes, and x is instruction fetches. [default: rw]",
)
@click.option(
    "--range",
    "ranges",
    multiple=True,
    metavar="VADDR+SIZE",
    help="Trace only these bytes; may be repeated.",
)
@click.option("--physical", is_flag=True, help="The ranges are of physical addresses.")
@click.option(
    "--by",
    multiple=True,
    metavar="WHO",
    help="Whose accesses: cpu, mmu, dma, patch, several of those, or all. [default: cpu]",
)
@cpus_option
@space_options("all")
@jobs_option
@scheduler_option
def trace(
    path: str,
    output: Path | None,
    count: bool,
    start: str,
    end: str,
    access: str,
    ranges: tuple[str, ...],
    physical: bool,
    by: tuple[str, ...],
    cpus: tuple[int, ...],
    cr3: int | None,
    pid: int | str | None,
    symbols: Path | None,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Write the memory accesses of a span to a Parquet file."""
    if count == (output is not None):
        raise click.UsageError("give either -o FILE or --count")
    with opened(path, symbols) as recording:
        locate = parse_address if physical else partial(address_in, recording=recording)
        wanted = [parse_range(text, locate) for text in ranges]
        span = parse_time(start, recording), parse_time(end, recording)
        found = recording.trace(
            *span, access, wanted, cr3, pid, ",".join(by) or "cpu", physical, cpus or None
        )
        if output is None:
            print(found.count(jobs, scheduler))
        else:
            say(f"wrote {found.write(output, jobs, scheduler):,} rows to {output}, as Parquet")
