"""The checkpoints' times. Every open reads all of them, so they are checked with no Python loop."""

import json
from contextlib import suppress
from operator import sub
from typing import Any, NamedTuple

from ...errors import FileDamageError
from .versions import Rows

# In one statement, since a flight recorder changes both tables.
_LISTS = """
    SELECT json_group_array(id), json_group_array(time),
        (SELECT value FROM facts WHERE name = 'first_checkpoint')
    FROM (SELECT id, time FROM checkpoints ORDER BY time LIMIT ?)
"""


class Listing(NamedTuple):
    """As the file has them, in the order of time. Those that have no time yet are only counted."""

    numbers: list[int]
    times: list[Any]
    untimed: int
    stated_first: Any

    def check_start(self) -> None:
        first = self.stated_first
        if not (
            self.numbers[:1] == [first or 0]
            and type(self.times[0]) is int
            and 0 <= self.times[0] < (1 if first is None else 2**58)
        ):
            raise FileDamageError(f"checkpoint {first if type(first) is int else 0} is missing")

    def is_regular(self, most_steps: int) -> bool:
        """Whether none is missing or out of order, and no interval is too long."""
        with suppress(TypeError):
            steps = list(map(sub, self.times[1:], self.times)) or [1]
            return (
                self.numbers == list(range(self.numbers[0], self.numbers[0] + len(self.numbers)))
                and type(sum(steps)) is int
                and 0 < min(steps) <= max(steps) <= most_steps
            )
        return False


def read(rows: Rows, most: int) -> Listing:
    [(number_list, time_list, stated_first)] = rows(_LISTS, most)
    try:
        numbers, times = json.loads(number_list), json.loads(time_list)
    except ValueError:
        raise FileDamageError("a checkpoint's time is no number") from None
    untimed = next((at for at, time in enumerate(times) if time is not None), len(times))
    return Listing(numbers[untimed:], times[untimed:], untimed, stated_first)
