"""The stub, driven by the real gdb."""

import os
import re
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

import backwalk
from rig.command import BACKWALK, PATIENCE, children_of, read_until, running
from rig.debugger import NO_MORE, backwalk_gdb, plain_gdb, serving, time_in, value_in
from rig.kernels import recorded


def test_a_breakpoint_from_time_0_hits_code_that_is_not_loaded_yet(calls):
    *_, stop, frames = plain_gdb(calls, "break square", "continue", "backtrace")
    assert "Breakpoint 1, square" in stop
    assert re.findall(r"(\w+) \(", frames)[:3] == ["square", "accumulate", "guest_main"]


def test_tcp_serves_one_debugger_after_another(calls):
    with serving(calls) as address:
        *_, left = plain_gdb(calls, "break finish", "continue", "monitor when", target=address)
        found, total = plain_gdb(calls, "monitor when", "print total", target=address)
    assert time_in(found) == time_in(left) > 0
    assert value_in(total) == 14


def test_all_registers_show_through_the_changes_of_mode(calls, recording):
    names = ("rip", "rsp", "rax", "cs", "cr0", "cr2", "cr3", "cr4", "efer", "fs_base")
    shown = [f"print/x ${name}" for name in names]
    answers = plain_gdb(
        calls,
        *("monitor where", "monitor when", *shown),
        *("break *start", "continue", "monitor when", *shown),
        *("break finish", "continue", "monitor when", *shown),
        *("reverse-continue", "reverse-continue", "monitor when", *shown),
    )
    assert "f000:fff0 = 0xfffffff0, 16-bit: ljmp" in answers[0]
    modes = []
    with recording.replay() as machine:
        for index, answer in enumerate(answers):
            if answer.startswith("time"):
                machine.seek(time_in(answer))
                values = [value_in(text) for text in answers[index + 1 : index + 1 + len(names)]]
                assert values == [getattr(machine.regs, n.replace("rip", "pc")) for n in names]
                modes.append(machine.regs.code_bits)
    assert modes == [16, 32, 64, 16]


def test_x87_and_avx_registers(calls):
    *_, top, below, lanes = plain_gdb(
        calls, "break finish", "continue", "print $st0", "print $st1", "print $ymm3.v8_int32"
    )
    assert top.strip() == "$1 = 1"
    assert "3.14159265358979" in below
    assert "{1, 2, 3, 4, 5, 6, 7, 8}" in lanes


def test_stepi_and_reverse_stepi_move_by_one(calls):
    answers = plain_gdb(
        calls, "stepi 5", "monitor when", "reverse-stepi 2", "monitor when", at=1000
    )
    assert (time_in(answers[1]), time_in(answers[3])) == (1005, 1003)


@pytest.mark.parametrize("paging", [2, 4])
def test_source_lines_and_frames_backwards(paging, tmp_path):
    run = recorded("calls", paging, tmp_path)
    answers = backwalk_gdb(
        run,
        *("tbreak guest_main", "continue", "tbreak accumulate", "continue", "next", "next"),
        *("reverse-next", "reverse-step", "backtrace", "reverse-finish"),
    )[2:]
    assert "third line" in answers[3]
    assert "second line" in answers[4]
    assert "square (n=1)" in answers[5]
    assert re.findall(r"(\w+) \(", answers[6])[:3] == ["square", "accumulate", "guest_main"]
    assert "first line" in answers[7]


def test_a_watchpoint_stops_after_the_store_forwards_and_before_it_backwards(calls):
    answers = plain_gdb(
        calls,
        *("tbreak guest_main", "continue", "watch total", "continue", "continue", "monitor when"),
        *("reverse-continue", "monitor when", "print total", "stepi", "reverse-stepi"),
    )
    assert "Old value = 1\nNew value = 5" in answers[4]
    assert "Old value = 5\nNew value = 1" in answers[6]
    assert time_in(answers[7]) == time_in(answers[5]) - 1
    assert value_in(answers[8]) == 1
    assert "New value = 5" in answers[9]
    assert "New value = 1" in answers[10]


@pytest.mark.parametrize("command", ["rwatch", "awatch"])
def test_read_watchpoints_in_both_directions(calls, command):
    answers = plain_gdb(
        calls,
        *("tbreak guest_main", "continue", f"{command} only_read", "continue", "monitor when"),
        *("continue", "reverse-continue", "monitor when"),
    )
    for stop in (answers[3], answers[6]):
        assert "Value = 7" in stop
        assert "touch_page" in stop
    assert NO_MORE in answers[5]
    assert time_in(answers[7]) == time_in(answers[4]) - 1


def test_a_watchpoint_stops_in_one_iteration_of_rep_and_on_dma(calls):
    answers = plain_gdb(
        calls,
        *("tbreak guest_main", "continue", "watch buffer[3]", "continue", "print $rcx"),
        *("continue", "reverse-continue", "reverse-continue", "print $rcx"),
    )
    assert value_in(answers[4]) == 12
    assert "New value = 85 'U'" in answers[5]
    assert "New value = 120 'x'" in answers[6]
    assert value_in(answers[8]) == 13


def test_a_watchpoint_on_a_pte_stops_on_the_mmus_write(calls):
    answers = plain_gdb(
        calls,
        *("tbreak touch_page", "continue", "set output-radix 16", "watch -l *pte"),
        *("continue", "continue", "reverse-continue", "reverse-continue"),
    )
    values = [re.search(r"New value = (\w+)", answer)[1] for answer in answers[4:]]
    assert values == ["0x130023", "0x130063", "0x130023", "0x130003"]
    assert "sets D" in answers[6]
    assert "sets A" in answers[7]


def test_reverse_continue_leaves_the_breakpoint_that_it_stands_on(calls):
    answers = plain_gdb(calls, "break square", *["reverse-continue"] * 4, at="end")
    assert [re.search(r"n=(\d)", answer)[1] for answer in answers[1:4]] == ["3", "2", "1"]
    assert NO_MORE in answers[4]


def test_the_session_outlives_both_ends(calls, recording):
    answers = plain_gdb(
        calls,
        *("reverse-stepi", "reverse-continue", "monitor when"),
        *("continue", "stepi", "continue", "monitor when", "reverse-stepi", "monitor when"),
    )
    assert all(NO_MORE in answers[index] for index in (0, 1, 3, 4, 5))
    assert [time_in(answers[index]) for index in (2, 6, 8)] == [0, recording.end, recording.end - 1]


def test_writes_are_refused_and_change_nothing(calls):
    answers = plain_gdb(
        calls,
        *("break finish", "continue", "set var total = 1", "set $rax = 99", "print square(3)"),
        *("print total", "print $rax", "continue"),
    )
    assert "memory was not written: a replay cannot be changed" in answers[2]
    assert "a replay cannot be changed" in answers[3]
    assert value_in(answers[4]) == 9
    assert value_in(answers[5]) == 14
    assert value_in(answers[6]) != 99
    assert NO_MORE in answers[7]


def test_backwalk_gdb_gives_no_false_reason_for_refusing_a_write(calls):
    *_, store, call = backwalk_gdb(
        calls, "break finish", "continue", "set var total = 1", "print square(3)"
    )
    assert "Writing to memory is not allowed" in store
    assert value_in(call) == 9


def test_the_system_registers_are_a_group(calls, recording):
    system, general, named = backwalk_gdb(
        calls, "info registers system", "i r", "info registers rip cr3", at="end"
    )
    with recording.replay() as machine:
        machine.seek(recording.end)
        for name in ("cr3", "gdtr_base", "dr7"):
            assert re.search(rf"^{name} +{getattr(machine.regs, name):#x} ", system, re.MULTILINE)
    assert "rax" in general
    assert "rax" not in system
    assert "xmm0" not in general
    assert [line.split()[0] for line in named.splitlines()[:2]] == ["rip", "cr3"]


def test_a_second_debugger_is_told_of_the_first(calls):
    with serving(calls) as address, running("gdb", "-nx", "-q") as first:
        first.stdin.write(f"target remote {address}\nmonitor seek 7\n".encode())
        read_until(first.stderr, "time 7")
        [second] = plain_gdb(calls, f"target remote {address}", target="| true")
        assert "another debugger is attached" in second
        first.stdin.write(b"monitor seek 8\n")
        read_until(first.stderr, "time 8")


def test_physical_memory_is_read_as_in_qemu(calls):
    answers = plain_gdb(
        calls,
        *("maint packet qqemu.sstepbits", "x/wx 0x40000000"),
        *("maint packet Qqemu.PhyMemMode:1", "x/wx 0x130000", "x/wx 0x40000000"),
        at="end",
    )
    assert "ENABLE=1" in answers[0]
    assert "0x00000007" in answers[1]
    assert "0x00000007" in answers[3]
    assert "Cannot access memory" in answers[4]


def test_monitor_commands_need_no_script(calls, recording):
    dirtied = recording.when_set(0x40000000, "D")
    answers = plain_gdb(
        calls, "monitor seek end", "monitor pte when 40000000 dirty", "monitor nonsense"
    )
    assert time_in(answers[0]) == recording.end
    assert f"D last set at time {dirtied.time} by mmu, RIP {dirtied.rip:#x}" in answers[1]
    assert "is not a command" in answers[2]


def test_when_seek_and_pte_take_expressions(calls, recording):
    dirtied = recording.when_set(0x40000000, "D")
    answers = backwalk_gdb(
        calls,
        *("seek end", "pte walk 1 << 30", "pte history 1 << 30", "pte when 1 << 30 Dirty"),
        *("pte goto 1 << 30 D", "when", "print $pc", "seek 50%", "seek 3 + 4", "when"),
        *("pte when &total rusty", f"seek {recording.end + 1}", "when"),
    )
    assert re.search(r"1 PTE +\w+ +0x0000000000130063 +P RW A D", answers[1])
    assert re.search(rf"{dirtied.time} +mmu +\+D .* touch_page\+0x\w+ +mov dword ptr", answers[2])
    assert f"RIP {dirtied.rip:#x} <touch_page+" in answers[3]
    assert "sets D" in answers[4]
    assert (time_in(answers[5]), value_in(answers[6])) == (dirtied.time, dirtied.rip)
    assert time_in(answers[7]) == recording.end // 2
    assert "'rusty' is not a page-table bit" in answers[10]
    assert "past the end" in answers[11]
    assert time_in(answers[9]) == time_in(answers[12]) == 7


@pytest.mark.parametrize(("command", "at"), [("continue", "start"), ("reverse-continue", "end")])
def test_ctrl_c_stops_a_long_run(linux_at_fixed_address, command, at):
    path, tick = linux_at_fixed_address.path, linux_at_fixed_address.symbols["irq_enter_rcu"]
    with running(BACKWALK, "gdb", path, "--at", at, "--", "-nx", "-i=mi") as session:
        # Only Ctrl-C or an end of the recording can stop the run, and it can skip few intervals.
        session.stdin.write(f"break *{tick:#x} if 0\n{command}\n".encode())
        read_until(session.stdout, "*running")
        [gdb] = children_of(session.pid, named="gdb")
        os.kill(gdb, signal.SIGINT)
        read_until(session.stdout, 'signal-name="SIGINT"')
        session.stdin.write(b"seek 5\nstepi\nwhen\nquit\n")
        read_until(session.stdout, "time 6")


@pytest.mark.parametrize("stub", ["backwalk gdb", "pipe"])
def test_ctrl_c_in_a_long_command_leaves_the_replies_in_step(linux, tmp_path, stub):
    path = shutil.copyfile(linux.path, tmp_path / "unindexed.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM facts WHERE name = 'indexed_until'")
    command = [BACKWALK, "gdb", path, "--"]
    if stub == "pipe":
        # On a busy host, the stub takes longer to start than gdb waits by default.
        command = ["gdb", "-ex", f"set remotetimeout {PATIENCE}"]
        command += ["-ex", f"target remote | {BACKWALK} serve {path} --stdio"]
        command += ["-ex", "set remotetimeout 2"]
    with running(*command, "-nx", stderr=subprocess.STDOUT) as session:
        session.stdin.write(b"set debug remote on\nmonitor pte history 200000000\n")
        read_until(session.stdout, "Packet received: O\n")
        os.killpg(session.pid, signal.SIGINT)
        read_until(session.stdout, "(gdb) ")
        session.stdin.write(b"set debug remote off\nx/bx 0xfffffff0\nstepi\nmonitor when\nquit\n")
        rest = session.stdout.read().decode()
    assert re.search(r"0xfffffff0:\s+0xea\n.*0x0*fe05b.*time 1\n", rest, re.DOTALL)
    with backwalk.open(path) as recording:
        assert not recording.info()["indexed"]


def test_a_divergence_ends_the_run_and_says_why(forged):
    run, altered = forged
    # A run skips the intervals in which nothing can hit.
    _, stop, time = plain_gdb(
        run, f"break *{0xF0000 | altered.rip} if 0", "continue", "monitor when"
    )
    assert "the replay diverged at time" in stop
    assert time_in(time) <= altered.time < time_in(stop)
