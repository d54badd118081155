"""Debian's stock kernel."""

import re
import shlex
import sys
from contextlib import ExitStack
from functools import partial

import pytest

import backwalk
from rig.command import BACKWALK, ROOT, output_of, read_until, running
from rig.debugger import backwalk_gdb, value_in
from rig.kernels import linux_machine, recorded_linux
from rig.story import WRITER_OF_JIFFIES, check_story
from rig.walkthrough import follow_in_debugger


def test_a_boot_with_kaslr_verifies(linux):
    assert "story: the page at 0x200000000 has lived its life" in linux.console
    assert "Kernel panic - not syncing: sysrq triggered crash" in linux.console
    assert "Kernel Offset: disabled" not in linux.console
    assert output_of("verify", linux.path).startswith("ok")
    with backwalk.open(linux.path) as recording:
        assert "sysrq triggered crash" in recording.console().decode(errors="replace")


def test_pte_history_tells_the_story_of_a_page(linux, debian):
    with backwalk.open(linux.path) as recording:
        check_story(recording, debian / "story")


def test_random_block_lengths_change_nothing(linux):
    with backwalk.open(linux.path) as recording, recording.replay() as machine:
        start = recording.checkpoints[-6]
        machine.seek(recording.end)
        expected = machine.digest()
        machine.scramble_blocks(1)
        machine.seek(start)
        machine.take_shortcuts(False)
        machine.run(recording.end)
        assert machine.digest() == expected


def test_gdb_goes_from_time_0_to_a_panic_and_back_under_kaslr(linux):
    _, started, *answers = backwalk_gdb(
        linux,
        *("tbreak start_kernel", "continue"),
        *("break panic", "continue", "backtrace", "reverse-finish", "print jiffies_64"),
        *("watch jiffies_64", "reverse-continue", "backtrace", "print jiffies_64"),
    )
    assert "breakpoint 1, start_kernel ()" in started
    assert "sysrq triggered crash" in answers[1]
    assert re.search(r"panic .*sysrq_handle_crash .*write_sysrq_trigger ", answers[2], re.DOTALL)
    assert "sysrq_handle_crash" in answers[3]
    assert re.search(WRITER_OF_JIFFIES, answers[7])
    assert value_in(answers[8]) < value_in(answers[4])


def test_a_backtrace_shows_the_very_line_that_a_fault_struck(linux):
    *_, frames, _, struck, line, _, _, _, returned = backwalk_gdb(
        linux,
        *("tbreak exc_page_fault if !(regs->cs & 3)", "reverse-continue", "set $struck = regs->ip"),
        *("backtrace", "frame 2", "print $pc == $struck", "info line *$struck"),
        *("frame 0", "finish", "finish", "print $pc == $struck"),
        at="end",
    )
    number = re.match(r"Line (\d+) of", line)[1]
    assert re.search(rf"#1  <signal handler called>\n#2  .*:{number}\n#3 ", frames)
    assert value_in(struck) == value_in(returned) == 1


def test_the_walkthrough_shows_what_it_says(linux):
    assert "-append 'console=ttyS0 panic=-1'" in (ROOT / "examples/linux/README.md").read_text()
    follow_in_debugger("linux", "(gdb)", partial(backwalk_gdb, linux, at="end"))


def test_the_shell_has_job_control(debian, tmp_path):
    machine = linux_machine(debian, "quiet job=shell")
    with running(
        BACKWALK, "record", "-o", tmp_path / "run.db", "--timeout", 240, "--", *machine
    ) as recorder:
        assert "job control turned off" not in read_until(recorder.stdout, "/ # ")
        recorder.stdin.write(b"sh -c 'echo $((6 * 7)); exec sleep 999'\n")
        read_until(recorder.stdout, "42\r")
        recorder.stdin.write(b"\x1a")
        read_until(recorder.stdout, "Stopped")


@pytest.mark.long
@pytest.mark.parametrize("number", range(20))
def test_twenty_boots_verify(debian, tmp_path, number):
    """Every third is made on a loaded machine, and every fourth with all of the CPU's features."""
    features = shlex.split("-cpu max" if number % 4 == 3 else "")
    with ExitStack() as load:
        for _ in range(4 if number % 3 == 2 else 0):
            load.enter_context(running(sys.executable, "-c", "while True: pass"))
        run = recorded_linux(debian, tmp_path / "run.db", "pti=on" if features else "", *features)
    assert "sysrq triggered crash" in run.console
    assert output_of("verify", run.path).startswith("ok")
    run.path.unlink()
