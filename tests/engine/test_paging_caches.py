"""What PCIDs, cached upper entries and PAE's registers do to a kernel, and how they are kept."""

import shutil
import sqlite3
import struct
from contextlib import closing

import pytest
import zstandard

import backwalk
from backwalk import Loss, TlbKind
from rig.command import output_of
from rig.debugger import backwalk_gdb
from rig.kernels import recorded_linux
from rig.paging_oracle import GP, NO_FLUSH, PCIDE, PF, PGE, RW, A, G, P
from rig.paging_script import DATA, PAGES, ROOTS, TABLES, Op, Script

UD = 6
OLD, NEW, SECRET = PAGES[:3]


def map_page(script, root, tables, frame):
    """Through slot 2 at each level. `tables` picks one of the tables that each level has."""
    path = [root, *(TABLES[level][tables] for level in range(script.levels - 1, 0, -1))]
    for depth, (table, below) in enumerate(zip(path, [*path[1:], frame], strict=True)):
        script.set_entry(table, 2, script.link(below, script.levels - depth))


def named(script, steps, op, *operands):
    """Note the place of an operation, so that the test can say what it must give."""
    steps.append(len(script.operations))
    script.do(op, *operands)


def outcomes_of(script, run, steps):
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        outcomes = script.outcomes(run, machine)
    return [outcomes[index][:2] for index in steps]


@pytest.fixture(scope="module")
def bitten(tmp_path_factory):
    """At its LOOK, PCID 1 is idle, and has a stale page and the PDE of a freed table."""
    script, steps = Script(4), []
    page, next_page = script.address(2, 2, 2, 2) + DATA, script.address(2, 2, 2, 3) + DATA
    map_page(script, ROOTS[0], 0, OLD)
    map_page(script, ROOTS[1], 1, SECRET)
    script.do(Op.CR4, script.cpu.cr4 | PCIDE)
    script.do(Op.CR3, ROOTS[0] | 1)
    named(script, steps, Op.LOAD, page)
    script.do(Op.CR3, ROOTS[1] | 2)
    named(script, steps, Op.LOAD, page)
    # The first root gets a new table, the old one is reused, and only the wrong PCID is flushed.
    script.set_entry(TABLES[1][2], 2, NEW | P)
    script.set_entry(TABLES[2][0], 2, TABLES[1][2] | P | RW)
    script.set_entry(TABLES[1][0], 3, SECRET | P)
    script.do(Op.INVLPG, page)
    script.do(Op.LOAD, page)
    script.do(Op.LOOK)
    # Long enough for a checkpoint.
    for _ in range(2000):
        script.do(Op.LOAD, page)
    script.do(Op.CR3, ROOTS[0] | 1 | NO_FLUSH)
    for flush in (None, (Op.INVPCID, 0, 1, page)):
        if flush:
            script.do(*flush)
            script.do(Op.INVLPG, next_page)
        named(script, steps, Op.LOAD, page)
        named(script, steps, Op.LOAD, next_page)
    return script, script.recorded(tmp_path_factory.mktemp("bitten")), steps


def test_a_forgotten_pcid_and_a_freed_table_bite_until_they_are_flushed(bitten):
    assert outcomes_of(*bitten) == [(0, OLD), (0, SECRET), (0, OLD), (0, SECRET), (0, NEW), (PF, 0)]


def test_entries_of_an_idle_pcid_are_judged_by_its_own_root(bitten):
    script, run, _steps = bitten
    page = script.address(2, 2, 2, 2)
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        time = run.run_to(recording, machine, "look")
        [used] = machine.tlb(page)
        assert (used.pcid, used.frame, used.active, used.lost) == (2, SECRET, True, None)
        stale = [one for one in machine.tlb(everything=True) if one.lost]
        assert [(one.kind, one.level, one.frame, one.current) for one in stale] == [
            (TlbKind.TABLE, 2, TABLES[1][0], TABLES[1][2] | P | RW),
            (TlbKind.PAGE, 1, OLD, NEW | P),
        ]
        assert {(one.pcid, one.root, one.active) for one in stale} == {(1, ROOTS[0], False)}
        assert stale[1] in machine.tlb()
        assert stale[0].cached & A
    [listing] = backwalk_gdb(run, f"tlb {page:#x}", at=time)
    rows = [" ".join(line.split()) for line in listing.splitlines()]
    entry = TABLES[1][0] + 16
    assert (
        f"0x1 {page:#x} 4K {OLD:#x} P RW US A {entry:#x} lost its frame: now {NEW | P:#x}" in rows
    )
    assert any(
        row.startswith(f"0x1 {page >> 21 << 21:#x} 2M PDE {TABLES[1][0]:#x} ") for row in rows
    )


def test_a_pcids_own_page_hides_a_global_one(tmp_path):
    """QEMU's soft TLB keeps global pages across a switch, and must not keep this one."""
    script, steps = Script(4), []
    page = script.address(2, 2, 2, 2) + DATA
    map_page(script, ROOTS[0], 0, OLD)
    map_page(script, ROOTS[1], 1, NEW | G)
    script.do(Op.CR4, script.cpu.cr4 | PCIDE | PGE)
    for root, pcid in [(0, 1), (1, 2), (0, 1), (0, 3), (0, 1)]:
        script.do(Op.CR3, ROOTS[root] | pcid | NO_FLUSH)
        named(script, steps, Op.LOAD, page)
    # The walk for a first write replaces both.
    script.do(Op.STORE, page, OLD)
    script.do(Op.CR3, ROOTS[0] | 3 | NO_FLUSH)
    named(script, steps, Op.LOAD, page)
    found = outcomes_of(script, script.recorded(tmp_path), steps)
    assert found == [(0, frame) for frame in (OLD, NEW, OLD, NEW, OLD, OLD)]


def test_an_edit_of_a_top_entry_in_pae_mode_waits_for_cr3(tmp_path):
    script, steps = Script(3), []
    page = script.address(2, 2, 2) + DATA
    map_page(script, ROOTS[0], 0, OLD)
    named(script, steps, Op.LOAD, page)
    script.do(Op.CR3, ROOTS[0])
    map_page(script, ROOTS[0], 1, NEW)
    script.do(Op.INVLPG, page)
    named(script, steps, Op.LOAD, page)
    script.do(Op.LOOK)
    script.do(Op.CR3, ROOTS[0])
    script.set_entry(ROOTS[0], 2, TABLES[2][0] | P | RW)
    named(script, steps, Op.CR3, ROOTS[0])
    named(script, steps, Op.LOAD, page)
    run = script.recorded(tmp_path)
    assert outcomes_of(script, run, steps) == [(PF, 0), (0, OLD), (GP, 0), (0, NEW)]
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        run.run_to(recording, machine, "look")
        register = machine.tlb(page, everything=True)[0]
        assert (register.kind, register.frame) == (TlbKind.REGISTER, TABLES[2][0])
        assert (register.lost, register.current) == (Loss.FRAME, TABLES[2][1] | P)


@pytest.mark.parametrize(
    ("model", "vectors"),
    [("qemu64", [GP, UD]), ("qemu64,+pcid,+invpcid", [0, 0]), ("Haswell", [0, 0])],
)
def test_the_cpu_has_pcids_if_its_model_does(model, vectors, tmp_path):
    script, steps = Script(4), []
    named(script, steps, Op.CR4, script.cpu.cr4 | PCIDE)
    named(script, steps, Op.INVPCID, 2, 0, 0)
    run = script.recorded(tmp_path, "-cpu", model)
    assert [vector for vector, _value in outcomes_of(script, run, steps)] == vectors
    assert "pcid [" not in run.console


@pytest.fixture(scope="module")
def idle_checkpoint(bitten):
    """The time and the TLB's rows of a checkpoint at which PCID 1 is idle and 2 is in CR3."""
    with closing(sqlite3.connect(bitten[1].path)) as db:
        for time, blob in db.execute("SELECT time, tlb FROM checkpoints"):
            rows = [list(row) for row in struct.iter_unpack("<4Q", zstandard.decompress(blob))]
            if [0, ROOTS[0], 0, 1 << 30 | 1 << 16] in rows and rows[-1][3] >> 16 == 1 << 12 | 2:
                return time, rows
    raise AssertionError("no checkpoint has the row of PCID 1's root")


def test_a_copy_that_starts_with_an_idle_pcid_keeps_it(bitten, idle_checkpoint, tmp_path):
    run, time = bitten[1], idle_checkpoint[0] + 7
    output_of("trim", run.path, "--from", time, "-o", trimmed := tmp_path / "trimmed.db")
    output_of("salvage", trimmed, "-o", salvaged := tmp_path / "salvaged.db")
    found = []
    for path in run.path, salvaged:
        with backwalk.open(path) as recording, recording.replay() as machine:
            machine.seek(time)
            held = machine.tlb(everything=True)
            machine.seek(recording.end)
            found.append((held, machine.digest()))
    assert found[0] == found[1]


def with_last(rows, field, bits):
    last = list(rows[-1])
    last[field] ^= bits
    return [*rows[:-1], last]


FORGERIES = {
    "no root": lambda rows: [row for row in rows if not row[3] >> 30 & 1],
    "a root of the current PCID": lambda rows: [*rows, [0, ROOTS[1], 0, 1 << 30 | 2 << 16]],
    "a row twice": lambda rows: [*rows, rows[-1]],
    "a span of no level": lambda rows: with_last(rows, 0, 1),
    "a span too wide to shift by": lambda rows: with_last(rows, 0, 0x80),
    "an upper entry that is absent": lambda rows: with_last(rows, 1, P),
    "an unknown bit": lambda rows: with_last(rows, 3, 1 << 40),
    "a register in long mode": lambda rows: [[30, 1, 0, 1 << 29], *rows],
}


@pytest.mark.parametrize("forgery", [*FORGERIES, "the old model"])
def test_a_tlb_that_no_cpu_could_have_is_damage(bitten, idle_checkpoint, forgery, tmp_path):
    time, rows = idle_checkpoint
    path = shutil.copyfile(bitten[1].path, tmp_path / "forged.db")
    with closing(sqlite3.connect(path)) as db, db:
        if forgery in FORGERIES:
            blob = b"".join(struct.pack("<4Q", *row) for row in FORGERIES[forgery](rows))
            packed = zstandard.ZstdCompressor(write_checksum=True).compress(blob)
            db.execute("UPDATE checkpoints SET tlb = ? WHERE time = ?", (packed, time))
        else:
            db.execute("UPDATE facts SET value = 1 WHERE name = 'tlb_model'")
    with (
        backwalk.open(path) as recording,
        recording.replay() as machine,
        pytest.raises(backwalk.Error, match="the checkpoint is malformed"),
    ):
        machine.seek(time)


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "pti", "cpus"),
    [("Haswell", "on", 2), ("Skylake-Client", "off", 1), ("qemu64,+pcid", "on", 1)],
)
def test_linux_uses_its_pcids(debian, model, pti, cpus, tmp_path):
    parameters = f"pti={pti} cryptomgr.notests"
    run = recorded_linux(debian, tmp_path / "run.db", parameters, "-cpu", model, "-smp", cpus)
    assert "sysrq triggered crash" in run.console
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        assert recording.verify() == []
        machine.seek(recording.end)
        pcids = {entry.pcid for cpu in machine.cpus for entry in cpu.tlb()}
    # Linux has six PCIDs. With isolation, a process runs in user mode with bit 11 added.
    assert {pcid & 0x7FF for pcid in pcids} <= set(range(7))
    assert len(pcids) > 2
    assert any(pcid & 0x800 for pcid in pcids) == (pti == "on")
