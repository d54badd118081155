"""What to do about the errors with which QEMU refuses to start a machine."""

import re

# The first that matches counts. QEMU's words are those of the version that the builder fetches.
_ADVICE = {
    "phys-bits too low": "this CPU model cannot address so much memory; lower -m, or use -cpu max",
    "unable to find CPU model": "use -cpu max, or a model such as qemu64, Nehalem or EPYC",
    r"Property '\S+-cpu\.": "the CPU has no such feature; leave it out of -cpu",
    "^-m .*Parameter 'size'": "write the size as in -m 512M or -m 4G",
    "cannot set up guest memory.*Cannot allocate": "the host lacks that much memory; lower -m",
    "initrd is too large": "the guest has too little memory for it; raise -m",
    "invalid kernel header|without PVH ELF Note|too old to load|Cannot load x86-64 image": (
        "-kernel takes a bzImage, a vmlinux built with CONFIG_PVH, or a 32-bit multiboot kernel"
    ),
    "could not load PC BIOS": "-bios takes an existing file whose size is a multiple of 64 KiB",
    "only allowed with -kernel": "add -kernel, or leave the option out",
    r"^-hda \S+=.*No such file": "put quotes around the whole of -append's text",
    "No such file or directory|Failed to open file": (
        "check the path, which is relative to the current folder"
    ),
    r'Failed to get (shared )?"\w+" lock': (
        "end the other guest that has this image, or give this one a copy of it"
    ),
    "Image is not in qcow2 format": "write format=raw, or ask `qemu-img info` for the format",
    "Unknown driver": "disks are raw or qcow2; convert it with `qemu-img convert -O qcow2`",
    r"drive with bus=.* exists": "two disks have one place; give each its own index=",
    "Block node is read-only": "an IDE disk is always writable; use if=virtio, or -snapshot",
    "Unknown protocol": "disks are local files; copy this one with `qemu-img convert`",
    "drive property not set": "add drive=d to the device, and -drive file=IMAGE,if=none,id=d",
    r"\.drive' can't find value": "add -drive file=IMAGE,if=none with that id",
    r"\.netdev' can't find value": "add -netdev user with that id",
    "No 'virtio-bus' bus": "a PC has virtio on PCI; write -pci in place of -device in its name",
    "No 'PCI' bus": "this board has no PCI; on microvm, add pcie=on or use virtio's -device names",
    "No 'usb-bus' bus": "add -device qemu-xhci ahead of it",
    "No 'SCSI' bus": "add -device virtio-scsi-pci ahead of it",
    "No 'virtio-serial-bus' bus": "add -device virtio-serial ahead of it",
    "No 'HDA' bus": "add -device intel-hda ahead of it",
    "no default audio driver": "add -audiodev none,id=a, and audiodev=a to the card",
    "is not a valid char driver": "use a socket, a pty, a pipe, a file or stdio",
    "is not a valid device model": "check its spelling; if Backwalk's QEMU lacks it, leave it out",
    r"Property '\S+' not found": "check how that property is spelled, or leave it out",
    "cannot use stdio by multiple": (
        "only one device can have the terminal; -nographic alone, or -serial mon:stdio, shares it"
    ),
    "Could not set up host forwarding": "that port of the host is taken or reserved; pick another",
    "Invalid host forwarding rule|^-redir": "write it as in -nic user,hostfwd=tcp::2222-:22",
    "security_model property not set": "add security_model=none to -virtfs",
    "unsupported machine type": "use -machine pc or -machine q35",
    "Invalid boot device": "-boot takes a for the floppy, c for the disk or d for the CD",
    "invalid option": "Backwalk's QEMU has no such option; check its spelling, or leave it out",
}
# QEMU's own hints, which name commands that `record` does not have.
_HINT = re.compile(r" (Use -machine help|Optional suffix k).*")


def advice_for(error: str) -> str | None:
    if "`backwalk doctor`" in error:  # the engine has given its own
        return None
    return next((text for sign, text in _ADVICE.items() if re.search(sign, error)), None)


def with_advice(error: str) -> str:
    advice = advice_for(error)
    return f"{_HINT.sub('', error).rstrip('.')}; {advice}" if advice else error
