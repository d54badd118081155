"""Which CPUs a question is about."""

from collections.abc import Iterable

from ..errors import ArgumentError
from ..text.ranges import whole_number

Cpus = int | Iterable[int] | None


def chosen_cpus(given: Cpus, count: int) -> frozenset[int]:
    """The numbers that were given, of a recording with `count` CPUs. Empty stands for all."""
    if given is None:
        return frozenset()
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    numbers = frozenset(whole_number(number, "a CPU's number") for number in several)
    if not numbers:
        raise ArgumentError("give at least one CPU, or None for all of them")
    for number in sorted(numbers):
        if number not in range(count):
            has = f"CPUs 0 to {count - 1}" if count > 1 else "only CPU 0"
            raise ArgumentError(f"there is no CPU {number}: the recording has {has}")
    return numbers
