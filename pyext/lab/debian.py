"""Unpacks Debian packages from this machine's apt sources, with no root and no install."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from ..errors import LabError
from ..host import mirror
from . import cache, tools

# The suite that has Linux 6.1, which the lab and the examples are made for.
_OLD_SUITE = "bookworm"


class Archive:
    """apt on private package lists, which are fetched into `scratch` when first needed.

    With `suites`, it reads those from this machine's mirror of Debian, and no other source.
    """

    def __init__(
        self,
        scratch: Path,
        notify: Callable[[str], None],
        architecture: str | None = None,
        suites: Sequence[str] = (),
    ) -> None:
        self._suites = suites
        self._architecture = architecture
        self._scratch = scratch
        self._notify = notify
        self.complaints = ""

    def of_suites(self, *suites: str) -> "Archive":
        return Archive(self._scratch / "+".join(suites), self._notify, self._architecture, suites)

    def having(self, prefix: str) -> "Archive":
        """This archive, or Debian 12's if no package here has a name that starts so."""
        return self if self.names(prefix) else self._older

    @cached_property
    def _older(self) -> "Archive":
        return self.of_suites(_OLD_SUITE)

    def _only_suites(self) -> list[str]:
        if not (address := mirror.debian_mirror(self._suites[0])):
            raise LabError(
                f"none of apt's sources answers as a mirror of Debian's {self._suites[0]}; "
                "the lab needs Debian's archive"
            )
        return mirror.only_source(self._scratch, "deb", address, self._suites)

    @cached_property
    def _options(self) -> list[str]:
        options = mirror.private_lists(self._scratch)
        if self._architecture:
            options.append(f"-oAPT::Architecture={self._architecture}")
        if self._suites:
            options += self._only_suites()
        self._notify("reading Debian's package lists")
        try:
            tools.run("read the package lists", "apt-get", *options, "update", "--error-on=any")
        except LabError as error:
            self.complaints = error.log  # the source that failed may not be needed
        return options

    def _apt(self, program: str, *arguments: str, cwd: Path | None = None) -> str:
        return tools.run("get Debian's packages", program, *self._options, *arguments, cwd=cwd)

    def names(self, prefix: str) -> list[str]:
        return self._apt("apt-cache", "pkgnames", prefix).split()

    def dependencies(self, package: str) -> list[str]:
        return re.findall(r"Depends: (\w\S+)", self._apt("apt-cache", "depends", package))

    def missing_libraries(self, packages: Sequence[str]) -> list[str]:
        """The libraries that an install of these packages would add to this machine."""
        plan = self._apt("apt-get", "install", "--simulate", "--no-install-recommends", *packages)
        return re.findall(r"^Inst (lib\S+)", plan, re.MULTILINE)

    def download(self, packages: Sequence[str], folder: Path) -> list[Path]:
        """Fetch packages into an empty folder."""
        self._apt("apt-get", "download", *packages, cwd=folder)
        return sorted(folder.glob("*.deb"))

    def unpack(
        self, packages: Sequence[str], target: Path, *, runnable: Sequence[str] = ()
    ) -> None:
        """Unpack packages, with the libraries that this machine lacks for the `runnable` ones."""
        libraries = self.missing_libraries(runnable) if runnable else []
        self._notify(f"downloading {', '.join(packages)} into {cache.folder()}")
        with cache.scratch() as folder:
            for file in self.download([*packages, *libraries], folder):
                tools.run(f"unpack {file.name}", "dpkg-deb", "--extract", file, target)

    def programs(self, *packages: str) -> Path:
        """The cached folder in which these packages are unpacked, for `tools.run`."""
        return cache.entry(
            "programs",
            "+".join(packages),
            lambda target: self.unpack(packages, target, runnable=packages),
        )
