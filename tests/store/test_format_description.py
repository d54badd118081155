"""A reader that knows only db-schema/README.md, and takes its layouts from the tables there."""

import re
import struct
from contextlib import closing
from itertools import cycle

import pytest
import zstandard

import backwalk
from rig.command import ROOT
from rig.kept import unpacked
from rig.log_format import read_interval
from rig.stored_ram import StoredRam

DESCRIPTION = (ROOT / "db-schema" / "README.md").read_text()


def fields_in(heading, data):
    """By name, and what lies after them."""
    section = DESCRIPTION.partition(f"### {heading}\n")[2].partition("\n#")[0]
    fields, at = {}, 0
    for offset, sizes, names in re.findall(r"^\| (\d+) \| ([\d, ]+) \| `(.+?)` ", section, re.M):
        assert int(offset) == at
        for name, size in zip(names.split(), cycle(map(int, sizes.split(","))), strict=False):
            fields[name] = int.from_bytes(data[at : at + size], "little")
            at += size
    assert f"these {at:,} bytes" in section
    assert at <= len(data)
    return fields, data[at:]


@pytest.fixture
def ram(busy):
    with closing(StoredRam(busy.path)) as stored:
        yield stored


def test_each_checkpoint_has_the_registers_tlb_and_memory_of_the_replay(busy, ram):
    rows = ram.db.execute("SELECT id, time, cpu, tlb, memory_map FROM checkpoints").fetchall()
    translations = 0
    with backwalk.open(busy.path) as recording, recording.replay() as machine:
        for number, time, *blobs in rows[::40] + rows[-10:]:
            cpu, tlb, memory_map = map(zstandard.decompress, blobs)
            machine.seek(time)
            registers, rest = fields_in("The CPU's state", cpu)
            assert not rest
            assert registers == {name: getattr(machine.regs, name) for name in registers}
            entries = sorted(machine.tlb(everything=True), key=lambda one: one.kind != "page")
            held = [(one.vaddr + one.size.bit_length() - 1, one.cached) for one in entries]
            rows = list(struct.iter_unpack("<4Q", tlb))
            assert [row[:2] for row in rows] == held
            assert [row[3] >> 28 & 1 for row in rows] == [one.kind == "table" for one in entries]
            translations += len(held)
            for address, size, offset, _writable in struct.iter_unpack("<4Q", memory_map):
                last = size - 4096
                assert ram.page(number, offset + last) == machine.read_phys(address + last, 4096)
    assert translations


def test_the_model_is_what_cpuid_says(busy, ram):
    [(packed,)] = ram.db.execute("SELECT value FROM facts WHERE name = 'cpu_model'")
    model, rest = fields_in("The CPU's model", zstandard.decompress(packed))
    assert not rest
    vendor = b"".join(model[f"0.e{letter}x"].to_bytes(4, "little") for letter in "bdc")
    assert vendor == b"AuthenticAMD"
    intervals = ram.db.execute("SELECT DISTINCT interval FROM event_chunks").fetchall()
    events = (event for (interval,) in intervals for event in read_interval(busy.path, interval))
    features = next(e for e in events if e.kind == "cpuid" and e.address % 2**32 == 1)
    assert struct.unpack("<4I", features.data)[3] == model["1.edx"]
    assert (model["phys_bits"], model["mcg_cap"] & 255) == (40, 10)


def test_the_mark_before_a_checkpoint_has_its_registers(tmp_path):
    path = unpacked("kvm", tmp_path)
    with closing(StoredRam(path)) as ram:
        rows = ram.db.execute("SELECT id, cpu FROM checkpoints WHERE id > 0").fetchall()
    assert rows
    for number, cpu in rows:
        events = read_interval(path, number - 1, "untimed_chunks")
        mark, _pages = fields_in("Marks", [e for e in events if e.kind == "mark"][-1].data)
        registers, _rest = fields_in("The CPU's state", zstandard.decompress(cpu))
        shared = mark.keys() & registers.keys()
        assert len(shared) == 18
        assert {name: mark[name] for name in shared} == {name: registers[name] for name in shared}
        assert mark["pc"] == registers["cs_base"] + registers["rip"]
