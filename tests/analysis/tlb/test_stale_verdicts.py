"""A stale use is a finding only once its writer has finished: in a small kernel, and in Linux."""

import json
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

import backwalk
import linux_guest
from rig.command import backwalk as command
from rig.command import output_of
from rig.debian_guests import kernel
from rig.kernels import SOURCES, recorded, recorded_linux

EVERY_JOB = "madvise 3 munmap 2 mprotect 2 fork 2 migrate 2 reclaim 1"


@pytest.fixture(scope="module")
def writers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("writers")
    return recorded("verdicts", 2, folder, "-vga", "none", checkpoint_steps=5003)


@pytest.fixture(scope="module")
def uses(writers):
    with backwalk.open(writers.path) as recording:
        return recording.stale_uses(in_flight=True)


def verdicts_by_label(run):
    return {
        at: name.removeprefix("use_").partition("__")[0].replace("_", " ")
        for name, at in run.symbols.items()
        if name.startswith("use_")
    }


def test_each_use_has_the_verdict_of_its_label(writers, uses):
    assert {(use.rip, use.verdict) for use in uses} == set(verdicts_by_label(writers).items())
    with backwalk.open(writers.path) as recording:
        assert recording.stale_uses() == [use for use in uses if use.verdict != "in flight"]


def test_uses_in_flight_do_not_crowd_out_a_finding(writers, uses):
    with backwalk.open(writers.path) as recording:
        few = recording.stale_uses(most=0, in_flight=True)
    assert len(few) < len(uses)
    assert {(u.change, u.verdict) for u in few} == {(u.change, u.verdict) for u in uses}


def test_a_translation_leaves_the_tlb_when_its_use_says(writers, uses):
    assert {use.flushed is None for use in uses} == {True, False}
    with backwalk.open(writers.path) as recording, recording.replay() as machine:
        for use in uses:
            machine.seek(use.flushed or recording.end)
            assert [held.cached for held in machine.tlb(use.vaddr)] == [use.cached]
            if use.flushed:
                machine.step()
                assert machine.tlb(use.vaddr) == []


def test_a_recording_that_ends_before_the_flush_accuses_nobody(writers, uses, tmp_path):
    first = uses[0]
    with backwalk.open(writers.path) as recording:
        recording.trim(tmp_path / "cut.db", end=first.flushed)
    done = command("stale", tmp_path / "cut.db", "--check")
    assert (done.returncode, done.stdout) == (0, "")
    assert (
        "undecided whether a flush is missing: 1 use of stale TLB entries came while" in done.stderr
    )
    [use] = json.loads(output_of("stale", tmp_path / "cut.db", "--all", "--json"))
    assert (use["time"], use["verdict"], use["flushed"]) == (first.time, "in flight", None)


def test_findings_are_grouped_by_the_caller_of_the_store(writers, uses):
    done = command("stale", writers.path, writers.kernel, "--check")
    assert done.returncode == 1
    [worker] = [text for text in done.stdout.split("\n\n") if "unflushed" in text]
    assert worker.startswith("3 reads in 3 pages from 0x40006000 after")
    assert "stores:    3 by this code" in worker
    assert re.search(r"stack: +spoil\+\w+\n +worker_thread\+\w+\n +flushed", worker)
    assert "flushed:   never" in worker
    assert "in flight" not in done.stdout
    everything = output_of("stale", writers.path, writers.kernel, "--all")
    assert everything.startswith(done.stdout)
    assert f"flushed:   time {uses[0].flushed}, " in everything.removeprefix(done.stdout)


@pytest.fixture(scope="module")
def flaws(debian, tmp_path_factory):
    guest = linux_guest.prepare_other(debian, SOURCES / "flaws", tmp_path_factory.mktemp("flaws"))
    return recorded_linux(guest, guest / "run.db", "quiet cryptomgr.notests pti=on")


def check_flaws(run):
    with backwalk.open(run.path, symbols=run.kernel) as recording:
        uses = recording.stale_uses(in_flight=True)
        bugs_begin = recording.console_times()[recording.console().index(b"flushes: N")]
        found = [
            (u.time > bugs_begin, u.verdict, recording.code_place(u.change.rip, u.change.time))
            for u in uses
        ]
    assert [(*row[:2], re.search(r"<(\w+)", row[2])[1]) for row in found] == [
        (False, "in flight", "spoil_and_free"),
        (True, "late", "spoil_and_return"),
        (True, "own", "spoil_and_sleep"),
        (True, "freed", "spoil_and_free"),
        (True, "unflushed", "spoil_in_a_worker"),
    ]


def test_each_kind_is_found_in_linux_and_its_twin_is_not(flaws):
    check_flaws(flaws)


@pytest.mark.long
def test_also_without_isolation(debian, tmp_path):
    guest = linux_guest.prepare_other(debian, SOURCES / "flaws", tmp_path)
    check_flaws(recorded_linux(guest, guest / "run.db", "cryptomgr.notests pti=off preempt=full"))


def batching(debian, folder, parameters, work, other_image=None):
    guest = linux_guest.prepare_other(debian, SOURCES / "batching", folder)
    if other_image:
        (guest / "bzImage").unlink()
        (guest / "bzImage").symlink_to(other_image)
    with (folder / "swap.img").open("wb") as swap:
        swap.truncate(512 << 20)
    disk = ["-drive", f"file={swap.name},format=raw,if=none,id=swap"]
    disk += ["-device", "nvme,serial=1,drive=swap"]
    line = f'quiet cryptomgr.notests {parameters} work="{work}"'
    run = recorded_linux(guest, guest / "run.db", line, *disk)
    assert re.findall(r"batching: (\w+) done", run.console) == work.split()[::2]
    with backwalk.open(run.path, symbols=None if other_image else run.kernel) as recording:
        return run, Counter(use.verdict for use in recording.stale_uses(in_flight=True))


@pytest.mark.long
def test_linux_is_not_accused_of_its_batching(debian, tmp_path):
    _run, verdicts = batching(debian, tmp_path, "preempt=full pti=off", "madvise 2 fork 1")
    assert list(verdicts) == ["in flight"]
    assert verdicts["in flight"] > 1000


@pytest.mark.long
@pytest.mark.parametrize("pti", ["off", "on"])
@pytest.mark.parametrize("preempt", ["none", "voluntary", "full"])
def test_nor_under_any_preemption_mode(debian, tmp_path, preempt, pti):
    run, verdicts = batching(debian, tmp_path, f"preempt={preempt} pti={pti}", EVERY_JOB)
    assert f"Dynamic Preempt: {preempt}" in run.console
    assert ("isolation: enabled" in run.console) == (pti == "on")
    for counter in ("pgmigrate_success", "pswpout", "pgsteal_kswapd"):
        assert int(re.search(rf"{counter} (\d+)", run.console)[1]) > 0
    assert set(verdicts) <= {"in flight"}
    # With no PCID, isolation empties the TLB at each entry to the kernel.
    assert verdicts["in flight"] > 1000 or pti == "on"


def test_a_module_that_is_loaded_only_briefly_is_found_by_name(flaws):
    printed = [int(at, 16) for at in re.findall(r"brief: hello at (\w+)", flaws.console)]
    assert len(set(printed)) > 1
    with (
        backwalk.open(flaws.path, symbols=flaws.kernel) as recording,
        recording.replay() as machine,
    ):
        assert machine.symbol("brief_hello").address == printed[0]
        machine.seek(recording.end)
        assert machine.symbol("brief_hello").address == printed[-1]
        with pytest.raises(backwalk.ArgumentError, match="nor has any module"):
            machine.symbol("brief_goodbye")
        for backwards, expected in ((True, printed[::-1]), (False, printed)):
            stops = []
            while stop := machine.run_to("brief_hello", backwards):
                assert machine.name_at(machine.regs.pc) == "brief_hello"
                stops.append(stop.address)
            assert stops == expected
    typed = "break brief_hello\n" + "continue\n" * (len(printed) + 1)
    shown = command("shell", flaws.path, flaws.kernel, typed=typed).stdout
    hits = re.findall(r"breakpoint 1: (\w+) <brief_hello>\ntime", shown)
    assert [int(at, 16) for at in hits] == printed
    assert "this is the end of the recording" in shown


def test_a_check_does_not_pass_a_file_that_has_lost_its_end(tmp_path):
    path = recorded("calls", 4, tmp_path, checkpoint_steps=1_000_000).path
    assert command("stale", path, "--check").returncode == 0
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("DELETE FROM checkpoints WHERE id = (SELECT max(id) FROM checkpoints)")
    assert command("stale", path).returncode == 0
    done = command("stale", path, "--check")
    assert (done.returncode, done.stdout) == (1, "")
    assert "are lost" in done.stderr


@pytest.mark.long
def test_nor_is_a_newer_kernel(debian, tmp_path):
    image = kernel("6.12", "cloud-amd64").image
    _run, verdicts = batching(debian, tmp_path, "preempt=full pti=off", EVERY_JOB, image)
    assert list(verdicts) == ["in flight"]
    assert verdicts["in flight"] > 1000
