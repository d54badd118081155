"""Guests made of Debian's packages: kernels with their drivers, GRUB, and a root file system."""

import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import linux_guest
from backwalk.host.mirror import debian_mirror
from backwalk.lab import cache, tools
from backwalk.lab.debian import Archive
from backwalk.lab.kernel import Kernel, archive_of, prepare

from .kernels import SOURCES

DRIVERS = (
    "virtio_pci virtio_blk virtio_net virtio-rng 9pnet_virtio 9p ata_piix ahci sd_mod nvme "
    "e1000 e1000e"
).split()
# Drivers ask for these by the name of an algorithm, so they are nobody's dependencies.
_CHECKSUMS = ("crct10dif_generic", "crc64_rocksoft_generic")


def unpacked(name, packages_of, architecture=None):
    """The cached folder with the packages that a function picks from Debian 12's archive."""

    def fill(target):
        with cache.scratch() as scratch:
            archive = archive_of("6.1", Archive(scratch / "apt", print, architecture))
            for file in archive.download(packages_of(archive), scratch):
                tools.run(f"unpack {file.name}", "dpkg-deb", "--extract", file, target)

    return cache.entry("guests", name, fill)


def kernel(series="6.1", flavour="amd64"):
    """Debian's newest kernel of that kind, with a busybox that it can run."""

    def packages(archive):
        pattern = rf"linux-image-{re.escape(series)}\.[\d.]+(-\d+|\+deb\w+)-{flavour}"
        names = [name for name in archive.names("linux-image-") if re.fullmatch(pattern, name)]
        newest = max(names, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])
        return [newest, "busybox-static"]

    return Kernel(unpacked(f"{series}-{flavour}", packages, "i386" if "686" in flavour else None))


def quick_image(linux, output):
    """A guest takes longer to unpack xz than to boot. QEMU boots a 64-bit kernel unpacked too."""
    image = linux.image.read_bytes()
    if linux.release.endswith("amd64") and "cloud" not in linux.release:
        setup = (image[0x1F1] + 1) * 512
        payload = image[setup + int.from_bytes(image[0x248:0x24C], "little") :]
        if payload.startswith(b"\xfd7zXZ"):
            image = lzma.LZMADecompressor().decompress(payload)
    output.write_bytes(image)
    return output


def initrd(linux, output, drivers=DRIVERS, init=SOURCES / "devices" / "init.sh", programs=()):
    """Busybox and an init script, with /modules/order to say how to load the drivers."""
    built = {path.name.partition(".")[0] for path in linux.unpacked.rglob("*.ko*")}
    modules = linux.modules(name for name in (*_CHECKSUMS, *drivers) if name in built)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "modules").mkdir()
        for module, found in modules.items():
            (root / "modules" / f"{module}.ko").write_bytes(found.content)
        (root / "modules" / "order").write_text("".join(f"{module}\n" for module in modules))
        (root / "bin").mkdir()
        (root / "bin" / "sh").symlink_to("busybox")
        for program in (next(linux.unpacked.glob("**/bin/busybox")), *programs):
            shutil.copy(program, root / "bin")
        shutil.copyfile(init, root / "init").chmod(0o755)
        packing = "find . | cpio -o -Hnewc -R0:0 --quiet"
        output.write_bytes(subprocess.check_output(packing, shell=True, cwd=root))
    return output


def grub_image(output, files, commands):
    """An image that boots as a CD and as a disk, with `files` by their names in its top folder."""
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "boot" / "grub").mkdir(parents=True)
        script = ["serial", "terminal_output serial", "echo GRUB is here", *commands, "boot\n"]
        (Path(name) / "boot" / "grub" / "grub.cfg").write_text("\n".join(script))
        for inside, outside in files.items():
            shutil.copy(outside, Path(name) / inside)
        lean = ["--fonts=", "--locales=", "--themes=", "--directory=/usr/lib/grub/i386-pc"]
        tools.run("make a GRUB image", "grub-mkrescue", *lean, "-o", output, name)
    return output


_LAST_UNIT = """[Unit]
After=multi-user.target
SuccessAction=poweroff
[Service]
Type=oneshot
ExecStart=/bin/cat /etc/os-release
StandardOutput=journal+console
[Install]
WantedBy=multi-user.target
"""


def root_disk(output):
    """Debian with systemd, made by debootstrap. It powers off once it has booted."""
    system = ["--variant=minbase", "--include=systemd-sysv,udev", "bookworm"]
    as_root = [] if os.getuid() == 0 else ["fakechroot", "fakeroot"]

    def fill(target):
        with cache.scratch() as scratch:
            root, mirror = scratch / "root", debian_mirror("bookworm")
            tools.run("make a root file system", *as_root, "debootstrap", *system, root, mirror)
            (root / "etc/systemd/system/last.service").write_text(_LAST_UNIT)
            wanted = root / "etc/systemd/system/multi-user.target.wants/last.service"
            wanted.symlink_to("../last.service")
            tools.run("make its disk", "/sbin/mkfs.ext4", "-d", root, target / "disk", "512M")

    return shutil.copy(cache.entry("guests", "debootstrap", fill) / "disk", output)


def with_symbols(series, debian):
    """A folder like that of the fixture `debian`, for the lab's kernel of another series."""
    with cache.scratch() as scratch:
        archive = archive_of(series, Archive(scratch / "apt", print))
        linux = prepare(series, archive)

        def fill(target):
            [package] = archive.download([f"linux-image-{linux.release}-dbg"], scratch)
            linux_guest.extract(package, "./usr/lib/debug/boot/vmlinux-*", target / "vmlinux")
            shutil.copy(linux.image, target / "bzImage")
            shutil.copy(debian / "busybox", target)

        return cache.entry("symbols", linux.release, fill)
