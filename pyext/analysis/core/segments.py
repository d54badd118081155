"""At which virtual addresses a core shows the machine's memory."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from ...engine.messages import MapRange
from ...symbols import isolation
from ...symbols.views import CpuState, MachineState
from ...x86.tables import Leaf, leaves, paging_with
from .elf import MEMORY_OFFSET, MOST_SEGMENTS, Segment
from .vmcoreinfo import Image

# Enough for a table that serves both halves of the address space. Linux's espfix has 65,536.
_MOST_ALIASES = 4
# Every segment needs a virtual address. From here on, no CPU can map one.
_NOT_CANONICAL = 1 << 63
_KERNEL_IMAGE_END = 0xFFFF_FFFF_C000_0000


def _joined(segments: Iterable[Segment]) -> Iterator[Segment]:
    run = None
    for one in segments:
        if run and one == (run.vaddr + run.size, run.paddr + run.size, one.size, one.offset):
            run = run._replace(size=run.size + one.size)
            continue
        if run:
            yield run
        run = one
    if run:
        yield run


def physical(ranges: Iterable[MapRange]) -> list[Segment]:
    """All RAM and ROM, each byte once in the file, at virtual addresses that equal the physical."""
    segments, offset = [], MEMORY_OFFSET
    for one in ranges:
        segments.append(Segment(one.address, one.address, one.size, offset))
        offset += one.size
    return list(_joined(segments))


def _within(memory: list[Segment], vaddr: int, paddr: int, size: int) -> Iterator[Segment]:
    """The parts of a mapping that are no device's."""
    for one in memory:
        start, end = max(paddr, one.paddr), min(paddr + size, one.paddr + one.size)
        if start < end:
            yield Segment(vaddr + start - paddr, start, end - start, one.offset + start - one.paddr)


def _pages(cpu: CpuState, root: int | None = None) -> Iterator[Leaf]:
    regs = cpu.regs
    if paging := paging_with(regs.cr0, regs.cr4, regs.efer):
        root = root or isolation.kernel_root(cpu) or paging.root_in(regs.cr3)
        yield from leaves(partial(cpu.peek, physical=True), paging, root, _MOST_ALIASES)


def as_mapped(cpu: CpuState, memory: list[Segment], bits: int) -> list[Segment]:
    """What a CPU's page tables map, for gdb, and then all of the memory."""
    pieces = (_within(memory, one.vaddr, one.paddr, one.size) for one in _pages(cpu))
    joined = _joined(piece for some in pieces for piece in some)
    mapped = list(islice(joined, MOST_SEGMENTS - len(memory)))
    base = _NOT_CANONICAL if mapped and bits == 64 else 0
    return [*mapped, *(one._replace(vaddr=base + one.paddr) for one in memory)]


def as_kdump_would(cpu: CpuState, memory: list[Segment], image: Image) -> list[Segment] | None:
    """Linux's direct map, with which its upper half begins, and the kernel's image."""
    first = next((one for one in _pages(cpu, image.root) if one.vaddr >> 63), None)
    if not first or first.vaddr >= image.vaddr:
        return None
    direct = [one._replace(vaddr=first.vaddr - first.paddr + one.paddr) for one in memory]
    text = _within(memory, image.vaddr, image.paddr, _KERNEL_IMAGE_END - image.vaddr)
    return [*direct, *islice(text, 1)]


def kernel_cpu(machine: MachineState) -> CpuState:
    """The running CPU, unless that has paging off and another one has it on."""
    cpus = [machine, *(cpu for cpu in machine.cpus if cpu.present)]
    return next((cpu for cpu in cpus if next(_pages(cpu), None)), machine)
