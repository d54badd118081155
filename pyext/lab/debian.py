"""Unpacks Debian packages from this machine's apt sources, with no root and no install."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from ..errors import LabError
from . import cache, tools

# The hooks that follow an update belong to the system's own lists.
_SETTINGS = """
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
Acquire::Languages "none";
Acquire::Retries "3";
APT::Sandbox::User "root";
Debug::NoLocking "true";
Dir::Cache::pkgcache "packages.bin";
"""
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_MAIN_SUITE = r"(?:bookworm|trixie|forky|sid|(?:old)*stable|testing|unstable)"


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

    def _write_sources(self) -> Path:
        targets = ["indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
        listing = tools.run("find Debian's mirror", "apt-get", *targets)
        if not (mirror := re.search(rf"^{_MAIN_SUITE} (\S+)$", listing, re.MULTILINE)):
            raise LabError("the lab needs Debian's archive among apt's sources")
        lines = [f"deb [signed-by={_KEYRING}] {mirror[1]} {suite} main\n" for suite in self._suites]
        (self._scratch / "sources.list").write_text("".join(lines))
        return self._scratch / "sources.list"

    @cached_property
    def _options(self) -> list[str]:
        (self._scratch / "lists" / "partial").mkdir(parents=True)
        (self._scratch / "apt.conf").write_text(_SETTINGS)
        options = ["-qq", "-c", str(self._scratch / "apt.conf"), f"-oDir::Cache={self._scratch}"]
        options.append(f"-oDir::State::Lists={self._scratch / 'lists'}")
        if self._architecture:
            options.append(f"-oAPT::Architecture={self._architecture}")
        if self._suites:
            options += [f"-oDir::Etc::sourcelist={self._write_sources()}"]
            options += ["-oDir::Etc::sourceparts=-", "-oDir::State::status=/dev/null"]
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
