"""The two emulated hosts: AMD's SVM in the engine's TCG, and Intel's VMX in Bochs."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..host.installed import ENGINE, FIRMWARE
from . import tools
from .debian import Archive
from .kernel import Kernel

INITRAMFS = "initramfs"
# The files that the serial ports write, in the order that init.sh expects.
PORTS = ("console", "stdout", "stderr", "status")

_BOCHS_PACKAGES = "bochs bochs-term bochsbios vgabios genisoimage isolinux syslinux-common".split()
# Bochs's clock counts instructions, and this many make a second. Fewer would leave a guest no time
# between its timer interrupts, and more would stretch every busy wait.
_BOCHS_IPS = 200_000_000
# So does the AMD host's, at 4 ns each. By the wall clock, an emulated exit takes so long that a
# guest does nothing but serve its timer.
_AMD_NANOSECOND_BITS = 2
# TCG runs a `rep movsb` byte by byte, so the host must not take it to be fast.
_AMD_CPU = "max,la57=off,erms=off,fsrm=off,fzrm=off,fsrs=off,fsrc=off"
_MEGABYTES = 1536
# An oops ends the lab at once, with its trace. The rest only shortens the boot.
_KERNEL_ARGUMENTS = (
    "console=ttyS0,115200 oops=panic panic=-1 reboot=t quiet mitigations=off nokaslr "
    "tsc=reliable no_timer_check cryptomgr.notests init_on_alloc=0 audit=0"
)


@dataclass(frozen=True)
class Launch:
    """It runs in the folder that holds the initramfs and the disks, and it ends at a reset."""

    command: list[str]
    environment: dict[str, str]


def amd(kernel: Kernel, disks: list[str], folder: Path, archive: Archive) -> Launch:
    command = [str(ENGINE), "-L", str(FIRMWARE), "-accel", "tcg", "-cpu", _AMD_CPU]
    command += ["-icount", f"shift={_AMD_NANOSECOND_BITS}"]
    command += f"-m {_MEGABYTES} -nodefaults -display none -no-reboot -nic none".split()
    command += "-machine vmport=off -global apic-common.vapic=off".split()
    command += ["-kernel", str(kernel.image), "-initrd", INITRAMFS, "-append", _KERNEL_ARGUMENTS]
    for port in PORTS:
        command += ["-serial", f"file:{port}"]
    for index, disk in enumerate(disks):
        command += ["-drive", f"file={disk},format=raw,if=ide,index={index},cache=unsafe"]
    return Launch(command, dict(os.environ))


def _write_boot_cd(kernel: Kernel, folder: Path, unpacked: Path) -> None:
    content = folder / "cd"
    content.mkdir()
    shutil.copy(unpacked / "usr/lib/ISOLINUX/isolinux.bin", content)
    shutil.copy(unpacked / "usr/lib/syslinux/modules/bios/ldlinux.c32", content)
    shutil.copy(kernel.image, content / "linux")
    shutil.copy(folder / INITRAMFS, content / "initrd")
    (content / "isolinux.cfg").write_text(f"default linux initrd=initrd {_KERNEL_ARGUMENTS}\n")
    options = "-quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table".split()
    options += ["-o", str(folder / "boot.iso")]
    tools.run("make the boot CD", "genisoimage", *options, content, unpacked=unpacked)


def intel(kernel: Kernel, disks: list[str], folder: Path, archive: Archive) -> Launch:
    unpacked = archive.programs(*_BOCHS_PACKAGES)
    _write_boot_cd(kernel, folder, unpacked)
    # Bochs's configuration cannot quote every path.
    (folder / "usr").symlink_to(unpacked / "usr")
    settings = [
        f"cpu: model=corei7_haswell_4770, ips={_BOCHS_IPS}, reset_on_triple_fault=0",
        f"memory: guest={_MEGABYTES}, host={_MEGABYTES}",
        "clock: sync=none, time0=utc",
        "romimage: file=usr/share/bochs/BIOS-bochs-latest, options=fastboot",
        "vgaromimage: file=usr/share/vgabios/vgabios.bin",
        "display_library: term",
        "vga: update_freq=1",
        "sound: driver=dummy",
        "plugin_ctrl: speaker=0, parallel=0, gameport=0",
        "info: action=ignore",
        "error: action=ignore",
        "panic: action=fatal",
        "ata1-master: type=cdrom, path=boot.iso, status=inserted",
        "boot: cdrom",
    ]
    for number, port in enumerate(PORTS, 1):
        settings.append(f"com{number}: enabled=1, mode=file, dev={port}")
    for place, disk in zip(("master", "slave"), disks, strict=False):
        settings.append(f"ata0-{place}: type=disk, mode=flat, path={disk}")
    (folder / "bochsrc").write_text("\n".join(settings) + "\n")
    # Debian's Bochs starts in its debugger, and returns there at a triple fault.
    (folder / "debugger").write_text("continue\nquit\n")
    return Launch(
        [str(unpacked / "usr/bin/bochs-bin"), "-q", "-f", "bochsrc", "-rc", "debugger"],
        tools.environment(unpacked)
        | {"LTDL_LIBRARY_PATH": "usr/lib/x86_64-linux-gnu/bochs/plugins", "TERM": "vt100"},
    )
