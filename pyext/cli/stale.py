"""`backwalk stale`."""

from pathlib import Path

import click

from ..recording import Recording
from ..tlb.listings import no_stale_use, stale_report
from .options import jobs_option, json_option, recording_argument, symbols_argument
from .output import print_listing


@click.command()
@recording_argument
@symbols_argument
@jobs_option
@json_option
def stale(path: str, symbol_file: Path | None, jobs: int | None, as_json: bool) -> None:
    """Find accesses through stale TLB entries, and the stores that were never flushed."""
    with Recording(path, symbol_file) as recording:
        uses = recording.stale_uses(jobs)
        nothing = no_stale_use(recording)
        print_listing(uses, as_json, lambda uses: stale_report(uses, recording), nothing)
