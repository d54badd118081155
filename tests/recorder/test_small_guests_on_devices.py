"""Quick checks of devices and boards, with SeaBIOS or a small kernel as the driver."""

import shutil

import pytest

import backwalk as api
from rig.command import output_of
from rig.driven import MIB, Driven
from rig.kernels import compiled, firmware_machine
from rig.kvm import record_line
from rig.lab import lab_output

CONSOLE = "-m 16 -nodefaults -display none -serial stdio -no-reboot".split()
TEXT = "the second sector"
DISKS = [
    "-device virtio-scsi-pci -device scsi-hd",
    "-device qemu-xhci -device usb-storage",
    "-M microvm,rtc=on -device virtio-blk-device",
    "-M isapc -device ide-hd",
]


def test_all_that_the_cirrus_blitter_draws_is_logged(tmp_path):
    machine = ["-kernel", compiled("blits", 2, tmp_path), *CONSOLE, "-device", "cirrus-vga"]
    with Driven(tmp_path, *machine) as guest:
        guest.wait_for("drawn")
        video = guest.bar(0x1013, 0xB8, 0), 4 * MIB
        drawn = guest.memory(*video)
        assert drawn[:7] == b"\x77" * 3 + b"\x55" * 4
        assert sum(any(drawn[at : at + 4096]) for at in range(0, len(drawn), 4096)) > 200
        guest.finish(16 * MIB, video)


@pytest.fixture(scope="module")
def sector(tmp_path_factory):
    _, image, *_ = firmware_machine(tmp_path_factory.mktemp("sector"), "sector.S")
    return image


def booting_from(image, devices):
    drive = f"file={image},format=raw,if=none,id=d"
    return [*CONSOLE, "-drive", drive, *f"{devices},drive=d".split()]


@pytest.mark.parametrize(
    "devices",
    [
        *DISKS,
        pytest.param("-device usb-ehci -device usb-storage", marks=pytest.mark.long),
        pytest.param("-usb -device usb-storage", marks=pytest.mark.long),
    ],
)
def test_seabios_reads_a_disk(sector, tmp_path, devices):
    path, machine = tmp_path / "run.db", booting_from(sector, devices)
    assert f"go{TEXT}" in output_of("record", "-o", path, "--timeout", 200, "--", *machine)
    assert output_of("verify", path).startswith("ok")


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_seabios_reads_the_disks_under_kvm(sector, tmp_path):
    image = shutil.copy(sector, tmp_path)
    lines = [
        record_line(number, booting_from(image, devices), "--no-follow", status=0)
        for number, devices in enumerate(DISKS)
    ]
    lab_output("\n".join(lines), tmp_path, timeout=1500)
    for number in range(len(DISKS)):
        assert output_of("verify", tmp_path / f"{number}.db").startswith("ok")
        with api.open(tmp_path / f"{number}.db") as recording:
            assert f"go{TEXT}".encode() in recording.console()
            assert recording.info()["patched_bytes"] == 0


def test_a_watchdog_that_powers_off_leaves_a_whole_recording(tmp_path):
    path, kernel = tmp_path / "run.db", compiled("dozer", 4, tmp_path)
    machine = ["-kernel", kernel, "-cpu", "max", *CONSOLE, "-no-shutdown"]
    with Driven(tmp_path, *machine, "-watchdog", "ib700", "-watchdog-action", "poweroff") as guest:
        guest.wait_for("go")
        guest.qmp.human("o /b 0x443 15")  # its shortest timeout
        assert guest.qmp.await_event("WATCHDOG") == {"action": "poweroff"}
        assert guest.process.wait() == 0
    assert output_of("verify", path).startswith("ok")
    with api.open(path) as recording:
        assert (recording.console(), recording.info()["ended_by"]) == (b"go", "power-off")
