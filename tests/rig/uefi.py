"""Builds EFI programs as each toolchain does, and records them under Debian's OVMF."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .command import backwalk
from .kernels import SOURCES

OVMF = Path("/usr/share/OVMF")
_EFI = SOURCES / "efi"
_FREESTANDING = "-ffreestanding -fshort-wchar -mno-red-zone -fno-stack-protector".split()
_LOADED = ".text .sdata .data .dynamic .dynsym .rel* .rela* .reloc".split()


def _run(*command):
    subprocess.run([*map(str, command)], check=True, cwd=_EFI)


def by_gnu_efi(image, source, *flags):
    """It leaves the ELF file beside the image, as NAME.so."""
    headers = ["-I/usr/include/efi", "-I/usr/include/efi/x86_64", "-DGNU_EFI_USE_MS_ABI"]
    unlinked, elf = image.with_suffix(".o"), image.with_suffix(".so")
    _run("cc", "-g", "-fpic", *_FREESTANDING, *headers, *flags, "-c", source, "-o", unlinked)
    link = "ld -shared -Bsymbolic -znocombreloc -T/usr/lib/elf_x86_64_efi.lds -L/usr/lib".split()
    _run(*link, "/usr/lib/crt0-efi-x86_64.o", unlinked, "-lefi", "-lgnuefi", "-o", elf)
    _run("objcopy", *(f"-j{name}" for name in _LOADED), "--target=efi-app-x86_64", elf, image)


def by_binutils(image, source, *flags):
    """GCC's ELF object, which ld links into a PE file with DWARF and COFF symbols."""
    unlinked = image.with_suffix(".o")
    options = "-g -fpie -mabi=ms -fno-ident -fno-asynchronous-unwind-tables".split()
    _run("cc", *options, *_FREESTANDING, *flags, "-c", source, "-o", unlinked)
    link = "ld -mi386pep --oformat=pei-x86-64 --subsystem=10 -e efi_main --image-base=0".split()
    _run(*link, unlinked, "-o", image)


def by_clang(image, source, *flags):
    link = "-nostdlib -fuse-ld=lld-link -Wl,-entry:efi_main,-subsystem:efi_application".split()
    options = ["--target=x86_64-unknown-windows", "-gdwarf", "-Wl,-debug:dwarf"]
    _run("clang", *options, *_FREESTANDING, *link, *flags, source, "-o", image)


def by_mingw(image, source, *flags):
    link = "-nostdlib -shared -Wl,--subsystem,10 -e efi_main".split()
    _run("x86_64-w64-mingw32-gcc-win32", *_FREESTANDING, *link, *flags, source, "-o", image)


@dataclass
class Load:
    """What the launcher and the program printed."""

    base: int
    ledger: int
    enter: int


@dataclass
class Boot:
    path: Path
    folder: Path
    console: str

    def loads(self, name):
        found = re.findall(rf"{name} base=(\w+)\s+ledger=(\w+)\s+enter=(\w+)", self.console)
        return [Load(*(int(number, 16) for number in numbers)) for numbers in found]


def prepare_disk(folder, programs=()):
    """A folder `disk` that starts these files of `folder` in turn, and a fresh variable store."""
    (folder / "disk/EFI/BOOT").mkdir(parents=True)
    by_gnu_efi(folder / "launcher.efi", "launcher.c")
    shutil.copy(folder / "launcher.efi", folder / "disk/EFI/BOOT/BOOTX64.EFI")
    for name in programs:
        shutil.copy(folder / name, folder / "disk")
    (folder / "disk/run.txt").write_text("".join(f"{one}\0" for one in programs), "utf-16-le")
    shutil.copy(OVMF / "OVMF_VARS_4M.fd", folder / "vars.fd")


def ovmf_machine(folder, disk="fat:rw:"):
    return [
        *("-drive", f"if=pflash,format=raw,readonly=on,file={OVMF / 'OVMF_CODE_4M.fd'}"),
        *("-drive", f"if=pflash,format=raw,file={folder / 'vars.fd'}"),
        *("-drive", f"format=raw,file={disk}{folder / 'disk'}"),
        *"-m 256 -nic none -vga none -display none -serial stdio -no-reboot".split(),
    ]


def booted(folder, machine, name="run.db"):
    done = backwalk("record", "-o", folder / name, "--timeout", 280, "--", *machine)
    assert done.returncode == 0, done.stdout + done.stderr
    return Boot(folder / name, folder, done.stdout)
