"""Turns the QEMU command line that a user has into one that can be recorded, or refuses it."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import ArgumentError
from ..host.installed import FIRMWARE, KVM_DEVICE, MODULE_DEVICE
from . import displays, refusals, tuning
from .options import Option, options_of

PROGRAM = re.compile(r"qemu|qemu-system-(x86_64|i386)|(qemu-)?kvm")
# QEMU's `max` has all that a replay has. Under KVM, the engine takes away what the host lacks.
_HOST_MODEL = re.compile(r"^host(?=(-x86_64-cpu)?(,|$))")
_IMAGES = "kernel initrd bios pflash cdrom fda fdb hda hdb hdc hdd".split()


@dataclass(frozen=True)
class Plan:
    """The engine's QEMU arguments, and what to tell the user about them."""

    arguments: list[str]
    notices: list[str]
    inputs: list[Path]
    accel: str
    daemonizes: bool


def _named_accelerators(option: Option) -> list[str]:
    if option.name == "enable-kvm":
        return ["kvm"]
    if option.name not in ("accel", "machine"):
        return []
    names = option.settings("accel" if option.name == "accel" else "type").get("accel")
    return [] if names is None else names.split(":")


def _accelerators(option: Option) -> list[str]:
    names = _named_accelerators(option)
    if names and not {"tcg", "kvm"} & set(names):
        raise option.refuse("the accelerator must be tcg or kvm")
    return [name for name in names if name in ("tcg", "kvm")]


def may_use_kvm() -> bool:
    return all(os.access(device, os.W_OK) for device in (KVM_DEVICE, MODULE_DEVICE))


def asks_for_kvm(program: str, options: list[Option]) -> bool:
    """Whether QEMU would try KVM first."""
    names = [name for one in options for name in _named_accelerators(one) if name in ("tcg", "kvm")]
    return names[0] == "kvm" if names else program.endswith("kvm")


def without_accelerators(options: Iterable[Option]) -> Iterator[Option]:
    for option in options:
        if option.name == "machine":
            if option.without("accel=.*"):
                yield option.dropping("accel=.*")
        elif option.name not in ("accel", "enable-kvm"):
            yield option


def _accelerator(options: list[Option], preferred: str | None) -> str | None:
    """Of several, it is the first that can work, as in QEMU."""
    names = [name for option in options for name in _accelerators(option)]
    if preferred in names:
        return preferred
    if "tcg" in names and not may_use_kvm():
        return "tcg"
    return next(iter(names), None)


def _inputs(options: list[Option]) -> Iterator[Path]:
    for option in options:
        if option.name in _IMAGES:
            yield Path(option.value or "")
        elif option.name in ("drive", "blockdev"):
            files = option.settings("").items()
            yield from (Path(name) for key, name in files if key.endswith(("file", "filename")))


def _notices(last: dict[str, Option]) -> Iterator[str]:
    if os.isatty(0) and ("nographic" in last or Option("serial", "mon:stdio") in last.values()):
        yield "Ctrl-C goes to the guest, as in QEMU; Ctrl-A X ends the recording"


def _check_guest(last: dict[str, Option]) -> None:
    if "kernel" in last and not Path(kernel := last["kernel"].value or "").is_file():
        raise ArgumentError(f"the kernel {kernel} does not exist, or is not a file")
    if not {*_IMAGES, "drive", "blockdev", "boot"} - {"initrd"} & last.keys():
        raise ArgumentError(
            "there is no kernel to boot: give QEMU's arguments after --, with -kernel or a disk"
        )


def split_program(arguments: Sequence[str]) -> tuple[str, Sequence[str]]:
    """QEMU's own name, or "" if the command line does not start with it, and the other words."""
    first = Path(arguments[0]).name if arguments else ""
    if PROGRAM.fullmatch(first):
        return first, arguments[1:]
    if first.startswith("qemu-system-"):
        raise ArgumentError(f"cannot record with {first}: Backwalk records x86 machines only")
    return "", arguments


def plan(arguments: Sequence[str], accel: str | None = None, needs_guest: bool = True) -> Plan:
    """Check a command line, which may start with QEMU's own name, and adapt it."""
    program, rest = split_program(arguments)
    options = list(options_of(rest))
    asked = _accelerator(options, accel)
    if accel and asked and accel != asked:
        raise ArgumentError(f"--accel is {accel}, but QEMU's arguments ask for {asked}")
    accel = accel or asked or ("kvm" if program.endswith("kvm") else "tcg")
    refusals.check(options)
    last = {option.name: option for option in options}
    if needs_guest:
        _check_guest(last)

    words = []
    for option in without_accelerators(tuning.without_tuning(options)):
        if option.name == "device":
            words += ["-device", _HOST_MODEL.sub("max", option.value or "")]
        elif option.name not in ("cpu", "daemonize"):
            words += displays.adapted(option).words()
    # SMM, the vAPIC ROM, the VMware port and nested virtualization all change the CPU from behind.
    board = refusals.board(options)
    model = "486" if board == "isapc" else "qemu32" if program.endswith("i386") else "qemu64"
    cpu = last.get("cpu", Option("cpu", model))
    words += [
        "-cpu",
        _HOST_MODEL.sub("max", ",".join([*cpu.without(r"[+-]?svm(=.*)?"), "svm=off"])),
    ]
    words += ["-global", "apic-common.vapic=off", "-machine", "smm=off"]
    words += ["-machine", "vmport=off"] * (board != "microvm")
    # A kick then reaches its device in the guest's own exit, which is the cheapest to place.
    for device in ("blk", "net", "9p", "rng", "scsi", "serial"):
        words += ["-global", f"virtio-{device}-pci.ioeventfd=off"]
    words += ["-global", "virtio-mmio.ioeventfd=off"] * (board == "microvm")
    words += ["-L", str(FIRMWARE)]
    notices = [*displays.notices(options), *_notices(last), *tuning.notices(options)]
    if accel == "tcg" and any("kvm" in _accelerators(option)[:1] for option in options):
        notices.append("recording in software, although QEMU's arguments prefer KVM")
    return Plan(words, notices, list(_inputs(options)), accel, "daemonize" in last)
