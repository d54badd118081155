"""Reads a kernel's memory while its page-table isolation hides it.

Under Linux's PTI a process has two roots in neighbouring frames. The upper one is in CR3 in user
mode, and maps almost none of the kernel.
"""

import struct

from ..x86.control import EFER_LMA
from ..x86.entries import FRAME_BITS, PAGE_SIZE
from ..x86.modes import Paging
from .views import MachineState


def _user_half(machine: MachineState, root: int) -> list[int]:
    entries = machine.peek(root, PAGE_SIZE // 2, physical=True)
    return [entry & FRAME_BITS for (entry,) in struct.iter_unpack("<Q", entries)]


def _kernel_root(machine: MachineState) -> int | None:
    root = Paging.FOUR_LEVEL.root_in(machine.regs.cr3)
    if machine.regs.efer & EFER_LMA and root & PAGE_SIZE:
        mapped = _user_half(machine, root)
        if any(mapped) and mapped == _user_half(machine, root - PAGE_SIZE):
            return root - PAGE_SIZE
    return None


def physical_address(machine: MachineState, vaddr: int) -> int | None:
    """Where the kernel's own tables send a kernel address, if isolation has put them aside."""
    root = _kernel_root(machine) if vaddr >> 63 else None
    return None if root is None else machine.translate(vaddr, root)


def peek(machine: MachineState, vaddr: int, size: int) -> bytes:
    """Like `Machine.peek`, and it also sees the kernel from an isolated process."""
    found = machine.peek(vaddr, size)
    while len(found) < size and vaddr + len(found) < 2**64:
        paddr = physical_address(machine, vaddr + len(found))
        if paddr is None:
            break
        piece = machine.peek(
            paddr, min(size - len(found), PAGE_SIZE - paddr % PAGE_SIZE), physical=True
        )
        if not piece:
            break
        found += piece
    return found
