"""Checks that each folder of the engine uses only the layers below it.

Run it from replay/ as `python -m builder.layers`. It reads the includes, and also the symbols of
the compiled objects, which show a use that a stray declaration would hide.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .qemu import REPLAY, built_engine

ENGINE = REPLAY / "engine"
# Lowest first. The folders on one line may not use each other.
LAYERS = (
    "format encryption",
    "qemu.h",
    "process machine",
    "machine/memory",
    "machine/mmu machine/screen",
    "machine/tcg machine/hardware",
    "record/file play/file",
    "record/devices play",
    "record/kvm record/hunt record/disks debug passes",
    "record passes/index passes/stale passes/trace passes/timing passes/cuts passes/events"
    " passes/flow passes/calls passes/disks passes/screen",
    "passes/races",
    "server",
    "hooks.h",
    "main.c",
)
_HEIGHTS = {name: height for height, line in enumerate(LAYERS) for name in line.split()}
# bw_fail can jump out of any function in these.
_FAILING = ("play/", "debug/", "passes/", "server/")


def _layer(file: str) -> str:
    return file.rpartition("/")[0] or file


def _may_use(user: str, used: str) -> bool:
    # The recorder and the replay share nothing but the machine.
    for one, other in (user, used), (used, user):
        if one.startswith("record/") and other.startswith(_FAILING):
            return False
    return _layer(user) == _layer(used) or _HEIGHTS[_layer(user)] > _HEIGHTS[_layer(used)]


def _includes(sources: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    for file, text in sources.items():
        for name in re.findall(r'^#include "(.*)"', text, re.MULTILINE):
            # Any other name is a header of QEMU's.
            used = name.removeprefix("engine/") if name.startswith("engine/") else "qemu.h"
            yield file, used, name


def _references(build: Path) -> Iterator[tuple[str, str, str]]:
    definers, uses = {}, []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if file := entry["file"].partition("../source/engine/")[2]:
            listing = subprocess.check_output(["nm", "-gP", entry["output"]], cwd=build, text=True)
            for symbol, kind, *_ in map(str.split, listing.splitlines()):
                if kind == "U":
                    uses.append((file, symbol))
                else:
                    definers[symbol] = file
    return ((file, definers[symbol], symbol) for file, symbol in uses if symbol in definers)


def _problems() -> Iterator[str]:
    sources = {str(path.relative_to(ENGINE)): path.read_text() for path in ENGINE.rglob("*.[ch]")}
    if unknown := {_layer(file) for file in sources} - _HEIGHTS.keys():
        yield f"add {', '.join(sorted(unknown))} to LAYERS in {__file__}"
        return
    with built_engine() as binary:
        for user, used, name in [*_includes(sources), *_references(binary.parent)]:
            if not _may_use(user, used):
                yield f"{user} uses {name}, but {_layer(used)} is not below {_layer(user)}"
    for file, text in sources.items():
        if file.startswith(_FAILING) and re.search(r"\bg_auto(ptr|free)?\b", text):
            yield f"{file} uses g_auto, which bw_fail would skip; use BW_DEFER"


if __name__ == "__main__":
    sys.exit("\n".join(_problems()) or None)
