"""A stack as text, with a line for each call, inlined or not."""

from collections.abc import Iterable, Iterator

from ..symbols.loaded import Location
from ..text.notation import code_address


def _calls_at(place: Location) -> Iterator[str]:
    *inlined, own = place.lines or [None]
    yield from (f"{line.function} (inlined) at {line}" for line in filter(None, inlined))
    source = f" at {own}" if own else ""
    if not place.file:
        yield f"{place.address:#x}"
    elif not place.symbol:
        yield f"{place.address:#x} in {place.file.name}"
    else:
        name = own.function if own and own.function else place.function
        yield f"{name} in {place.file.name}{source}, {code_address(place.address, place.name)}"


def backtrace_listing(places: Iterable[Location]) -> str:
    calls = (call for place in places for call in _calls_at(place))
    return "\n".join(f"#{number:<2} {call}" for number, call in enumerate(calls))
