"""Missed TLB shootdowns on several CPUs: in a kernel with no user mode, and in Linux."""

import json
import re

import pytest

import backwalk
import linux_guest
from rig.command import output_of
from rig.kernels import SOURCES, recorded, recorded_linux

WITH_PCID = ["-cpu", "qemu64,+pcid,+invpcid"]
# The other uses are on CPU 1.
ON_ANOTHER_CPU = {
    "unflushed__left_out": 2,
    "late__by_dma": 2,
    "unflushed__no_flush": 2,
    "own__pcid": 0,
}


def record(paging, folder):
    return recorded(
        "shootdowns", paging, folder, "-vga", "none", "-smp", "3", checkpoint_steps=50021
    )


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return record(4, tmp_path_factory.mktemp("shootdowns"))


@pytest.fixture(scope="module")
def uses(bare):
    with backwalk.open(bare.path) as recording:
        return recording.stale_uses(in_flight=True)


def check_against_the_labels(run, uses):
    labels = {at: name[4:] for name, at in run.symbols.items() if name.startswith("use_")}
    assert sorted(labels.get(use.rip, hex(use.rip)) for use in uses) == sorted(labels.values())
    for use in uses:
        label = labels[use.rip]
        verdict, store, *_ = label.split("__")
        assert (use.verdict.replace(" ", "_"), use.cpu) == (
            verdict,
            ON_ANOTHER_CPU.get(label, 1),
        ), label
        assert (use.table is not None) == store.endswith("table"), label
        if store == "by_dma":
            assert use.change.by == "dma"
        else:
            assert (use.change.rip, use.change.cpu) == (run.symbols[f"store_{store}"], 0), label


def test_each_use_has_the_verdict_the_cpu_and_the_store_of_its_label(bare, uses):
    check_against_the_labels(bare, uses)


@pytest.mark.parametrize("paging", [2, 3])
def test_also_with_32_bits(paging, tmp_path):
    run = record(paging, tmp_path)
    with backwalk.open(run.path) as recording:
        check_against_the_labels(run, recording.stale_uses(in_flight=True))


def test_a_use_agrees_with_the_tlb_of_its_cpu(bare, uses):
    with backwalk.open(bare.path) as recording, recording.replay() as machine:
        for use in uses:
            machine.seek(use.time)
            assert (machine.cpu, machine.regs.rip) == (use.cpu, use.rip)
            machine.seek(use.flushed or recording.end)
            entries = machine.cpus[use.cpu].tlb(use.vaddr, everything=True)
            assert use.cached in [held.cached for held in entries]
        assert recording.stale_uses(jobs=1, in_flight=True) == uses


def test_a_recording_that_ends_before_the_interrupt_accuses_nobody(bare, uses, tmp_path):
    [twin] = [use for use in uses if use.rip == bare.symbols["use_in_flight__twin"]]
    with backwalk.open(bare.path) as recording:
        recording.trim(tmp_path / "cut.db", end=twin.time + 1)
    last = json.loads(output_of("stale", tmp_path / "cut.db", "--all", "--json"))[-1]
    assert (last["time"], last["verdict"]) == (twin.time, "in flight")
    assert (last["cpu"], last["change"]["cpu"]) == (1, 0)


def test_the_report_names_both_cpus_and_the_table(bare):
    findings = output_of("stale", bare.path, bare.kernel).split("\n\n")
    assert "writer did not make flush in time: the limit is 100,000 of its steps" in findings[0]
    [last] = [text for text in findings if "<store_last>" in text]
    assert "unflushed: 1 use on a CPU that the writer never made flush" in last
    assert re.search(r"store: +time \d+, by cpu on CPU 0 at \w+ <store_local>", findings[0])
    assert re.search(r"read of 0x40000000 on CPU 1 at \w+ <use_unflushed__local>", findings[0])
    [table] = [text for text in findings if "through a page table" in text]
    assert re.search(rf"table: +{bare.reports['table']:#x}\n", table)


# By the function that makes the store: the bug's verdict, and the level of the entry.
KINDS = {
    "flush_locally": ("late", 1),
    "do_not_wait": ("late", 1),
    "free_too_early": ("freed", 1),
    "forget_a_pcid": ("late", 1),
    "free_a_table": ("freed", 2),
}


def test_linux_is_blamed_for_each_missed_shootdown_and_not_for_its_twin(debian, tmp_path):
    guest = linux_guest.prepare_other(debian, SOURCES / "missed", tmp_path)
    line = "quiet cryptomgr.notests pti=on"
    run = recorded_linux(guest, guest / "run.db", line, "-smp", "2", *WITH_PCID)
    bugs, twins = set(), set()
    with backwalk.open(run.path, symbols=run.kernel) as recording:
        uses = recording.stale_uses(in_flight=True)
        bugs_begin = recording.console_times()[recording.console().index(b"the bugs begin")]
        for use in uses:
            store = re.search(r"<(\w+)", recording.code_place(use.change.rip, use.change.time))[1]
            if use.verdict != "in flight":
                assert use.change.time > bugs_begin
                bugs.add((store, use.verdict, use.change.level, use.change.cpu, use.cpu))
            elif use.time < bugs_begin:
                twins.add(store)
    assert bugs == {(store, *kind, 0, 1) for store, kind in KINDS.items()}
    # These twins use the old entry too, but before their flush.
    assert twins >= KINDS.keys() - {"forget_a_pcid"}
    tables = {use.table for use in uses if use.verdict == "freed"} - {None}
    assert int(re.findall(r"table at (\w+)", run.console)[-1], 16) in tables
