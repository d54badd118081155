"""`--pid` and `process` in the real gdb and lldb, and in the shell."""

import errno
import re
import shutil
from dataclasses import replace

import pytest

from rig.command import backwalk
from rig.crew import line_of
from rig.debugger import backwalk_gdb, time_in
from rig.lldb import OLD_LLDB, Lldb

AT_FAULT = f"crew.c:{line_of('= *pointer')}"


def check(debugger, run, *steps, **options):
    """Each step is a command, and then the patterns that its answer must have."""
    answers = debugger(run, *(step[0] for step in steps), at=None, **options)
    for (command, *patterns), answer in zip(steps, answers, strict=True):
        for pattern in patterns:
            assert re.search(pattern, answer, re.DOTALL), (command, answer)
        assert not re.search("Error reading|Python Exception|Traceback|packet error", answer), (
            answer
        )
    return answers


def in_shell(run, *lines, options):
    files = [run.kernel] if run.kernel else []
    script = "".join(f"{line}\nprint 0\n" for line in lines)
    done = backwalk("shell", run.path, *files, *options, typed=script)
    return re.split(r"^0x0 = 0\n", done.stdout, flags=re.MULTILINE)[:-1], done.stderr


def test_gdb_debugs_a_program_given_as_the_symbol_file(crew):
    told, run = crew.reports, replace(crew, kernel=crew.path.with_name("crew"))
    check(
        backwalk_gdb,
        run,
        ("break visit",),
        ("continue", r"visit \(visitor=1\)"),
        ("continue", r"visit \(visitor=5\)"),
        ("tbreak all_asleep",),
        ("continue", "all_asleep"),
        ("info threads", rf'Thread {told["worker1"]} "crew" \(in system call 0\).*await_gate'),
        ("thread apply all backtrace", r"work \(argument=0x1.*work \(argument=0x0.* main \("),
        ("thread apply all print mine", r"= 101\n.*= 100\n.*= 7\n"),
        ("thread apply all print errno", rf"= {errno.ENOENT}\n.*= {errno.EBADF}\n"),
        ("print *untouched", "is not yet faulted in"),
        ("break plugin_run", "pending"),
        ("continue", r"plugin_run \(amount=1\)"),
        ("continue", r"plugin_run \(amount=2\)"),
        ("next", "return plugin_calls"),
        ("print plugin_calls", "= 42"),
        ("reverse-continue", r"plugin_run \(amount=2\)"),
        ("reverse-continue", r"plugin_run \(amount=1\)"),
        ("print plugin_run", hex(told["first_plugin"])),
        ("delete",),
        ("tbreak *at_syscall",),
        ("continue", "in nap"),
        ("nexti",),
        ("print $pc - (long)&at_syscall", r"\) 0x2\b"),
        ("reverse-stepi",),
        ("print $rax", "= 35"),
        ("continue", "received signal SIGSEGV", AT_FAULT),
        ("watch -l pointer",),
        ("reverse-continue", "0xbad0"),
        ("backtrace", "spoil_pointer"),
        ("enter-syscall", "needs the kernel's symbols"),
        ("delete",),
        ("process second", "exits with status 7"),
        ("break visit",),
        ("reverse-continue", r"visit \(visitor=3\)"),
        ("reverse-continue", r"visit \(visitor=2\)"),
        ("reverse-continue", r"the start of process \d+"),
        ("process off",),
        ("info threads", '"CPU 0".*"CPU 1"'),
        ("continue", r"visit \(visitor=2\)"),
        ("continue", r"visit \(visitor=4\)"),
    )


def test_gdb_steps_a_thread_that_shares_its_code_with_another(crew):
    tid = crew.reports["worker1"]
    around = [("next", r"round < ROUNDS"), ("next", r"tally\(worker\)"), ("next", "sched_yield")]
    *_, last = check(
        backwalk_gdb,
        replace(crew, kernel=None),
        ("tbreak tally if worker == 1",),
        ("continue", r"tally \(worker=1\)"),
        ("finish", "sched_yield"),
        *around * 3,
        ("print round", "= 3"),
        ("reverse-next", r"tally\(worker\)"),
        ("reverse-next", "round < ROUNDS"),
        ("reverse-next", "sched_yield"),
        ("print tallies[1]", "= 3"),
        ("thread", f"Thread {tid}"),
        ("delete",),
        ("tbreak await_gate",),
        ("reverse-continue", r"await_gate \(worker="),
        ("process", r"\* \d+ +crew +running", "libc.so.6"),
        options=["--pid", crew.reports["pid"]],
    )
    assert str(tid) in last


@pytest.mark.parametrize("version", [19, OLD_LLDB])
def test_lldb_debugs_a_process_with_the_files_of_the_initrd(crew, version):
    told = crew.reports
    check(
        Lldb(version),
        replace(crew, kernel=None),
        ("b visit",),
        ("continue", r"visit\(visitor=1\)"),
        ("continue", r"visit\(visitor=5\)"),
        ("b all_asleep",),
        ("continue", "all_asleep"),
        ("thread list", rf"tid = {told['worker1']}, 0x0*{told['worker1_pc']:x} .*await_gate"),
        ("bt all", r"`main\(.*`work\(.*`work\("),
        ("p mine", r"\b7\n"),
        (f"script lldb.process.SetSelectedThreadByID({told['worker0']})",),
        ("up", "`work"),
        ("p/x mine", "0x0*64\n"),
        ("p errno", rf"\b{errno.EBADF}\n"),
        ("p *untouched", "is not yet faulted in"),
        ("b plugin_run", "pending"),
        ("continue", r"plugin_run\(amount=1\)"),
        ("continue", r"plugin_run\(amount=2\)"),
        ("next", "return plugin_calls"),
        ("p plugin_calls", r"\b42\n"),
        ("reverse-continue 2", r"plugin_run\(amount=1\)"),
        ("breakpoint delete -f",),
        (f"b crew.c:{line_of('at_syscall: syscall')}",),
        ("continue", "`nap"),
        ("breakpoint delete -f",),
        ("next", "step over", "`nap"),
        ("reverse-next", "at_syscall: syscall"),
        ("reverse-finish", r"nap\(\);"),
        ("continue", "is killed by SIGSEGV", AT_FAULT),
        ("watchpoint set variable pointer",),
        ("reverse-continue", "stop reason = watchpoint"),
        ("bt", "spoil_pointer"),
        ("watchpoint delete 1",),
        ("pid second", "exits with status 7"),
        ("b visit",),
        ("reverse-continue", r"visit\(visitor=3\)"),
        ("reverse-continue", r"visit\(visitor=2\)"),
        ("reverse-continue", r"the start of process \d+"),
        ("pid off",),
        ("thread list", "CPU 0.*CPU 1"),
        options=["--pid", "crew"],
    )


def test_the_shell_stays_in_a_process_and_goes_into_its_system_call(crew):
    told = crew.reports
    answers, errors = in_shell(
        crew,
        *("break plugin_run", "continue", "continue", "delete", "print mine"),
        *(
            f"thread {told['worker1']}",
            "print mine",
            "x *untouched",
            "break at_syscall",
            "continue",
        ),
        *("next", "reverse-next", "enter-syscall", "leave-kernel", "continue", "process off"),
        options=["--pid", "crew"],
    )
    assert f"{told['first_plugin']:#x} <plugin_run>" in answers[1]
    assert f"{told['second_plugin']:#x} <plugin_run>" in answers[2]
    assert (answers[4][:7], answers[6][:10]) == ("0x7 = 7", "0x65 = 101")
    assert "is not yet faulted in" in errors
    assert "<at_syscall+0x2>" in answers[10] or "<nap+" in answers[10]
    assert time_in(answers[11]) == time_in(answers[9])
    assert "<__x64_sys_nanosleep>" in answers[12]
    assert time_in(answers[13]) == time_in(answers[10])
    assert "is killed by SIGSEGV\ntime" in answers[14]
    assert f"thread {told['worker0']} " in answers[14]
    assert "CPU " in answers[15]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--pid", "nobody"], "no process in the recording has the name 'nobody'"),
        (["--pid", "kthreadd"], "is that of a kernel thread"),
        (["--pid", "crew", "--sysroot", "/dev/null"], "is not a folder"),
    ],
)
def test_a_process_that_cannot_be_debugged_is_refused(crew, arguments, cause):
    done = backwalk("gdb", crew.path, *arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert cause in done.stderr


def test_a_program_in_a_guest_that_is_no_linux_asks_for_vmlinux(calls):
    done = backwalk("gdb", calls.path, shutil.which("true"))
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "give its vmlinux" in done.stderr
