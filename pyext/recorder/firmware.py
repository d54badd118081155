"""Recognises UEFI firmware that cannot start without SMM, which a recorded machine lacks."""

import lzma
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from .options import Option

# From UEFI's Platform Initialization specification and from EDK2.
_LZMA_SECTION = UUID("ee4e5898-3914-4259-9d6e-dc7bd79403cf").bytes_le
_SMM_CORE = UUID("e94f54cd-81eb-47ed-aec3-856f5dc157a9").bytes_le
# The section's GUID, the offset of its data, and its attributes.
_SECTION_FIELDS = 20
_LARGEST_FIRMWARE, _LARGEST_UNPACKED = 16 << 20, 64 << 20
_NO_SMM = "needs SMM, which cannot be recorded; use a build without it, such as OVMF_CODE_4M.fd"


def _volumes(image: bytes) -> Iterator[bytes]:
    yield image
    for section in re.finditer(re.escape(_LZMA_SECTION), image):
        packed = image[section.start() + _SECTION_FIELDS :]
        # The code that unpacks such sections has the GUID too.
        with suppress(lzma.LZMAError):
            unpacker = lzma.LZMADecompressor(lzma.FORMAT_ALONE, 4 * _LARGEST_UNPACKED)
            yield unpacker.decompress(packed, _LARGEST_UNPACKED)


def _needs_smm(path: Path) -> bool:
    """A file that cannot be read is left for QEMU to refuse."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _LARGEST_FIRMWARE:
            return any(_SMM_CORE in volume for volume in _volumes(path.read_bytes()))
    return False


def _files_of(option: Option, options: list[Option], nodes: set[str]) -> Iterator[str]:
    """The files of a drive, if it is flash or one of these block nodes."""
    settings = option.settings("")
    names = {settings.get("id"), settings.get("node-name")}
    if settings.get("if") != "pflash" and not names & nodes:
        return
    for key, name in settings.items():
        if key == "file" and option.name == "blockdev":
            others = [one for one in options if one is not option]
            yield from (file for one in others for file in _files_of(one, others, {name}))
        elif key.endswith(("file", "filename")):
            yield name


def objection(option: Option, options: list[Option]) -> str | None:
    """Why one of the options gives a firmware that cannot be recorded."""
    files = []
    if option.name in ("bios", "pflash"):
        files = [option.value or ""]
    elif option.name == "drive":
        files = list(_files_of(option, options, set()))
    elif option.name == "machine":
        nodes = {name for key, name in option.settings("type").items() if key == "pflash0"}
        drives = [one for one in options if one.name in ("drive", "blockdev")]
        files = [file for one in drives if nodes for file in _files_of(one, drives, nodes)]
    elif option.name == "global":
        settings = option.settings("")
        is_secure = (settings.get("driver"), settings.get("property")) == ("cfi.pflash01", "secure")
        value = settings.get("value") if is_secure else settings.get("cfi.pflash01.secure")
        if value in ("on", "yes", "true", "y"):
            return f"only SMM could write this flash, so it is for a firmware that {_NO_SMM}"
    return f"this firmware {_NO_SMM}" if any(_needs_smm(Path(one)) for one in files) else None
