"""A main symbol file with nothing in it, for a gdb that would otherwise have none.

Without one, gdb asks the guest's dynamic linker for the program's name, and opens that on the host.
"""

from pathlib import Path

from ...host import cache
from ...symbols.elf_sections import SHF_ALLOC, SHF_EXECINSTR, SHT_PROGBITS, Section, write_elf


def empty_file() -> Path:
    text = Section(".text", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR)
    path = cache.folder_for("an empty symbol file") / "backwalk-replay"
    return cache.entry_on_disk(path, lambda draft: write_elf(draft, [(text, b"")]))
