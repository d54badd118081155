"""Compares the MMU with a model of Intel's manual, on random runs of paging operations."""

import random
from collections import Counter

import pytest

import backwalk
from backwalk import TlbKind
from rig import paging_oracle as x86
from rig.paging_script import ROOTS, Op, RandomScript


def as_the_oracle_has(entry):
    is_page = entry.kind is TlbKind.PAGE
    return x86.Cached(
        *(entry.vaddr, entry.size.bit_length() - 1, None if "G" in entry.bits else entry.pcid),
        *(entry.frame, "RW" in entry.bits, "US" in entry.bits, "NX" in entry.bits),
        dirty=is_page and "D" in entry.bits,
    )


def compare_at_look(script, look, machine):
    # The kernel's own entries are below the scripts' addresses.
    first = script.address(2, *[0] * (script.levels - 1))
    entries = [one for one in machine.tlb(everything=True) if one.vaddr >= first]
    for kind, expected in (TlbKind.PAGE, look.pages), (TlbKind.TABLE, look.tables):
        assert {as_the_oracle_has(one) for one in entries if one.kind is kind} == expected
    registers = [one.cached for one in entries if one.kind is TlbKind.REGISTER]
    assert registers == look.pdptes[2:]
    for one in entries:
        pcid = look.pcid if "G" in one.bits else one.pcid
        assert (one.root, one.active) == (look.roots[pcid], pcid == look.pcid)
    tables = machine.read_phys(ROOTS[0], 0x24000)
    for address, value in look.memory.items():
        if 0 <= (at := address - ROOTS[0]) < len(tables):
            assert int.from_bytes(tables[at : at + script.entry_size], "little") == value
    return entries


def compare(paging, seed, folder):
    script = RandomScript(paging, seed, 4000)
    run = script.recorded(folder)
    stale, digests = Counter(), {}
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        outcomes = zip(script.outcomes(run, machine), script.expected, strict=True)
        for index, (found, expected) in enumerate(outcomes):
            assert found == expected, (index, script.operations[index])
        machine.seek(0)
        for index, look in enumerate(script.looks):
            time = run.run_to(recording, machine, "look")
            stale.update(one.kind for one in compare_at_look(script, look, machine) if one.lost)
            if index % 32 == 0:
                digests[time] = machine.digest()
        for time in random.Random(seed).sample(list(digests), len(digests)):
            machine.scramble_blocks(time)
            machine.seek(time)
            assert machine.digest() == digests[time]
        assert recording.verify() == []
    # The run must have had something to get wrong.
    accesses = Counter(
        vector
        for (op, *_operands), (vector, _value, _cr2) in zip(
            script.operations, script.expected, strict=True
        )
        if op in (Op.LOAD, Op.STORE, Op.FETCH)
    )
    assert min(accesses[0], accesses[x86.PF]) > 200
    assert len(stale) == (3 if paging == 3 else 2)


@pytest.mark.parametrize("paging", [1, 2, 3, 4, 5])
def test_values_faults_set_bits_and_cached_entries_are_those_of_the_manual(paging, tmp_path):
    compare(paging, 0, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("paging", [2, 3, 4, 5])
@pytest.mark.parametrize("seed", range(1, 6))
def test_so_they_are_with_more_seeds(paging, seed, tmp_path):
    compare(paging, seed, tmp_path)
