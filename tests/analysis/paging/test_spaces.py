"""Mappings, working sets and whole address spaces, against an oracle that single-steps."""

import json
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import pytest

import backwalk
from rig.command import backwalk as command
from rig.command import output_of
from rig.kernels import recorded
from rig.table_oracle import FRAME, Oracle

PLAIN, LARGE, MOVING = 0x40000000, 0x40400000, 0x40800000
DATA = [0x130000 + 0x1000 * n for n in range(7)]
BITS = {"P": 1, "RW": 2, "US": 4, "PWT": 8, "PCD": 16, "A": 32, "D": 64, "G": 256, "NX": 1 << 63}


class Leaf(NamedTuple):
    size: int
    frame: int
    bits: frozenset
    entry: int


class SpaceOracle(Oracle):
    """Also notes all that each live root maps, whenever a step changes something."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.spaces = {}

    def _leaves(self, table, level, base, above):
        size = 4096 << self.bits * (level - 1)
        for slot, entry in enumerate(self._entries(table, level)):
            value, child = self._value(entry), self._child(entry, level)
            if child is not None:
                grants = (self.paging, level) != (3, 3)
                yield from self._leaves(
                    child, level - 1, base + slot * size, above + [value] * grants
                )
            elif value & 1:
                bits = {name for name, bit in BITS.items() if value & bit}
                bits -= {n for n in ("RW", "US") if not all(v & BITS[n] for v in above)}
                frame = value & FRAME & -size
                if size == 4 << 20:
                    frame |= (value >> 13 & 255) << 32
                yield base + slot * size, Leaf(size, frame, frozenset(bits), entry)

    def _follow_tables(self, roots):
        super()._follow_tables(roots)
        spaces = {root: dict(self._leaves(root, self.top, 0, [])) for root in roots}
        if not self.spaces or spaces != self.spaces[max(self.spaces)]:
            self.spaces[self.machine.time] = spaces


@pytest.fixture(scope="module", params=[1, 2, 3, 4, 5])
def world(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spaces")
    run = recorded("tables", request.param, folder, "-vga", "none", checkpoint_steps=20011)
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        run.run_to(recording, machine, "start")
        pool = range(run.symbols["pool"], run.symbols["pool_end"])
        oracle = SpaceOracle(machine, request.param, pool, ())
        oracle.step_to(recording.end)
        yield run, recording, {time: spaces for time, spaces in oracle.spaces.items() if spaces}


def leaf_at(leaves, vaddr):
    """The frame and the bits of the 4 KiB page at an address."""
    for start, leaf in leaves.items():
        if start <= vaddr < start + leaf.size:
            return leaf.frame + vaddr - start, leaf.bits
    return None


def test_an_address_space_has_every_page_in_the_fewest_regions(world):
    _, recording, history = world
    assert len(history) > 20
    for time, spaces in history.items():
        for root, leaves in spaces.items():
            regions = recording.address_space(time, cr3=root)
            assert sum(region.size for region in regions) == sum(x.size for x in leaves.values())
            for region in regions:
                inside = {v: x for v, x in leaves.items() if 0 <= v - region.vaddr < region.size}
                assert sum(leaf.size for leaf in inside.values()) == region.size
                assert {leaf.bits - {"A", "D"} for leaf in inside.values()} == {region.bits}
                starts = {leaf.frame - (vaddr - region.vaddr) for vaddr, leaf in inside.items()}
                assert region.paddr == (starts.pop() if len(starts) == 1 else None)
            assert all(
                (a.vaddr + a.size, a.bits) != (b.vaddr, b.bits) for a, b in pairwise(regions)
            )


def test_a_difference_has_exactly_the_pages_that_differ(world):
    _, recording, history = world
    times, kinds = list(history), set()
    for start, end in [*pairwise(times), (times[0], times[-1]), (times[-1], times[3])]:
        for root in history[end]:
            before, after = history[start].get(root, {}), history[end][root]
            found = recording.space_diff(start, end, cr3=root)
            edges = {v + n * x.size for v, x in (*before.items(), *after.items()) for n in (0, 1)}
            for vaddr in edges | {one.vaddr + n * one.size for one in found for n in (0, 1)}:
                old, new = leaf_at(before, vaddr), leaf_at(after, vaddr)
                told = [one for one in found if 0 <= vaddr - one.vaddr < one.size]
                if old == new:
                    assert told == []
                    continue
                moved = "moved" if old and new and old[0] != new[0] else "changed"
                kind = "mapped" if not old else "unmapped" if not new else moved
                bits = old[1] if old else set(), new[1] if new else set()
                assert [(one.kind, one.old_bits, one.new_bits) for one in told] == [(kind, *bits)]
                kinds.add(kind)
    assert kinds == {"mapped", "unmapped", "moved", "changed"}


def test_a_frame_has_all_of_its_mappings_for_as_long_as_they_last(world):
    run, recording, history = world
    tables = range(run.symbols["pool"], run.symbols["pool"] + 16 * 4096, 4096)
    for paddr in (*DATA, *tables, 0x401234, 0x7FF000):
        mappings = recording.mappings(paddr)
        own = {root: recording.mappings(paddr, cr3=root) for s in history.values() for root in s}
        edges = {time for m in mappings for time in (m.start, m.end)} - {None}
        assert edges <= set(history)
        for time, spaces in history.items():
            expected = {
                (root, vaddr + paddr - leaf.frame, leaf.size, leaf.entry)
                for root, leaves in spaces.items()
                for vaddr, leaf in leaves.items()
                if 0 <= paddr - leaf.frame < leaf.size
            }

            def now(found, time=time):
                return [m for m in found if m.start <= time and (m.end is None or time < m.end)]

            assert {(r, m.vaddr, m.size, m.entry) for r in own for m in now(own[r])} == expected
            assert {(m.vaddr, m.size, m.entry) for m in now(mappings)} == {e[1:] for e in expected}
    assert {MOVING, MOVING + 0x1000} < {mapping.vaddr for mapping in recording.mappings(DATA[3])}


def test_the_working_set_has_the_pages_that_gain_a_bit(world):
    _, recording, history = world
    gains = defaultdict(list)
    for (_, before), (time, after) in pairwise(history.items()):
        for root in before.keys() & after.keys():
            for vaddr, leaf in after[root].items():
                old = before[root].get(vaddr)
                if (
                    old
                    and old.entry == leaf.entry
                    and (gained := leaf.bits - old.bits) & {"A", "D"}
                ):
                    gains[root].append((time - 1, vaddr, "D" in gained))
    times = list(history)
    assert len(gains) == 2
    for root, its in gains.items():
        for start, end in [(0, recording.end), (times[9], times[-9]), (times[-12], times[-2])]:
            found = recording.working_set(start, end, cr3=root)
            for vaddr in (PLAIN, MOVING, 0x100000):
                uses = [(t, writes) for t, at, writes in its if at == vaddr and start <= t < end]
                dirtied = min((time for time, writes in uses if writes), default=None)
                expected = [(uses[0][0], dirtied, (root,))] if uses else []
                pages = [page for page in found if page.vaddr == vaddr]
                assert [(p.accessed, p.dirtied, p.roots) for p in pages] == expected


def test_the_exact_working_set_is_what_watchpoints_see(world):
    run, recording, history = world
    start = min(history)
    found = recording.working_set(start, exact=True)
    stack = run.symbols["stack_top"] - 1 & -4096
    with recording.replay() as machine:

        def first(page, access):
            machine.seek(start)
            stop = machine.run_to_access(page, 4096, access)
            return stop and stop.time - 1

        for vaddr in (PLAIN, PLAIN + 0x1000, LARGE, MOVING, MOVING + 0x1000, stack):
            pages = [page for page in found if page.vaddr == vaddr]
            assert min((page.accessed for page in pages), default=None) == first(vaddr, "rw")
            written = [page.dirtied for page in pages if page.dirtied]
            assert min(written, default=None) == first(vaddr, "w")
        machine.seek(recording.end - 3)
        [code] = [p for p in recording.working_set(machine.time, exact=True) if p.vaddr != stack]
        assert (code.vaddr, code.accessed) == (machine.regs.pc & -4096, machine.time)
        assert recording.working_set(machine.time) == []


@pytest.mark.parametrize("world", [4], indirect=True)
def test_each_listing_comes_as_text_and_as_json(world):
    run, recording, history = world
    start, end = min(history), list(history)[-9]
    span = "--from", start, "--to", end
    for arguments, answer, shown in [
        (("mappings", f"{DATA[0]:X}"), recording.mappings(DATA[0]), "0x40000000  4K"),
        (("working-set", *span), recording.working_set(start, end), "KiB dirtied"),
        (("working-set", "--exact"), recording.working_set(exact=True), "0x40800000"),
        (
            ("space", "--at", end),
            recording.address_space(end),
            "0x0         0x200000    2M    P RW  0x0",
        ),
        (("diff", *span), recording.space_diff(start, end), "mapped"),
    ]:
        name, *rest = arguments
        rows = json.loads(output_of(name, run.path, *rest, "--json"))
        assert [(row["vaddr"], row["size"]) for row in rows] == [(a.vaddr, a.size) for a in answer]
        assert shown in output_of(name, run.path, *rest)


@pytest.mark.parametrize("world", [4], indirect=True)
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("space --at 0", "paging is off at time 0"),
        ("space --cr3 5000", "CR3 0x5000 has no live page tables"),
        ("space --pid 1", "needs the kernel's symbols"),
        ("ps", "vmlinux"),
        ("diff --pid 1 --cr3 5000", "not both"),
        ("working-set --from end --to start", "after its end"),
        ("mappings ffffffff81000000", "not a physical address"),
    ],
)
def test_a_question_with_no_answer_is_refused(world, arguments, cause):
    name, *rest = arguments.split()
    done = command(name, world[0].path, *rest)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
