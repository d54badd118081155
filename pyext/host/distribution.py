"""This host's Linux distribution: its names for Debian's packages, and how it installs them.

The build reads this file too, before anything is installed: standard library only.
"""

import platform
import re
from collections.abc import Iterable

_INSTALLERS = {"debian": "apt-get install", "fedora": "dnf install", "arch": "pacman -S --needed"}
# Debian's name, and those of Fedora and Arch. A package that is not listed has one name in all.
_PACKAGES = {
    "build-essential": ("gcc make binutils patch diffutils", "base-devel"),
    "ipxe-qemu": ("ipxe-roms-qemu", "qemu-system-x86-firmware"),
    "libfdt-dev": ("libfdt-devel", "dtc"),
    "libglib2.0-dev": ("glib2-devel", "glib2"),
    "libncurses-dev": ("ncurses-devel", "ncurses"),
    "libpixman-1-dev": ("pixman-devel", "pixman"),
    "libpng-dev": ("libpng-devel", "libpng"),
    "libsdl2-dev": ("SDL2-devel", "sdl2-compat"),
    "libseccomp-dev": ("libseccomp-devel", "libseccomp"),
    "libslirp-dev": ("libslirp-devel", "libslirp"),
    "libsodium-dev": ("libsodium-devel", "libsodium"),
    "libsqlite3-dev": ("sqlite-devel", "sqlite"),
    "libxxhash-dev": ("xxhash-devel", "xxhash"),
    "libzstd-dev": ("libzstd-devel", "zstd"),
    "linux-headers": ("kernel-devel", "linux-headers"),
    "linux-image-amd64": ("kernel", "linux-lts"),
    "ninja-build": ("ninja-build", "ninja"),
    "pkg-config": ("pkgconf-pkg-config", "pkgconf"),
    "python3-venv": ("python3", "python"),
    "qemu-system-data": ("qemu-system-x86-core", "qemu-system-x86-firmware"),
    "seabios": ("seabios-bin seavgabios-bin", "seabios"),
    "xz-utils": ("xz", "xz"),
    "zlib1g-dev": ("zlib-devel", "zlib"),
}


def family() -> str | None:
    """The one of debian, fedora and arch that this host is, or is derived from."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return None
    names = f"{release['ID']} {release.get('ID_LIKE', '')}".split()
    return next((name for name in names if name in _INSTALLERS), None)


def _local_names(package: str, host: str | None) -> list[str]:
    if host not in ("fedora", "arch"):
        return [package]
    # Only Debian's package of the headers is named after its kernel.
    fedora, arch = _PACKAGES.get(re.sub(r"(?<=^linux-headers)-.*", "", package), (package, package))
    return (fedora if host == "fedora" else arch).split()


def install_command(packages: Iterable[str]) -> str:
    """What to type here to get what these packages are on Debian."""
    host = family()
    names = " ".join(sorted({name for one in packages for name in _local_names(one, host)}))
    if host:
        return f"sudo {_INSTALLERS[host]} {names}"
    return f"# install this distribution's packages for what Debian calls {names}"
