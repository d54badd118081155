"""Puts the kernel's own gdb scripts, lx-ps and the rest, into a guest's folder.

Debian ships them only in the kernel's source, which is about 140 MB to download.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from backwalk.lab import cache, kernel, tools
from backwalk.lab.debian import Archive

SERIES = "6.1"
_END_OF_HEADERS = "<!-- end-c-headers -->"


def _make(target: Path) -> None:
    with cache.scratch() as work:
        archive = Archive(work / "apt", lambda text: print(text, file=sys.stderr))
        source = f"linux-source-{SERIES}"
        [package] = archive.having(source).download([source], work)
        tools.run("unpack the source", "dpkg-deb", "--extract", package, work)
        pick = ["--strip-components=1", f"{source}/scripts/gdb"]
        tarball = work / "usr" / "src" / f"{source}.tar.xz"
        subprocess.run(["tar", "-xf", tarball, "-I", "xz -T0", "-C", target, *pick], check=True)

        # One of the scripts is made by the preprocessor, from the kernel's headers.
        linux, scripts = kernel.prepare(SERIES, archive), target / "scripts" / "gdb"
        shutil.copyfile(scripts / "linux" / "constants.py.in", work / "constants.c")
        (work / "Kbuild").write_text("obj-m := constants.o\n")
        make = ["make", f"M={work}", "-C", str(linux.headers), "constants.i"]
        tools.run("make constants.py", *make, unpacked=linux.unpacked)
        constants = (work / "constants.i").read_text().partition(_END_OF_HEADERS)[2]
        (scripts / "linux" / "constants.py").write_text(constants)
        shutil.copyfile(scripts / "vmlinux-gdb.py", target / "vmlinux-gdb.py")


def add_to(folder: Path) -> Path:
    """Return the script that loads them all."""
    shutil.copytree(cache.entry("gdb-scripts", SERIES, _make), folder, dirs_exist_ok=True)
    return folder / "vmlinux-gdb.py"


if __name__ == "__main__":
    print(add_to(Path(sys.argv[1])))
