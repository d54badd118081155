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
from . import cache
from .debian import Archive

_FLAVOUR = "cloud-amd64"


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
        return next(self.unpacked.glob("boot/vmlinuz-*"))

    @property
    def release(self) -> str:
        return self.image.name.removeprefix("vmlinuz-")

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


def _newest_release(series: str, archive: Archive) -> str:
    def releases(prefix: str) -> set[str]:
        names = (name.removeprefix(prefix) for name in archive.names(f"{prefix}{series}."))
        return {name for name in names if name.endswith(_FLAVOUR)}

    available = releases("linux-image-") & releases("linux-headers-")
    if not available:
        raise LabError(
            f"apt finds no linux-image-{series}.*-{_FLAVOUR} with its headers; "
            "the lab needs Debian's archive among apt's sources (Debian 12 has 6.1 and 6.12)",
            archive.complaints,
        )
    return max(available, key=lambda release: [int(n) for n in re.findall(r"\d+", release)])


def _unpack(series: str, archive: Archive, target: Path) -> None:
    release = _newest_release(series, archive)
    headers = f"linux-headers-{release}"
    needed = archive.dependencies(headers)
    common = [name for name in needed if name.endswith("-common")]
    kbuild = [name for name in needed if name.startswith("linux-kbuild-")]
    archive.unpack([f"linux-image-{release}", headers, *common, *kbuild], target, runnable=kbuild)
    # Debian's makefile names the common headers by the place where they would be installed.
    makefile = Kernel(target).headers / "Makefile"
    here = "$(dir $(realpath $(lastword $(MAKEFILE_LIST))))"
    makefile.write_text(makefile.read_text().replace("include /usr/src/", f"include {here}../"))


def prepare(series: str, archive: Archive) -> Kernel:
    """The newest kernel of a series such as 6.1 when it was first asked for."""
    return Kernel(cache.entry("kernels", series, lambda target: _unpack(series, archive, target)))
