"""The module's source: how it builds, by hand and by DKMS, and what checkpatch says of it."""

import re
import subprocess

import pytest

from backwalk.host.installed import MODULE_SOURCE
from backwalk.lab import cache, tools
from backwalk.lab.debian import Archive
from rig.command import output_of
from rig.kmod import copy_of_source, kbuild, lab_kernel
from rig.lab import in_emulated_lab, output_on_success

UNPACK_CHECKPATCH = """
dpkg-deb --fsys-tarfile "$1" | tar -xO --wildcards '*.tar.xz' |
    tar -xJ --strip-components=2 --wildcards \
        '*/scripts/checkpatch.pl' '*/scripts/spelling.txt' '*/scripts/const_structs.checkpatch'
"""


@pytest.mark.parametrize("series", ["6.1", pytest.param("6.12", marks=pytest.mark.long)])
def test_it_builds_with_no_warning(tmp_path, series):
    source = copy_of_source(tmp_path)
    done = kbuild(source, lab_kernel(series), "W=1")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"vermagic={series}.".encode() in (source / "backwalk.ko").read_bytes()


def dkms_install(folder, linux, release):
    """What `install-module` runs, with all of DKMS's folders moved into `folder`."""
    with cache.scratch() as lists:
        programs = Archive(lists, print).programs("dkms", "kmod", "lsb-release", "pahole")
    command = ["fakeroot", "dkms", "install", MODULE_SOURCE, "-k", release, "--no-depmod"]
    command += ["--kernelsourcedir", linux.headers]
    for tree in ("dkms", "source", "install"):
        (folder / tree).mkdir()
        command += [f"--{tree}tree", folder / tree]
    (folder / "install" / release).mkdir()
    environment = tools.environment(programs)
    environment["LD_LIBRARY_PATH"] += ":" + tools.environment(linux.unpacked)["LD_LIBRARY_PATH"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("series", ["6.1", pytest.param("6.12", marks=pytest.mark.long)])
def test_dkms_installs_a_module_that_loads_and_has_the_packages_version(tmp_path, series):
    linux = lab_kernel(series)
    output_on_success(dkms_install(tmp_path, linux, linux.release))
    [module] = (tmp_path / "install" / linux.release).rglob("backwalk.ko*")
    script = f"insmod {module.name}; ls /dev/backwalk; cat /sys/module/backwalk/version"
    done = in_emulated_lab(script, module.parent, "--no-module", "--kernel", series, timeout=60)
    version = output_of("--version").split()[-1]
    assert output_on_success(done).split() == ["/dev/backwalk", version]
    assert (tmp_path / "source" / f"backwalk-{version}").is_dir()


def fetch_checkpatch(target):
    with cache.scratch() as lists, cache.scratch() as downloads:
        source = "linux-source-6.1"
        [package] = Archive(lists, print).having(source).download([source], downloads)
        subprocess.run(["sh", "-c", UNPACK_CHECKPATCH, "sh", package], cwd=target, check=True)


def test_checkpatch_finds_nothing(tmp_path):
    checkpatch = cache.entry("checkpatch", "6.1", fetch_checkpatch) / "checkpatch.pl"
    files = sorted(MODULE_SOURCE.glob("*.[ch]"))
    # Without the kernel's tree, it takes the kernel's own Elf_Sym for a name of ours.
    options = ["--no-tree", "--strict", "--ignore=CAMELCASE", "--file"]
    done = subprocess.run(
        [checkpatch, *options, *files], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    clean = re.findall("total: 0 errors, 0 warnings, 0 checks", output_on_success(done))
    assert len(clean) == len(files)
