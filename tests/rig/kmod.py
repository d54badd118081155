"""Builds the module and its test program, with the kernels that the lab keeps."""

import os
import shutil
import subprocess

from backwalk.host.installed import MODULE_SOURCE
from backwalk.lab import cache, kernel, tools
from backwalk.lab.debian import Archive

from .command import ROOT


def lab_kernel(series):
    with cache.scratch() as lists:
        return kernel.prepare(series, Archive(lists, print))


def copy_of_source(folder):
    return shutil.copytree(MODULE_SOURCE, folder / "source")


def copy_what_is_checked(linux, folder):
    """The few files of the kernel's headers that check-kernel.sh and `doctor` look at."""
    for name in ("Makefile", "Module.symvers", "include/config/auto.conf"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(linux.headers / name, folder / name)
    return folder


def kbuild(source, linux, *settings):
    """Make backwalk.ko in `source`. The result has stdout, stderr and returncode."""
    make = ["make", f"-j{os.cpu_count()}", "-C", linux.headers, f"M={source}"]
    return subprocess.run(
        [*make, "CONFIG_DEBUG_INFO_BTF_MODULES=", *settings, "modules"],
        env=tools.environment(linux.unpacked),
        capture_output=True,
        text=True,
        check=False,
    )


def build_programs(folder):
    """`cases`, from tests/kmod, and `vmm`, which runs a guest that nobody records."""
    cc = ["cc", "-O1", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-pthread"]
    sources = sorted((ROOT / "tests/kmod").glob("*.[cS]"))
    subprocess.run([*cc, f"-I{MODULE_SOURCE}", *sources, "-o", folder / "cases"], check=True)
    subprocess.run([*cc, ROOT / "tests/guests/tiny_vmm.c", "-o", folder / "vmm"], check=True)
