"""Call frame information that takes gdb through Linux's entry code, which has none of its own.

gdb looks up a caller's line and registers at the byte before its return address. For the code that
an exception struck, that byte belongs to another instruction, line or even function. Only a frame
that DWARF marks as a signal's has gdb use the address itself, and no Python unwinder can make one.
"""

import struct
from collections.abc import Iterator

from elftools.elf.elffile import ELFFile

from ...symbols.table import Symbols
from ...x86.disassembly import decode

# The DWARF numbers of the members of struct pt_regs. orig_ax is no register.
_PT_REGS = (15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, None, 16, 51, 49, 7, 52)
_RSP, _RIP = 7, 16
_DW_CFA_DEF_CFA, _DW_CFA_OFFSET_EXTENDED = 0x0C, 0x05
_CIE_ID = 0xFFFF_FFFF
_ELF_HEADER, _SECTION_HEADER = struct.Struct("<16s2HI3QI6H"), struct.Struct("<2I4Q2I2Q")
_ET_EXEC, _EM_X86_64 = 2, 62
_SHT_PROGBITS, _SHT_STRTAB, _SHF_ALLOC_EXECINSTR = 1, 3, 6


def _handler_calls(symbols: Symbols) -> Iterator[range]:
    """In the entry stubs, from where RSP is passed on as the pt_regs to where that call returns."""
    with symbols.path.open("rb") as file:
        text = ELFFile(file).get_section_by_name(".text")
        for start, end in symbols.entry_stubs():
            file.seek(text["sh_offset"] + start - symbols.offset - text["sh_addr"])
            first = None
            for instruction in decode(file.read(end - start), start, 0, 64, end - start):
                if instruction.text == "mov rdi, rsp":
                    first = instruction.address
                elif first and instruction.text.startswith("call "):
                    # With the return address, since `finish` stops there.
                    yield range(first, instruction.address + len(instruction.code) + 1)
                    first = None


def _sized(entry: bytes) -> bytes:
    entry += bytes(-(4 + len(entry)) % 8)
    return struct.pack("<I", len(entry)) + entry


def _debug_frame(calls: list[range]) -> bytes:
    # Version 1, a signal's frame, code in bytes, data in words that count upwards from the CFA.
    common = struct.pack("<IB2s3B", _CIE_ID, 1, b"S", 1, 8, _RIP)
    common += bytes([_DW_CFA_DEF_CFA, _RSP, 0])
    for word, register in enumerate(_PT_REGS):
        if register is not None:
            common += bytes([_DW_CFA_OFFSET_EXTENDED, register, word])
    entries = (struct.pack("<I2Q", 0, call.start, len(call)) for call in calls)
    return b"".join(map(_sized, [common, *entries]))


def object_file(symbols: Symbols) -> bytes:
    """An ELF file with nothing but those frames, or no bytes for a kernel that has none."""
    if not (calls := list(_handler_calls(symbols))):
        return b""
    names = b"\0.text\0.debug_frame\0.shstrtab\0"
    sections = [
        # gdb wants one, if only empty.
        (b".text", _SHT_PROGBITS, _SHF_ALLOC_EXECINSTR, b""),
        (b".debug_frame", _SHT_PROGBITS, 0, _debug_frame(calls)),
        (b".shstrtab", _SHT_STRTAB, 0, names),
    ]
    contents, headers = b"", bytes(_SECTION_HEADER.size)
    for name, kind, flags, data in sections:
        at = _ELF_HEADER.size + len(contents)
        headers += _SECTION_HEADER.pack(
            names.index(name), kind, flags, 0, at, len(data), 0, 0, 1, 0
        )
        contents += data
    header = _ELF_HEADER.pack(
        *(b"\x7fELF\2\1\1", _ET_EXEC, _EM_X86_64, 1, 0, 0, _ELF_HEADER.size + len(contents), 0),
        *(_ELF_HEADER.size, 0, 0, _SECTION_HEADER.size, 1 + len(sections), len(sections)),
    )
    return header + contents + headers
