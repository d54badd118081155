"""From an oops to the store that caused it, on Debian's kernel with KASLR."""

import re
from functools import partial

import kernel_scripts
import pytest

import backwalk
from rig.debugger import backwalk_gdb, time_in
from rig.kernels import Run
from rig.lldb import OLD_LLDB, Lldb
from rig.walkthrough import follow, follow_in_debugger


@pytest.fixture(scope="module")
def recorded_list(debian, tmp_path_factory):
    folder = tmp_path_factory.mktemp("list")
    _built, console = follow("broken-list", folder)
    assert "Kernel Offset: 0x" in console
    return Run(folder / "list.db", folder / "build/list/vmlinux", console)


@pytest.fixture
def run(recorded_list, monkeypatch):
    monkeypatch.chdir(recorded_list.path.parent)
    return recorded_list


@pytest.mark.parametrize("version", ["gdb", 19, pytest.param(OLD_LLDB, marks=pytest.mark.long)])
def test_last_reaches_the_corrupting_store(run, version):
    prompt, debugger = ("(gdb)", backwalk_gdb) if version == "gdb" else ("(lldb)", Lldb(version))
    *_, found = follow_in_debugger("broken-list", prompt, partial(debugger, run, at="end"))
    link = int(re.search(r"the \d+ bytes at (\w+)", found)[1], 16)
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        machine.seek(time_in(found))
        # The link led to the next ticket's, 56 bytes on.
        assert int.from_bytes(machine.read(link, 8), "little") == link + 56
        machine.step()
        assert int.from_bytes(machine.read(link, 8), "little") == 1005


@pytest.mark.long
def test_the_kernels_own_scripts_work_at_any_time(run, tmp_path):
    answers = backwalk_gdb(
        run,
        *(f"source {kernel_scripts.add_to(tmp_path)}", "console BUG:", "lx-ps", "lx-dmesg"),
        *("print $lx_current().comm", "lx-symbols build/list", "backtrace"),
        *("tbreak stamp", "reverse-continue", "lx-ps", "lx-dmesg"),
        *("seek start", "tbreak rest_init", "continue", "lx-ps", "lx-dmesg"),
        at="end",
    )
    assert re.search(r" 1 +init\n.* cat\n", answers[2], re.DOTALL)
    assert "BUG: kernel NULL pointer dereference" in answers[3]
    assert '"cat' in answers[4]
    assert "tickets.ko" in answers[5]
    assert re.search(r"page_fault_oops .*stamps_on_next \(ticket=", answers[6], re.DOTALL)
    assert "value=1005" in answers[8]
    assert " kthreadd\n" in answers[9]
    assert " cat\n" not in answers[9]
    assert "tickets: loading out-of-tree module" in answers[10]
    assert "BUG:" not in answers[10]
    assert "kthreadd" not in answers[14]
    assert "swapper" in answers[14]
    assert "Linux version 6.1" in answers[15]
    assert "tickets" not in answers[15]
