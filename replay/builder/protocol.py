"""Writes the engine's server/protocol.h from the protocol's definition in pyext/engine/."""

import struct
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import ROOT, product_module

HEADER = Path("engine/server/protocol.h")
# The members of enums that C spells differently.
_C_SPELLINGS = {
    "BW_PORT": "BW_PORT_READ",
    "BW_MMIO": "BW_MMIO_READ",
    "BW_RDMSR": "BW_MSR_READ",
    "BW_WRMSR": "BW_MSR_WRITE",
    "BW_PAGING_LEGACY": "BW_PAGING_32",
    "BW_PAGING_LEGACY_PSE": "BW_PAGING_32_PSE",
    "BW_PAGING_FOUR_LEVEL": "BW_PAGING_4_LEVEL",
    "BW_PAGING_FIVE_LEVEL": "BW_PAGING_5_LEVEL",
}


def _macro(head: str, lines: list[str]) -> str:
    return " \\\n    ".join([f"#define {head}", *lines])


def _requests(protocol: Any) -> Iterator[str]:
    shapes, calls = [], []
    for request in protocol.Request:
        name, arguments = request.name, request.arguments
        yield f"#define BW_REQUEST_{name} {request.value}"
        has_more = arguments not in ([], ["at"], ["at", "cpu"])
        if has_more:
            c_type = f"Bw{name.title().replace('_', '')}Request"
            yield f"typedef struct {{ uint64_t {', '.join(arguments)}; }} {c_type};"
        seeks, names_cpu = arguments[:1] == ["at"], arguments[:2] == ["at", "cpu"]
        shapes.append(f"{{{8 * len(arguments)}, {seeks:d}, {names_cpu:d}}},")
        if request is not protocol.Request.INTERRUPT:
            calls.append(f"case {request.value}: on_{name.lower()}({'data' * has_more}); break;")
    yield _macro("BW_REQUEST_SHAPES", shapes)
    yield _macro("BW_CALL_HANDLER(code, data)", ["switch (code) {", *calls, "}"])


def _agreements(protocol: Any) -> Iterator[str]:
    for row in vars(protocol).values():
        if isinstance(row, protocol.Row):
            yield f"sizeof({row.c_type}) == ROUND_UP({row.size}, _Alignof({row.c_type}))"
            for field, kind in row.fields.items():
                yield f"offsetof({row.c_type}, {field}) == {row.offset_of(field)}"
                yield f"sizeof_field({row.c_type}, {field}) == {struct.calcsize(kind)}"
    for enum, (prefix, _first) in protocol.ENUMS.items():
        for number, member in protocol.members(enum).items():
            name = prefix + member.name
            yield f"{_C_SPELLINGS.get(name, name)} == {number}"
    yield f"BW_PLACE_OF_PC == {protocol.PLACE_OF_PC}"
    yield f"BW_ANY_PCID_IN_SCOPE == {protocol.ANY_PCID_IN_SCOPE}"
    yield f"BW_MOST_TEXT_CELLS == {protocol.MOST_TEXT_CELLS}"
    yield f"BW_NEVER == {protocol.NEVER}ull"


def header() -> bytes:
    protocol = product_module("engine.protocol")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    checks = [
        f'_Static_assert({claim}, "pyext/engine/protocol.py has {claim}");'
        for claim in _agreements(protocol)
    ]
    lines = [
        "/* Made by replay/builder/protocol.py from pyext/engine/protocol.py. */",
        "#pragma once",
        f'#define BW_VERSION "{version}"',
        *_requests(protocol),
        _macro("BW_CHECK_ROWS_AND_ENUMS", checks),
    ]
    return "\n".join([*lines, ""]).encode()
