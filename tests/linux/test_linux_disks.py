"""Drives under Linux's own drivers, against what the guest read back, e2fsck and debugfs."""

import random
import re
import shutil
import subprocess
import zlib

import pytest

import backwalk as api
from rig.command import backwalk, output_of
from rig.debian_guests import initrd, kernel, quick_image
from rig.kernels import SOURCES
from rig.kvm import record_line
from rig.lab import lab_output
from rig.scribbler import as_raw, qemu_img

pytestmark = [pytest.mark.long, pytest.mark.timeout(2400)]

SMUDGED = 256 << 10
FILES = 20
DRIVERS = "virtio_pci virtio_blk virtio_scsi ata_piix ahci sd_mod nvme floppy xhci-pci usb-storage"
# The device, the image's format, and its settings.
DRIVES = {
    "virtio": ("virtio-blk-pci", "qcow2", ",discard=unmap"),
    "old": ("virtio-blk-pci", "qcow2-v2", ",discard=unmap"),
    "snapshot": ("virtio-blk-pci", "raw", ",snapshot=on,discard=unmap"),
    "dma": ("ide-hd,bus=ide.0", "raw", ",discard=unmap"),
    "pio": ("ide-hd,bus=ide.1", "qcow2", ""),
    "ahci": ("ide-hd,bus=ahci.0", "qcow2", ",discard=unmap,detect-zeroes=unmap"),
    "nvme": ("nvme,serial=1", "raw", ",discard=unmap"),
    "scsi": ("scsi-hd", "qcow2", ",discard=unmap"),
    "usb": ("usb-storage", "raw", ""),
    "floppy": ("floppy,unit=0", "raw", ""),
}
CONTROLLERS = "-device ahci,id=ahci -device virtio-scsi-pci -device qemu-xhci".split()


def linux_machine(linux, folder, drivers, parameters):
    program = folder / "smudge"
    subprocess.run(["cc", "-O1", "-static", SOURCES / "disks/smudge.c", "-o", program], check=True)
    ramdisk = initrd(
        linux, folder / "initrd", drivers.split(), SOURCES / "disks/init.sh", [program]
    )
    files = ["-kernel", quick_image(linux, folder / "linux"), "-initrd", ramdisk]
    line = f"console=ttyS0 quiet panic=-1 cryptomgr.notests no_timer_check {parameters}"
    return ["-m", 256, *files, "-append", line, "-no-reboot", "-nodefaults", "-serial", "stdio"]


def record(path, machine, *options):
    done = backwalk("record", "-o", path, "--timeout", 280, *options, "--", *machine)
    assert done.returncode == 0, done.stdout + done.stderr


def said(recording, pattern):
    """Each match on the console, after the time of its first byte."""
    times, text = recording.console_times(), recording.console().decode("latin-1")
    return [(times[one.start()], one[1]) for one in re.finditer(pattern, text)]


def add_drives(folder, names):
    """QEMU's arguments. NAME.before stays as NAME.image starts."""
    arguments = []
    for name in names:
        device, kind, settings = DRIVES[name]
        image, size = folder / f"{name}.image", 1440 << 10
        image.write_bytes(f"test disk {name}\n".encode() + random.Random(name).randbytes(size))
        with image.open("r+b") as file:
            file.truncate(size)
        if kind != "raw":
            backing = image.rename(folder / f"{name}.backing").name
            options = "cluster_size=4096" + ",compat=0.10" * kind.endswith("v2")
            qemu_img("create", "-fqcow2", "-o", options, "-Fraw", "-b", backing, image)
        shutil.copy(image, folder / f"{name}.before")
        drive = f"file={image},format={kind.partition('-')[0]},if=none,id={name}{settings}"
        arguments += ["-drive", drive, "-device", f"{device},drive={name}"]
    return arguments


def check_drives(folder, names):
    out = folder / "out"
    assert output_of("verify", folder / "run.db").startswith("ok")
    with api.open(folder / "run.db") as recording:
        files = [folder / f"{name}.image" for name in names]
        assert [drive.file for drive in recording.drives] == [*map(str, files)]
        for number, (name, image) in enumerate(zip(names, files, strict=True)):
            sums = said(recording, rf"\b{name}=(\w{{8}})")
            assert len({crc for _time, crc in sums}) == 4, recording.console()
            bases = [folder / f"{name}.before", image, None, image]
            for (time, crc), base in zip(sums, bases, strict=True):
                made = recording.write_disk(out, time, base, number, force=True)
                assert made.known[0].start == 0
                assert made.known[0].stop >= SMUDGED // 512
                assert f"{zlib.crc32(out.read_bytes()[:SMUDGED]):08x}" == crc, name
            recording.write_disk(out, 0, image, number, force=True)
            assert out.read_bytes() == as_raw(bases[0])
            if name != "snapshot":
                recording.write_disk(out, None, bases[0], number, force=True)
                assert out.read_bytes() == as_raw(image)


def share_in_log(recording, drive, kind):
    """How much of what the drive moved is in the events themselves."""
    events = [event for event in recording.events(kind) if event.drive == drive]
    return sum(event.size for event in events) / sum(event.length for event in events)


def test_every_kind_of_drive(tmp_path):
    machine = linux_machine(kernel(), tmp_path, DRIVERS, f"disks={len(DRIVES)}")
    record(tmp_path / "run.db", [*machine, *CONTROLLERS, *add_drives(tmp_path, DRIVES)])
    check_drives(tmp_path, DRIVES)
    with api.open(tmp_path / "run.db") as recording:
        for number, name in enumerate(DRIVES):
            shares = [share_in_log(recording, number, kind) for kind in ("disk-read", "disk-write")]
            print(name, shares)
            if name == "pio":
                assert min(shares) > 0.5
            elif name not in ("floppy", "old"):
                assert max(shares) < 0.1, name


def e2fs(program, *arguments):
    return subprocess.run([f"/sbin/{program}", *arguments], capture_output=True, check=False)


def check_crash(recording, out, time, base, synced):
    """Return whether the journal had something to replay."""
    recording.write_disk(out, time, base, force=True)
    was_dirty = b"needs_recovery" in e2fs("dumpe2fs", "-h", out).stdout
    assert e2fs("e2fsck", "-p", "-E", "journal_only", out).returncode in (0, 1)
    check = e2fs("e2fsck", "-fn", out)
    assert check.returncode == 0, (time, check.stdout)
    shutil.rmtree(files := out.with_name("files"), ignore_errors=True)
    files.mkdir()
    e2fs("debugfs", "-R", f"rdump / {files}", out)
    found = {int(path.name.removeprefix("file")): path for path in files.glob("file*")}
    # One more may have reached the disk, and not yet the console.
    due = sum(when <= time for when, _number in synced)
    assert sorted(found) in ([*range(1, due + 1)], [*range(1, due + 2)]), time
    for number, path in found.items():
        assert path.read_text().split() == [*map(str, range(number, number * 200 + 1))]
    return was_dirty


def file_system(folder):
    assert not e2fs("mkfs.ext4", "-b4096", folder / "before", "64M").returncode
    qemu_img("convert", "-Oqcow2", folder / "before", image := folder / "final")
    drive = f"file={image},format=qcow2,if=none,id=fs,discard=unmap"
    return ["-drive", drive, "-device", "virtio-blk-pci,drive=fs"]


def check_crashes(folder, count):
    rng, dirty = random.Random(5), 0
    with api.open(folder / "run.db") as recording:
        synced = said(recording, r"synced=(\d+)")
        assert len(synced) == FILES, recording.console()
        writes = [one.time + 1 for one in recording.events("disk-write") if one.drive == 0]
        anywhere = [rng.randrange(writes[0], recording.end) for _ in range(count // 2)]
        for index, time in enumerate([*anywhere, *rng.sample(writes, count // 2)]):
            base = folder / ("before", "final")[index % 2]
            dirty += check_crash(recording, folder / "out", time, base, synced)
    assert dirty > count // 2


def test_ext4_is_consistent_whenever_the_power_fails(tmp_path):
    drivers = "virtio_pci virtio_blk crc32c_generic ext4"
    machine = linux_machine(kernel(), tmp_path, drivers, f"files={FILES}")
    record(tmp_path / "run.db", [*machine, *file_system(tmp_path), "-smp", 2])
    check_crashes(tmp_path, 30)


def test_drives_under_kvm(tmp_path):
    names = ["nvme", "scsi"]
    drivers = "virtio_pci virtio_blk virtio_scsi sd_mod nvme"
    machine = linux_machine(kernel("6.1", "cloud-amd64"), tmp_path, drivers, "disks=2")
    machine += ["-device", "virtio-scsi-pci", *add_drives(tmp_path, names)]
    options = ["--no-follow", "--from-console", "drivers are loaded"]
    lab_output(record_line("run", machine, *options, status=0), tmp_path, timeout=2000)
    check_drives(tmp_path, names)
