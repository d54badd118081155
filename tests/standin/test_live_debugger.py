"""-s and -S: a course's Makefile and .gdbinit, with a plain gdb that knows nothing of Backwalk."""

import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

import backwalk
from backwalk.recorder.options import options_of
from backwalk.standin.debugger_port import Port, split_off
from rig.command import PATIENCE, children_of, is_alive, read_until, running, wait_until
from rig.debugger import answers_of, time_in, value_in
from rig.kernels import linux_machine, symbols_of
from rig.packets import Client
from rig.standin import built_course, free_port

long = pytest.mark.long
ROUNDS = [f"round {number}\n" for number in range(1, 6)]
QUIET = "-nic none -display none"


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    return built_course(tmp_path_factory.mktemp("course"))


@pytest.fixture
def make(stand_in, course, tmp_path):
    @contextmanager
    def started(target, *variables, extra=""):
        port, console = free_port(), tmp_path / "console"
        (course / ".gdbinit").unlink(missing_ok=True)
        variables = f"GDBPORT={port}", f"QEMUEXTRA={QUIET} {extra.format(port)}", *variables
        with (
            console.open("w") as output,
            stand_in.running(
                "make", "-sC", course, ".gdbinit", target, *variables, stdout=output
            ) as process,
        ):
            try:
                read_until(process.stderr, f"target remote 127.0.0.1:{port}")
                yield SimpleNamespace(process=process, console=console, address=f"127.0.0.1:{port}")
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    return started


def student(course, *commands):
    """What each command printed, after the course's .gdbinit."""
    return iter(answers_of(["gdb", f"--cd={course}", "-x", ".gdbinit"], commands))


def test_a_student_debugs_from_reset_to_the_triple_fault_and_back(stand_in, course, make):
    with make("qemu-gdb") as vm:
        vm.process.stdin.write(b"x")
        shown = f"shell cat {vm.console}"
        session = [
            ("monitor when", "time 0,"),
            ("x/i $cs * 16 + $eip", r"0xffff0:\s+ljmp\s+\$0xf000,\$0xe05b"),
            ("break *0x7c00", ""),
            ("continue", r"0000:7c00 .*\scli"),
            ("si", r"0000:7c01 .*\smov\s+\$0x1234,%bx"),
            ("break *0x7c0d", ""),
            ("continue", r"(?s)SIGTRAP.*07c0:000d"),
            ("break play", ""),
            ("continue", r"play \(round=1\)"),
            (shown, r"\A\Z"),
            ("continue", r"play \(round=2\)"),
            ("backtrace", r"#1 .* main \(\)"),
            ("next 2", r"line\[6\] ="),
            (shown, r"\Around 1\n\Z"),
            ("reverse-continue", r"play \(round=2\)"),
            ("reverse-continue", r"play \(round=1\)"),
            ("continue", r"play \(round=2\)"),
            ("continue", r"play \(round=3\)"),
            ("delete", ""),
            ("watch total", ""),
            ("continue", "New value = 6"),
            (shown, r"round 3\n\Z"),
            ("delete", ""),
            ("tbreak *syscall", ""),
            ("continue", r"int\s+\$0x40"),
            ("si", "<syscall_entry>"),
            ("tbreak count if number == 300", ""),
            ("continue", r"count \(number=300\)"),
            (shown, r"round 5\n\Z"),
            ("continue", "the guest has ended, but you can still run backwards"),
            ("break crash", ""),
            ("reverse-continue", r"crash \(\)"),
            ("watch total", ""),
            ("reverse-continue", "Old value = 15\nNew value = 10"),
        ]
        answers = student(course, *(command for command, _expected in session))
        for (command, expected), answer in zip(session, answers, strict=True):
            assert re.search(expected, answer), f"{command}: {answer}"
        assert vm.process.wait(PATIENCE) == 0
    with backwalk.open(stand_in.verified()) as recording:
        assert recording.info()["ended_by"] == "triple-fault"
        assert recording.console().decode() == "".join(ROUNDS) + "press a key\n"


@pytest.mark.parametrize(
    ("line", "address", "left"),
    [
        ("-s -S", Port("127.0.0.1", 1234), "S"),
        ("-gdb tcp::26000,ipv4=on", Port("127.0.0.1", 26000), ""),
        ("-gdb tcp:[::1]:5", Port("::1", 5), ""),
        ("-gdb unix:a,,b,server=on", Path("a,b"), ""),
        ("-chardev socket,id=g,port=7,server=on -gdb chardev:g", Port("127.0.0.1", 7), ""),
        ("-chardev null,id=n -gdb none", None, "chardev"),
    ],
)
def test_the_address_is_loopback_unless_a_host_is_named(line, address, left):
    found, rest = split_off(list(options_of(line.split())))
    assert (found, [option.name for option in rest]) == (address, left.split())


@long
@pytest.mark.parametrize("cpus", [1, 2])
def test_steps_at_the_live_end_are_those_of_the_finished_recording(stand_in, course, make, cpus):
    walk = ["si", "monitor when", "p $pc"] * 150 + ["continue", "monitor when", "p $pc"] * 60
    start = "tbreak main", "continue", "break count", "break timer_entry"
    with make("qemu-gdb", f"CPUS={cpus}", "QEMU=backwalk-qemu-i386") as vm:
        live = list(student(course, *start, *walk, "kill"))[len(start) : -1]
        assert vm.process.wait(PATIENCE) == 0
    stops = list(zip(map(time_in, live[1::3]), map(value_in, live[2::3]), strict=True))
    symbols = symbols_of(course / "kernel")
    with backwalk.open(stand_in.verified()) as recording, recording.replay() as machine:
        assert recording.end == stops[-1][0] + 1
        for time, pc in stops:
            machine.seek(time)
            assert machine.regs.pc == pc
        places = {symbols["count"], symbols["timer_entry"]}
        triggers = [backwalk.Trigger(backwalk.StopReason.BREAKPOINT, place) for place in places]
        machine.seek(stops[149][0])
        assert [machine.run(recording.end, triggers).time for _ in stops[150:]] == [
            time for time, _pc in stops[150:]
        ]


@long
def test_ctrl_c_stops_the_guest_where_it_is(course, make):
    with make("qemu-gdb") as vm, running("gdb", "-nx", "-q", "-x", ".gdbinit", cwd=course) as gdb:
        gdb.stdin.write(b"continue\n")
        wait_until(lambda: "press a key" in vm.console.read_text())
        gdb.send_signal(signal.SIGINT)
        read_until(gdb.stdout, "SIGINT")
        gdb.stdin.write(b"si 5\nbreak play\nreverse-continue\n")
        read_until(gdb.stdout, "play (round=5)")
        # QEMU's monitor still answers, and Ctrl-A X does not wait for the debugger.
        vm.process.stdin.write(b"\x01cinfo status\n")
        wait_until(lambda: "paused (debug)" in vm.console.read_text())
        vm.process.stdin.write(b"\x01x")
        assert vm.process.wait(PATIENCE) == 0


@long
def test_without_capital_s_a_debugger_joins_and_leaves(stand_in, course, make):
    with make("qemu", extra="-gdb tcp::{}") as vm:
        wait_until(lambda: "press a key" in vm.console.read_text())
        total, first, _ = student(course, "p total", "monitor when", "disconnect")
        again, _, back, _ = student(course, "monitor when", "b play", "reverse-continue", "detach")
        assert (value_in(total), time_in(again)) == (15, time_in(first))
        assert "round=5" in back
        vm.process.stdin.write(b"x")
        assert vm.process.wait(PATIENCE) == 0
    stand_in.verified()


@long
def test_a_guest_that_stays_after_its_end_stops_the_debugger(course, make):
    with make("qemu-gdb", extra="-no-shutdown") as vm:
        vm.process.stdin.write(b"x")
        first, second, step, _ = student(course, "continue", "continue", "si", "kill")
        assert all("SIGINT" in one and "ud2" in one for one in (first, second, step))
        assert vm.process.wait(PATIENCE) == 0


@long
def test_a_grading_script_needs_no_handshake(course, make):
    with make("qemu-gdb") as vm:
        grader = Client(vm.address)
        grader.send(f"Z1,{symbols_of(course / 'kernel')['count']:x},1")
        grader.send("c")
        assert (grader.receive(), grader.receive()[:3]) == ("OK", "T05")
        assert vm.console.read_text() == "".join(ROUNDS)
        # A debugger that is lost during a run leaves the guest running.
        grader.ask(f"z1,{symbols_of(course / 'kernel')['count']:x},1")
        grader.send("c")
        grader.socket.close()
        wait_until(lambda: "press a key" in vm.console.read_text())
        vm.process.stdin.write(b"x")
        assert vm.process.wait(PATIENCE) == 0


@long
def test_an_encrypted_recording_is_served_too(stand_in, course, make, tmp_path):
    (tmp_path / "key").write_text("a pass phrase")
    stand_in.environment["BACKWALK_OPTIONS"] = "--encrypt"
    stand_in.environment["BACKWALK_KEY_FILE"] = str(tmp_path / "key")
    with make("qemu-gdb") as vm:
        *_, back, _ = student(course, "break play", "c", "c", "reverse-continue", "kill")
        assert ("round=1" in back, vm.process.wait(PATIENCE)) == (True, 0)
    [path] = stand_in.files
    assert b"os.img" not in path.read_bytes()
    with backwalk.open(path, key="a pass phrase") as recording:
        assert recording.console() == b"round 1\n"


@long
def test_a_plain_lldb_steers_the_guest_too(course, make, lldb):
    with make("qemu-gdb") as vm:
        script = [f"gdb-remote {vm.address}", "b play", "c", "c", "si", "bt", "process kill"]
        done = subprocess.run(
            [lldb.environment["BACKWALK_LLDB"], "-x", "-b", course / "kernel"]
            + [word for line in script for word in ("-o", line)],
            env=lldb.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert re.search(r"(?s)round=2.*frame #1: .*main", done.stdout), done.stdout + done.stderr
        assert (vm.process.wait(PATIENCE), vm.console.read_text()) == (0, ROUNDS[0])


@long
def test_a_taken_port_is_refused(stand_in):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        done = stand_in.run("qemu-system-i386", *QUIET.split(), "-S", "-gdb", f"tcp::{port}")
    assert (done.returncode, stand_in.files) == (2, [])
    assert f"cannot listen on port {port} of 127.0.0.1: address already in use" in done.stderr


@long
def test_nothing_outlives_a_killed_stand_in(stand_in):
    port = free_port()
    with stand_in.running("qemu-system-i386", *QUIET.split(), "-S", "-gdb", f"tcp::{port}") as qemu:
        read_until(qemu.stderr, "target remote")
        assert Client(f"127.0.0.1:{port}").ask("s").startswith("T05")
        children = children_of(qemu.pid)
        children += [one for child in children for one in children_of(child)]
        assert len(children) >= 3
    wait_until(lambda: not any(map(is_alive, children)))


@long
def test_linux_on_two_cpus_under_a_line_for_kvm(stand_in, debian):
    port = free_port()
    line = [*linux_machine(debian, "nokaslr"), "-smp", "2", "-enable-kvm", "-cpu", "host"]
    line += ["-S", "-gdb", f"tcp::{port}"]
    with stand_in.running("qemu-system-x86_64", *line, stdout=subprocess.DEVNULL) as qemu:
        assert "a debugger cannot steer a guest under KVM" in read_until(qemu.stderr, "remote")
        session = [
            ("break start_kernel", ""),
            ("continue", r"start_kernel \(\)"),
            ("break run_init_process", ""),
            ("continue", '"/init"'),
            ("next 3", ""),
            ("thread apply all stepi", "(?s)Thread 2.*Thread 1"),
            ("break panic", ""),
            ("continue", r"panic \(fmt"),
            ("reverse-continue", '"/init"'),
            ("reverse-continue", r"start_kernel \(\)"),
            ("kill", "killed"),
        ]
        gdb = ["gdb", debian / "vmlinux", "-ex", f"target remote 127.0.0.1:{port}"]
        answers = answers_of(gdb, [command for command, _expected in session])
        for (command, expected), answer in zip(session, answers, strict=True):
            assert re.search(expected, answer), f"{command}: {answer}"
        assert qemu.wait(PATIENCE) == 0
    stand_in.verified()
