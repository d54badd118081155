"""`backwalk install-module`. The lab has no compiler, so the real DKMS runs outside it."""

import os
import re
import shlex
import shutil

import pytest

from backwalk.errors import LabError
from backwalk.host.installed import MODULE_SOURCE
from backwalk.lab import cache, install, tools
from backwalk.lab.debian import Archive
from rig.kmod import copy_of_source, copy_what_is_checked, lab_kernel
from rig.lab import in_emulated_lab, output_on_success

# Here DKMS installs the lab's own module. All that follows that step is real.
IN_THE_LAB = r"""
attempt() {
    backwalk install-module >"$1" 2>&1 && status=0 || status=$?
    echo "status $status" >>"$1"
}
rmmod backwalk
attempt bare

cp -r headers /lib/modules/$(uname -r)/build
printf '#!/bin/sh\n' >/bin/make
cat >/bin/dkms <<'END'
#!/bin/sh
cd /lib/modules/$(uname -r)
if [ "$1" = install ] && [ ! -e backwalk.ko ]; then
    cp /lab/backwalk.ko .
    echo backwalk.ko: kvm.ko irqbypass.ko >>modules.dep
fi
END
chmod +x /bin/make /bin/dkms
attempt first
cp /etc/udev/rules.d/60-backwalk.rules rule
stat -c %i /sys/module/backwalk >loads
attempt in_use 3</dev/backwalk
attempt second
stat -c %i /sys/module/backwalk >>loads
[ -c /dev/backwalk ]
"""


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    copy_what_is_checked(lab_kernel("6.1"), folder / "headers")
    output_on_success(in_emulated_lab(IN_THE_LAB, folder, timeout=400))
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


@pytest.mark.long
def test_missing_packages_are_named(texts):
    assert re.search(r"apt-get install dkms linux-headers-6\.1\.\S+\nstatus 2", texts["bare"])


@pytest.mark.long
def test_it_adds_the_udev_rule_and_loads_the_module(texts):
    assert texts["first"].endswith("status 0\n")
    assert texts["rule"] == (MODULE_SOURCE / "60-backwalk.rules").read_text()


@pytest.mark.long
def test_a_second_run_reloads_the_module_unless_it_is_in_use(texts):
    assert re.fullmatch(r"backwalk: the module is in use.*\nstatus 2\n", texts["in_use"])
    assert texts["second"].endswith("status 0\n")
    assert len(set(texts["loads"].split())) == 2


@pytest.fixture
def linux():
    return lab_kernel("6.1")


@pytest.fixture
def installed(tmp_path, monkeypatch, linux):
    """Puts a real DKMS on PATH, with its folders in `tmp_path`. It returns a reader of modules."""
    with cache.scratch() as lists:
        programs = Archive(lists, print).programs("dkms", "kmod", "lsb-release", "pahole")
    options = ["--no-depmod", "--kernelsourcedir", str(linux.headers)]
    for tree in ("dkms", "source", "install"):
        (tmp_path / f"{tree}tree").mkdir()
        options += [f"--{tree}tree", str(tmp_path / f"{tree}tree")]
    (tmp_path / "installtree" / linux.release).mkdir()
    environment = tools.environment(programs)
    libraries = [tools.environment(top)["LD_LIBRARY_PATH"] for top in (programs, linux.unpacked)]
    dkms = shlex.join(["fakeroot", shutil.which("dkms", path=environment["PATH"]), *options])
    (tmp_path / "bin").mkdir()
    for name, command in (("dkms", dkms), ("sudo", "")):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{environment['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(libraries))
    return lambda: [path.read_bytes() for path in (tmp_path / "installtree").rglob("backwalk.ko")]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.long
def test_an_upgrade_replaces_the_module_and_a_broken_one_leaves_it(tmp_path, linux, installed):
    source = copy_of_source(tmp_path)
    (source / "Kbuild").write_text("obj-m := backwalk.o\nbackwalk-y := stub.o\n")  # quick to build
    install.register(source, linux.release, linux.headers, print)
    edit(source / "stub.c", "Says that", "Tells that")
    install.register(source, linux.release, linux.headers, print)
    [upgraded] = installed()
    assert b"description=Tells that" in upgraded

    edit(source / "stub.c", "#include", "#inclood")
    with pytest.raises(LabError, match="cannot build"):
        install.register(source, linux.release, linux.headers, print)
    assert installed() == [upgraded]


@pytest.mark.long
def test_a_failed_build_does_not_fail_dkms_and_the_stub_says_so(tmp_path, linux, installed):
    source = copy_of_source(tmp_path)
    edit(source / "btf.c", "#include", "#inclood")
    tools.run("install", "dkms", "install", source, "-k", linux.release)
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "stub.ko").write_bytes(*installed())
    done = in_emulated_lab("insmod stub.ko || dmesg", tmp_path / "shared", "--no-module")
    assert "does not compile for this kernel" in output_on_success(done)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("include/config/auto.conf", "BTF_MODULES=y", "BTF_MODULES=n", "has no BTF"),
        ("include/config/auto.conf", "CONFIG_KVM=m", "CONFIG_KVM=y", "KVM as a module"),
        ("Module.symvers", "_GPL\t\n", "_GPL\tmodule:kvm-amd,kvm-intel\n", "keeps KVM's exports"),
    ],
)
def test_an_unsuitable_kernel_is_refused_and_dkms_skips_it(
    tmp_path, linux, installed, name, old, new, cause
):
    headers = copy_what_is_checked(linux, tmp_path / "headers")
    edit(headers / name, old, new)
    with pytest.raises(LabError, match=cause):
        install.register(MODULE_SOURCE, linux.release, headers, print)
    options = ["-k", linux.release, "--kernelsourcedir", headers]
    with pytest.raises(LabError) as skipped:
        tools.run("install", "dkms", "install", MODULE_SOURCE, *options)
    assert "BUILD_EXCLUSIVE" in skipped.value.log
    assert not installed()
