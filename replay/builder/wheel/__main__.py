"""Turns a wheel that pip has built into one for other hosts, and prints its path.

Run it from replay/ as `python -m builder.wheel WHEEL FOLDER`.
"""

import sys
import tempfile
from pathlib import Path

from .. import BuildError, kept, product_module, requirements
from . import libraries, licences
from .tools import output_of

# That of Ubuntu 22.04.
_WIDELY_USED_GLIBC = (2, 35)


def _set_tag(description: Path, tag: str) -> None:
    lines = description.read_text().splitlines(keepends=True)
    description.write_text("".join(f"Tag: {tag}\n" if "Tag: " in line else line for line in lines))


def make_self_contained(wheel: Path, folder: Path) -> Path:
    if product_module("host.distribution").family() != "debian":
        raise BuildError("build the wheel on Debian, since dpkg finds its libraries' licences")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        output_of(sys.executable, "-m", "wheel", "unpack", wheel, "--dest", scratch)
        [content] = scratch.iterdir()
        [information] = content.glob("*.dist-info")
        package = content / "backwalk"
        firmware = filter(None, map(requirements.find_firmware, requirements.FIRMWARE))
        licences.collect([*libraries.bundle(package), *firmware], information / "licenses/bundled")
        kept.check_package(package)

        major, minor = libraries.glibc_needed(package)
        tag = f"py3-none-manylinux_{major}_{minor}_x86_64"
        _set_tag(information / "WHEEL", tag)
        folder.mkdir(parents=True, exist_ok=True)
        output_of(sys.executable, "-m", "wheel", "pack", content, "--dest-dir", folder)
    if (major, minor) > _WIDELY_USED_GLIBC:
        print(
            f"This host's libraries make the wheel need glibc {major}.{minor}. "
            "For older distributions, run `make wheel` on Debian 12.",
            file=sys.stderr,
        )
    return folder / f"{content.name}-{tag}.whl"


if __name__ == "__main__":
    try:
        print(make_self_contained(*map(Path, sys.argv[1:])))
    except BuildError as error:
        sys.exit(f"error: {error}")
