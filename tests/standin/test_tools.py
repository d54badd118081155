"""The real libvirt and the real virtme-ng, with `backwalk-qemu` in QEMU's place."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import backwalk
from rig import debian_guests
from rig.command import output_of, wait_until
from rig.standin import StandIn, built_course, libvirt

pytestmark = pytest.mark.long

DOMAIN = """
<domain type='{type}' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>{name}</name>
  <memory unit='MiB'>256</memory>
  <vcpu>2</vcpu>
  <os><type arch='x86_64' machine='{board}'>hvm</type>{boot}</os>
  <features><acpi/><apic/></features>
  <on_reboot>destroy</on_reboot>
  {more}
  <devices>
    <emulator>{emulator}</emulator>
    <serial type='file'><source path='{console}'/></serial>
    {devices}
  </devices>
</domain>
"""
DISK = """
<disk type='file'>
  <driver name='qemu' type='raw'/><source file='{}'/><target dev='{}' bus='{}'/>
</disk>
"""
# What virt-install gives a Linux guest, apart from the network.
USUAL = """
<clock offset='utc'>
  <timer name='rtc' tickpolicy='catchup'/>
  <timer name='pit' tickpolicy='delay'/>
  <timer name='hpet' present='no'/>
</clock>
<pm><suspend-to-mem enabled='no'/><suspend-to-disk enabled='no'/></pm>
<cpu mode='host-passthrough' check='none' migratable='on'/>
"""
USUAL_DEVICES = """
<controller type='usb' model='qemu-xhci' ports='15'/>
<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
<input type='tablet' bus='usb'/>
<video><model type='vga'/></video>
<memballoon model='virtio'/>
<rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
"""


@pytest.fixture(scope="module")
def host():
    """A short path, since the sockets lie below it."""
    with tempfile.TemporaryDirectory() as name:
        home, stand_in = Path(name), StandIn(Path(name))
        with libvirt(stand_in, home) as virsh:
            yield home, stand_in, virsh


def create(host, name, **fields):
    home, stand_in, virsh = host
    console, emulator = home / f"{name}.txt", stand_in.links / "qemu-system-x86_64"
    (home / "domain.xml").write_text(
        DOMAIN.format(name=name, console=console, emulator=emulator, **fields)
    )
    virsh("create", home / "domain.xml")
    return console


def facts_of(path):
    return json.loads(output_of("info", path, "--json"))


def test_libvirt_pauses_resumes_and_destroys_a_recorded_domain(host, tmp_path):
    home, _stand_in, virsh = host
    disk = DISK.format(built_course(tmp_path) / "os.img", "hda", "ide")
    console = create(host, "course", type="qemu", board="pc", boot="", more="", devices=disk)
    wait_until(lambda: "press a key" in console.read_text())
    virsh("suspend", "course")
    assert virsh("domstate", "course") == "paused"
    virsh("resume", "course")
    assert virsh("domstate", "course") == "running"
    virsh("destroy", "course")

    # libvirt passes hardly any variable on, so this is the default folder.
    [path] = home.rglob("backwalk/recordings/*")
    assert str(path) in (home / "cache/libvirt/qemu/log/course.log").read_text()
    assert facts_of(path)["ended_by"] == "signal"
    assert output_of("verify", path).startswith("ok")
    assert output_of("console", path) == console.read_text()


def test_libvirt_runs_linux_in_a_kvm_domain_until_it_ends(host, debian, tmp_path):
    _home, _stand_in, virsh = host
    path, image = tmp_path / "linux.db", tmp_path / "disk.img"
    image.write_bytes(bytes(1 << 20))
    setting = f"<qemu:env name='BACKWALK_OUTPUT' value='{path}'/>"
    console = create(
        host,
        "linux",
        type="kvm",
        board="q35",
        boot=f"<kernel>{debian}/bzImage</kernel><initrd>{debian}/initrd.cpio</initrd>"
        "<cmdline>console=ttyS0 panic=-1</cmdline>",
        more=f"{USUAL}<qemu:commandline>{setting}</qemu:commandline>",
        devices=DISK.format(image, "vda", "virtio") + USUAL_DEVICES,
    )
    wait_until(lambda: not virsh("list", "--name"))

    assert "Kernel panic" in console.read_text()
    assert facts_of(path)["complete"]
    assert output_of("verify", path).startswith("ok")
    with backwalk.open(path) as recording:
        assert recording.console() == console.read_bytes()


# All that virtme-ng needs of udev. The real one takes minutes in a guest on a busy host.
UDEVD = """#!/bin/sh
mkdir -p /dev/virtio-ports
for port in /sys/class/virtio-ports/*; do
    ln -s "/dev/${port##*/}" "/dev/virtio-ports/$(cat "$port/name")"
done
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A root file system with busybox, and with Debian's kernel and its modules."""
    linux, root = debian_guests.kernel(), tmp_path_factory.mktemp("root")
    for folder in "bin boot dev etc home opt proc root run srv sys tmp usr var lib/systemd".split():
        (root / folder).mkdir(parents=True)
    modules = root / "lib" / "modules" / linux.release
    shutil.copytree(linux.unpacked / modules.relative_to(root), modules, copy_function=os.symlink)
    subprocess.run(["/sbin/depmod", "-b", root, linux.release], check=True)
    busybox = shutil.copy(linux.unpacked / "bin" / "busybox", root / "bin")
    for name in {*subprocess.check_output([busybox, "--list"], text=True).split()} - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")
    (root / "etc" / "fstab").touch()
    (root / "etc" / "passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "lib/systemd/systemd-udevd").write_text(UDEVD)
    (root / "lib/systemd/systemd-udevd").chmod(0o755)
    debian_guests.quick_image(linux, root / "boot" / linux.image.name)
    return root


SCRIPT = "echo out $((6 * 7)); echo err $(nproc) >&2; exit 3"
# virtme-ng writes another line on a host whose /dev/kvm it can open.
WITH_KVM = "from virtme.commands import run; run.can_use_kvm = bool; raise SystemExit(run.main())"


@pytest.mark.parametrize("has_kvm", [False, True], ids=["software", "kvm"])
def test_virtme_ng_runs_a_script_and_passes_its_results_on(stand_in, root, tmp_path, has_kvm):
    [image] = (root / "boot").iterdir()
    command = ["vng", "--run", image, "--disable-kvm", "--exec", SCRIPT]
    if has_kvm:
        command = [
            sys.executable,
            "-c",
            WITH_KVM,
            "--mods=auto",
            "--kimg",
            image,
            "--script-sh",
            SCRIPT,
        ]
    machine = ["--force-9p", "--root", root, "--cpus", "2", "--memory", "512M"]
    done = stand_in.run(*command, *machine, settings={"HOME": str(tmp_path)}, cwd=tmp_path)

    assert (done.returncode, done.stdout) == (3, "out 42\n"), done.stderr
    assert "err 2" in done.stderr.splitlines()
    assert ("recording in software" in done.stderr) == has_kvm
    facts = facts_of(stand_in.verified())
    assert facts["cpus"] == 2
    assert ("accel=kvm:tcg" in facts["arguments"]) == has_kvm
