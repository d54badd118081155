"""The options of QEMU's that cannot be recorded, and what to write in their place."""

import math
import re

from ..errors import ArgumentError
from ..store.reading import MOST_CPUS
from . import displays, firmware
from .options import Option

_OTHER_SCSI = "the SCSI controller is virtio-scsi-pci; use that, with -device scsi-hd"
_OTHER_CARD = "use the network card e1000, e1000e, rtl8139, ne2k_pci or virtio-net-pci"
_NOT_QEMUS = "it is Backwalk's; put it before the --"
_OPTIONS = {
    "s|gdb": "leave it out and use `backwalk gdb` afterwards, or give this line to `backwalk-qemu`",
    "incoming|loadvm|preconfig": "the guest must boot; leave it out, and see --from-console",
    "h|help|version": "it starts no guest; leave it out",
    "o|timeout|force|keep|no-follow|pass|fail|(from|until)-console": _NOT_QEMUS,
    "readconfig": "a file's options cannot be checked; give them on the command line",
    "plugin": "TCG plugins cannot be recorded; leave it out",
    "spice": displays.OTHER_DISPLAY,
    "mtdblock|sd": "a PC has no such drive; use -drive file=IMAGE,if=virtio",
}
_DEVICES = {
    r"lsi.*|megasas.*": _OTHER_SCSI,
    r"pcnet|i8255.*|vmxnet3|igb|tulip": _OTHER_CARD,
    r"qxl.*|virtio-(gpu|vga).*|vmware-svga|ramfb": "use -vga std",
    r"vhost-user-fs.*": "another process would write the guest's memory; share with -virtfs",
    r"vfio-.*|vhost-.*|ivshmem.*": "it would write the guest's memory unseen; leave it out",
}
_CARDS = r"e1000(e|-.*)?|virtio(-net-(pci.*|device))?|rtl8139|ne2k_(pci|isa)"
_TOPOLOGY = ("drawers", "books", "sockets", "dies", "clusters", "modules", "cores", "threads")


def _advice(table: dict[str, str], name: str) -> str | None:
    return next((text for names, text in table.items() if re.fullmatch(names, name)), None)


def board(options: list[Option]) -> str:
    """QEMU merges all -machine options into one."""
    named = [one.settings("type").get("type") for one in options if one.name == "machine"]
    return next(filter(None, reversed(named)), "pc")


def _about_machine(settings: dict[str, str]) -> str | None:
    if not re.fullmatch(r"pc|q35|microvm|isapc|pc-(i440fx|q35)-.*", settings.get("type", "pc")):
        return "the boards are pc, q35, microvm and isapc; use -machine pc or -machine q35"
    if any(key.startswith("smp.") for key in settings):
        return "give the CPUs and their topology with -smp"
    return None


def _count(text: str) -> int:
    """As QEMU reads a number. What is none is left for QEMU to refuse."""
    for pattern, base in (r"\+?0[0-7]+", 8), (r"\+?\d{1,20}", 10), (r"\+?0[xX][0-9a-fA-F]+", 16):
        if re.fullmatch(pattern, text.strip()):
            return int(text, base)
    return 1


def _about_smp(given: list[Option]) -> str | None:
    """QEMU merges all -smp options into one."""
    counts = {key: _count(text) for one in given for key, text in one.settings("cpus").items()}
    in_topology = math.prod(counts.get(key, 1) for key in _TOPOLOGY)
    slots = max(in_topology, counts.get("cpus", 1), counts.get("maxcpus", 1))
    if slots > MOST_CPUS:
        fitting = min(counts.get("cpus") or MOST_CPUS, MOST_CPUS)
        return f"a recording has room for {MOST_CPUS} CPUs, not {slots}; use -smp {fitting}"
    return None


def _about_network(settings: dict[str, str]) -> str | None:
    if settings.get("type", "").startswith("vhost"):
        return "the host would write the guest's memory unseen; use a tap, or -nic user"
    return None if re.fullmatch(_CARDS, settings.get("model", "e1000")) else _OTHER_CARD


def _about_device(settings: dict[str, str]) -> str | None:
    if "pmrdev" in settings:
        return "NVMe's persistent memory cannot be recorded; leave out pmrdev"
    return _advice(_DEVICES, settings.get("driver", ""))


def _objection(option: Option) -> str | None:
    kind = option.settings("type").get("type")
    match option.name:
        case "machine":
            return _about_machine(option.settings("type"))
        case "net" | "nic" | "netdev":
            return _about_network(option.settings("type"))
        case "device":
            return _about_device(option.settings("driver"))
        case "drive":
            return {"scsi": _OTHER_SCSI}.get(option.settings("").get("if", ""))
        case "display":
            return displays.objection(option)
        case "vga" if kind not in ("std", "cirrus", "none"):
            return "use -vga std, or -vga none"
        case "icount" if "rr" in option.settings("shift"):
            return "Backwalk records in place of QEMU's own record and replay; leave it out"
    return _advice(_OPTIONS, option.name)


def check(options: list[Option]) -> None:
    """One message names them all, so that one edit of the command line is enough."""
    objections = [(one, _objection(one) or firmware.objection(one, options)) for one in options]
    if smp := [one for one in options if one.name == "smp"]:
        objections.append((smp[-1], _about_smp(smp)))
    found = [f"{' '.join(one.words())}: {why}" for one, why in objections if why]
    if found:
        raise ArgumentError(f"cannot record with {'. Nor with '.join(found)}")
