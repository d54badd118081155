"""The options of QEMU's that cannot be recorded, and what to write in their place."""

import math
import re

from ..errors import ArgumentError
from ..store.reading import MOST_CPUS
from . import displays, firmware
from .options import Option

_OTHER_SCSI = "the SCSI controller is virtio-scsi-pci; use that, with -device scsi-hd"
_OTHER_CARD = "use the network card e1000, e1000e, rtl8139, ne2k_pci or virtio-net-pci"
_OTHER_SOUND = "use the sound card intel-hda, AC97, ES1370 or sb16"
_UNSEEN = "it would write the guest's memory unseen; leave it out"
_NO_TPM = "there is no TPM; leave it out"
_NO_SUCH_DRIVE = "a PC has no such drive; use -drive file=IMAGE,if=virtio"
_DRIVES = {"scsi": _OTHER_SCSI, "sd": _NO_SUCH_DRIVE, "mtd": _NO_SUCH_DRIVE, "xen": _NO_SUCH_DRIVE}
_STAYS_ITSELF = "QEMU could not write the recording; leave it out, and start Backwalk as that user"
_NOT_QEMUS = "it is Backwalk's; put it before the --"
_OPTIONS = {
    "s|gdb": "leave it out and use `backwalk gdb` afterwards, or give this line to `backwalk-qemu`",
    "incoming|loadvm|preconfig": "the guest must boot; leave it out, and see --from-console",
    "h|help|version|dump-vmstate": "it starts no guest; leave it out",
    "o|timeout|force|keep|no-follow|pass|fail|(from|until)-console": _NOT_QEMUS,
    "readconfig": "a file's options cannot be checked; give them on the command line",
    "plugin": "TCG plugins cannot be recorded; leave it out",
    "spice": displays.OTHER_DISPLAY,
    "mtdblock|sd": _NO_SUCH_DRIVE,
    "tpmdev": _NO_TPM,
    "chroot|runas": _STAYS_ITSELF,
    "xen-.*": "the guest cannot run under Xen; leave it out",
    "iscsi": "disks are local files; copy this one with `qemu-img convert`",
}
_DEVICES = {
    r"lsi.*|megasas.*|am53c974|dc390|mptsas.*|pvscsi": _OTHER_SCSI,
    r"pcnet|i8255.*|i8256.*|i82801|vmxnet3|igb|tulip|usb-net": _OTHER_CARD,
    r"qxl.*|virtio-(gpu|vga).*|vmware-svga|ati-vga": "use -vga std, or -device bochs-display",
    r"adlib|gus|cs4231a|usb-audio|virtio-sound.*": _OTHER_SOUND,
    r"pci-ohci": "use the USB controller qemu-xhci, usb-ehci or piix3-usb-uhci",
    r"usb-(uas|bot|mtp)": "use -device usb-storage",
    r"usb-(host|redir)": "the host's USB devices cannot be used; give usb-storage an image",
    r"virtio-(keyboard|mouse|tablet|multitouch).*|vmmouse|usb-wacom.*": "use usb-kbd or usb-tablet",
    r"pci-serial.*|usb-serial": "use -serial, or -device virtio-serial with a virtserialport",
    r"pvpanic-pci": "use -device pvpanic",
    r"ioh3420|x3130-upstream|xio3130-downstream": "use -device pcie-root-port",
    r"pcie-pci-bridge|i82801b11-bridge|pxb.*": "use -device pci-bridge",
    r"ide-drive": "use -device ide-hd or ide-cd",
    r"nvdimm|virtio-(mem|pmem).*|hv-balloon|cxl-.*": "give the memory with -m, or as a pc-dimm",
    r"(intel|amd|virtio)-iommu.*": "there is no IOMMU; leave it out",
    r"tpm-.*": _NO_TPM,
    r"vhost-user-fs.*": "another process would write the guest's memory; share with -virtfs",
    r"vhost-(user-)?vsock.*": "the host would write the guest's memory; use a virtserialport",
    r"vhost-(user-)?(scsi|blk).*": "another process would write the guest's memory; use virtio-blk",
    r"vfio-.*|vhost-.*|ivshmem.*": _UNSEEN,
    r"acpi-erst": _UNSEEN,
}
_SOUND_CARDS = ("hda", "ac97", "es1370", "sb16", "pcspk")
_CARDS = r"e1000(e|-.*)?|virtio(-net(-pci.*|-device)?)?|rtl8139|ne2k_(pci|isa)"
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
            return _DRIVES.get(option.settings("").get("if", ""))
        case "display":
            return displays.objection(option)
        case "vga" if kind not in ("std", "cirrus", "none"):
            return "use -vga std, -vga cirrus or -vga none"
        case "audio" if option.settings("driver").get("model", "hda") not in _SOUND_CARDS:
            return "use model=hda, ac97, es1370 or sb16"
        case "soundhw" if not set(option.items()) <= set(_SOUND_CARDS):
            return "use -soundhw hda, ac97, es1370 or sb16"
        case "run-with" if {"chroot", "user"} & option.settings("").keys():
            return _STAYS_ITSELF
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
