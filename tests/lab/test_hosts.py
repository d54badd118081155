"""Hosts with other kernels: forged ones, and the newer ones of Debian's archive."""

import io
import re
import struct
from functools import partial

import pytest
from elftools.elf.elffile import ELFFile

from rig.kmod import copy_of_source, kbuild, lab_kernel
from rig.lab import in_emulated_lab, output_on_success

PASSED = "ok    self-test: a small VM was recorded, and it replays"
# Each attempt leaves a file with what the kernel said.
FORGERIES = """
refused() {
    dmesg -c >/dev/null
    if insmod /lab/backwalk.ko || [ -e /dev/backwalk ]; then exit 1; fi
    dmesg >"$1"
}
rmmod backwalk kvm_amd kvm
insmod forged-kvm.ko
refused prototype
rmmod kvm
modprobe kvm
insmod forged-kvm-amd.ko
refused member
rmmod kvm_amd kvm
insmod kvm-without-btf.ko
refused no_btf
rmmod kvm
modprobe kvm_amd
insmod /lab/backwalk.ko
"""


def with_btf(module, change):
    """The module, after `change` has been given its BTF to alter in place."""
    section = ELFFile(io.BytesIO(module)).get_section_by_name(".BTF")
    btf, start = bytearray(section.data()), section["sh_offset"]
    change(btf)
    return module[:start] + btf + module[start + len(btf) :]


def rename_a_parameter(btf):
    """The types stay, as they did when KVM turned can_unsync into its opposite."""
    place = btf.index(b"\0exact_only\0")
    btf[place : place + 12] = b"\0any_nearby\0"


def swap_two_members(btf):
    """In struct kvm_vmcb_info, `ptr` and `pa` change places. The kernel wants offsets in order."""
    four_members, size = 4 << 24 | 4, 32
    member = rb"(.{8})%s"
    offsets = b"".join(member % re.escape(struct.pack("<I", bits)) for bits in (0, 64, 128, 192))
    found = list(
        re.finditer(re.escape(struct.pack("<II", four_members, size)) + offsets, btf, re.S)
    )
    for first, second, old, new in [(m.span(1), m.span(2), m[1], m[2]) for m in found]:
        btf[slice(*first)], btf[slice(*second)] = new, old


def complaints(folder, name):
    """Each once, although busybox's insmod tries twice."""
    return list(dict.fromkeys(re.findall(r"backwalk: (.*)", (folder / name).read_text())))


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forged")
    stock = lab_kernel("6.1").modules(["kvm-amd"])
    kvm, amd = stock["kvm"].content, stock["kvm-amd"].content
    (folder / "forged-kvm.ko").write_bytes(with_btf(kvm, rename_a_parameter))
    (folder / "forged-kvm-amd.ko").write_bytes(with_btf(amd, swap_two_members))
    (folder / "kvm-without-btf.ko").write_bytes(kvm.replace(b"\0.BTF\0", b"\0.XYZ\0"))
    output_on_success(in_emulated_lab(FORGERIES, folder, timeout=300))
    return partial(complaints, folder)


def test_a_hook_with_another_prototype_is_refused(said):
    [line] = said("prototype")
    assert re.search(r"emulator_get_cpuid is .*bool any_nearby\), and .*bool exact_only\)", line)


def test_a_private_structure_of_another_layout_is_refused(said):
    assert [line.removeprefix("cannot confirm KVM's layout: ") for line in said("member")] == [
        "kvm_vmcb_info.ptr is vmcb * at 8, and the module expects vmcb * at 0",
        "kvm_vmcb_info.pa is u64 at 0, and the module expects u64 at 8",
    ]


def test_a_kvm_without_btf_is_refused(said):
    assert said("no_btf") == ["cannot confirm KVM's layout: there is no BTF in /sys/kernel/btf/kvm"]


@pytest.mark.long
@pytest.mark.parametrize("cpu", ["amd", "intel"])
def test_the_kernel_of_debian_13_passes_the_self_test(tmp_path, cpu):
    done = in_emulated_lab("uname -r; backwalk doctor", tmp_path, "--kernel", "trixie", cpu=cpu)
    assert "deb13" in output_on_success(done)
    assert PASSED in done.stdout


@pytest.mark.long
def test_the_newest_kernel_boots_and_is_refused_for_its_exports(tmp_path):
    linux, cause = lab_kernel("newest"), "keeps KVM's exports for KVM's own modules"
    assert "module:kvm-amd" in (linux.headers / "Module.symvers").read_text()
    done = in_emulated_lab("true", tmp_path, "--kernel", "newest")
    assert (done.returncode, cause in done.stderr) == (2, True)
    script = "uname -r; ls /dev/kvm"
    done = in_emulated_lab(script, tmp_path, "--kernel", "newest", "--no-module")
    assert output_on_success(done).split() == [linux.release, "/dev/kvm"]

    source = copy_of_source(tmp_path)
    assert cause in kbuild(source, linux).stderr
    output_on_success(kbuild(source, linux, "BACKWALK_STUB=1"))
