"""Scripts of paging operations for tests/guests/scripted.c, and what the oracle expects."""

import random
import struct
from enum import IntEnum
from itertools import product
from typing import NamedTuple

from builder.guests import build_kernel

from . import paging_oracle as x86
from .command import backwalk
from .kernels import SOURCES, Run, small_machine

Op = IntEnum("Op", "POKE LINK_KERNEL LOAD STORE FETCH INVLPG INVPCID CR0 CR3 CR4 LOOK")

# Every frame has its own address at DATA, and at CODE a function that returns that address.
DATA, CODE = 0x800, 0xC00
# The slots that the scripts use in each table. The kernel has those below them in each root.
SLOTS = (2, 3)
ROOTS = [0x200000 + 0x1000 * i for i in range(3)]
TABLES = {
    level: [0x210000 + 0x4000 * level + 0x1000 * i for i in range(3)] for level in range(1, 5)
}
PAGES = [0x300000 + 0x1000 * i for i in range(4)]
LARGE = [0, 0x400000, 0x600000]
FRAMES = [*ROOTS, *(table for tables in TABLES.values() for table in tables), *PAGES]
FRAMES += [large + 0x1000 * slot for large in LARGE for slot in (0, *SLOTS)]
PCIDS = [0, 1, 0x801, 0xFFF]
CR0 = 0x80010033


class Look(NamedTuple):
    """The oracle's state at a LOOK."""

    pages: set
    tables: set
    pdptes: list
    roots: dict
    pcid: int
    memory: dict


class Script:
    """It begins with empty tables, and with paging on under the first root."""

    def __init__(self, paging):
        self.paging, self.levels = paging, max(paging, 2)
        self.entry_size = 4 if paging <= 2 else 8
        self.operations, self.expected, self.looks = [], [], []
        cr4 = [0, x86.PSE, x86.PAE, x86.PAE, x86.PAE | x86.LA57][paging - 1]
        self.cpu = x86.Cpu(paging >= 4, CR0 if paging >= 4 else CR0 - x86.PG, cr4)
        for frame in FRAMES:
            function = b"\xb8" + frame.to_bytes(4, "little") + b"\xc3\0\0"
            for offset in range(0, 8, self.entry_size):
                word = function[offset : offset + self.entry_size]
                self.do(Op.POKE, frame + CODE + offset, int.from_bytes(word, "little"))
            self.do(Op.POKE, frame + DATA, frame)
            for slot in SLOTS:
                self.set_entry(frame, slot, 0)
        for root in ROOTS:
            self.do(Op.LINK_KERNEL, root)
        self.do(Op.CR4, cr4)
        self.do(Op.CR3, ROOTS[0])
        self.do(Op.CR0, CR0)

    def address(self, *slots):
        """From its slot in each table, beginning with the root."""
        shifts = [30, 21, 12] if self.paging == 3 else self.cpu.shifts
        address = sum(slot << shift for slot, shift in zip(slots, shifts, strict=True))
        return address - (1 << shifts[0] + 9) + 2**64 if slots[0] == 511 else address

    def set_entry(self, table, slot, value):
        self.do(Op.POKE, table + slot * self.entry_size, value)

    def link(self, table, level):
        """The value of an entry of this level that points to the table."""
        return table | (x86.P if (self.paging, level) == (3, 3) else x86.P | x86.RW | x86.US)

    def do(self, op, *operands):
        """Add an operation, and return the vector, the value and the CR2 that it should give."""
        try:
            outcome = (0, self._carry_out(op, *operands) or 0, 0)
        except x86.FaultError as fault:
            outcome = fault.args
        self.operations.append((op, *operands, 0, 0, 0)[:4])
        self.expected.append(outcome)
        return outcome

    def _carry_out(self, op, *operands):
        cpu = self.cpu
        match op:
            case Op.POKE:
                cpu.memory[operands[0]] = operands[1]
            case Op.LOAD:
                return cpu.memory[cpu.translate(operands[0], "load")]
            case Op.STORE:
                cpu.memory[cpu.translate(operands[0], "store")] = operands[1]
            case Op.FETCH:
                return cpu.translate(operands[0], "fetch") - CODE
            case Op.INVLPG | Op.INVPCID:
                getattr(cpu, op.name.lower())(*operands)
            case Op.CR0 | Op.CR3 | Op.CR4:
                getattr(cpu, f"write_{op.name.lower()}")(*operands)
            case Op.LOOK:
                held = set(cpu.pages), set(cpu.tables), cpu.pdptes, dict(cpu.roots)
                self.looks.append(Look(*held, cpu.pcid, dict(cpu.memory)))
        return None

    def recorded(self, folder, *qemu_arguments):
        script, kernel = folder / "script", folder / "scripted.elf"
        operations = [*self.operations, (0, 0, 0, 0)]
        script.write_bytes(b"".join(struct.pack("<4Q", *one) for one in operations))
        options = "-m64" if self.paging >= 4 else "-m32", f"-DPAGING={self.paging}"
        sources = [SOURCES / "scripted.c", SOURCES / "boot.S"]
        build_kernel(sources, kernel, *options, f'-DSCRIPT="{script}"')
        path = kernel.with_suffix(".db")
        machine = [*small_machine(kernel), *qemu_arguments]
        options = "--timeout", 120, "--checkpoint-steps", 50021
        done = backwalk("record", "-o", path, *options, "--", *machine)
        assert done.returncode == 1, done.stdout + done.stderr
        return Run(path, kernel, done.stdout + done.stderr)

    def outcomes(self, run, machine):
        """What the guest got from each operation. The machine must be past the last one."""
        data = machine.read_phys(run.symbols["outcomes"], 24 * len(self.operations))
        return list(struct.iter_unpack("<3Q", data))


class RandomScript(Script):
    """Its tables are few and shared, so that they are often freed and reused with no flush."""

    def __init__(self, paging, seed, length):
        super().__init__(paging)
        self.random = random.Random(f"{paging} {seed}")
        self.top_slots = (*SLOTS, 511) if paging >= 4 else SLOTS
        self.addresses = [
            self.address(*slots) for slots in product(self.top_slots, *[SLOTS] * (self.levels - 1))
        ]
        self.favourites = self.random.sample(self.addresses, 4)
        for level in range(1, self.levels + 1):
            for table, slot in product(*self._places(level)):
                self.set_entry(table, slot, self._value(level))
        self.do(Op.CR4, self.cpu.cr4 | x86.PGE | x86.PCIDE * (paging >= 4))
        steps = {self._access: 55, self._edit: 18, self._invlpg: 3, self._invpcid: 5}
        steps |= {self._write_cr3: 12, self._write_cr4: 3, self._write_cr0: 2}
        for count in range(length):
            self.random.choices(list(steps), list(steps.values()))[0]()
            if count % 16 == 0:
                self.do(Op.LOOK)
        self.do(Op.LOOK)

    def _chance(self, percent):
        return self.random.randrange(100) < percent

    def _places(self, level):
        return (ROOTS, self.top_slots) if level == self.levels else (TABLES[level], SLOTS)

    def _value(self, level):
        choose = self.random.choice
        odds = {x86.P: 96, x86.RW: 90, x86.US: 75, x86.A: 20, x86.D: 30, x86.G: 25}
        odds[x86.XD] = 5 * (self.paging >= 3)
        flags = sum(bit for bit, percent in odds.items() if self._chance(percent))
        if (self.paging, level) == (3, 3):
            return choose(TABLES[2]) | flags & (flags if self._chance(8) else x86.P)
        if self._chance([0, 2, 25, 15, 2, 2][level]):
            frames = LARGE[:2] if self.paging <= 2 or level == 3 else LARGE
            return choose(frames) | flags | x86.PS
        if self._chance(5):
            return (
                choose([*TABLES[choose((1, self.levels - 1))], *ROOTS * (self.paging != 3)]) | flags
            )
        return choose(TABLES[level - 1] if level > 1 else PAGES) | flags

    def _some_address(self):
        if self._chance(2):
            self.favourites[self.random.randrange(4)] = self.random.choice(self.addresses)
        address = self.random.choice(self.favourites if self._chance(85) else self.addresses)
        return address ^ 0x1000 * self._chance(30)

    def _access(self):
        op = self.random.choice([Op.LOAD, Op.LOAD, Op.STORE, Op.FETCH])
        if self.cpu.cr0 & x86.PG:
            address = self._some_address() + (CODE if op is Op.FETCH else DATA)
            self.do(op, address, self.random.getrandbits(32))

    def _edit(self):
        level = self.random.randint(1, self.levels)
        self.set_entry(*map(self.random.choice, self._places(level)), self._value(level))

    def _invlpg(self):
        self.do(Op.INVLPG, self._some_address() + self.random.randrange(4096))

    def _invpcid(self):
        kind = self.random.choice([0] * 8 + [1, 1, 1, 2, 3, 4])
        pcid = self.random.choice([*PCIDS, self.cpu.pcid, self.cpu.pcid]) | self._chance(3) << 12
        self.do(Op.INVPCID, kind, pcid, self._some_address() ^ self._chance(5) << 60)

    def _write_cr3(self):
        pcid = self.random.choice(PCIDS)
        value = self.random.choice(ROOTS) if self._chance(25) else ROOTS[PCIDS.index(pcid) % 3]
        if self.cpu.cr4 & x86.PCIDE:
            value |= pcid | x86.NO_FLUSH * self._chance(85) | self._chance(2) << 50
        else:
            value |= 0x18 * self._chance(20) | x86.NO_FLUSH * self._chance(5 * (self.paging >= 4))
        self.do(Op.CR3, value)

    def _write_cr4(self):
        odds = {x86.PGE: 1, x86.PCIDE: 1, x86.SMEP: 3, x86.SMAP: 1, x86.PSE: self.paging != 1}
        odds[x86.PAE] = self.paging >= 4
        for bit in x86.PGE, x86.PCIDE * (self.paging >= 4):
            if bit and not self.cpu.cr4 & bit:
                odds[bit] = 12
        if self.cpu.cr4 & x86.SMAP:
            odds[x86.SMAP] = 12
        self.do(Op.CR4, self.cpu.cr4 ^ self.random.choices(list(odds), list(odds.values()))[0])

    def _write_cr0(self):
        # QEMU lets 64-bit code turn paging off, unless PCIDs are on.
        may_stop_paging = self.paging <= 3 or self.cpu.cr4 & x86.PCIDE
        bit = self.random.choice([x86.WP, x86.WP, x86.CD, *[x86.PG] * bool(may_stop_paging)])
        self.do(Op.CR0, self.cpu.cr0 ^ bit)
        while not self.cpu.cr0 & x86.PG:
            self._edit()
            self.do(Op.CR0, self.cpu.cr0 | x86.PG)
