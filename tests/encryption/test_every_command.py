"""Every command on an encrypted recording of Linux, and on one that was made under KVM."""

import os
import re
from pathlib import Path

import pytest

import backwalk
import linux_guest
from backwalk import cli
from rig.command import backwalk as command
from rig.command import output_of
from rig.debugger import backwalk_gdb, plain_gdb
from rig.kernels import SOURCES, Run, compiled, linux_machine, small_machine
from rig.kvm import record_line
from rig.lab import lab_output
from rig.leaks import SECRET, Tap, has_secret
from rig.lldb import Lldb

pytestmark = pytest.mark.long

OPEN_NO_RECORDING = {"demo", "doctor", "lab", "install-module"}
# These need guests of their own.
LEFT_OUT = {"races", "hunt"}
# What is made of vmlinux alone, or of nothing.
OF_THE_HOST = r"/symbols/|/entry-frames$|/backwalk-(malloc|replay)$|/kernel-copy$"


def questions(kernel, outputs):
    """The arguments after the recording's name, and a text that the answer has."""
    (script := outputs / "script.py").write_text("print(prog['saved_command_line'].string_())")
    page = "0x50000000"
    return {
        "info": ([], "encrypted:      true"),
        "verify": ([], "ok: "),
        "console": ([], "both are loaded"),
        "events": (["--kind", "console"], "console"),
        "index": ([], "is indexed"),
        "pte": ([page, "--pid", "visitor", "--symbols", kernel], "+P"),
        "stale": ([kernel], ""),
        "screen": (["-o", outputs / "screen.png"], ""),
        "ps": ([kernel], "visitor"),
        "mappings": (["0x1000000"], "0xffff"),
        "working-set": ([kernel, "--pid", "visitor"], "0x"),
        "space": ([], "0xffff"),
        "diff": (["--from", "50%"], "0xffff"),
        "calls": ([kernel, "alpha_add"], "alpha_add"),
        "drgn": ([kernel, script], SECRET),
        "timeline": ([page, "-o", outputs / "page.html"], ""),
        "trace": (["--from", "99%", "--range", f"{page}+8", "-o", outputs / "trace.parquet"], ""),
        "core": (["-o", outputs / "core"], ""),
        "disk": (["-o", outputs / "disk.img"], "is drive 0"),
        "trim": (["--from", "90%", "-o", outputs.with_name("cut.db")], "copied"),
        "salvage": (["-o", outputs.with_name("salvaged.db")], "reaches"),
    }


def test_no_command_leaves_anything_of_linux_in_clear(debian, tmp_path, key_file):
    guest = linux_guest.prepare_other(debian, SOURCES / "tenants", tmp_path / "guest")
    lldbs, tap = [Lldb(14), Lldb(19)], Tap(tmp_path)
    run = Run(tap.folder / "run.db", guest / "vmlinux", "")
    (outputs := tap.folder / "outputs").mkdir()
    asked = questions(run.kernel, outputs)
    debuggers = {"shell", "gdb", "lldb", "serve"}
    assert {"record", *asked, *debuggers, *OPEN_NO_RECORDING} == set(
        cli.backwalk.commands
    ) - LEFT_OUT
    in_memory = set(Path("/dev/shm").glob("backwalk-*"))
    with tap.listening():
        machine = linux_machine(guest, f"quiet cryptomgr.notests secret={SECRET}")
        machine += ["-drive", "driver=null-co,read-zeroes=on,size=1M,if=virtio"]
        output_of("record", "--encrypt", "-o", run.path, "--timeout", 280, "--", *machine)
        for name, (arguments, expected) in asked.items():
            done = command(name, run.path, *arguments)
            assert not done.returncode, (name, done.stderr)
            assert expected in done.stdout + done.stderr, name

        typed = "break alpha_poke\ncontinue\nbacktrace\nallocations $rdi\n"
        said = command("shell", run.path, run.kernel, typed=typed).stdout
        assert re.search(r"(?s)alpha_poke.*alpha\.c.*to_address_zero.*kmalloc", said)
        assert "0x" in plain_gdb(run, "print $pc", symbols=False)[0]
        # The module is linked for the debugger, and the program is taken out of the guest.
        answers = backwalk_gdb(run, "break alpha_poke", "continue", "backtrace")
        assert re.search(r"alpha_poke .* at .*alpha\.c", answers[2])
        one_process = "--pid", "visitor"
        answers = backwalk_gdb(run, "break by_fault", "continue", at=None, options=one_process)
        assert re.search(r"by_fault .* at .*visitor\.c", answers[1])
        for lldb in lldbs:
            lldb.environment |= tap.environment
            answers = lldb(run, "breakpoint set -n alpha_poke -K false", "continue", "bt")
            assert re.search(r"alpha\.ko`alpha_poke.* at alpha\.c", answers[2])
            answers = lldb(run, "b by_fault", "continue", "bt", at=None, options=one_process)
            assert re.search(r"visitor`by_fault.* at visitor\.c", answers[2])
    assert has_secret((outputs / "core").read_bytes())
    # These names are in a program and in a module.
    names = "to_address_zero", "alpha_ledger"
    assert "/allocations-" in tap.check_has_no_leak(OF_THE_HOST, "/outputs/", names)
    assert len(list(tap.folder.rglob("*.gdb-index"))) == 1
    assert set(Path("/dev/shm").glob("backwalk-*")) <= in_memory


def test_races_leave_nothing_in_clear(tmp_path, tap):
    kernel, path = compiled("smp", 4, tmp_path), tap.folder / "run.db"
    machine = *small_machine(kernel), "-smp", 3
    assert (
        command("record", "--encrypt", "-o", path, "--timeout", 280, "--", *machine).returncode == 1
    )
    output_of("races", path, kernel)
    tap.check_has_no_leak()


def test_a_recording_under_kvm_is_timed_live_or_later(tmp_path, key_file):
    machine = [*small_machine(compiled("calls", 4, tmp_path)), "-nodefaults"]
    lines = [
        f"export BACKWALK_KEY_FILE={os.environ['BACKWALK_KEY_FILE']}",
        record_line("live", machine, "--encrypt"),
        record_line("later", machine, "--encrypt", "--no-follow"),
    ]
    lab_output("\n".join(lines), tmp_path, timeout=800)
    tap = Tap(tmp_path)
    with tap.listening():
        for name in ("live", "later"):
            assert "ok: " in output_of("verify", tmp_path / f"{name}.db")
    assert "later.db-wal" in tap.check_has_no_leak()
    with backwalk.open(tmp_path / "later.db") as recording:
        assert recording.info()["encrypted"]
        assert recording.console().decode() == (tmp_path / "later.txt").read_text()
