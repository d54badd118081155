"""The stub and the reverse commands, driven by Debian's LLDB 14 and 19."""

import os
import pty
import re
import signal

from rig.command import backwalk as run_backwalk
from rig.command import children_of, read_until, running, wait_until
from rig.debugger import time_in
from rig.kernels import recorded


def place_in(answer):
    """The function and the line of the innermost frame."""
    return re.search(r"frame #0: .*`(\w+).* at [\w.]+:(\d+)", answer).group(1, 2)


def test_registers_memory_and_backtraces(lldb, calls, recording):
    _, stop, frames, time, registers, memory = lldb(
        calls,
        *("breakpoint set -n square", "continue", "bt", "when"),
        *("register read rip rsp cr3 efer", "memory read -fd -s4 -c1 &only_read"),
    )
    assert "stop reason = breakpoint 1.1" in stop
    assert re.findall(r"`(\w+)", frames)[:3] == ["square", "accumulate", "guest_main"]
    with recording.replay() as machine:
        machine.seek(time_in(time))
        for name in ("rip", "rsp", "cr3", "efer"):
            assert f"{name} = {getattr(machine.regs, name):#018x}" in registers
    assert memory.split()[1] == "7"


def test_reverse_continue_honours_breakpoints_and_their_conditions(lldb, calls):
    answers = lldb(
        calls,
        *("breakpoint set -n square -c 'n != 2'", *["reverse-continue"] * 4),
        *("continue", "continue", "continue", "when"),
        at="end",
    )
    found = [re.search(r"square\(n=(\d)|the (\w+) of the recording", a) for a in answers[1:8]]
    assert [match[match.lastindex] for match in found] == "3 1 start start 1 3 end".split()


def test_watchpoints_in_both_directions(lldb, calls):
    answers = lldb(
        calls,
        *("tbreak guest_main", "continue", "watchpoint set variable total", "continue"),
        *("continue", "when", "reverse-continue", "when", "target variable total"),
    )
    assert re.search(r"old value: 1\s+new value: 5", answers[4])
    assert "stop reason = watchpoint 1" in answers[6]
    assert time_in(answers[7]) == time_in(answers[5]) - 1
    assert "total = 1" in answers[8]


def test_lines_and_frames_backwards(lldb, calls):
    answers = lldb(
        calls,
        *("tbreak calls.c:22", "continue", "reverse-next", "reverse-next", "next"),
        *("reverse-step", "reverse-step", "reverse-finish", "when", "reverse-stepi 2", "when"),
        *("reverse-step", "reverse-step"),
    )
    assert [place_in(answer) for answer in answers[2:8]] == [
        ("accumulate", "21"),
        ("accumulate", "19"),
        ("accumulate", "21"),
        ("square", "15"),
        ("square", "14"),
        ("accumulate", "19"),
    ]
    assert time_in(answers[10]) == time_in(answers[8]) - 2
    assert place_in(answers[12]) == ("guest_main", "60")


def test_a_32_bit_kernel(lldb, tmp_path):
    _, _, frames, call = lldb(
        recorded("calls", 2, tmp_path),
        *("b square", "reverse-continue", "bt", "reverse-finish"),
        at="end",
    )
    assert re.findall(r"`(\w+)", frames)[:3] == ["square", "accumulate", "guest_main"]
    assert place_in(call) == ("accumulate", "19")


def test_steps_stay_in_the_function_and_breakpoints_hit_on_the_way(lldb, moments):
    answers = lldb(
        moments,
        *("tbreak interrupted", "continue", *["next"] * 4, *["reverse-next"] * 4),
        *(*["next"] * 2, "b on_timer", "reverse-next"),
    )
    places = [place_in(answer) for answer in answers[1:10]]
    first = int(places[0][1])
    assert places == [("interrupted", str(first + n)) for n in (0, 1, 2, 3, 4, 3, 2, 1, 0)]
    assert "stop reason = breakpoint 2.1" in answers[-1]


def test_writes_are_refused(lldb, calls):
    memory, register, total = lldb(
        calls, "memory write &total 1", "register write rax 99", "target variable total", at="end"
    )
    assert "a replay cannot be changed" in memory
    assert "error: " in register
    assert "total = 14" in total


def test_ctrl_c_at_a_terminal_stops_a_reverse_run(lldb, moments, tmp_path):
    """lldb evaluates the condition itself, so the run would take minutes."""
    ours, theirs = pty.openpty()
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = lldb.environment | {"TERM": "dumb"}
    with running(*lldb.command(moments, "end"), env=environment, **terminal) as session:

        def enter(line, answer):
            read_until(ours, "(lldb) ")
            os.write(ours, f"{line}\n".encode())
            read_until(ours, answer)

        log = tmp_path / "packets"
        read_until(ours, "command script import")
        enter("breakpoint set -n hot -c 'n < 0'", "Breakpoint 1")
        enter(f"log enable -f {log} gdb-remote packets", "packets")
        enter("reverse-continue", "reverse-continue")
        # The log begins with a history, which has earlier stops.
        stop = re.compile(r"^(?!.*history\[).*read packet: \$T05", re.MULTILINE)
        wait_until(lambda: stop.search(log.read_text(errors="replace")))
        [debugger] = children_of(session.pid, named="lldb")
        os.kill(debugger, signal.SIGINT)
        read_until(ours, "frame #0")
        enter("seek 5", "stop reason = time 5")
        enter("stepi", "instruction step into")
        os.write(ours, b"when\n")
        read_until(ours, "time 6")


def test_a_missing_lldb_is_named(calls):
    done = run_backwalk("lldb", calls.path, env=os.environ | {"BACKWALK_LLDB": "lldb-0"})
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "lldb-0 is not installed" in done.stderr
