"""The stale-TLB finder, on a kernel that labels each stale access and the store behind it."""

import json

import pytest

import backwalk
from rig.command import backwalk as command
from rig.command import output_of
from rig.debugger import backwalk_gdb
from rig.kept import unpacked
from rig.kernels import recorded

PAGE = 0x40000000
CODE = [PAGE + 0x100, PAGE + 0x101, PAGE + 0x102]
# The store of a use has the use's name, but for these.
STORES = {
    "presence__2": "presence",
    "presence__3": "presence",
    "presence__4": "presence",
    "presence__global__2": "presence__global",
}
WRITES = {"presence__2", "presence__3", "presence__4", "permission", "dirty"}
WRITES |= {"permission__table", "permission__key"}


def record(paging, folder):
    # Short intervals, so that a store and its use fall in different ones.
    return recorded("stale", paging, folder, "-vga", "none", checkpoint_steps=5003)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return record(4, tmp_path_factory.mktemp("stale"))


@pytest.fixture(scope="module")
def uses(run):
    with backwalk.open(run.path) as recording:
        return recording.stale_uses()


def check_against_the_labels(run, uses):
    labels = {at: name[4:] for name, at in run.symbols.items() if name.startswith("use_")}
    labelled = [use for use in uses if use.rip in labels]
    assert sorted(use.rip for use in labelled) == sorted(labels)
    for use in labelled:
        name = labels[use.rip]
        assert use.lost == name.partition("__")[0]
        assert use.access == ("write" if name in WRITES else "read"), name
        if name == "frame__by_dma":
            assert use.change.by == "dma"
        else:
            assert use.change.rip == run.symbols[f"store_{STORES.get(name, name)}"], name
    stores = {at: name[6:] for name, at in run.symbols.items() if name.startswith("store_")}
    others = [(stores[u.change.rip], u.access, u.vaddr) for u in uses if u.rip not in labels]
    assert others == [
        *(("code", "fetch", at) for at in CODE * 2),
        *(("nx", "fetch", at) for at in CODE if "store_nx" in run.symbols),
        *(("loop", "read", PAGE + at) for at in range(50)),
    ]


def test_each_stale_access_is_found_with_its_store_and_no_other(run, uses):
    check_against_the_labels(run, uses)


@pytest.mark.parametrize("paging", [1, 2, 3, 5])
def test_in_every_paging_mode(paging, tmp_path):
    run = record(paging, tmp_path)
    with backwalk.open(run.path) as recording:
        check_against_the_labels(run, recording.stale_uses())


def test_a_finding_agrees_with_the_replay_and_the_index(run, uses):
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        for use in uses:
            machine.seek(use.time)
            assert (machine.regs.rip, machine.regs.cr3) == (use.rip, use.cr3)
            assert machine.walk(use.vaddr)[-1].value == use.current
            [held] = machine.tlb(use.vaddr)
            assert (held.cached, held.current, held.lost) == (use.cached, use.current, use.lost)
            assert held in machine.tlb()
            assert use.change in recording.entry_history(use.change.entry)
        [code] = machine.tlb(machine.regs.rip)
        assert (code.vaddr, code.size, code.lost) == (0, 2 << 20, None)
        assert machine.tlb(0x50000000) == []


def test_one_job_finds_the_same(run, uses):
    with backwalk.open(run.path) as recording:
        assert recording.stale_uses(jobs=1) == uses


def test_past_the_limit_each_stale_translation_still_shows(run, uses):
    with backwalk.open(run.path) as recording:
        few = recording.stale_uses(most=3)
    assert few[:3] == uses[:3]
    assert set(few) < set(uses)
    # These two stores spoil a translation that was used stale before, with no walk in between.
    again = {run.symbols["store_frame__copy"], run.symbols["store_presence__global"]}
    assert {use.change.rip for use in few} | again == {use.change.rip for use in uses}


def test_the_command_prints_one_finding_for_each_store(run, uses):
    findings = output_of("stale", run.path, run.kernel).split("\n\n")
    assert len(findings) == len({use.change for use in uses})
    assert findings[0].startswith("1 read and 3 writes in page 0x40000000 after the entry lost its")
    assert "<store_presence>" in findings[0]
    assert f"time {uses[0].time}, read of 0x40000001 at {uses[0].rip:#x} <use_pres" in findings[0]
    listed = json.loads(output_of("stale", run.path, "--json"))
    assert [(row["time"], row["change"]["time"]) for row in listed] == [
        (use.time, use.change.time) for use in uses
    ]


def test_gdb_shows_the_tlb_and_the_findings(run, uses):
    one, whole, report, none = backwalk_gdb(
        run, "tlb 0x40000000 + 1", "tlb", "tlb stale", "tlb 0x8000000000", at=uses[0].time
    )
    assert one.splitlines()[1].split()[:3] == ["0x40000000", "4K", "0x130000"]
    pages, upper = whole.split("\n\n")
    *rows, count = pages.splitlines()
    assert [row.endswith("lost its presence: now 0x0") for row in rows] == [0, 0, 1]
    assert count == "2 entries, 1 stale"
    assert upper.rstrip().endswith("\n3 upper entries, 0 stale")
    assert report == output_of("stale", run.path, run.kernel)
    assert none.startswith("the TLB has no entry for 0x8000000000\n")


def test_a_sound_kernel_has_no_finding(calls):
    done = command("stale", calls.path)
    assert (done.returncode, done.stdout) == (0, "")
    assert "no access went through a stale" in done.stderr
    assert json.loads(output_of("stale", calls.path, "--json")) == []


def test_a_kvm_recording_of_format_1_says_why_it_cannot_answer(tmp_path, cache):
    done = command("stale", unpacked("kvm", tmp_path, 1))
    assert done.returncode == 2
    assert "recorded under KVM" in done.stderr
    assert "record it again" in done.stderr
