"""Debian's stock kernel, with its modules and headers.

The lab takes the cloud flavour: it has the same KVM as the others, and it boots fastest.
"""

import lzma
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..errors import LabError
from . import cache, toolchain
from .debian import Archive

_FLAVOUR = "cloud-amd64"
# The kernels that come from other suites than this machine's. Any other name is a series.
_SUITES = {"trixie": ("trixie",), "newest": ("trixie", "trixie-backports")}


def _unsigned(module: bytes) -> bytes:
    """Checking the signatures would take seconds, and backwalk.ko has none anyway."""
    return module.removesuffix(b"~Module signature appended~\n")


@dataclass(frozen=True)
class Module:
    content: bytes
    # Every module that it needs, each ahead of those that it needs in turn, as in modules.dep.
    needs: list[str]


@dataclass(frozen=True)
class Kernel:
    unpacked: Path

    @cached_property
    def image(self) -> Path:
        places = ("boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz")
        return next(path for place in places for path in self.unpacked.glob(place))

    @property
    def release(self) -> str:
        return self.image.name.partition("-")[2] or self.image.parent.name

    @property
    def headers(self) -> Path:
        return self.unpacked / "usr" / "src" / f"linux-headers-{self.release}"

    def modules(self, names: Iterable[str]) -> dict[str, Module]:
        """These modules and all that they need, by the names of their files."""
        files = {
            path.name.partition(".")[0]: path
            for pattern in ("lib/modules/*/kernel/**/*.ko*", "usr/lib/modules/*/kernel/**/*.ko*")
            for path in self.unpacked.glob(pattern)
        }
        found: dict[str, Module] = {}

        def load_order(name: str) -> list[str]:
            if name not in found:
                content = files[name].read_bytes()
                if files[name].suffix == ".xz":
                    content = lzma.decompress(content)
                direct = re.findall(rb"\0depends=([\w,-]*)\0", content)[0].decode()
                order = [one for need in direct.split(",") if need for one in load_order(need)]
                found[name] = Module(_unsigned(content), list(dict.fromkeys(order))[::-1])
            return [*found[name].needs[::-1], name]

        for name in names:
            load_order(name)
        return found


def archive_of(series: str, archive: Archive) -> Archive:
    """The archive that has the kernels of a series, or of a release such as 6.1.0-9-amd64."""
    return archive.having(f"linux-image-{'.'.join(series.split('.')[:2])}.")


def newest_release(name: str, archive: Archive) -> str:
    start = "" if name in _SUITES else f"{name}."

    def releases(prefix: str) -> set[str]:
        names = (name.removeprefix(prefix) for name in archive.names(prefix + start))
        return {name for name in names if name.endswith(f"-{_FLAVOUR}")}

    available = releases("linux-image-") & releases("linux-headers-")
    if not available:
        raise LabError(
            f"apt finds no linux-image-{start}*-{_FLAVOUR} with its headers; "
            "the lab needs Debian's archive among apt's sources (Debian 12 has 6.1 and 6.12)",
            archive.complaints,
        )
    return max(available, key=lambda release: [int(n) for n in re.findall(r"\d+", release)])


def _unpack(name: str, archive: Archive, target: Path) -> None:
    own = archive
    archive = own.of_suites(*_SUITES[name]) if name in _SUITES else archive_of(name, own)
    release = newest_release(name, archive)
    image, headers = f"linux-image-{release}", f"linux-headers-{release}"
    needed = archive.dependencies(headers)
    # Newer kernels come in several packages.
    parts = {part for part in (*archive.dependencies(image), *needed) if part.endswith(release)}
    common = [name for name in needed if name.endswith("-common")]
    kbuild = [name for name in needed if name.startswith("linux-kbuild-")]
    packages = [*sorted({image, headers, *parts}), *common, *kbuild]
    # An older suite's programs run on this machine's libraries.
    archive.unpack(packages, target, runnable=kbuild if archive is own else [])
    if name in _SUITES:
        toolchain.unpack(headers, kbuild, archive, target)
    # Debian's makefile names the common headers by the place where they would be installed.
    makefile = Kernel(target).headers / "Makefile"
    parent = "lab_sources := $(dir $(realpath $(lastword $(MAKEFILE_LIST))))..\n"
    makefile.write_text(parent + makefile.read_text().replace("/usr/src/", "$(lab_sources)/"))


def prepare(name: str, archive: Archive) -> Kernel:
    """The newest kernel of a series such as 6.1, or of a suite, when it was first asked for."""
    return Kernel(cache.entry("kernels", name, lambda target: _unpack(name, archive, target)))
