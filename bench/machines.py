"""The guest that the benchmarks run, and the commands that run it."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BENCH = Path(__file__).resolve().parent
sys.path[:0] = [str(BENCH.parent / "replay"), str(BENCH.parent / "examples" / "linux")]

import linux_guest  # noqa: E402
from backwalk.host.installed import FIRMWARE  # noqa: E402
from backwalk.lab import kernel  # noqa: E402
from backwalk.lab.debian import Archive  # noqa: E402
from builder.qemu import built_stock_qemu  # noqa: E402

BACKWALK = str(Path(sys.executable).with_name("backwalk"))
# What Backwalk turns off, so that both run the same machine.
SAME_BOARD = ["-machine", "smm=off,vmport=off", "-global", "apic-common.vapic=off"]
TITLES = {
    "boot": "boot",
    "hash": "`sha256sum`",
    "fork": "fork+exec",
    "mmap": "mmap loop",
    "populate": "populated mmap loop",
    "age": "page ageing",
    "cpu": "CPU loop",
    "compile": "compile",
}


class Guest:
    """Debian's kernel, with an initrd of the workloads in `scratch`."""

    def __init__(self, scratch: Path, program: str = "workloads") -> None:
        debian = linux_guest.prepare()
        self.kernel, self.symbols = debian / "bzImage", debian / "vmlinux"
        self.initrd = scratch / "initrd.cpio"
        programs = [BENCH / "guest" / f"{program}.c", linux_guest.HERE / "story.c"]
        linux_guest.build_initrd(debian, BENCH / "guest" / "init.sh", programs, self.initrd)

    @contextmanager
    def _added_files(self) -> Iterator[Path]:
        """A folder whose files are appended to the initrd."""
        with tempfile.TemporaryDirectory() as name, self.initrd.open("ab") as initrd:
            root = Path(name)
            yield root
            listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
            pack = ["cpio", "-o", "-Hnewc", "-R0:0", "--quiet"]
            subprocess.run(pack, cwd=root, input=listing.encode(), stdout=initrd, check=True)

    def add_compiler(self) -> None:
        """Append this host's C compiler and a source file to the initrd, for the job `compile`."""
        compiler = subprocess.check_output(["gcc", "-print-prog-name=cc1"], text=True).strip()
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", compiler], text=True))
        with self._added_files() as root:
            shutil.copy(compiler, root)
            for library in map(Path, libraries):
                folder = root / library.parent.relative_to("/")
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(library, folder)
            source = BENCH / "guest" / "workloads.c"
            subprocess.run(["gcc", "-E", source, "-o", root / "source.i"], check=True)

    def add_network_driver(self) -> None:
        """Append the modules for virtio-net, whose names sort in the order to load them in."""
        with self._added_files() as root, tempfile.TemporaryDirectory() as apt:
            linux = kernel.prepare(
                linux_guest.SERIES, Archive(Path(apt), lambda text: print(text, file=sys.stderr))
            )
            (root / "modules").mkdir()
            for number, module in enumerate(linux.modules(["virtio_pci", "virtio_net"]).values()):
                (root / "modules" / f"{number:02}.ko").write_bytes(module.content)

    def machine(self, parameters: str = "", megabytes: int = 256) -> list[str]:
        files = ["-kernel", str(self.kernel), "-initrd", str(self.initrd)]
        line = ["-append", f"console=ttyS0 nokaslr panic=-1 {parameters}"]
        rest = f"-m {megabytes} -no-reboot -nic none -display none -serial stdio".split()
        return [*files, *line, *rest]


def stock_qemu(firmware: Path = FIRMWARE) -> list[str]:
    return [str(built_stock_qemu()), "-L", str(firmware), *SAME_BOARD]


def record(output: Path) -> list[str]:
    return [BACKWALK, "record", "--force", "-o", str(output), "--"]
