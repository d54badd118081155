"""The machines that people run. Data flows through each device, and the replay needs none."""

import shutil
import socket

import pytest

import backwalk as api
from rig import debian_guests
from rig.command import BACKWALK, backwalk, output_of, read_until, running
from rig.debian_guests import grub_image, initrd, kernel, quick_image, unpacked
from rig.devices import BLOCK, Devices
from rig.kernels import SOURCES
from rig.kvm import record_line
from rig.lab import lab_output

CONSOLE = ["-display", "none", "-serial", "stdio"]
LINE = "console=ttyS0 quiet panic=-1 cryptomgr.notests"
GIB = 1 << 30


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


@pytest.fixture
def devices(tmp_path):
    return Devices(tmp_path / "devices")


def direct_boot(linux, devices, parameters=""):
    image = quick_image(linux, devices.folder / "linux")
    files = ["-kernel", image, "-initrd", initrd(linux, devices.folder / "initrd")]
    line = f"{LINE} disks={devices.disks} {parameters}"
    return ["-m", 256, *files, "-append", line, "-no-reboot", *CONSOLE, *devices.arguments]


def record(path, *machine, options=(), timeout=280):
    done = backwalk("record", "-o", path, "--timeout", timeout, *options, "--", *machine)
    assert done.returncode == 0, done.stdout + done.stderr


def console_without(folder, path):
    """Delete all that the guest had, verify the recording, and return what the guest printed."""
    shutil.rmtree(folder)
    assert output_of("verify", path).startswith("ok")
    with api.open(path) as recording:
        return recording.console().decode(errors="replace")


def test_the_pc_board(path, devices):
    raw = devices.disk("ide", "ide-hd")
    kept = devices.disk("virtio", "virtio-blk-pci", "qcow2", ",snapshot=on")
    devices.card("e1000", "e1000")
    devices.share()
    devices.randomness()
    before = kept.read_bytes()
    machine = direct_boot(kernel(), devices, "keyboard=1")
    machine += ["-chardev", f"socket,id=keys,path={devices.folder}/keys,server=on,wait=off"]
    command = [BACKWALK, "record", "-o", path, "--timeout", 280, "--", *machine, "-mon", "keys"]
    with running(*command) as process, socket.socket(socket.AF_UNIX) as monitor:
        read_until(process.stdout, "type now")
        monitor.connect(f"{devices.folder}/keys")
        monitor.sendall("".join(f"sendkey {key} 10\n" for key in [*"qzj", "ret"]).encode())
        assert process.wait() == 0
    assert raw.read_bytes()[BLOCK : 2 * BLOCK] == raw.read_bytes()[:BLOCK]
    assert kept.read_bytes() == before
    assert (devices.folder / "copy").read_bytes() == devices.data
    reports = devices.check_reports(console_without(devices.folder, path))
    assert bytes.fromhex(reports["random"])[:8] in devices.data
    assert (reports["typed"], reports["on_screen"]) == ("qzj", "1")


def add_q35_devices(devices):
    devices.disk("ahci", "ide-hd,bus=ide.1", "qcow2")
    devices.disk("nvme", "nvme,serial=1")
    devices.card("virtio-net-pci", "virtio_net")
    devices.card("e1000e", "e1000e")


@pytest.mark.long
def test_the_q35_board_with_5_gib(path, devices):
    add_q35_devices(devices)
    record(path, "-M", "q35", *direct_boot(kernel(), devices), "-m", "5G", "-snapshot")
    console = console_without(devices.folder, path)
    devices.check_reports(console)
    with api.open(path) as recording, recording.replay() as machine:
        # This board has its first 2 GiB below the PCI hole, and the rest from 4 GiB on.
        high = [e for e in recording.events("dma") if 2 * GIB <= e.address < 5 * GIB]
        found = set()
        for event in (event for event in high if event.size >= 4096):
            machine.seek(event.time + 1)
            found.add(machine.read_phys(event.address + 2 * GIB, 14))
        assert {b"test disk ahci", b"test disk nvme"} <= found


@pytest.mark.long
def test_linux_boots_twice_through_grub_in_one_recording(path, devices):
    add_q35_devices(devices)
    files = {"linux": kernel().image, "initrd": initrd(kernel(), devices.folder / "initrd")}
    commands = [f"linux /linux {LINE} disks=3 twice=/dev/nvme0n1", "initrd /initrd"]
    disk = grub_image(devices.folder / "grub", files, commands)
    drive = ["-drive", f"file={disk},format=raw"]
    record(path, "-M", "q35", "-m", 256, *drive, *CONSOLE, *devices.arguments)
    first, second = console_without(devices.folder, path).split("GRUB is here")[1:]
    devices.check_reports(first)
    devices.check_reports(second)


@pytest.mark.parametrize("medium", ["-M pc -cdrom", "-M q35 -hda"])
def test_memtest_boots_through_grub(path, devices, medium):
    package = unpacked("memtest", lambda _archive: ["memtest86+"])
    files = {"memtest": package / "boot" / "memtest86+x64.bin"}
    cd = grub_image(devices.folder / "cd", files, ["linux /memtest console=ttyS0 nopause nobench"])
    command = [BACKWALK, "record", "-o", path, "--timeout", 280, "--", *medium.split(), cd]
    with running(*command, "-m", 32, "-nic", "none", *CONSOLE) as process:
        read_until(process.stdout, "Moving inversions")
        process.terminate()
        process.communicate()
        assert process.returncode == 0
    assert "Memtest86+" in console_without(devices.folder, path)


def test_a_recording_that_starts_in_a_running_kernel(path, devices, monkeypatch):
    # The first checkpoint then outgrows the cache.
    monkeypatch.setenv("BACKWALK_CACHE_MB", "192")
    devices.disk("first", "virtio-blk-pci")
    machine = direct_boot(kernel(), devices)
    record(path, *machine, "-nic", "none", options=["--from-console", "read_first="])
    console = console_without(devices.folder, path)
    assert console.startswith(devices.expected["read_first"])
    devices.check_reports(f"read_first={console}")
    with api.open(path) as recording, recording.replay() as machine:
        entry = next(recording.events("mmu"))
        change = recording.entry_history(entry.address, entry.time)[0]
        assert (change.time, change.by) == (entry.time, "mmu")
        assert machine.regs.cr0 >> 31


@pytest.mark.long
@pytest.mark.parametrize(("series", "flavour"), [("6.12", "amd64"), ("6.1", "686-pae")])
def test_other_kernels(path, devices, series, flavour):
    devices.disk("ide", "ide-hd")
    devices.disk("virtio", "virtio-blk-pci")
    devices.card("virtio-net-pci", "virtio_net")
    program = "qemu-system-i386" if "686" in flavour else "qemu-system-x86_64"
    record(path, program, *direct_boot(kernel(series, flavour), devices))
    devices.check_reports(console_without(devices.folder, path))
    output_of("index", path)
    output_of("stale", path, "--check")


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_systemd_boots_from_a_disk(path, devices):
    linux, disk = kernel("6.1", "cloud-amd64"), debian_guests.root_disk(devices.folder / "root")
    switch = initrd(linux, devices.folder / "initrd", init=SOURCES / "devices" / "switch-root.sh")
    line = "console=ttyS0 panic=-1"
    machine = ["-m", 512, "-kernel", linux.image, "-initrd", switch, "-append", line]
    machine += ["-drive", f"file={disk},format=raw,if=virtio", "-nic", "user,restrict=on"]
    record(path, *machine, "-no-reboot", *CONSOLE)
    console = console_without(devices.folder, path)
    assert "Debian GNU/Linux" in console
    assert "Multi-User System" in console
    assert "Reached target basic.target" not in console  # a colour begins within it
    assert "Reached target basic.target - Basic System" in output_of("console", path)
    assert "reboot: Power down" in console


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_disk_and_a_network_under_kvm_from_a_text_on(devices, tmp_path):
    devices.disk("virtio", "virtio-blk-pci", "qcow2")
    devices.disk("nvme", "nvme,serial=1")
    devices.card("virtio-net-pci", "virtio_net")
    machine = direct_boot(kernel("6.1", "cloud-amd64"), devices, "no_timer_check")
    options = ["--no-follow", "--from-console", "drivers are loaded"]
    lab_output(record_line("run", machine, *options, status=0), tmp_path, timeout=1500)
    devices.check_reports(console_without(devices.folder, tmp_path / "run.db"))
    with api.open(tmp_path / "run.db") as recording:
        assert recording.info()["patched_bytes"] == 0
        assert recording.console().startswith(b"\r\n")
