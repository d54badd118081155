"""Who wrote what, and watchpoints on the memory of devices."""

import re

import pytest

import backwalk
from backwalk import StopReason, Trigger
from rig.debugger import NO_MORE, plain_gdb, time_in
from rig.kernels import recorded

# A text mode has no video memory at CELL, so nothing can read it.
CELL, ALIAS, APIC = 0xA0002, 0x40001002, 0x40002080
REASONS = {"w": StopReason.WRITE, "r": StopReason.READ, "rw": StopReason.ACCESS}
# How many steps of tests/guests/writers.c touch the two bytes at CELL, through that address.
COUNTS = {"w": 6, "r": 2, "rw": 7}


@pytest.fixture(scope="module")
def writers(tmp_path_factory):
    return recorded("writers", 4, tmp_path_factory.mktemp("writers"), checkpoint_steps=4999)


@pytest.fixture(scope="module")
def start(writers):
    with backwalk.open(writers.path) as recording, recording.replay() as machine:
        return writers.run_to(recording, machine, "guest_main")


def traced(run, start, access, address=CELL, physical=False):
    """The steps that touch two bytes, as the probes of a trace see them."""
    with backwalk.open(run.path) as recording:
        trace = recording.trace(start, access=access, ranges=[(address, 2)], physical=physical)
        return sorted(set(trace.read_all()["time"].to_pylist()))


def test_each_writer_of_one_step_is_named(writers):
    with backwalk.open(writers.path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        entry = machine.last_write(writers.reports["walked"], 8)
        data = machine.last_write(writers.symbols["from_device"], 4)
        overwritten = machine.last_write(writers.reports["overwritten"], 8)
        assert machine.time == recording.end
    assert entry.time == data.time
    assert (entry.by, entry.new ^ entry.old) == ("mmu", 0x20)
    assert (data.by, data.new.to_bytes(4, "little")) == ("dma", b"QEMU")
    assert (overwritten.by, overwritten.new) == ("cpu", 0)


@pytest.mark.parametrize("shortcuts", [True, False])
def test_a_run_stops_at_each_access_to_a_device(writers, start, shortcuts):
    places = [(CELL, False), (CELL, True), (ALIAS, False), (APIC, False), (0xFEE00080, True)]
    with backwalk.open(writers.path) as recording, recording.replay() as machine:
        machine.take_shortcuts(shortcuts)
        for address, physical in places:
            for access, reason in REASONS.items():
                expected = traced(writers, start, access, address, physical)
                if address == CELL:
                    assert len(expected) == COUNTS[access] + (physical and "w" in access)
                watch, found = Trigger(reason, address, 2, physical), []
                machine.seek(start)
                for limit in (recording.end, start):
                    while machine.run(limit, watch).reason is reason:
                        found.append(machine.time)
                assert found == [time + 1 for time in expected] + expected[::-1]


@pytest.mark.parametrize(
    ("command", "access", "physical"),
    [("watch", "w", 0), ("watch", "w", 1), ("rwatch", "r", 0), ("awatch", "rw", 0)],
)
def test_gdb_stops_at_each_access_to_a_device(writers, start, command, access, physical):
    expected = traced(writers, start, access, physical=bool(physical))
    answers = plain_gdb(
        writers,
        *(f"maint packet Qqemu.PhyMemMode:{physical}", f"{command} *(short *){CELL}"),
        *["continue", "monitor when"] * len(expected),
        *["continue", "monitor when"],
        *["reverse-continue", "monitor when"] * len(expected),
        at=start,
    )[2:]
    assert NO_MORE in answers[2 * len(expected)]
    del answers[2 * len(expected) : 2 * len(expected) + 2]
    assert all("watchpoint" in stop for stop in answers[::2])
    assert list(map(time_in, answers[1::2])) == [time + 1 for time in expected] + expected[::-1]


def test_gdb_stops_at_a_store_to_a_device_while_it_steps(writers, start):
    first, *_ = traced(writers, start, "w")
    *_, stop, time = plain_gdb(
        writers, f"watch *(short *){CELL}", "stepi 20", "monitor when", at=first - 3
    )
    assert re.search(f"watchpoint.*write to {CELL:#x}", stop)
    assert time_in(time) == first + 1


@pytest.mark.parametrize(
    ("option", "access"), [("", "w"), pytest.param("-w read_write", "rw", marks=pytest.mark.long)]
)
def test_lldb_stops_at_each_access_to_a_device(lldb, writers, start, option, access):
    expected = traced(writers, start, access)
    answers = lldb(
        writers,
        f"watchpoint set expression {option} -s 2 -- {CELL}",
        *["continue", "when"] * len(expected),
        *["reverse-continue", "when"] * len(expected),
        at=start,
    )[1:]
    assert all("stop reason = watchpoint 1" in stop for stop in answers[::2])
    assert list(map(time_in, answers[1::2])) == [time + 1 for time in expected] + expected[::-1]
