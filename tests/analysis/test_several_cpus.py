"""Traces, events and the console of a guest with several CPUs."""

import json
from itertools import groupby

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import backwalk
from rig.command import backwalk as command
from rig.command import output_of
from rig.kernels import recorded
from rig.traces import differing_bytes

OWN_PAGES, RAM = 0x40000000, 32 << 20


@pytest.fixture(scope="module")
def recording(smp):
    with backwalk.open(smp.path) as opened:
        yield opened


@pytest.fixture(scope="module")
def start(smp, recording):
    with recording.replay() as machine:
        return smp.run_to(recording, machine, "guest_main")


def test_rows_agree_with_single_steps_across_switches(recording, start):
    switches = [event.time for event in recording.events("switch", start)]
    seen = set()
    with recording.replay() as machine:
        for switch in {*switches[:4], *switches[:: len(switches) // 8 + 1]}:
            span = range(switch - 40, min(switch + 40, recording.end))
            rows = recording.trace(span.start, span.stop, "rwx").read_all().to_pylist()
            steps = {time: list(its) for time, its in groupby(rows, lambda row: row["time"])}
            for time in span:
                machine.seek(time)
                is_idle = {"switch", "reset"} & {event.kind for event in machine.next_events()}
                assert (time not in steps) == bool(is_idle)
                for row in steps.get(time, ()):
                    regs = machine.regs
                    assert (row["cpu"], row["rip"], row["cr3"]) == (machine.cpu, regs.rip, regs.cr3)
                    assert row["paddr"] == machine.translate(row["vaddr"])
                    if row["access"] != "w":
                        held = machine.read_phys(row["paddr"], row["size"])
                        assert row["value"] == int.from_bytes(held, "little")
                    seen.add(row["cpu"])
    assert seen == {0, 1, 2}


def test_the_writes_of_all_cpus_make_the_ram(recording, start):
    trace = recording.trace(start, access="w", by="all")
    assert differing_bytes(recording, trace, start, recording.end, RAM) == []


def test_each_cpu_writes_only_its_own_page_and_can_be_chosen(smp, recording, start, tmp_path):
    wanted = {"start": start, "access": "w", "ranges": [(OWN_PAGES, 3 * 4096)]}
    everyone = recording.trace(**wanted).read_all()
    pages = [vaddr - OWN_PAGES >> 12 for vaddr in everyone["vaddr"].to_pylist()]
    assert everyone["cpu"].to_pylist() == pages
    assert [pages.count(cpu) for cpu in range(3)] == [2 * 300 * 20] * 3
    assert recording.trace(**wanted, cpu=1).read_all() == everyone.filter(pc.field("cpu") == 1)
    output = tmp_path / "two.parquet"
    words = "--from", start, "--access", "w", "--by", "all", "--cpu", 0, "--cpu", 2
    output_of("trace", smp.path, "-o", output, *words)
    expected = recording.trace(start, access="w", by="all").read_all().filter(pc.field("cpu") != 1)
    for column in ("time", "cpu", "paddr", "value"):
        assert pq.read_table(output)[column].equals(expected[column])


def test_a_cpu_that_the_machine_lacks_is_refused(smp, recording):
    for bad in (3, -1, "1", [], [0, 1.5]):
        with pytest.raises(backwalk.ArgumentError, match="CPU"):
            recording.trace(cpu=bad)
    done = command("events", smp.path, "--cpu", 8)
    assert (done.returncode, "there is no CPU 8" in done.stderr) == (2, True)


def test_events_are_listed_with_their_cpus(smp, recording, start):
    events = list(recording.events(start=start))
    assert [event.cpu for event in events if event.kind == "nmi"] == [1, 2]
    assert list(recording.events(start=start, cpu=2)) == [e for e in events if e.cpu == 2]
    header, *lines = output_of("events", smp.path, "--from", start).splitlines()
    assert header.split() == ["time", "cpu", "kind", "rip", "details"]
    for line, event in zip(lines, events, strict=True):
        assert line.split()[:3] == [str(event.time), str(event.cpu), event.kind]
        assert event.kind != "switch" or line.endswith(f"to CPU {event.value}")
    resets = [line.split(maxsplit=4) for line in lines if line.split()[2] == "reset"]
    starts = [cpu for _time, cpu, _kind, _rip, words in resets if words == "starts at 0800:0000"]
    assert starts == ["1", "2", "2"]
    assert {words for *_, words in resets} == {"starts at 0800:0000", "waits to be started"}
    listed = output_of("events", smp.path, "--kind", "nmi", "--cpu", 2, "--json")
    assert [event["cpu"] for event in json.loads(listed)] == [2]


def test_exceptions_and_console_lines_name_their_cpus(tmp_path):
    run = recorded("smp_faults", 4, tmp_path, "-smp", "3", "-vga", "none")
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        faults = list(recording.events(vector="PF"))
        assert [(f.cpu, f.cr2) for f in faults] == [(n, OWN_PAGES + 4096 * n) for n in (1, 2, 0)]
        for fault in faults:
            machine.seek(fault.time)
            assert (machine.cpu, machine.regs.rip) == (fault.cpu, fault.rip)
    lines = [line.split() for line in output_of("console", run.path, "--times").splitlines()]
    assert [line[1:] for line in lines if line[-1].startswith("cpu=")] == [
        ["CPU", str(cpu), f"cpu={cpu:016x}"] for cpu in (1, 2, 0)
    ]
