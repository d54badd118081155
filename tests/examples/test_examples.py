"""The walkthroughs in examples/, as they are written."""

import re
import subprocess
import sys

import pytest

import backwalk
import linux_guest
from backwalk.debugger.shell.interpreter import new_session, run_line
from rig.walkthrough import follow


def test_the_lost_write_is_found_with_no_debugger(tmp_path):
    _copied, _recorded, findings, _looked = follow("lost-write", tmp_path)
    assert findings.count("verdict:") == 1


@pytest.mark.parametrize(("arguments", "status"), [("--help", 0), ("a", 2), ("a b", 2)])
def test_the_guest_builder_prints_its_usage(arguments, status, tmp_path):
    line = [sys.executable, linux_guest.__file__, *arguments.split()]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == status
    assert (done.stdout + done.stderr).startswith("usage: linux_guest.py [-h] [SOURCES OUTPUT]")


def check_the_modules_symbols(path, built, findings):
    with pytest.raises(
        backwalk.ArgumentError, match="is a Linux module; give the kernel's vmlinux"
    ):
        backwalk.open(path, built / "mailbox.ko")
    time, store = re.search(r"store: +time (\d+), by cpu at (.*>)", findings).groups()
    with backwalk.open(path, built / "vmlinux") as recording:
        session = new_session(recording)
        # The module is not loaded yet.
        added = run_line(session, "b aim_window", print)
        assert store in run_line(session, f"seek {time}", print)
        assert session.machine.run_to("aim_window", backwards=True)
        assert added == f"breakpoint 1: {session.machine.regs.pc:#x}"
        assert "<aim_window>:" in run_line(session, "dis aim_window", print)


@pytest.mark.long
def test_the_forgotten_flush_is_found_with_no_address(debian, tmp_path):
    _built, _recorded, findings, _looked = follow("forgotten-flush", tmp_path)
    assert findings.count("verdict:") == 1
    check_the_modules_symbols(tmp_path / "flush.db", tmp_path / "build/flush", findings)


@pytest.mark.long
def test_the_working_set_agrees_with_smaps(debian, tmp_path):
    assert len(follow("working-set", tmp_path)) == 4
    assert "smaps: 64 kB referenced" in (tmp_path / "phases.html").read_text()
