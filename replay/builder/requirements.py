"""What the build takes from the system, by the Debian package that has it."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

from . import BuildError, product_module

PROGRAMS = {
    "cc": "build-essential",
    "objcopy": "build-essential",
    "patch": "build-essential",
    "ninja": "ninja-build",
    "pkg-config": "pkg-config",
    "flex": "flex",
    "bison": "bison",
    "tar": "tar",
    "xz": "xz-utils",
}
LIBRARIES = {
    "glib-2.0": "libglib2.0-dev",
    "zlib": "zlib1g-dev",
    "libzstd": "libzstd-dev",
    "sqlite3": "libsqlite3-dev",
    "libxxhash": "libxxhash-dev",
    "libseccomp": "libseccomp-dev",
    "libsodium": "libsodium-dev",
    "pixman-1": "libpixman-1-dev",
    "slirp": "libslirp-dev",
    "ncursesw": "libncurses-dev",
    "libpng": "libpng-dev",
    "sdl2": "libsdl2-dev",
}
# The libraries that some distributions ship with no file for pkg-config.
HEADERS = {"libfdt.h": "libfdt-dev"}
FIRMWARE = {
    "bios-256k.bin": "seabios",
    "bios.bin": "seabios",
    "bios-microvm.bin": "seabios",
    "qboot.rom": "qemu-system-data",
    "vgabios.bin": "seabios",
    "vgabios-stdvga.bin": "seabios",
    "vgabios-cirrus.bin": "seabios",
    "vgabios-bochs-display.bin": "seabios",
    "vgabios-ramfb.bin": "seabios",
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
    "/usr/share/ipxe/qemu",
)
# SeaBIOS's own name for a file, which only some distributions link to QEMU's.
_OTHER_NAMES = {"vgabios.bin": "vgabios-isavga.bin"}


def find_firmware(name: str) -> Path | None:
    names = name, _OTHER_NAMES.get(name, name)
    paths = (Path(folder, one) for one in names for folder in FIRMWARE_FOLDERS)
    return next((path for path in paths if path.is_file()), None)


def _has_header(name: str) -> bool:
    command = ["cc", "-E", "-include", name, "-xc", "/dev/null"]
    return not subprocess.run(command, capture_output=True, check=False).returncode


def check_requirements() -> None:
    """Name everything that is missing in one message, before any long work starts."""
    missing = {name: package for name, package in PROGRAMS.items() if not shutil.which(name)}
    # Without the program that looks for them, the libraries count as missing too.
    for name, package in LIBRARIES.items():
        if "pkg-config" in missing or subprocess.call(["pkg-config", "--exists", name]):
            missing[name] = package
    for name, package in HEADERS.items():
        if "cc" in missing or not _has_header(name):
            missing[name] = package
    missing |= {name: package for name, package in FIRMWARE.items() if not find_firmware(name)}
    if not importlib.util.find_spec("ensurepip"):
        missing["ensurepip"] = "python3-venv"
    if missing:
        command = product_module("host.distribution").install_command(missing.values())
        raise BuildError(f"the build needs {', '.join(missing)}. To get them:\n  {command}")
