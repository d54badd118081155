"""Which ABI a function of an EFI program takes its arguments by. GCC's DWARF does not say.

One program can have both: UEFI's own interfaces follow Microsoft's, and the rest what its compiler
likes. The first argument comes in RCX in the one and in RDI in the other, so the code tells.
"""

import re
from itertools import takewhile

from ...errors import ArgumentError
from ...x86.disassembly import decode
from ..loaded import LoadedFile, Location
from .loads import ImageFile
from .pe import PeFile

_MOST_INSTRUCTIONS = 64
_RDI, _RCX = r"\b([re]?di|dil)\b", r"\b([re]?cx|cl)\b"
_WRITES_ONLY = ("mov", "lea", "pop", "set", "xor")


def _is_from_windows_compiler(file: ImageFile) -> bool:
    pe = file.image.elf
    return isinstance(pe, PeFile) and all(one.name != ".dynamic" for one in pe.sections)


def _reads_first(texts: list[str], register: str) -> bool:
    for text in texts:
        mnemonic, _, operands = text.partition(" ")
        target, _, source = operands.partition(", ")
        if mnemonic != "push" and re.search(register, operands):
            is_set = re.fullmatch(register, target) and mnemonic.startswith(_WRITES_ONLY)
            return not is_set or (source != target and bool(re.search(register, source)))
    return False


def is_microsoft(file: LoadedFile | None, address: int) -> bool:
    """Of the function at an address in the guest."""
    if not isinstance(file, ImageFile) or file.symbols.bits != 64:
        return False
    code = file.image.code_at(address - file.base, 8 * _MOST_INSTRUCTIONS)
    every = (one.text for one in decode(code, address, 0, 64, _MOST_INSTRUCTIONS))
    texts = list(takewhile(lambda text: not text.startswith(("call", "jmp", "ret")), every))
    if _reads_first(texts, _RDI):
        return False
    return _is_from_windows_compiler(file) or _reads_first(texts, _RCX)


def check_callable(place: Location) -> None:
    if is_microsoft(place.file, place.address):
        raise ArgumentError(
            f"{place.name or hex(place.address)} takes its arguments by Microsoft's ABI, "
            "and a call into the guest can only pass them by System V's"
        )
