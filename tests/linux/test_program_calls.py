"""`calls` and `history` in a threaded PIE program, on two CPUs and under page-table isolation."""

import re

import pytest

import backwalk
from backwalk import Entrance
from rig import command
from rig.crew import ROUNDS


@pytest.fixture(scope="module")
def rec(crew):
    with backwalk.open(crew.path, crew.kernel) as opened:
        yield opened


def test_each_thread_has_its_own_calls(crew, rec):
    pid = crew.reports["pid"]
    calls = rec.calls("tally", pid=pid)
    expected = [(worker, crew.reports[f"worker{worker}"]) for worker in (0, 1)] * ROUNDS
    assert sorted((call.args["worker"], call.tid) for call in calls) == sorted(expected)
    assert {(call.caller, call.pid, call.end is None) for call in calls} == {("work", pid, False)}


def test_a_library_is_followed_to_each_of_its_places(crew, rec):
    calls = rec.calls("plugin_run", pid=crew.reports["pid"])
    assert [(call.args, call.result) for call in calls] == [
        ({"amount": 1}, 41),
        ({"amount": 2}, 42),
    ]


def test_a_pid_leaves_out_children_and_selects_kernel_calls(crew, rec):
    pid = crew.reports["pid"]
    assert [call.args["visitor"] for call in rec.calls("visit", pid=pid)] == [1, 5]
    opened = rec.calls("do_sys_openat2", pid=pid)
    assert {call.pid for call in opened} == {pid}
    assert [call.result for call in opened if call.args["filename"].text == "/missing"] == [-2]


@pytest.mark.long
def test_a_program_as_the_symbol_file_covers_all_that_run_it(crew):
    with backwalk.open(crew.path, crew.path.with_name("crew")) as rec:
        calls = rec.calls("visit")
    assert [call.args["visitor"] for call in calls] == [1, 2, 3, 4, 5]
    assert [call.pid == crew.reports["pid"] for call in calls] == [True, False, False, False, True]


def test_history_leaps_over_system_calls_that_have_returned(crew, rec):
    [nap] = rec.calls("nap", pid=crew.reports["pid"])
    [sleep] = rec.calls("hrtimer_nanosleep", nap.time, nap.end, nap.pid)
    with rec.replay() as machine:
        machine.seek(nap.end)
        after = machine.history(2)
        machine.seek(sleep.time)
        inside = machine.history(100)
    assert (after[0].depth > 0, after[1].depth, after[1].function) == (True, 0, "nap")
    assert not any(call.return_address >> 63 for call in after)
    still_open = [call for call in inside if call.end is None and call.time >= nap.time]
    assert [call.entrance for call in still_open[:2]] == [Entrance.CALL, Entrance.SYSTEM_CALL]
    assert (still_open[0].function, still_open[-1].function) == ("nap", "hrtimer_nanosleep")


@pytest.mark.long
def test_inlined_copies_are_named_in_a_large_file(rec):
    with pytest.raises(backwalk.ArgumentError, match="list_add has no calls, since it is inlined"):
        rec.calls("list_add")
    # A few source files have a real copy of it, and the others have it inlined.
    with pytest.warns(backwalk.SymbolWarning, match="inlined copies of kmalloc_array"):
        rec.calls("kmalloc_array", rec.end)


@pytest.mark.long
def test_calls_are_where_breakpoints_hit(crew, rec):
    [first, *_, last] = rec.calls("tally", pid=crew.reports["pid"])
    calls = rec.calls("schedule", first.time, last.time)
    with rec.replay() as machine:
        machine.seek(first.time)
        hits = []
        while machine.run_to("schedule") and machine.time < last.time:
            hits.append((machine.time, machine.cpu, machine.regs.rsp))
        assert [(call.time, call.cpu) for call in calls] == [hit[:2] for hit in hits] != []
        for call, (_time, _cpu, stack) in zip(calls, hits, strict=True):
            if call.end is not None:
                machine.seek(call.end)
                assert (machine.regs.pc, machine.regs.rsp) == (call.return_address, stack + 8)


def test_a_sleeping_thread_has_its_own_history(crew, rec):
    pid, tid = crew.reports["pid"], crew.reports["worker1"]
    [moment] = rec.calls("all_asleep", pid=pid)
    with rec.replay() as machine:
        machine.seek(moment.time)
        [thread] = (one for one in rec.process(pid, machine).threads if one.tid == tid)
        history = thread.history(1500)
    assert {call.tid for call in history[-20:]} == {tid}
    still_open = [call.function for call in history if call.end is None]
    assert "pipe_read" in still_open
    assert still_open[-1] == "__switch_to_asm"


@pytest.mark.long
def test_the_shell_keeps_to_the_chosen_process(crew):
    typed = f"process {crew.reports['pid']}\ncalls visit"
    output = command.backwalk("shell", crew.path, crew.kernel, typed=typed).stdout
    assert re.findall(r"have_children\+\w+ +visit\(visitor=(\d)\)", output) == ["1", "5"]
