"""`backwalk stale`."""

from pathlib import Path

import click

from ..listings.stale import findings_among, no_finding, stale_report
from ..recording import Recording
from .options import jobs_option, json_option, recording_argument, symbols_argument
from .output import EXIT_UNSOUND, print_listing


@click.command()
@recording_argument
@symbols_argument
@click.option(
    "--all",
    "in_flight",
    is_flag=True,
    help="Also list the uses that are in flight: those made while a flush could still come.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Exit with status 1 if there is a finding, or if a part of the recording is lost.",
)
@jobs_option
@json_option
def stale(
    path: str,
    symbol_file: Path | None,
    in_flight: bool,
    check: bool,
    jobs: int | None,
    as_json: bool,
) -> int:
    """Find missing TLB flushes, by the accesses that went through stale entries."""
    with Recording(path, symbol_file) as recording:
        uses = recording.stale_uses(jobs, in_flight=True)
        findings = findings_among(uses)
        print_listing(
            uses if in_flight else findings,
            as_json,
            lambda listed: stale_report(listed, recording),
            no_finding(uses, recording),
        )
        return EXIT_UNSOUND if check and (findings or recording.loss) else 0
