"""PTE history the slow way: single-step the replay, and compare the tables after each step.

It knows the rules in docs/pte-history.md, and reads only registers and physical memory.
"""

import struct
from collections import defaultdict
from itertools import groupby, pairwise
from typing import NamedTuple

PRESENT, PAGE_SIZE = 1, 0x80
FRAME = 0xFFFFFFFFFF000


class Change(NamedTuple):
    """What one step did to one entry, all told."""

    time: int
    entry: int
    level: int
    old: int
    new: int
    rip: int
    cr3: int
    cpu: int


def _root(regs):
    return regs.cr3 & ~31 if regs.cr0 >> 31 else None


class Oracle:
    def __init__(self, machine, paging, pool, vaddrs):
        """All tables must lie in `pool`, a range of physical addresses."""
        self.machine, self.paging, self.pool, self.vaddrs = machine, paging, pool, vaddrs
        self.size, self.bits = (4, 10) if paging <= 2 else (8, 9)
        self.top = max(paging, 2)
        self.changes = set()
        # By (vaddr, root, level), and by (vaddr, root, None) for the leaf.
        self.histories = defaultdict(set)
        self.memory = self._read()
        self.cpus = machine.cpus if len(machine.cpus) > 1 else [machine]
        self.last_change, self.exits = {}, {}
        self.tables, self.paths = set(), set()

    def _read(self):
        data = self.machine.read_phys(self.pool.start, len(self.pool))
        return struct.unpack(f"<{len(data) // self.size}{'I' if self.size == 4 else 'Q'}", data)

    def _value(self, entry):
        return self.memory[(entry - self.pool.start) // self.size]

    def _entries(self, table, level):
        count = 4 if (self.paging, level) == (3, 3) else 1 << self.bits
        return range(table, table + count * self.size, self.size)

    def _may_be_large(self, level):
        return (level == 2 and self.paging != 1) or (level == 3 and self.paging >= 4)

    def _child(self, entry, level):
        value = self._value(entry)
        if level > 1 and value & PRESENT and not (value & PAGE_SIZE and self._may_be_large(level)):
            return value & FRAME
        return None

    def _path(self, root, vaddr):
        table = root
        for level in range(self.top, 0, -1):
            slot = vaddr >> (12 + self.bits * (level - 1)) & ((1 << self.bits) - 1)
            yield table + slot * self.size, level
            table = self._child(table + slot * self.size, level)
            if table is None:
                return

    def _reach(self, table, level, found):
        if (table, level) not in found:
            found.add((table, level))
            for entry in self._entries(table, level):
                if (child := self._child(entry, level)) is not None:
                    self._reach(child, level - 1, found)

    def _note(self, change, vaddr, root, level):
        self.histories[vaddr, root, level].add(change._replace(level=level))
        present = [value for value in (change.old, change.new) if value & PRESENT]
        only_links = present and not any(value & PAGE_SIZE for value in present)
        if level == 1 or (self._may_be_large(level) and not only_links):
            self.histories[vaddr, root, None].add(change._replace(level=level))

    def _note_step(self, time, cpu, before, memory):
        for index, (old, new) in enumerate(zip(self.memory, memory, strict=True)):
            if old != new:
                entry = self.pool.start + index * self.size
                levels = [lv for table, lv in self.tables if entry in self._entries(table, lv)]
                change = Change(
                    time, entry, max(levels, default=0), old, new, before.rip, before.cr3, cpu
                )
                self.last_change[entry] = change
                if levels:
                    self.changes.add(change)
                for vaddr, root, on_path, level in self.paths:
                    if on_path == entry:
                        self._note(change, vaddr, root, level)

    def _follow_roots(self, before, after):
        """Each has the registers of every CPU."""
        active = set(map(_root, after)) - {None}
        for regs in before:
            if _root(regs) not in {None, *active}:
                self.exits[_root(regs)] = regs.pc
        self.exits = {
            idle: code
            for idle, code in self.exits.items()
            if idle not in active and self._value(list(self._path(idle, code))[-1][0]) & PRESENT
        }
        return [*self.exits, *active]

    def _follow_tables(self, roots):
        tables = set()
        for root in roots:
            self._reach(root, self.top, tables)
        for table, level in sorted(tables - self.tables, key=lambda born: -born[1]):
            for entry in self._entries(table, level):
                if self._value(entry) and not self.last_change[entry].level:
                    self.last_change[entry] = self.last_change[entry]._replace(level=level)
                    self.changes.add(self.last_change[entry])
        paths = {
            (v, root, *step) for v in self.vaddrs for root in roots for step in self._path(root, v)
        }
        for vaddr, root, entry, level in paths - self.paths:
            if self._value(entry):
                self._note(self.last_change[entry], vaddr, root, level)
        self.tables, self.paths = tables, paths

    def step_to(self, end):
        raw = self.machine.read_phys(self.pool.start, len(self.pool))
        after = [cpu.regs for cpu in self.cpus]
        while self.machine.time < end:
            time, before, raw_before = self.machine.time, after, raw
            running = self.machine.cpu if len(self.cpus) > 1 else 0
            self.machine.step()
            after = [cpu.regs for cpu in self.cpus]
            raw = self.machine.read_phys(self.pool.start, len(self.pool))
            if raw != raw_before or list(map(_root, before)) != list(map(_root, after)):
                memory = self._read()
                self._note_step(time, running, before[running], memory)
                self.memory = memory
                self._follow_tables(self._follow_roots(before, after))


def per_step(changes):
    """Join the index's changes to one entry in one step, which must follow on from each other."""
    joined = set()
    for _, group in groupby(
        sorted(changes, key=lambda c: (c.time, c.entry)), lambda c: (c.time, c.entry)
    ):
        c, *_ = steps = list(group)
        assert all(a.new == b.old for a, b in pairwise(steps))
        joined.add(Change(c.time, c.entry, c.level, c.old, steps[-1].new, c.rip, c.cr3, c.cpu))
    return joined
