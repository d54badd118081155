"""The report of `backwalk races`."""

from collections.abc import Iterator
from textwrap import indent

from ..analysis.races.race import Benign, Race, RacingAccess
from ..analysis.races.search import RaceSearch
from ..recording import Recording
from ..symbols.loaded import Location
from ..text.notation import code_address
from ..text.tables import table
from .backtraces import backtrace_listing

_MOST_IN_FULL = 5
_MOST_ROWS = 20
_BENIGN = {
    Benign.ATOMIC: "it is a lock or an atomic variable",
    Benign.WAITING: "the read waits for the write",
    Benign.SAME_VALUE: "the write leaves the value as it was",
    Benign.LINUX: "Linux reads such things without a lock on purpose",
}
_CAUTION = "A race need not be a bug: correct code also reads without a lock."


def search_of(
    recording: Recording,
    benign: bool = False,
    start: int = 0,
    end: int | None = None,
    jobs: int | None = None,
) -> RaceSearch:
    return recording._queries.races(recording.bookmarks, start, end, benign, jobs)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _target(race: Race) -> str:
    return code_address(race.vaddr, race.variable)


def _kind(access: RacingAccess) -> str:
    return f"{'locked ' * access.locked}{access.access}"


def _source(place: Location) -> str:
    """The line of the function itself says more than that of a helper which is inlined there."""
    own = place.lines[-1] if place.lines else None
    name = place.name or hex(place.address)
    return f"{own.function or name} at {own}" if own else name


def _signs(race: Race) -> Iterator[str]:
    if race.stall:
        steps = _counted(race.steps_from_stall or 0, "step")
        yield f"{race.stall} parked one CPU {steps} from its access, and the other ran"
    if race.interleaved:
        yield f"CPU {race.first.cpu} came between two accesses that CPU {race.second.cpu} made"
    if race.lost_update:
        yield "both CPUs read the value and write it back, so an update can be lost"
    if race.benign:
        yield f"probably benign: {_BENIGN[race.benign]}"


def _in_full(number: int, race: Race) -> str:
    lines = [f"Race {number}, on {_target(race)}, seen {_counted(race.count, 'time')}"]
    lines += (f"  * {sign}" for sign in _signs(race))
    for access in race.first, race.second:
        lines.append(
            f"  time {access.time}: CPU {access.cpu}, {_kind(access)} of "
            f"{_counted(access.size, 'byte')} = {access.value:#x}, in {_source(access.stack[0])}"
        )
        lines.append(indent(backtrace_listing(access.stack), "    "))
    return "\n".join(lines)


def _row(number: int, race: Race) -> list[str]:
    sides = (
        cell
        for access in (race.first, race.second)
        for cell in (str(access.time), f"{_kind(access)} in {_source(access.stack[0])}")
    )
    return [str(number), race.variable or hex(race.vaddr), *sides, race.benign or ""]


def _left_out_note(search: RaceSearch, option: str) -> str:
    verb = "is" if search.left_out == 1 else "are"
    return (
        f"{_counted(search.left_out, 'pair')} of the benign kinds, such as locks and waiting "
        f"loops, {verb} left out; add {option} to see every pair"
    )


def races_report(search: RaceSearch, whole: bool, option: str) -> str:
    """`option` is the word that asks for the `whole` report."""
    notes = [_left_out_note(search, option)] * bool(search.left_out)
    if not search.races:
        return "; ".join(["no race was found", *notes])
    numbered = list(enumerate(search.races, 1))
    rest = numbered[_MOST_IN_FULL : None if whole else _MOST_IN_FULL + _MOST_ROWS]
    parts = [f"{_counted(len(numbered), 'race')}, likeliest first. {_CAUTION}"]
    parts += (_in_full(*one) for one in numbered[:_MOST_IN_FULL])
    if rest:
        header = "race", "on", "time", "first", "time", "second", "benign"
        parts.append(table(header, [_row(*one) for one in rest]))
    if (unlisted := len(numbered) - _MOST_IN_FULL - len(rest)) > 0:
        notes.insert(0, f"add {option} to see the other {unlisted:,}")
    return "\n\n".join([*parts, *["\n".join(notes)] * bool(notes)])
