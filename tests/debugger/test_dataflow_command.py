"""`dataflow` in gdb, lldb and the shell, against what Python finds."""

import re

import pytest

import backwalk
from backwalk.debugger.shell.interpreter import new_session, run_line
from rig.debugger import backwalk_gdb, time_in


@pytest.fixture(scope="module")
def expected(journeys):
    """A time in take_in_register, and the times of the hops of some values then."""
    with backwalk.open(journeys.path, journeys.kernel) as recording, recording.replay() as machine:
        machine.run_to("take_in_register")
        places = {"kept": "kept", "$rdi": "rdi", "in_register": "rdi"}
        times = {text: [hop.time for hop in machine.dataflow(one)] for text, one in places.items()}
        return machine.time, times


def times_in(answer):
    return [int(time) for time in re.findall(r"^(\d+)  ", answer, re.MULTILINE)]


def check(run_commands, expected, up):
    now, times = expected
    questions = [f"dataflow {text}" for text in times]
    *answers, still, _, outer, refused = run_commands(
        *questions, "when", up, "dataflow $rdi", "dataflow nothing", at=now
    )
    assert [times_in(answer) for answer in answers] == list(times.values())
    assert re.search(r"add rax, rdx +add\+0x\w+ +\S*journeys.c:\d+", answers[0])
    assert time_in(still) == now
    assert "reverse-finish" in outer
    assert "nothing" in refused
    time, typed = re.search(r"= 0x64 +\(seek (\d+), then (dataflow \S+)\)", answers[0]).groups()
    return f"seek {time}", typed


def test_gdb(journeys, expected):
    def run(*commands, at):
        return backwalk_gdb(journeys, *commands, at=at)

    going_on = check(run, expected, "up")
    member, _, answer = run("dataflow split.high", *going_on, at="end")
    assert "The value (0x9) was made with no inputs" in member
    assert "The value (0x64) was made with no inputs" in answer


def test_lldb(journeys, expected, lldb):
    check(lambda *commands, at: lldb(journeys, *commands, at=at), expected, "up")


def test_shell(journeys, expected):
    now, times = expected
    with backwalk.open(journeys.path, journeys.kernel) as recording:
        session = new_session(recording)

        def typed(line):
            return run_line(session, line, print)

        typed(f"seek {now}")
        for text in "kept", "$rdi":
            assert times_in(typed(f"dataflow {text}")) == times[text]
        assert session.machine.time == now
        typed("seek end")
        answer = typed("dataflow from_device")
        assert "Byte 1 (0x" in answer
        assert "read from a device at physical address 0xa0000" in answer
        assert re.search(r"Bytes 2-3 \(0x\w+\) were read from port 0x21", answer)
        assert "Bytes 4-7 (0x554d4551) were written by DMA" in answer
        answer = typed("dataflow saved")
        assert len(times_in(answer)) == 4
        assert "(saved and restored 498 more times)" in answer
        seek, going_on = re.search(r"latest 1000 hops. To go on: (.*), then (.*)", answer).groups()
        typed(seek)
        answer = typed(going_on)
        assert "(saved and restored 9 more times)" in answer
        assert "The value (0x3) was made with no inputs" in answer
