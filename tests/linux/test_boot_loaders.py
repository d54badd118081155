"""Debian's GRUB for the BIOS and for UEFI, and Linux's EFI stub."""

import re
import shutil
import subprocess

import pytest

import backwalk
from rig import uefi
from rig.command import backwalk as run_backwalk
from rig.command import output_of
from rig.debian_guests import grub_image
from rig.debugger import backwalk_gdb, time_in, value_in
from rig.kernels import Run

pytestmark = pytest.mark.long


def test_gdb_walks_through_grubs_real_mode_and_back(tmp_path):
    """From its boot sector on, over the BIOS's calls, into 32-bit code."""
    disk, path = grub_image(tmp_path / "grub.img", {}, ["halt"]), tmp_path / "run.db"
    machine = ["-drive", f"file={disk},format=raw", "-m", 64, "-nic", "none", "-nographic"]
    assert run_backwalk("record", "-o", path, "--timeout", 280, "--", *machine).returncode == 0
    count = 150
    until_protected = "python while gdb.parse_and_eval('$cs') != 8: gdb.execute('nexti')"
    answers = backwalk_gdb(
        Run(path, None, ""),
        *("tbreak *0x7c00", "continue", "display/i $pc"),
        *["when", "nexti"] * count,
        *["reverse-nexti", "when"] * count,
        *("tbreak *0x8200", "continue", until_protected, "x/i $pc", "print $cr0"),
    )
    there, back = answers[3 : 3 + 2 * count], answers[3 + 2 * count : 3 + 4 * count]
    shown = [re.search(r"=> (\w+):\t(.*)", one) for one in there[1::2]]
    assert all(0x7C00 <= int(one[1], 16) < 0x8200 for one in shown)
    assert {"call", "int"} <= {one[2].split()[0] for one in shown}
    assert list(map(time_in, back[1::2])) == list(map(time_in, there[::2]))[::-1]
    assert 0x8200 < int(re.search(r"=> (\w+):", answers[-2])[1], 16) < 0x8300
    assert value_in(answers[-1]) & 1


def test_grub_starts_linuxs_efi_stub(debian, tmp_path):
    uefi.prepare_disk(tmp_path)
    for name in ("bzImage", "initrd.cpio"):
        shutil.copy(debian / name, tmp_path / "disk")
    line = "initrd=initrd.cpio console=ttyS0 panic=-1"
    (tmp_path / "grub.cfg").write_text(
        f"search -f -s root /bzImage\nchainloader /bzImage {line}\nboot\n"
    )
    modules = "part_msdos fat search chain boot".split()
    image = ["-Ox86_64-efi", "-p/", "-c", tmp_path / "grub.cfg", *modules]
    subprocess.run(
        ["grub-mkimage", *image, "-o", tmp_path / "disk/EFI/BOOT/BOOTX64.EFI"], check=True
    )
    boot = uefi.booted(tmp_path, [*uefi.ovmf_machine(tmp_path, "fat:"), "-snapshot"])
    assert "EFI stub: Loaded initrd" in boot.console
    assert "Run /init as init process" in boot.console
    assert output_of("verify", boot.path).startswith("ok")
    with (
        backwalk.open(boot.path, symbols=debian / "vmlinux") as recording,
        recording.replay() as machine,
    ):
        assert machine.run_to("efi_enter_virtual_mode")
        assert machine.backtrace()[1].function == "start_kernel"
