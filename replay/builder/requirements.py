"""What the build takes from the system, by the Debian package that has it."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

from . import BuildError

PROGRAMS = {
    "cc": "build-essential",
    "objcopy": "build-essential",
    "patch": "build-essential",
    "ninja": "ninja-build",
    "pkg-config": "pkg-config",
    "flex": "flex",
    "bison": "bison",
}
LIBRARIES = {
    "glib-2.0": "libglib2.0-dev",
    "zlib": "zlib1g-dev",
    "libzstd": "libzstd-dev",
    "sqlite3": "libsqlite3-dev",
    "libxxhash": "libxxhash-dev",
    "libseccomp": "libseccomp-dev",
    "pixman-1": "libpixman-1-dev",
    "slirp": "libslirp-dev",
    "ncursesw": "libncurses-dev",
    "libpng": "libpng-dev",
    "sdl2": "libsdl2-dev",
}
FIRMWARE = {
    "bios-256k.bin": "seabios",
    "bios.bin": "seabios",
    "bios-microvm.bin": "seabios",
    "qboot.rom": "qemu-system-data",
    "vgabios.bin": "seabios",
    "vgabios-stdvga.bin": "seabios",
    "vgabios-cirrus.bin": "seabios",
    "vgabios-bochs-display.bin": "seabios",
    "linuxboot.bin": "qemu-system-data",
    "multiboot.bin": "qemu-system-data",
    "linuxboot_dma.bin": "qemu-system-data",
    "multiboot_dma.bin": "qemu-system-data",
    "pvh.bin": "qemu-system-data",
    "efi-e1000.rom": "ipxe-qemu",
    "efi-e1000e.rom": "ipxe-qemu",
    "efi-virtio.rom": "ipxe-qemu",
    "efi-rtl8139.rom": "ipxe-qemu",
    "efi-ne2k_pci.rom": "ipxe-qemu",
}
FIRMWARE_FOLDERS = (
    "/usr/share/seabios",
    "/usr/share/qemu",
    "/usr/share/seavgabios",
    "/usr/lib/ipxe/qemu",
)


def find_firmware(name: str) -> Path | None:
    paths = (Path(folder, name) for folder in FIRMWARE_FOLDERS)
    return next((path for path in paths if path.is_file()), None)


def check_requirements() -> None:
    """Name everything that is missing in one message, before any long work starts."""
    missing = {name: package for name, package in PROGRAMS.items() if not shutil.which(name)}
    if "pkg-config" not in missing:
        for name, package in LIBRARIES.items():
            if subprocess.run(["pkg-config", "--exists", name], check=False).returncode:
                missing[name] = package
    missing |= {name: package for name, package in FIRMWARE.items() if not find_firmware(name)}
    if not importlib.util.find_spec("ensurepip"):
        missing["ensurepip"] = "python3-venv"
    if missing:
        raise BuildError(
            f"the build needs {', '.join(missing)}. On Debian, run: "
            f"sudo apt-get install {' '.join(sorted(set(missing.values())))}"
        )
