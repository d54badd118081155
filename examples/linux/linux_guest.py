"""Makes a guest of Debian's stock cloud kernel and busybox, and prints the folder that holds it.

The packages are unpacked into Backwalk's cache folder, and none is installed.

With the arguments SOURCES OUTPUT, it makes another guest of the same kernel in the folder OUTPUT,
from the init.sh, the programs and the kernel modules in the folder SOURCES.
"""

import argparse
import fcntl
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "replay"))

from backwalk.lab import kernel, tools  # noqa: E402
from backwalk.lab.debian import Archive  # noqa: E402
from builder import cache_folder  # noqa: E402

SERIES = "6.1"


def _run(*command: str | Path, cwd: Path, given: bytes | None = None) -> bytes:
    return subprocess.run(command, cwd=cwd, input=given, stdout=subprocess.PIPE, check=True).stdout


def extract(package: Path, pattern: str, target: Path) -> None:
    """Unpack one file, and stop there: the rest of the debug package is gigabytes."""
    unpack = ["dpkg-deb", "--fsys-tarfile", str(package)]
    pick = ["tar", "-xO", "--wildcards", "--occurrence=1", pattern]
    with (
        subprocess.Popen(unpack, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as archive,
        target.open("wb") as output,
    ):
        subprocess.run(pick, stdin=archive.stdout, stdout=output, check=True)


def _download(folder: Path) -> None:
    print("Downloading Debian's kernel and its debug symbols, about 300 MB.", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        (scratch / "files").mkdir()
        archive = Archive(scratch / "apt", lambda text: print(text, file=sys.stderr))
        archive = kernel.archive_of(SERIES, archive)
        image = f"linux-image-{kernel.newest_release(SERIES, archive)}"
        for package, pattern, file in (
            (image, "./boot/vmlinuz-*", "bzImage"),
            (f"{image}-dbg", "./usr/lib/debug/boot/vmlinux-*", "vmlinux"),
            ("busybox-static", "*/bin/busybox", "busybox"),
        ):
            archive.download([package], scratch)
            extract(next(scratch.glob(f"{package}_*.deb")), pattern, scratch / "files" / file)
        (scratch / "files").rename(folder)


def build_module(folder: Path, source: Path, output: Path, flags: str = "") -> None:
    """Compile one C file for the guest's kernel, with the headers that the lab unpacks.

    The module is named after `output`.
    """
    release = re.findall(rb"(\d+\.\d+)(\S+-cloud-amd64) ", (folder / "bzImage").read_bytes())[0]
    series, rest = (part.decode() for part in release)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        linux = kernel.prepare(series, Archive(work / "apt", lambda s: print(s, file=sys.stderr)))
        if linux.release != series + rest:
            sys.exit(
                f"Debian has a new kernel: remove {folder} and {linux.unpacked}, and try again"
            )
        shutil.copy(source, work)
        # So that a debugger finds the source where it is, and not in the copy.
        mapping = shlex.quote(f"-fdebug-prefix-map={work}={source.parent}")
        rules = f"obj-m := {output.stem}.o\nccflags-y := {mapping} {flags}\n"
        if output.stem != source.stem:
            rules += f"{output.stem}-y := {source.stem}.o\n"
        (work / "Kbuild").write_text(rules)
        make = ["make", f"M={work}", "CONFIG_DEBUG_INFO_BTF_MODULES=", "-C", str(linux.headers)]
        tools.run(f"build {output.name}", *make, "modules", unpacked=linux.unpacked)
        shutil.copyfile(work / output.name, output)


def _build_program(source: Path, folder: Path) -> dict[str, Path]:
    """The program and this machine's libraries that it needs, by their paths in the guest."""
    own = re.search(r"^// cc: (.*)", source.read_text(), re.MULTILINE)
    flags = f"-g -O0 -Wall -Wextra -Werror {own[1] if own else '-static'}".split()
    inside = f"lib/{source.stem}.so" if "-shared" in flags else f"bin/{source.stem}"
    program = folder.absolute() / Path(inside).name
    _run("cc", source, *flags, "-o", program, cwd=folder)
    needed = "" if "-static" in flags else _run("ldd", program, cwd=folder).decode()
    return {inside: program} | {path: Path("/", path) for path in re.findall(r"\s/(\S+)", needed)}


def build_initrd(folder: Path, init: Path, programs: list[Path], output: Path) -> None:
    """An initrd of busybox, an init script, and C programs, which are also left beside it.

    A program with a MODULE_LICENSE becomes the kernel module /NAME.ko. Programs are static,
    unless a line `// cc: FLAGS` says how to build them. With -shared, that makes /lib/NAME.so.
    """
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "bin").mkdir()
        (root / "bin" / "sh").symlink_to("busybox")
        files = {"init": init, "bin/busybox": folder / "busybox"}
        for source in programs:
            if "MODULE_LICENSE" in source.read_text():
                module = files[f"{source.stem}.ko"] = output.with_name(f"{source.stem}.ko")
                build_module(folder, source, module)
                continue
            files |= _build_program(source, output.parent)
        for inside, outside in files.items():
            (root / inside).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(outside, root / inside).chmod(0o755)
        listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        archive = _run("cpio", "-o", "-Hnewc", "-R0:0", "--quiet", cwd=root, given=listing.encode())
    output.write_bytes(archive)


def prepare() -> Path:
    """Return a folder with bzImage, vmlinux, initrd.cpio and the guest's program, story."""
    folder = cache_folder() / "linux"
    with (cache_folder() / "linux.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _download(folder)
        # Another process may be booting from the old files.
        with tempfile.TemporaryDirectory(dir=folder.parent) as name:
            build_initrd(folder, HERE / "init.sh", [HERE / "story.c"], Path(name, "initrd.cpio"))
            for built in Path(name).iterdir():
                built.replace(folder / built.name)
    return folder


def prepare_other(folder: Path, sources: Path, output: Path) -> Path:
    """Fill `output` with bzImage and vmlinux from `folder`, and an initrd.cpio of its own."""
    output.mkdir(parents=True, exist_ok=True)
    for name in ("bzImage", "vmlinux"):
        (output / name).unlink(missing_ok=True)
        (output / name).symlink_to(folder / name)
    build_initrd(folder, sources / "init.sh", sorted(sources.glob("*.c")), output / "initrd.cpio")
    return output


def main() -> None:
    parser = argparse.ArgumentParser(usage="%(prog)s [-h] [SOURCES OUTPUT]", description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help=argparse.SUPPRESS)
    folders = [folder.absolute() for folder in parser.parse_args().folders]
    if len(folders) not in (0, 2):
        parser.error("give both SOURCES and OUTPUT, or neither")
    if folders and not (folders[0] / "init.sh").is_file():
        parser.error(f"{folders[0]} has no init.sh")
    print(prepare_other(prepare(), *folders) if folders else prepare())


if __name__ == "__main__":
    main()
