"""`backwalk doctor`, on this machine, and on a lab's host broken in one way after another."""

import os
import re
import shutil
from pathlib import Path

import pytest

from rig.command import backwalk
from rig.kmod import copy_what_is_checked, lab_kernel
from rig.lab import in_emulated_lab, output_on_success

# One Python runs every examination: to start one takes seconds in the lab.
EXAMINER = """
import subprocess, sys
from click.testing import CliRunner
from backwalk.cli import backwalk

def examine(name, first="", options=("--no-self-test",)):
    subprocess.run(["sh", "-ec", 'sudo() { "$@"; }\\n' + first], check=True, stdout=sys.stderr)
    report = CliRunner().invoke(backwalk, ["doctor", *options], catch_exceptions=False).output
    open(name, "w").write(report)
    return report

def mend(report, subject):
    return report.partition(f"lack  {subject}: ")[2].splitlines()[1].strip().removeprefix("$ ")

examine("healthy", options=())
examine("no_ftrace", "sysctl -w kernel.ftrace_enabled=0", options=())
examine("no_btf", "sysctl -w kernel.ftrace_enabled=1; mount -t tmpfs none /sys/kernel/btf")
report = examine("no_kvm", "umount /sys/kernel/btf; rmmod backwalk kvm_amd kvm")
examine("kvm_mended", mend(report, "/dev/kvm"))
report = examine("nested", "rmmod kvm_amd; modprobe kvm_amd npt=0; insmod /lab/backwalk.ko")
examine("nested_mended", "mkdir /etc/modprobe.d; " + mend(report, "nested paging"))
examine("secure_boot", '''
    rmmod backwalk
    mount -t tmpfs firmware /sys/firmware
    mkdir -p /sys/firmware/efi/efivars /lib/modules/$(uname -r)/build
    cp -r headers/* /lib/modules/$(uname -r)/build
    cd /sys/firmware/efi/efivars
    printf '\\\\6\\\\0\\\\0\\\\0\\\\1' >SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c
''')
examine("exports", '''
    umount /sys/firmware
    sed -i '/vcpu_load/s/$/module:kvm-amd,kvm-intel/' /lib/modules/*/build/Module.symvers
''')
report = examine("unloaded", '''
    cp headers/Module.symvers /lib/modules/*/build
    cd /lib/modules/$(uname -r)
    cp /lab/backwalk.ko .
    echo backwalk.ko: kvm.ko irqbypass.ko >>modules.dep
''')
examine("module_mended", mend(report, "module"))
"""


def lacks(report):
    """Each lack's subject, and the command that mends it."""
    return dict(re.findall(r"^  lack  (.+?): .*\n +\$ (.*)", report, re.MULTILINE))


def kvm_lacks(report):
    section = re.search(r"^record under KVM: (yes|no)\n((?: .*\n)*)", report, re.MULTILINE)
    found = lacks(section[2])
    assert section[1] == ("no" if found else "yes")
    return found


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doctor")
    (folder / "examiner.py").write_text(EXAMINER)
    copy_what_is_checked(lab_kernel("6.1"), folder / "headers")
    done = in_emulated_lab(
        "python3 examiner.py; chgrp nogroup /dev/kvm; chmod 660 /dev/kvm; chmod 600 /dev/backwalk\n"
        "echo user:x:1000:1000::/:/bin/sh >>/etc/passwd\n"
        "su user -c '/lab/python/bin/backwalk doctor' >unprivileged",
        folder,
        timeout=400,
    )
    output_on_success(done)
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_this_machine_can_record_in_software_and_run_the_lab(tmp_path):
    done = backwalk("doctor", cwd=tmp_path, env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, "")
    for ability in ("record in software, and replay", "debug in gdb", "run the lab"):
        assert f"{ability}: yes" in done.stdout
    capable = re.search(r"\b(svm|vmx)\b", Path("/proc/cpuinfo").read_text())
    assert ("CPU" in kvm_lacks(done.stdout)) == (not capable)
    assert not list(tmp_path.iterdir())


def test_missing_programs_are_named_with_their_packages(tmp_path):
    for name in ("apt-get", "dpkg-deb", "make"):
        (tmp_path / name).symlink_to(shutil.which(name))
    report = backwalk("doctor", env={"PATH": str(tmp_path)}).stdout
    assert "debug in gdb: no" in report
    assert "run the lab: no" in report
    assert lacks(report)["gdb"] == "sudo apt-get install gdb"
    assert lacks(report)["gcc-12"] == "sudo apt-get install gcc-12"
    assert "make" not in lacks(report)


def test_the_labs_host_can_record_under_kvm(reports):
    assert kvm_lacks(reports["healthy"]) == {}
    assert "ok    self-test: a small VM was recorded, and it replays" in reports["healthy"]


def test_the_self_test_finds_what_no_other_check_does(reports):
    assert kvm_lacks(reports["no_ftrace"]).keys() == {"self-test"}
    assert "self-test: recording a small VM failed: " in reports["no_ftrace"]


@pytest.mark.parametrize(
    ("host", "cause"), [("no_btf", "has no BTF"), ("exports", "keeps KVM's exports")]
)
def test_a_kernel_that_rules_the_module_out_is_a_lack(reports, host, cause):
    assert re.search(f"lack  kernel: .*{cause}", reports[host])


def test_a_missing_dev_kvm_is_mended_by_the_command_given(reports):
    assert kvm_lacks(reports["no_kvm"])["/dev/kvm"] == "sudo modprobe kvm_amd"
    assert kvm_lacks(reports["kvm_mended"]).keys() == {"headers", "dkms", "module"}


def test_nested_paging_is_mended_by_the_command_given(reports):
    assert kvm_lacks(reports["nested"]).keys() == {"nested paging"}
    assert kvm_lacks(reports["nested_mended"]) == {}


def test_a_missing_module_needs_headers_and_one_command(reports):
    found = kvm_lacks(reports["kvm_mended"])
    assert re.fullmatch(r"sudo apt-get install linux-headers-6\.1\.\S+", found["headers"])
    assert found["module"] == "backwalk install-module"


def test_an_unloaded_module_is_mended_by_the_command_given(reports):
    assert kvm_lacks(reports["unloaded"]) == {"module": "sudo modprobe backwalk"}
    assert kvm_lacks(reports["module_mended"]) == {}


def test_secure_boot_needs_a_key_enrolled(reports):
    found = kvm_lacks(reports["secure_boot"])
    assert found.keys() == {"dkms", "module", "Secure Boot"}
    assert "mokutil --import" in found["Secure Boot"]


def test_devices_that_the_user_cannot_open_are_lacks(reports):
    found = kvm_lacks(reports["unprivileged"])
    assert found.keys() == {"/dev/kvm", "/dev/backwalk"}
    assert "usermod -aG" in found["/dev/kvm"]
    assert "/recorder-kmod/60-backwalk.rules /etc/udev/rules.d" in found["/dev/backwalk"]
