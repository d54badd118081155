"""Reads a kernel's memory while its page-table isolation hides it.

Under Linux's PTI a process has two roots in neighbouring frames. The upper one is in CR3 in user
mode, and maps almost none of the kernel.
"""

import struct

from ..x86.control import EFER_LMA
from ..x86.entries import FRAME_BITS, PAGE_SIZE
from ..x86.modes import Paging
from .views import CpuState


def _user_half(cpu: CpuState, root: int) -> list[int]:
    entries = cpu.peek(root, PAGE_SIZE // 2, physical=True)
    return [entry & FRAME_BITS for (entry,) in struct.iter_unpack("<Q", entries)]


def kernel_root(cpu: CpuState) -> int | None:
    """The root with the kernel's tables, if CR3 has the other one."""
    root = Paging.FOUR_LEVEL.root_in(cpu.regs.cr3)
    if cpu.regs.efer & EFER_LMA and root & PAGE_SIZE:
        mapped = _user_half(cpu, root)
        if any(mapped) and mapped == _user_half(cpu, root - PAGE_SIZE):
            return root - PAGE_SIZE
    return None


def _hidden_address(cpu: CpuState, vaddr: int) -> int | None:
    """Where the kernel's own tables send a kernel address, if isolation has put them aside."""
    root = kernel_root(cpu) if vaddr >> 63 else None
    return None if root is None else cpu.translate(vaddr, root)


def physical_address(cpu: CpuState, vaddr: int) -> int:
    """Like `Machine.physical_address`, and it also sees the kernel from an isolated process."""
    hidden = _hidden_address(cpu, vaddr)
    return cpu.physical_address(vaddr) if hidden is None else hidden


def peek(cpu: CpuState, vaddr: int, size: int) -> bytes:
    """Like `Machine.peek`, and it also sees the kernel from an isolated process."""
    found = cpu.peek(vaddr, size)
    while len(found) < size and vaddr + len(found) < 2**64:
        paddr = _hidden_address(cpu, vaddr + len(found))
        if paddr is None:
            break
        piece = cpu.peek(
            paddr, min(size - len(found), PAGE_SIZE - paddr % PAGE_SIZE), physical=True
        )
        if not piece:
            break
        found += piece
    return found
