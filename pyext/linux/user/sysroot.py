"""Finds a guest's file on the host. No name from the guest can lead out of the sysroot."""

from collections.abc import Iterator
from pathlib import Path

from .headers import Header, header_of

_MOST_LINKS = 40
_DEBUG_FOLDER = "usr/lib/debug/.build-id"


def inside(root: Path, path: str) -> Path | None:
    """Follow a path as after chroot, where `..` and absolute links stay below the root."""
    reached: list[str] = []
    ahead, links = path.split("/"), 0
    while ahead:
        name = ahead.pop(0)
        if name == "..":
            del reached[-1:]
        elif name not in ("", "."):
            try:
                target = str(root.joinpath(*reached, name).readlink())
            except OSError:
                reached.append(name)
                continue
            if (links := links + 1) > _MOST_LINKS:
                return None
            ahead[:0] = target.split("/")
            reached = [] if target.startswith("/") else reached
    return root.joinpath(*reached)


def candidates(root: Path, path: str) -> Iterator[Path]:
    """ELF files at the path, and at its tails, since the guest may have mounted the root."""
    names = path.strip("/").split("/")
    for first in range(len(names)):
        if (found := inside(root, "/".join(names[first:]))) and header_of(found):
            yield found


def debug_file(root: Path | None, header: Header) -> Path | None:
    """Where a distribution's packages of debug symbols put it, in the sysroot or on the host."""
    digits = header.build_id.hex()
    name = f"{_DEBUG_FOLDER}/{digits[:2]}/{digits[2:]}.debug"
    for top in filter(None, [root, Path("/")] if digits else []):
        if (found := inside(top, name)) and header_of(found):
            return found
    return None
