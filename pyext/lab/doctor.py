"""What this host can do, and the command that mends each lack. It changes nothing."""

import os
import re
import shlex
import shutil
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ..host.distribution import install_command
from ..host.installed import ENGINE, KVM_DEVICE, MODULE_DEVICE, MODULE_SOURCE
from . import module, self_test
from .install import find_program, headers_of

# By the CPU's flag: KVM's module for it, and that module's parameter for nested paging.
_VENDORS = {"svm": ("kvm_amd", "npt"), "vmx": ("kvm_intel", "ept")}
_LAB_PROGRAMS = ("make", "gcc-12")
_SECURE_BOOT = Path("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str
    # A shell command. Only a lack has one.
    mend: str | None = None


@dataclass(frozen=True)
class Ability:
    name: str
    findings: list[Finding]

    @property
    def available(self) -> bool:
        return not any(finding.mend for finding in self.findings)


def _text(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _engine() -> Finding:
    reinstall = "pip install --force-reinstall /path/to/backwalk"
    try:
        done = subprocess.run([ENGINE, "--version"], capture_output=True, text=True, check=False)
    except OSError as error:
        return Finding("engine", f"{ENGINE}: {error.strerror}", reinstall)
    if version := re.search(r"version (\S+)", done.stdout):
        return Finding("engine", f"QEMU {version[1]}")
    if library := re.search(r"shared libraries: ([^:]+)", done.stderr):
        # The build names the package that has it.
        return Finding("engine", f"cannot load {library[1]}", reinstall)
    return Finding("engine", f"does not start: {done.stderr.strip()}", reinstall)


def _program(name: str) -> Finding:
    if path := find_program(name):
        return Finding(name, path)
    return Finding(name, "not installed", install_command([name]))


def _lab() -> list[Finding]:
    if shutil.which("apt-get") and shutil.which("dpkg-deb"):
        return [Finding("apt", "installed"), *map(_program, _LAB_PROGRAMS)]
    state = "not installed; the lab unpacks Debian's packages, so run it on Debian"
    return [Finding("apt", state, "podman run --rm -it debian:12")]


def _obstacle(release: str) -> str:
    headers = headers_of(release)
    if (headers / "Makefile").exists():
        return module.obstacle(MODULE_SOURCE, headers)
    if [int(number) for number in re.findall(r"\d+", release)[:2]] >= [6, 18]:
        return "Linux 6.18 and later keep KVM's exports for KVM's own modules"
    return ""


def _kernel(release: str) -> Finding:
    """A loaded module has checked the kernel itself."""
    cause = "" if MODULE_DEVICE.exists() else _obstacle(release)
    if not cause and not Path("/sys/kernel/btf/vmlinux").exists():
        cause = "this kernel has no BTF, so the module cannot confirm KVM's layout"
    if not cause:
        return Finding("kernel", release)
    return Finding(
        "kernel",
        f"{release}; {cause}; boot another, such as that of Debian 12 or 13",
        install_command(["linux-image-amd64"]),
    )


def _access(device: Path) -> Finding:
    if os.access(device, os.R_OK | os.W_OK):
        return Finding(str(device), "usable")
    if device.stat().st_mode & stat.S_IWGRP:
        state = "closed to you; join its group, and log in again"
        return Finding(str(device), state, f'sudo usermod -aG "$(stat -c %G {device})" "$USER"')
    mend = f"sudo chgrp kvm {device} && sudo chmod 660 {device}"
    if device == MODULE_DEVICE:
        rule = shlex.quote(str(MODULE_SOURCE / "60-backwalk.rules"))
        mend = f"sudo cp {rule} /etc/udev/rules.d && {mend}"
    return Finding(str(device), "closed to all but root", mend)


def _nested_paging(vendor: str, parameter: str) -> Finding:
    if _text(f"/sys/module/{vendor}/parameters/{parameter}") in ("Y", "1"):
        return Finding("nested paging", "on")
    return Finding(
        "nested paging",
        "off; stop all VMs before you turn it on",
        "sudo rm -f /etc/modprobe.d/backwalk.conf"
        f" && sudo rmmod {vendor} && sudo modprobe {vendor} {parameter}=1",
    )


def _kvm() -> list[Finding]:
    flag = re.search(rf"^flags\b.* ({'|'.join(_VENDORS)})\b", _text("/proc/cpuinfo"), re.MULTILINE)
    if not flag:
        state = "no AMD-V or VT-x; turn it on in the firmware or the hypervisor, or use the lab"
        return [Finding("CPU", state, "backwalk lab -- backwalk doctor")]
    vendor, parameter = _VENDORS[flag[1]]
    cpu = Finding("CPU", "AMD-V" if flag[1] == "svm" else "VT-x")
    if not Path("/sys/module", vendor).exists():
        load = f"sudo modprobe {vendor}"
        return [cpu, Finding(str(KVM_DEVICE), f"missing, since {vendor} is not loaded", load)]
    if KVM_DEVICE.exists():
        device = _access(KVM_DEVICE)
    else:
        device = Finding(str(KVM_DEVICE), "missing", f"sudo mknod -m 660 {KVM_DEVICE} c 10 232")
    return [cpu, device, _nested_paging(vendor, parameter)]


def _headers(release: str) -> Finding:
    folder = headers_of(release)
    if (folder / "Makefile").exists():
        return Finding("headers", str(folder))
    return Finding("headers", "not installed", install_command([f"linux-headers-{release}"]))


def _secure_boot() -> Finding:
    # Four bytes of attributes come before the value.
    if not _text(_SECURE_BOOT).endswith("\1"):
        return Finding("Secure Boot", "off")
    return Finding(
        "Secure Boot",
        "on; once the module is built, enrol the key that DKMS signs with, and reboot",
        "sudo mokutil --import /var/lib/dkms/mok.pub",
    )


def _module(release: str) -> list[Finding]:
    """Headers and Secure Boot matter only until the module is loaded."""
    if MODULE_DEVICE.exists():
        version = _text("/sys/module/backwalk/version")
        return [Finding("module", f"version {version} is loaded"), _access(MODULE_DEVICE)]
    load = "sudo modprobe backwalk"
    if re.search(r"(^|/)backwalk\.ko", _text(f"/lib/modules/{release}/modules.dep"), re.MULTILINE):
        return [Finding("module", "installed, but not loaded", load), _secure_boot()]
    missing = Finding("module", "not installed", "backwalk install-module")
    return [_headers(release), _program("dkms"), missing, _secure_boot()]


def _self_test() -> Finding:
    if failure := self_test.failure():
        return Finding("self-test", failure, "sudo dmesg | grep backwalk")
    return Finding("self-test", "a small VM was recorded, and it replays")


def examine(*, with_self_test: bool) -> list[Ability]:
    release = os.uname().release
    kvm = Ability("record under KVM", [*_kvm(), _kernel(release), *_module(release)])
    if with_self_test and kvm.available:
        kvm.findings.append(_self_test())
    return [
        Ability("record in software, and replay", [_engine()]),
        Ability("debug in gdb", [_program("gdb")]),
        kvm,
        Ability("run the lab", _lab()),
    ]
