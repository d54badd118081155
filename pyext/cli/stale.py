"""`backwalk stale`."""

from pathlib import Path

import click

from ..listings.stale import findings_among, no_finding, search_of, stale_report, unjudged_note
from .options import jobs_option, json_option, opened, recording_argument, symbols_argument
from .output import EXIT_UNSOUND, print_listing, say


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
    help="Exit with status 1 if there is a finding, if an entry that was stale from the start "
    "is used, or if a part of the recording is lost.",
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
    with opened(path, symbol_file) as recording:
        search = search_of(recording, jobs)
        findings = findings_among(search.uses)
        print_listing(
            search.uses if in_flight else findings,
            as_json,
            lambda listed: stale_report(listed, recording),
            no_finding(search, recording),
        )
        if search.unjudged:
            say(unjudged_note(search, recording))
        return EXIT_UNSOUND if check and (findings or search.unjudged or recording.loss) else 0
