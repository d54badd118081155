"""Breakpoints, watchpoints and steps on several CPUs, against single steps of the machine."""

import pytest

import backwalk
from backwalk import StopReason, Trigger
from rig.relay import CPUS, WINDOW


@pytest.fixture
def machine(relay):
    with backwalk.open(relay.run.path) as recording, recording.replay() as machine:
        yield machine


def stops_between(machine, start, limit, triggers):
    machine.seek(start)
    found = []
    while (stop := machine.run(limit, triggers)).reason is not StopReason.LIMIT:
        found.append((stop.time, stop.cpu))
    return found


def both_ways(machine, relay, trigger):
    forwards = stops_between(machine, relay.start, relay.end, trigger)
    return forwards, stops_between(machine, relay.end, relay.start, trigger)[::-1]


@pytest.mark.parametrize("shortcuts", [True, False])
@pytest.mark.parametrize("cpu", [None, 1])
def test_a_parked_cpu_hits_a_breakpoint_once_when_its_turn_comes(machine, relay, cpu, shortcuts):
    machine.take_shortcuts(shortcuts)
    after_pause = relay.symbols["spin"] + 2
    there = [one for one in relay.steps if one.pc == after_pause and cpu in (None, one.cpu)]
    assert "switch" in {one.kind for one in there}
    expected = [(one.time, one.cpu) for one in there if one.kind == "instruction"]
    trigger = Trigger(StopReason.BREAKPOINT, after_pause, cpu=cpu)
    assert both_ways(machine, relay, trigger) == (expected, expected)


@pytest.mark.parametrize("cpu", [None, 2])
def test_a_watchpoint_stops_on_the_cpu_that_writes(machine, relay, cpu):
    watch = Trigger(StopReason.WRITE, relay.symbols["total"], 4, cpu=cpu)
    forwards, backwards = both_ways(machine, relay, watch)
    assert [one for _, one in backwards] == ([0, 1, 2] if cpu is None else [cpu]) * 3
    assert forwards == [(time + 1, one) for time, one in backwards]
    assert all(relay.at(time).cpu == one for time, one in backwards)


def test_a_virtual_watchpoint_is_in_each_cpus_own_address_space(machine, relay):
    forwards, _ = both_ways(machine, relay, Trigger(StopReason.WRITE, WINDOW, 4))
    assert [cpu for _, cpu in forwards] == [0, 1, 2] * 3


def test_last_write_goes_through_the_mapping_of_the_chosen_cpu(machine, relay):
    machine.seek(relay.hits("faulting")[2].time)
    for cpu in CPUS:
        write = machine.cpus[cpu].last_write(WINDOW, 4)
        assert (write.cpu, write.old, write.new) == (cpu, 32 + cpu, 48 + cpu)


@pytest.mark.parametrize("cpu", CPUS)
def test_steps_visit_each_instruction_of_one_cpu(machine, relay, cpu):
    """On the way are its sleep, an interrupt and a page fault, and turns end in both handlers."""
    last = relay.hits("faulting", cpu)[1].time
    times = [one.time for one in relay.stops(cpu) if one.time <= relay.after(cpu, last, 3).time]
    machine.seek(times[0])
    assert [machine.stride(cpu=cpu).time for _ in times[1:]] == times[1:]
    assert [machine.stride(True, cpu=cpu).time for _ in times[1:]] == times[-2::-1]


@pytest.mark.parametrize("cpu", CPUS)
def test_steps_that_enter_handlers_pass_over_only_the_other_turns(machine, relay, cpu):
    times = [one.time for one in relay.steps if one.cpu == cpu and one.kind != "switch"]
    machine.seek(times[0])
    for backwards, expected in ((False, times[1:]), (True, times[-2::-1])):
        found = [machine.stride(backwards, cpu=cpu, enter_handlers=True).time for _ in expected]
        assert found == expected


def test_a_parked_cpu_steps_from_any_time(machine, relay):
    for time in range(relay.hits("add")[2].time, relay.hits("add")[6].time, 3):
        for cpu in CPUS:
            machine.seek(time)
            assert machine.stride(cpu=cpu).time == relay.after(cpu, time).time
            machine.seek(time)
            assert machine.stride(True, cpu=cpu).time == relay.before(cpu, time).time


def test_the_breakpoints_of_other_cpus_stop_a_step(machine, relay):
    attempt, retry = relay.hits("faulting", 0)
    between = [one for one in relay.hits("faulting") if attempt.time < one.time < retry.time]
    triggers = [Trigger(StopReason.BREAKPOINT, attempt.pc, cpu=cpu) for cpu in (1, 2)]
    for start, backwards, hit in ((attempt, False, between[0]), (retry, True, between[-1])):
        machine.seek(start.time)
        stop = machine.stride(backwards, triggers)
        assert (stop.reason, stop.time, stop.cpu) == (StopReason.BREAKPOINT, hit.time, hit.cpu)


def test_a_handler_whose_task_returns_on_another_cpu_is_entered(machine, relay):
    machine.seek(relay.hits("leave_task")[0].time)
    assert machine.stride(cpu=1).time == relay.hits("on_hand_over")[0].time
    machine.seek(relay.hits("task_has_moved")[0].time)
    assert machine.stride(True, cpu=2).time == relay.hits("foreign_return")[0].time


def test_a_step_with_no_chosen_cpu_follows_its_task(machine, relay):
    left, moved = relay.hits("leave_task")[0], relay.hits("task_has_moved")[0]
    machine.seek(left.time)
    stops = machine.stride(), machine.stride(backwards=True)
    assert [(stop.time, stop.cpu) for stop in stops] == [(moved.time, 2), (left.time, 1)]


def test_a_step_of_a_cpu_that_is_started_again_ends_at_its_first_instruction(machine, relay):
    machine.seek(relay.hits("task_has_moved")[0].time)
    machine.stride()
    stop = machine.stride()
    assert (stop.cpu, machine.regs.pc, machine.regs.code_bits) == (2, 0x8000, 16)


def test_a_cpu_that_never_runs_again_steps_to_the_edge(machine, relay):
    machine.seek(relay.hits("last_halt")[0].time)
    assert machine.stride().time == relay.recording_end
    assert machine.stride(True, cpu=1).time == relay.hits("last_halt")[0].time
    machine.seek(1000)
    assert machine.stride(True, cpu=1).time == 0


def test_a_cpu_that_the_recording_lacks_is_refused(machine):
    with pytest.raises(backwalk.ArgumentError, match="no CPU 3: the recording has CPUs 0 to 2"):
        machine.stride(cpu=3)
    with pytest.raises(backwalk.ArgumentError, match="no CPU -1"):
        machine.run(5, Trigger(StopReason.WRITE, 0, cpu=-1))
