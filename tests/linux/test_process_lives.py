"""Orders of events that a real kernel gives only now and then, when several CPUs run."""

import pytest

from backwalk.linux.processes import processes_in
from backwalk.linux.task_events import Kind, TaskEvent

ROOT = 0x8000


def event(time, kind, pid, mm):
    return TaskEvent(time, kind, task=pid, tid=pid, pid=pid, mm=mm, root=ROOT)


def spans_in(*events):
    processes = processes_in(events, isolated=False)
    return [(space.start, space.end) for process in processes for space in process.spaces]


@pytest.mark.parametrize("exit_time", [25, 45, 60])
def test_a_space_ends_when_its_root_is_freed_whenever_its_task_exits(exit_time):
    first = [event(10, Kind.ALLOC, 0, 1), event(20, Kind.FORK, 7, 1), event(30, Kind.FREE, 0, 1)]
    second = [event(40, Kind.ALLOC, 0, 2), event(50, Kind.FORK, 8, 2)]
    events = sorted([*first, *second, event(exit_time, Kind.EXIT, 7, 0)])
    assert spans_in(*events) == [(10, 30), (40, None)]


def test_a_space_starts_only_once_another_cpu_has_freed_its_root():
    first = [event(10, Kind.ALLOC, 0, 1), event(20, Kind.FORK, 7, 1), event(30, Kind.EXIT, 7, 0)]
    second = [event(40, Kind.ALLOC, 0, 2), event(50, Kind.FREE, 0, 1), event(60, Kind.FORK, 8, 2)]
    assert spans_in(*first, *second) == [(10, 50), (50, None)]
