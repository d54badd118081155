"""Flash chips: their commands, what they keep, and the firmware that is refused."""

import subprocess
from pathlib import Path

import pytest

import backwalk as api
from backwalk.errors import ArgumentError
from backwalk.host.installed import ENGINE, FIRMWARE
from backwalk.recorder.arguments import plan
from rig.command import PATIENCE, backwalk
from rig.flash import (
    STORE,
    STORE_SIZE,
    check_flash_run,
    expected_console,
    flash_files,
    flash_machine,
)
from rig.kernels import MACHINE

OVMF = Path("/usr/share/OVMF")
SMM_BUILD = OVMF / "OVMF_CODE_4M.secboot.fd"


def record(path, machine, *options):
    done = backwalk("record", "-o", path, "--timeout", 200, *options, "--", *machine)
    assert done.returncode == 1, done.stdout + done.stderr
    return path


def by_nodes(code, store):
    """As libvirt writes it."""
    return [
        *("-blockdev", f"driver=file,filename={code},node-name=c0,read-only=on"),
        *("-blockdev", "driver=raw,file=c0,node-name=c,read-only=on"),
        *("-drive", f"if=none,id=v,format=raw,file={store}"),
        *("-machine", "q35,pflash0=c,pflash1=v", "-vga", "none", *MACHINE),
    ]


def test_commands_replay_and_the_store_lasts_to_the_next_boot(tmp_path):
    code, store = flash_files(tmp_path)
    check_flash_run(record(tmp_path / "first.db", flash_machine(code, store)), store)
    check_flash_run(record(tmp_path / "second.db", by_nodes(code, store)), store, boots=2)


def test_the_expected_console_is_that_of_plain_qemu(tmp_path):
    command = [ENGINE, *flash_machine(*flash_files(tmp_path)), "-L", FIRMWARE]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE, check=False
    )
    # Plain QEMU goes on running the old translation of code that was programmed again.
    assert done.stdout.decode() == expected_console(1).replace("11 22", "11 11")


def test_every_route_reaches_the_same_flash(tmp_path):
    code, store = flash_files(tmp_path)
    machine = [*flash_machine(code, store), "-snapshot"]
    path = record(tmp_path / "run.db", machine, "--checkpoint-steps", 1009)
    assert store.read_bytes() == bytes(STORE_SIZE)
    with api.open(path) as recording, recording.replay() as one, recording.replay() as other:
        states = []
        while one.time < 400:
            states.append((one.digest(), one.read(STORE, STORE_SIZE)))
            one.step()
        for time in reversed(range(400)):
            other.seek(time)
            assert (other.digest(), other.read(STORE, STORE_SIZE)) == states[time]


@pytest.mark.parametrize(
    "machine",
    [
        ["-pflash", SMM_BUILD],
        ["-bios", OVMF / "OVMF_CODE.secboot.fd"],
        ["-drive", f"if=pflash,format=raw,readonly=on,file={SMM_BUILD}"],
        by_nodes(SMM_BUILD, "vars.fd"),
        ["-pflash", "x", "-global", "driver=cfi.pflash01,property=secure,value=on"],
    ],
    ids=["pflash", "bios", "drive", "nodes", "secure"],
)
def test_a_firmware_that_needs_smm_is_refused(machine):
    with pytest.raises(ArgumentError, match=r"needs SMM.*OVMF_CODE_4M\.fd"):
        plan([*map(str, machine)])


def test_a_recording_never_replaces_its_flash(tmp_path):
    code, _ = flash_files(tmp_path)
    done = backwalk("record", "--force", "-o", code, "--", "-pflash", code, *MACHINE)
    assert "the guest boots from it" in done.stderr
