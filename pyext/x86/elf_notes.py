"""The notes of an ELF core file, in which debuggers find each thread's registers."""

import struct

_NT_PRSTATUS = 1
# By the width of the machine: the layout of struct elf_prstatus, of which only the thread's id and
# the registers are filled in, and the order of those. The system call's number is no register.
_PRSTATUS = {
    64: (
        struct.Struct("<32xI76x27Q8x"),
        "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi - pc cs rflags rsp ss "
        "fs_base gs_base ds es fs gs",
    ),
    32: (
        struct.Struct("<24xI44x17I4x"),
        "rbx rcx rdx rsi rdi rbp rax ds es fs gs - pc cs rflags rsp ss",
    ),
}


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def note(name: bytes, kind: int, content: bytes) -> bytes:
    head = struct.pack("<3I", len(name) + 1, len(content), kind)
    return head + _padded(name + b"\0") + _padded(content)


def thread_note(regs: object, thread: int = 0, bits: int = 64) -> bytes:
    """`regs` has each register as an attribute."""
    layout, names = _PRSTATUS[bits]
    values = (getattr(regs, name, 0) % 2**bits for name in names.split())
    return note(b"CORE", _NT_PRSTATUS, layout.pack(thread, *values))
