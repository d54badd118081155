"""Builds the engine, and maps the top-level folders into the one package `backwalk`."""

import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "replay"))

from builder import BuildError, encryption, guests, kept, qemu, requirements, source  # noqa: E402

FOLDERS = {"backwalk": "pyext", "backwalk.gdbstub": "gdbstub"}
KBUILD_OUTPUT = shutil.ignore_patterns(
    ".*", "*.o", "*.ko", "*.mod", "*.mod.c", "Module.symvers", "modules.order"
)


def add_built_files(package: Path) -> None:
    for folder in ("libexec", "firmware"):
        (package / folder).mkdir()
    with qemu.built_engine() as engine:
        subprocess.run(["objcopy", "-g", engine, package / "libexec/backwalk-engine"], check=True)
        # VNC and curses send symbols, which QEMU turns back into keys with these.
        keymaps = engine.parent.parent / "source/pc-bios/keymaps"
        shutil.copytree(
            keymaps, package / "firmware/keymaps", ignore=shutil.ignore_patterns("meson.build")
        )
    encryption.build_library(package / "libexec/backwalk-encryption.so")
    for name in requirements.FIRMWARE:
        shutil.copyfile(str(requirements.find_firmware(name)), package / "firmware" / name)
    guests.build_firmware(guests.SELF_TEST, package / "firmware" / "self-test.bin")
    shutil.copytree(ROOT / "db-schema", package / "schema", ignore=shutil.ignore_patterns("*.md"))
    # The lab and `install-module` build the module from this copy.
    shutil.copytree(ROOT / "recorder-kmod", package / "recorder-kmod", ignore=KBUILD_OUTPUT)
    demo = ROOT / "examples" / "lost-write"
    copy = shutil.copytree(demo, package / "examples" / demo.name)
    guests.build_kernel([demo / "kernel.c", demo / "boot.S"], copy / "kernel.elf")


def build_into(package: Path) -> None:
    requirements.check_requirements()
    tarball = source.qemu_tarball()
    if source.is_pinned(tarball):
        add_built_files(package)
        return
    try:
        add_built_files(package)
        kept.check_package(package)
    except BuildError as error:
        raise BuildError(
            f"{error}\nThis build used {tarball.name}, which Backwalk is not tested with. "
            + source.HOW_TO_GET_PINNED
        ) from error


class BuildWithEngine(build_py):
    def run(self) -> None:
        if self.editable_mode:
            sys.exit("error: Backwalk has no editable install; run `make install` after a change")
        package = Path(self.build_lib) / "backwalk"
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        try:
            build_into(package)
        except BuildError as error:
            sys.exit(f"error: {error}")


class PlatformWheel(bdist_wheel):
    """The engine is a program and no extension module, so the wheel suits any Python 3."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    packages=[
        ".".join([package, *below])
        for package, folder in FOLDERS.items()
        for below in [[], *([name] for name in find_packages(folder))]
    ],
    package_dir=FOLDERS,
    package_data={
        "backwalk": ["py.typed"],
        "backwalk.lab": ["init.sh"],
        "backwalk.analysis.timeline": ["*.html", "*.css", "*.js"],
    },
    include_package_data=False,
    cmdclass={"build_py": BuildWithEngine, "bdist_wheel": PlatformWheel},
    distclass=BinaryDistribution,
)
