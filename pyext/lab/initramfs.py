"""The root file system of the lab's host: busybox, kernel modules, init.sh and the job."""

import os
import shlex
import stat
from collections.abc import Mapping
from pathlib import Path

from . import software, tools
from .kernel import Kernel

_MODULES = ("ata_piix", "sd_mod", "kvm-amd", "kvm-intel")


class _Cpio:
    """An archive in the kernel's "newc" format."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._folders = {Path("/")}

    def _add(self, name: str, mode: int, content: bytes = b"") -> None:
        encoded = os.fsencode(name) + b"\0"
        fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(encoded), 0)
        for part in (b"070701" + b"".join(b"%08x" % field for field in fields) + encoded, content):
            self._data += part + bytes(-len(part) % 4)

    def folder(self, path: Path) -> None:
        if path not in self._folders:
            self.folder(path.parent)
            self._folders.add(path)
            self._add(str(path), stat.S_IFDIR | 0o755)

    def file(self, path: Path, content: bytes, mode: int = stat.S_IFREG | 0o644) -> None:
        self.folder(path.parent)
        self._add(str(path), mode, content)

    def link(self, path: Path, target: Path) -> None:
        self.file(path, bytes(target), stat.S_IFLNK | 0o777)

    def finish(self) -> bytes:
        self._add("TRAILER!!!", 0)
        return bytes(self._data)


def build(kernel: Kernel, busybox: Path, module: Path | None, job: Mapping[str, str]) -> bytes:
    """`job` holds the shell variables that init.sh reads."""
    root, program = _Cpio(), stat.S_IFREG | 0o755
    for name in "/dev /proc /sys /root /tmp /usr".split():
        root.folder(Path(name))
    root.file(Path("/init"), Path(__file__).with_name("init.sh").read_bytes(), program)
    root.file(Path("/bin/busybox"), busybox.read_bytes(), program)
    for applet in set(tools.run("list busybox's commands", busybox, "--list").split()) - {
        "busybox"
    }:
        root.link(Path("/bin", applet), Path("busybox"))
    root.link(Path("/usr/bin"), Path("/bin"))
    root.file(Path("/etc/passwd"), b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    root.file(Path("/etc/group"), b"root:x:0:\nnogroup:x:65534:\n")
    root.file(Path("/etc/os-release"), b"ID=debian\n")

    libraries = software.PREFIX / software.LIBRARIES
    root.folder(software.PREFIX)
    root.link(software.LOADER, libraries / software.LOADER.name)
    root.link(Path("/lib/x86_64-linux-gnu"), libraries)

    folder, index = Path("/lib/modules", kernel.release), ""
    for name, stock in kernel.modules(_MODULES).items():
        root.file(folder / f"{name}.ko", stock.content)
        index += f"{name}.ko:{''.join(f' {need}.ko' for need in stock.needs)}\n"
    root.file(folder / "modules.dep", index.encode())
    if module:
        root.file(Path("/lab/backwalk.ko"), module.read_bytes())

    settings = "".join(f"{name}={shlex.quote(value)}\n" for name, value in job.items())
    root.file(Path("/lab/job"), os.fsencode(settings))
    return root.finish()
