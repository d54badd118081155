"""From a wrong balance on one CPU to the flush that another CPU never got."""

import re
from functools import partial

import pytest

from rig.debugger import backwalk_gdb, time_in
from rig.kernels import Run
from rig.walkthrough import follow, follow_in_debugger


@pytest.mark.long
def test_last_and_stale_lead_to_the_same_write(debian, tmp_path, monkeypatch):
    _built, console, findings = follow("missed-shootdown", tmp_path)
    assert findings.count("verdict:") == 1
    monkeypatch.chdir(tmp_path)
    run = Run(tmp_path / "bank.db", tmp_path / "build/bank/vmlinux", console)
    answers = follow_in_debugger("missed-shootdown", "(gdb)", partial(backwalk_gdb, run, at="end"))
    [last] = [answer for answer in answers if "last write at" in answer]
    assert time_in(last) == int(re.findall(r"use: +time (\d+)", findings)[-1])
