"""docs/tutorial.md, as it is written."""

from functools import partial

from rig.command import BACKWALK, ROOT
from rig.debugger import backwalk_gdb
from rig.kernels import Run
from rig.walkthrough import run_page, run_page_in_debugger

TUTORIAL = ROOT / "docs/tutorial.md"


def test_the_tutorial_finds_its_bug(tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(BACKWALK.parents[1]))
    _copied, _recorded, _verified, findings, _scripted = run_page(TUTORIAL, tmp_path)
    assert findings.count("verdict:") == 1
    run = Run(tmp_path / "bank.db", tmp_path / "kernel.elf", "")
    debugger = partial(backwalk_gdb, run, at="end")
    *_, walk, _when, _tlb = run_page_in_debugger(TUTORIAL, "(gdb)", debugger)
    assert walk.split()[-3:] == ["P", "RW", "A"]
