"""`backwalk calls`."""

import math
from pathlib import Path

import click

from ..analysis.calls.call import Call
from ..listings.calls import calls_table
from ..symbols.dwarf.values import String
from ..text.notation import parse_time
from .options import (
    jobs_option,
    json_option,
    modules_option,
    opened,
    recording_argument,
    sysroot_option,
)
from .output import print_json_list, say


def _as_json(value: object) -> object:
    if isinstance(value, dict):
        return {name: _as_json(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    # JSON has no such numbers.
    is_odd = isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if is_odd else value


def _call_as_json(call: Call) -> dict[str, object]:
    fields = {name: _as_json(getattr(call, name)) for name in (*call.__match_args__, "duration")}
    named = {**call.args, "return": call.result}
    texts = {name: value.text for name, value in named.items() if isinstance(value, String)}
    return {**fields, "strings": texts}


@click.command()
@recording_argument
@click.argument("symbol_file", type=Path)
@click.argument("functions", metavar="FUNCTION...", nargs=-1, required=True)
@click.option("--from", "start", default="start", metavar="TIME", help="List calls from this time.")
@click.option("--to", "end", default="end", metavar="TIME", help="List calls before this time.")
@click.option(
    "--pid", metavar="PID|NAME", help="Only this Linux process, and its program's functions too."
)
@modules_option
@sysroot_option
@jobs_option
@json_option
def calls(
    path: str,
    symbol_file: Path,
    functions: tuple[str, ...],
    start: str,
    end: str,
    pid: str | None,
    jobs: int | None,
    as_json: bool,
) -> None:
    """List the calls of functions, with their arguments, results and callers."""
    with opened(path, symbol_file) as recording:
        span = parse_time(start, recording), parse_time(end, recording)
        found = recording.calls(functions, *span, pid, jobs)
        if as_json:
            print_json_list(map(_call_as_json, found))
        elif found:
            print(calls_table(found, recording.cpus > 1))
        else:
            say(f"there is no call of {' or '.join(functions)} from time {span[0]} until {span[1]}")
