"""The areas of a process's address space, which Linux calls VMAs, and the files behind them."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ...errors import AddressError
from ...x86.entries import PAGE_SIZE
from ..layout.reader import StructReader

_VM_EXEC = 4
# Many times the default of vm.max_map_count. A damaged tree may have a cycle.
_MOST_AREAS = 1 << 20
_DEEPEST = 256
# The kinds of nodes in include/linux/maple_tree.h that an address space has.
_MAPLE_LEAF, _MAPLE_NODES = 1, {1: "maple_range_64", 2: "maple_range_64", 3: "maple_arange_64"}


class Area(NamedTuple):
    """`address` is that of its vm_area_struct. `file` is that of its struct file, or 0."""

    address: int
    start: int
    end: int
    is_executable: bool
    file: int
    offset: int


def _in_maple_tree(reader: StructReader, entry: int, last: int, seen: set[int]) -> Iterator[int]:
    """`last` is the highest address below this node. The slots after that one's are not in use."""
    node, kind = entry & -256, entry >> 3 & 15
    if kind not in _MAPLE_NODES or node in seen or len(seen) > _MOST_AREAS:
        raise AddressError(f"the tree of memory areas is damaged at {node:#x}")
    seen.add(node)
    pivots, slots = (
        [word for (word,) in struct.iter_unpack("<Q", reader.raw(node, path))]
        for path in (f"{_MAPLE_NODES[kind]}.pivot", f"{_MAPLE_NODES[kind]}.slot")
    )
    for index, (pivot, slot) in enumerate(zip([*pivots, last], slots, strict=True)):
        end = pivot if pivot or not index else last
        if slot >> 63 and kind == _MAPLE_LEAF:
            yield slot
        elif slot >> 63:
            yield from _in_maple_tree(reader, slot, end, seen)
        if end >= last:
            return


def _listed(reader: StructReader, mm: int) -> Iterator[int]:
    if reader.layout.has("mm_struct.mm_mt"):
        root = reader.number(mm, "mm_struct.mm_mt.ma_root")
        if root >> 63 and root & 3 == 2:
            yield from _in_maple_tree(reader, root, 2**64 - 1, set())
    else:  # before Linux 6.1
        area = reader.number(mm, "mm_struct.mmap")
        while area:
            yield area
            area = reader.number(area, "vm_area_struct.vm_next")


def areas_of(reader: StructReader, mm: int) -> Iterator[Area]:
    """By address."""
    for address in islice(_listed(reader, mm), _MOST_AREAS):
        start, end, flags, file, page = (
            reader.number(address, f"vm_area_struct.vm_{name}")
            for name in ("start", "end", "flags", "file", "pgoff")
        )
        yield Area(address, start, end, bool(flags & _VM_EXEC), file, page * PAGE_SIZE)


def path_of(reader: StructReader, file: int) -> bytes:
    """From the root of all mounts."""
    number, names = reader.number, []
    entry = number(file, "file.f_path.dentry")
    mount = number(file, "file.f_path.mnt") - reader.layout["mount.mnt"].offset
    for _ in range(_DEEPEST):
        if entry == number(mount, "mount.mnt.mnt_root"):
            if (parent := number(mount, "mount.mnt_parent")) == mount:
                break
            entry, mount = number(mount, "mount.mnt_mountpoint"), parent
            continue
        names.append(reader.string(number(entry, "dentry.d_name.name")))
        if (parent := number(entry, "dentry.d_parent")) == entry:
            break
        entry = parent
    return b"/" + b"/".join(reversed(names))


def is_vdso(reader: StructReader, area: Area) -> bool:
    mapping = reader.number(area.address, "vm_area_struct.vm_private_data")
    try:
        return reader.string(reader.number(mapping, "vm_special_mapping.name")) == b"[vdso]"
    except AddressError:
        return False


def vdso_image(reader: StructReader) -> bytes:
    image = reader.layout.address("vdso_image_64", "vdso64_image")
    size = min(reader.number(image, "vdso_image.size"), 1 << 20)
    return reader.read(reader.number(image, "vdso_image.data"), size)
