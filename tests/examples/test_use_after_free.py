"""From an oops to the free that came long before it, on Debian's kernel with KASLR."""

import re
from functools import partial

import pytest

from rig.command import backwalk
from rig.debugger import backwalk_gdb
from rig.kernels import Run
from rig.lldb import OLD_LLDB, Lldb
from rig.walkthrough import follow, follow_in_debugger


@pytest.fixture(scope="module")
def run(debian, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uaf")
    _built, console = follow("use-after-free", folder)
    return Run(folder / "uaf.db", folder / "build" / "uaf" / "vmlinux", console)


@pytest.mark.parametrize(
    "version", ["gdb", *(pytest.param(one, marks=pytest.mark.long) for one in (OLD_LLDB, 19))]
)
def test_three_commands_reach_the_free(run, version):
    debugger = partial(backwalk_gdb if version == "gdb" else Lldb(version), run, at="end")
    greetings, life, closing = follow_in_debugger("use-after-free", "(gdb)", debugger)
    [session] = set(re.findall(r"session=(\w+)", greetings))
    # The oops has the address of the session's second member in a register.
    assert f"{int(session, 16) + 8:016x}" in run.console
    assert f"Now {session} is" in life
    closed, steps = map(int, re.search(r"(\d+) +init\[1\] +(\d+)", closing).groups())
    freed = int(re.search(r"Freed at time (\d+)", life)[1])
    crashed = int(re.search(r"(\d+) +cat\S+ +no return", greetings)[1])
    assert closed < freed < closed + steps < crashed - 100_000_000


@pytest.mark.long
def test_the_shell_gives_every_stack(run):
    typed = "allocations *last_used all\nallocations init_task\nallocations 0x1000"
    done = backwalk("shell", run.path, run.kernel, "--at", "end", typed=typed)
    events = re.findall(r"^\d+ .* (?:alloc|free) ", done.stdout, re.MULTILINE)
    assert len(events) == len(re.findall("(?:Allocated|Freed) at time", done.stdout)) > 3
    assert "no allocation or free has covered" in done.stdout
    assert "0x1000 is not an address of the kernel's" in done.stdout + done.stderr
