"""Finds the mirror of Debian's archive among apt's sources, and reads it on private settings.

The build reads this file too, before anything is installed: standard library only.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# In the order in which they are tried. Many programs' own repositories call their suite `stable`.
_SUITES = ("bullseye|bookworm|trixie|forky|sid", "(?:old)*stable|testing|unstable")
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


def private_lists(folder: Path) -> list[str]:
    """The options with which apt keeps its lists in `folder`, so that it needs no root."""
    (folder / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    (folder / "apt.conf").write_text(_SETTINGS)
    places = [f"-oDir::Cache={folder}", f"-oDir::State::Lists={folder / 'lists'}"]
    return ["-qq", "-c", str(folder / "apt.conf"), *places]


def only_source(
    folder: Path, kind: str, mirror: str, suites: Iterable[str], setting: str = ""
) -> list[str]:
    """The options with which apt reads just these suites, and trusts only Debian's keys."""
    lines = [f"{kind} [signed-by={_KEYRING} {setting}] {mirror} {name} main\n" for name in suites]
    (folder / "sources.list").write_text("".join(lines))
    nothing_else = ["-oDir::Etc::sourceparts=-", "-oDir::State::status=/dev/null"]
    return [f"-oDir::Etc::sourcelist={folder / 'sources.list'}", *nothing_else]


def _is_signed_by_debian(address: str, suite: str) -> bool:
    with tempfile.TemporaryDirectory() as name:
        # With a target that does not exist, apt fetches the signed release file and no list.
        source = only_source(Path(name), "deb", address, [suite], "target=None")
        update = ["apt-get", *private_lists(Path(name)), *source, "update", "--error-on=any"]
        return not subprocess.run(update, capture_output=True, check=False).returncode


def debian_mirror(suite: str) -> str | None:
    """The first of apt's sources that has this suite of Debian, with Debian's signature."""
    if not _KEYRING.exists() or not shutil.which("apt-get"):
        return None
    form = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    command = ["apt-get", "indextargets", "--no-release-info", "--format", form]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    addresses = dict.fromkeys(
        address
        for names in _SUITES
        for address in re.findall(rf"^(?:{names}) main (\S+)$", listing, re.MULTILINE)
    )
    return next((address for address in addresses if _is_signed_by_debian(address, suite)), None)
