"""A copy of a kernel's file in which LLDB can unwind the whole stack, and in good time.

GCC moves the unlikely paths of a function into a `.cold` part, which Linux links megabytes away.
LLDB up to 19 takes such a function to reach from one part to the other, and disassembles all that
lies between before it shows a frame. In the copy, each function's range list ends after the first
part. LLDB then knows a cold part by its own symbol: with lines, and without variables.

LLDB takes call frame information only from the file that has the code. So the copy also gets that
of Linux's assembly code, and of the functions that change stacks.
"""

import os
import re
import struct
from pathlib import Path

from elftools.elf.elffile import ELFFile

from ...symbols.frame_writing import debug_frame
from ...symbols.kernel_frames import KernelFrames
from ...symbols.table import Symbols

# Two of DW_RLE_start_length, each with an address and a LEB128 length, and DW_RLE_end_of_list.
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_TWO_RANGES = re.compile(
    rb"\x07(?=.{8}" + _LENGTH + rb"(\x07)(.{8})" + _LENGTH + rb"\x00)", re.DOTALL
)
# In a section's header.
_TYPE_OFFSET, _FLAGS_OFFSET = 4, 8
# The flags, the address, the offset and the size.
_SECTION_PLACE = struct.Struct("<4Q")


def _cold_entries(range_lists: bytes, symbols: Symbols) -> list[int]:
    """A source file's list may be among them, and LLDB has .debug_aranges for that."""
    entries = []
    for found in _TWO_RANGES.finditer(range_lists):
        cold = int.from_bytes(found[2], "little") + symbols.offset
        if re.fullmatch(r"[^+]+\.cold(\.\d+)?", symbols.name_at(cold) or ""):
            entries.append(found.start(1))
    return entries


def _all_frames(symbols: Symbols) -> bytes:
    """A new content for .debug_frame, or nothing if the file has none or needs no other."""
    if not symbols.is_linux_64 or not (frames := KernelFrames(symbols)).own_section:
        return b""
    own, corrected = bytearray(frames.own_section), list(frames.corrected())
    for entry in filter(None, (frames.own.entry_at(one.extent.start) for one in corrected)):
        own[entry.offset + 8 : entry.offset + 24] = bytes(16)  # its address and its size
    return bytes(own) + debug_frame([*frames.missing(), *corrected], len(own))


def made_for_lldb(symbols: Symbols, folder: Path) -> Path:
    """The copy of the debug file, made in `folder`, or that file if it is good as it is."""
    with symbols.debug_path.open("rb") as original:
        elf = ELFFile(original)
        lists = elf.get_section_by_name(".debug_rnglists")
        entries = _cold_entries(lists.data(), symbols) if lists and not lists.compressed else []
        frames = _all_frames(symbols)
        if not entries and not frames:
            return symbols.debug_path
        copy = folder / "kernel-copy"
        with copy.open("wb", buffering=0) as file:

            def carry_over(start: int, size: int) -> None:
                end = file.seek(start) + size
                while sent := os.sendfile(file.fileno(), original.fileno(), start, end - start):
                    start += sent

            carry_over(0, elf["e_phoff"] + elf["e_phnum"] * elf["e_phentsize"])
            carry_over(elf["e_shoff"], elf["e_shnum"] * elf["e_shentsize"])
            for index, section in enumerate(elf.iter_sections()):
                if section["sh_type"] == "SHT_RELA":
                    # Half of a vmlinux is relocations that the linker has already carried out.
                    header = elf["e_shoff"] + index * elf["e_shentsize"]
                    os.pwrite(file.fileno(), bytes(4), header + _TYPE_OFFSET)
                elif section["sh_type"] != "SHT_NOBITS":
                    carry_over(section["sh_offset"], section["sh_size"])
            for entry in entries:
                os.pwrite(file.fileno(), b"\0", lists["sh_offset"] + entry)
            if frames:
                header = elf["e_shoff"] + elf.get_section_index(".debug_frame") * elf["e_shentsize"]
                end = file.seek(-(-symbols.debug_path.stat().st_size // 8) * 8)
                file.write(frames)
                place = _SECTION_PLACE.pack(0, 0, end, len(frames))
                os.pwrite(file.fileno(), place, header + _FLAGS_OFFSET)
    return copy
