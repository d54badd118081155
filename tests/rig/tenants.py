"""The guest in tests/guests/tenants: two modules that share addresses, and a program."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import linux_guest
from backwalk.lab import cache, kernel
from backwalk.lab.debian import Archive

from .kernels import SOURCES, Run, recorded_linux

# One of Debian's own, which the guest loads if its initrd has it.
DEBIAN_MODULE = "dummy"


@dataclass
class Tenants(Run):
    def printed(self, name):
        """Each address that the modules printed under this name."""
        return [int(at, 16) for at in re.findall(rf"\b{name}=(\w+)", self.console)]

    @property
    def oops(self):
        """The functions that Linux's own unwinder found at the call to address 0."""
        trace = self.console.partition("Call Trace:")[2].partition("RIP: 0033")[0]
        names = re.findall(r"\]  (\w+)\+0x", trace)
        return names[names.index("alpha_poke") :]


def _debug_files(linux):
    """vmlinux and one module, where Debian's debug package has them."""

    def fill(target):
        with cache.scratch() as scratch:
            archive = kernel.archive_of(linux.release, Archive(scratch / "apt", print))
            [package] = archive.download([f"linux-image-{linux.release}-dbg"], scratch)
            unpack = 'dpkg-deb --fsys-tarfile "$0" | tar -x --wildcards "$@"'
            patterns = ["./usr/lib/debug/boot/vmlinux-*", f"*/{DEBIAN_MODULE}.ko"]
            subprocess.run(["sh", "-c", unpack, package, *patterns], cwd=target, check=True)

    return cache.entry("debug-files", linux.release, fill) / "usr/lib/debug"


def _recorded(guest, *qemu_arguments, parameters=""):
    line = f"quiet cryptomgr.notests pti=on {parameters}".strip()
    run = recorded_linux(guest, guest / "tenants.db", line, *qemu_arguments)
    return Tenants(run.path, run.kernel, run.console)


def recorded_tenants(debian, folder, *qemu_arguments, parameters=""):
    """Under page-table isolation. The .ko files lie beside vmlinux."""
    guest = linux_guest.prepare_other(debian, SOURCES / "tenants", folder)
    return _recorded(guest, *qemu_arguments, parameters=parameters)


def recorded_tenants_on(series, debian, folder, *qemu_arguments, parameters=""):
    """On two CPUs under another of Debian's kernels, and with one of its own modules too."""
    with cache.scratch() as scratch:
        linux = kernel.prepare(series, Archive(scratch / "apt", print))
    (parts := folder / "parts").mkdir()
    (parts / "bzImage").symlink_to(linux.image)
    (parts / "vmlinux").symlink_to(_debug_files(linux) / "boot" / f"vmlinux-{linux.release}")
    (parts / "busybox").symlink_to(debian / "busybox")
    guest = linux_guest.prepare_other(parts, SOURCES / "tenants", folder)
    with tempfile.TemporaryDirectory() as name, (guest / "initrd.cpio").open("ab") as initrd:
        Path(name, "debian.ko").write_bytes(linux.modules([DEBIAN_MODULE])[DEBIAN_MODULE].content)
        pack = ["cpio", "-o", "-Hnewc", "-R0:0", "--quiet"]
        subprocess.run(pack, input=b"debian.ko", stdout=initrd, cwd=name, check=True)
    return _recorded(guest, "-smp", "2", *qemu_arguments, parameters=parameters)
