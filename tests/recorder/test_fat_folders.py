"""A folder as a disk, which OVMF's own shell writes to."""

import random

import pytest

from rig import uefi
from rig.command import output_of

SCRIPT = r"""fs0:
echo one >a log.txt
cp big.bin copy.bin
mkdir new
echo two >>a log.txt
cp big.bin new\second.bin
rm gone.txt
echo three >a sub\reused.txt
echo shorter >a rewritten.txt
cp -q big.bin sub\grown.txt
mv moved.txt sub\arrived.txt
echo more >>a sub\arrived.txt
reset -s
"""


@pytest.mark.long
def test_the_host_gets_what_the_shell_writes(tmp_path):
    uefi.prepare_disk(tmp_path)
    disk, big = tmp_path / "disk", random.Random(1).randbytes(200_000)
    (disk / "EFI/BOOT/BOOTX64.EFI").unlink()
    (disk / "sub").mkdir()
    before = {
        "startup.nsh": SCRIPT.replace("\n", "\r\n").encode(),
        "big.bin": big,
        "gone.txt": b"old\n",
        "rewritten.txt": b"long" * 9000,
        "moved.txt": b"moved\r\n",
        "sub/grown.txt": b"small",
        "sub/kept.txt": b"kept",
    }
    for name, content in before.items():
        (disk / name).write_bytes(content)
    written = (disk / "big.bin").stat().st_mtime_ns
    boot = uefi.booted(tmp_path, uefi.ovmf_machine(tmp_path))
    after = dict.fromkeys(("big.bin", "copy.bin", "new/second.bin", "sub/grown.txt"), big) | {
        "log.txt": b"one\r\ntwo\r\n",
        "rewritten.txt": b"shorter\r\n",
        "sub/reused.txt": b"three\r\n",
        "sub/arrived.txt": b"moved\r\nmore\r\n",
        "sub/kept.txt": b"kept",
    }
    assert {name: (disk / name).read_bytes() for name in after} == after
    assert (disk / "big.bin").stat().st_mtime_ns == written
    assert output_of("verify", boot.path).startswith("ok")
