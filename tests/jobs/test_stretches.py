"""Each interval goes to one engine, and most go to the engine that had the one before."""

import random
from collections import defaultdict
from itertools import pairwise

import pytest

import backwalk
from backwalk.jobs.stretches import Stretches


@pytest.mark.parametrize("count", [1, 2, 7, 100, 1000])
@pytest.mark.parametrize("speeds", [[1], [1, 1], [1, 9], [1, 2, 3, 0.01]])
def test_each_interval_is_given_once_and_mostly_after_its_neighbour(count, speeds):
    intervals, given = range(5, 5 + count), defaultdict(list)
    stretches = Stretches(intervals, len(speeds))
    for engine in random.Random(count).choices(range(len(speeds)), speeds, k=count):
        given[engine].append(stretches.next_for(engine))
    assert sorted(number for numbers in given.values() for number in numbers) == list(intervals)
    jumps = sum(b != a + 1 for numbers in given.values() for a, b in pairwise(numbers))
    assert jumps <= 5 * len(speeds) + count / 100


def test_the_oldest_can_come_first():
    stretches = Stretches(range(6), 2, oldest_first=True)
    assert [stretches.next_for(engine) for engine in "ababba"] == list(range(6))


def test_verdicts_come_in_order_from_any_number_of_engines(busy):
    with backwalk.open(busy.path) as recording:
        verdicts = []
        assert recording.verify(3, each=verdicts.append) == []
        assert [(one.start, one.end) for one in verdicts] == list(pairwise(recording.checkpoints))
