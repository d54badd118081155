"""How much a flight recorder keeps. The engine's flight_recorder.c drops the rest."""

import re

from ..errors import ArgumentError
from ..text.notation import AMOUNT, amount_of, parse_size

_NANOSECONDS = {"ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_MOST = 2**62


def keep_facts(text: str) -> dict[str, int]:
    """The fact for a duration such as 60s, or for a size such as 2G."""
    found = re.fullmatch(rf"({AMOUNT}) ?([a-z]+)", text.strip(), re.IGNORECASE)
    amount, unit = (amount_of(found[1]), found[2]) if found else (0, "")
    if unit == "m":
        raise ArgumentError(f"--keep {text} is ambiguous: write min for minutes, or M for MiB")
    if unit.lower() in _NANOSECONDS:
        name, value = "keep_ns", int(amount * _NANOSECONDS[unit.lower()])
    elif re.fullmatch("[KMGT](I?B)?", unit.upper()):
        name, value = "keep_bytes", parse_size(text)
    else:
        raise ArgumentError(
            f"--keep takes a duration such as 60s, 5min or 2h, or a size such as 500M or 2G, "
            f"not {text!r}"
        )
    if not value:
        raise ArgumentError(f"--keep {text} would keep nothing")
    return {name: min(value, _MOST)}
