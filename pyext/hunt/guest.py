"""The machine that a hunt runs: the user's, cut off from all that could differ between runs."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

from ..errors import ArgumentError
from ..recorder.arguments import Plan
from ..recorder.ending import Texts
from ..recorder.options import Option, options_of
from ..text.terminal import as_shown

# Later than the times on the guest's disks, which a file system's check would complain about.
_DATE = "2030-01-01T00:00:00"
_FOR_THE_HOST = "D S display full-screen gdb mon monitor pidfile qmp qmp-pretty s vnc".split()
_PORTS = ("serial", "parallel", "debugcon")
_NO_NETWORK = "a network would make the runs differ; use -nic none"
_NO_FOLDER = "the host's files cannot be rewound; put them into the initrd or on a disk"
_REFUSALS = {
    "blockdev": "it cannot keep the guest's writes from the image; use -drive",
    "fsdev": _NO_FOLDER,
    "virtfs": _NO_FOLDER,
    "mem-path": "the runs would share that memory; leave it out",
}


def _objection(option: Option) -> str | None:
    value = option.value or ""
    if option.name in ("net", "nic", "netdev"):
        is_a_bare_card = option.name == "net" and value.startswith("nic")
        return None if value == "none" or is_a_bare_card else _NO_NETWORK
    if re.search(r"(^|file=)fat:(\w+:)*rw:", value) and option.name != "append":
        return _NO_FOLDER
    if option.name == "object" and "mem-path" in option.settings("qom-type"):
        return _REFUSALS["mem-path"]
    return _REFUSALS.get(option.name)


def _isolated(option: Option) -> Iterator[Option]:
    settings = option.settings("type")
    match option.name:
        case name if name in _FOR_THE_HOST:
            pass
        case name if name in _PORTS and not re.match("none$|chardev:", option.value or ""):
            yield Option(name, "null")
        case "chardev":
            kept = [f"{key}={settings[key]}" for key in ("id", "mux") if key in settings]
            yield Option("chardev", ",".join(["null", *kept]))
        case "object" if {"rng-random", "rng-egd"} & {*settings.values()}:
            yield Option("object", f"rng-builtin,id={settings.get('id')}")
        case "drive":
            yield option.dropping(r"snapshot(=.*)?|throttling\..*|(bps|iops)\w*=.*")
        case "rtc":
            yield from (
                Option("rtc", item) for item in option.items() if re.match(r"base=\d", item)
            )
        case _:
            yield option


@dataclass(frozen=True)
class Guest:
    """All that an engine needs to boot to the same start, on any host that has the files."""

    arguments: tuple[str, ...]
    folder: str
    start_text: str | None
    fails: tuple[str, ...]
    passes: tuple[str, ...]
    seed: int

    @classmethod
    def of(cls, planned: Plan, texts: Texts, seed: int) -> Self:
        options = list(options_of(planned.arguments))
        found = [f"{' '.join(one.words())}: {why}" for one in options if (why := _objection(one))]
        if found:
            raise ArgumentError(f"cannot hunt with {'. Nor with '.join(found)}")
        for passed, failed in product(texts.passes, texts.fails):
            if as_shown(passed) in as_shown(failed):
                raise ArgumentError(
                    f"the pass text {passed!r} is part of {failed!r}, so a failure could pass"
                )
        words = ["-rtc", f"base={_DATE},clock=vm", "-snapshot"]
        words += [word for one in options for kept in _isolated(one) for word in kept.words()]
        if not any(one.name in ("net", "nic") for one in options):
            words += ["-nic", "none"]
        if not any(one.name == "nographic" for one in options):
            words += ["-display", "none"]
        # Nothing would read the descriptor by which a kick is passed on.
        for device in ("mmio", "pci"):
            words += ["-global", f"virtio-{device}.ioeventfd=off"]
        fails, passes = tuple(texts.fails), tuple(texts.passes)
        return cls(tuple(words), os.fspath(Path.cwd()), texts.start, fails, passes, seed)

    @property
    def texts(self) -> tuple[str, ...]:
        """Those that end a run. If one byte completes several, the first counts."""
        return (*self.fails, *self.passes)
