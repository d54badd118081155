"""`backwalk races`."""

from pathlib import Path

import click

from ..analysis.races.race import Race, RacingAccess
from ..listings.races import races_report, search_of
from ..symbols.loaded import Location
from ..text.notation import parse_time
from .options import jobs_option, json_option, opened, recording_argument, symbols_argument
from .output import EXIT_UNSOUND, as_json_object, print_json_list, say


def _frame_as_json(place: Location) -> dict[str, object]:
    return {
        "address": place.address,
        "symbol": place.name,
        "lines": [line._asdict() for line in place.lines],
    }


def _access_as_json(access: RacingAccess) -> dict[str, object]:
    return as_json_object(access) | {"stack": list(map(_frame_as_json, access.stack))}


def _as_json(race: Race) -> dict[str, object]:
    sides = {"first": _access_as_json(race.first), "second": _access_as_json(race.second)}
    return as_json_object(race) | sides


@click.command()
@recording_argument
@symbols_argument
@click.option(
    "--all",
    "whole",
    is_flag=True,
    help="Also list the pairs that are probably benign, such as locks and waiting loops.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Exit with status 1 if there is a race that does not look benign, "
    "or if a part of the recording is lost.",
)
@click.option("--from", "start", default="start", metavar="TIME", help="Look from this time on.")
@click.option("--to", "end", default="end", metavar="TIME", help="Look only before this time.")
@jobs_option
@json_option
def races(
    path: str,
    symbol_file: Path | None,
    whole: bool,
    check: bool,
    start: str,
    end: str,
    jobs: int | None,
    as_json: bool,
) -> int:
    """List the accesses of different CPUs that race, likeliest first."""
    with opened(path, symbol_file) as recording:
        span = parse_time(start, recording), parse_time(end, recording)
        search = search_of(recording, whole, *span, jobs)
        if as_json:
            print_json_list(map(_as_json, search.races))
        elif search.races:
            print(races_report(search, whole, "--all"))
        else:
            say(races_report(search, whole, "--all"))
        has_race = any(not race.benign for race in search.races)
        return EXIT_UNSOUND if check and (has_race or recording.loss) else 0
