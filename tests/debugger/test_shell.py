"""`backwalk shell`, from a pipe and in a terminal."""

import re

import pytest

from backwalk.debugger.commands import COMMANDS
from backwalk.debugger.shell.interpreter import new_session
from rig.command import BACKWALK, backwalk
from rig.terminal import COLUMNS, in_terminal

PROMPT = "(backwalk) "
MARK = "regs cs"


def answers(run, *commands):
    """What each command printed."""
    script = "".join(f"{line}\n{MARK}\n" for line in commands)
    done = backwalk("shell", run.path, run.kernel, typed=script)
    assert done.returncode == 0, done.stderr
    return re.split(r"^cs 0x\w+\n", done.stdout, flags=re.MULTILINE)[:-1]


def time_in(answer):
    return int(re.search(r"^time (\d+)", answer, re.MULTILINE)[1])


def test_steps_go_both_ways_and_over_calls(calls):
    _, *moves = answers(
        calls, "b accumulate", "c", "step 3", "rs", "si -2", "n 6", "n", "rn", "s", "rs 999"
    )
    start, *times = map(time_in, moves)
    assert [time - start for time in times[:4]] == [3, 2, 0, 6]
    assert f"call {calls.symbols['square']:#x}" in moves[4]
    assert times[4] > times[3] + 5
    assert "<accumulate+" in moves[5]
    assert (times[5], times[6]) == (times[3], times[3] + 1)
    assert "<square>" in moves[7]
    assert moves[8].startswith("breakpoint 1: ")
    assert times[7] == start


def test_breakpoints_and_watchpoints_stop_runs_in_both_directions(calls):
    shown = answers(
        calls,
        *(
            "seek end",
            "watch total",
            "rc",
            "x total",
            "last total",
            "seek undo",
            "rwatch only_read",
        ),
        *("delete 1", "breakpoints", "c", "delete", "c", "c", "rc"),
    )
    assert shown[1] == f"watchpoint 1: 4 bytes at {calls.symbols['total']:#x} <total>\n"
    assert re.match(r"watchpoint 1: .*\ntime \d+  0x\w+ <accumulate\+0x\w+>: mov ", shown[2])
    assert shown[3].split()[1:] == ["05", "00", "00", "00", "...."]
    assert "0x1 -> 0x5" in shown[4]
    assert time_in(shown[5]) == time_in(shown[2])
    assert shown[8] == shown[6]
    assert re.match(r"read watchpoint 2: .*\n.*<touch_page\+", shown[9])
    assert shown[12] == "this is the end of the recording\n"
    assert shown[13].startswith("this is the start of the recording\ntime 0 ")


def test_registers_code_and_memory_are_the_machines(calls, recording):
    with recording.replay() as machine:
        time = calls.run_to(recording, machine, "finish")
        regs, [first, second] = machine.regs, machine.disassemble(count=2)
        stack = machine.read(regs.rsp + 0x10, 16)
    _, table, one, code, dump, physical, tlb = answers(
        calls, f"seek {time}", "regs", "r $EAX", "dis", "x $sp + 10 16", "xp buffer", "tlb *pte"
    )
    listed = dict(re.findall(r"(\w+) (\w{16})", table))
    assert {name: int(value, 16) for name, value in listed.items()} == {
        name: getattr(regs, name) for name in listed
    }
    assert {"rax", "r15", "rip", "cr3"} < listed.keys()
    assert one == f"eax {regs.rax % 2**32:#x}\n"
    assert re.match(rf"=> {regs.rip:#x} <finish>: +{first.text}\n   .*: +{second.text}\n", code)
    assert dump.startswith(f"{regs.rsp + 0x10:#x}  {stack.hex(' ')} ")
    assert physical.endswith(" QEMUxxxxxxxxxxxx\n")
    assert tlb.splitlines()[1].split()[:2] == ["0x0", "2M"]


def test_an_address_may_be_typed_in_many_ways(calls):
    at = calls.symbols["buffer"] + 2
    forms = [f"{at:x}", f"0X{at:X}", f"[<{at:016x}>]", "buffer+2", "&buffer + 0x3 - 1", "buffer[2]"]
    _, *dumps = answers(calls, "seek end", *(f"  X {form} 2 \r" for form in forms))
    assert {tuple(dump.split()) for dump in dumps} == {(f"{at:#x}", "4d", "55", "MU")}


def test_gdbs_forms_mean_what_they_do_there(calls):
    code, total, buffer = (calls.symbols[name] for name in ("accumulate", "total", "buffer"))
    *points, end, back, on, value, words, listed, listing, frame, space = answers(
        calls,
        *(f"b *{code:#x}", "b *accumulate", f"watch *{total:#x} 4", "seek end", "seek -10"),
        *("seek +0x4", "p buffer 2", "x/2hx buffer", "x/3i accumulate", "dis accumulate 3"),
        *("pte when 40000000 frame", "space"),
    )
    assert [int(re.search(r"0x\w+", point)[0], 16) for point in points] == [code, code, total]
    assert [time_in(answer) - time_in(end) for answer in (back, on)] == [-10, -6]
    assert value.startswith("0x4551 = 17745, ")
    assert words == f"{buffer:#x}  0x4551 0x554d\n"
    assert listed == listing
    assert frame == "frame never changed before now\n"
    assert re.search(r"^0x40000000 ", space, re.MULTILINE)


def test_every_command_has_help_and_the_debuggers_are_there(calls, recording):
    names = [command.name for command in new_session(recording).commands]
    assert {command.name for command in COMMANDS} < set(names)
    listing, *helps = answers(calls, "help", *(f"help {name}" for name in names))
    for name, text in zip(names, helps, strict=True):
        assert f"\n{name} " in listing
        assert f"Example: {name}" in text


def test_a_failed_command_is_named_and_the_rest_still_run(calls):
    failing = {
        "frobnicate": "is not a command",
        "pte": "usage: pte walk",
        "x": "usage: x ADDR",
        "x nowhere": "no symbol 'nowhere'",
        "x 70000000": "not mapped",
        "x 0 9999999": "1 to 1048576 bytes",
        "x total.member": "total.member: ",
        "x 1+": "not an address",
        "b 8b4807894800401f": "not a canonical address",
        "x/3f total": "usage: x/",
        "finish": "`backwalk gdb` has it",
        "regs zz": "no register",
        "step many": "not a count",
        "delete 7": "no breakpoint",
        "\033[2J": r"\x1b[2J",
    }
    script = "\ufeffseek end\r\n\n# a comment\n" + "\n".join([*failing, "when", "quit", "when"])
    done = backwalk("shell", calls.path, calls.kernel, typed=script)
    assert (done.returncode, len(done.stdout.splitlines())) == (2, 2)
    for line, cause in zip(done.stderr.splitlines(), failing.values(), strict=True):
        assert cause in line


@pytest.fixture
def shell(calls, tmp_path):
    command = BACKWALK, "shell", calls.path, calls.kernel
    return lambda: in_terminal(*command, XDG_STATE_HOME=str(tmp_path))


def test_a_terminal_has_completion_a_status_bar_and_history(shell):
    with shell() as terminal:
        terminal.wait_for("0%  time 0  f000:fff0", row=-1)
        for keys, completed in [
            ("reverse-c\t", "reverse-continue"),
            ("\x15pte when $cr3 dir\t", "pte when $cr3 dirty"),
            ("\x15x buffer+$rf\t", "x buffer+$rflags"),
            ("\x15brea\t", "break"),
            (" accu\t", "break accumulate"),
        ]:
            terminal.type(keys)
            terminal.wait_for_input(PROMPT + completed)
        terminal.type("\rc\r")
        terminal.wait_for("<accumulate>: push rbp", row=-1)
        start = time_in(terminal.lines[-1].partition("%")[2].strip())
        terminal.type("step 2\r\r")
        terminal.wait_for(f"time {start + 4}  ", row=-1)
        terminal.type("nonsense\r")
        terminal.wait_for("'nonsense' is not a command")
        terminal.type("pte \t")
        terminal.wait_for("pte history")
        terminal.type("\x03")
        terminal.wait_for_input(PROMPT.strip())
        terminal.type("\x04")
        terminal.wait_until(lambda: terminal.process.poll() is not None)
        assert terminal.process.returncode == 0
    with shell() as terminal:
        terminal.wait_for("time 0", row=-1)
        terminal.type("\x12accu\r")
        terminal.wait_for("(backwalk) break accumulate")


def test_a_terminal_gets_a_wide_table_with_no_cell_broken(calls, shell):
    [piped] = answers(calls, "pte history 40000000")
    assert max(map(len, piped.splitlines())) > COLUMNS
    with shell() as terminal:
        terminal.wait_for("time 0", row=-1)
        terminal.type("pte history 40000000\rseek 7\r")
        terminal.wait_for("time 7  ", row=-1)
        assert " ".join(piped.split()) in " ".join(" ".join(terminal.lines).split())


def test_ctrl_c_stops_a_long_move_where_it_is(shell):
    with shell() as terminal:
        terminal.wait_for("time 0", row=-1)
        terminal.type("step 99999999\r")
        terminal.wait_until_deep_in_a_command()
        terminal.type("\x03")
        terminal.wait_for("interrupted")
        terminal.type("seek 7\r")
        terminal.wait_for("time 7  ", row=-1)
