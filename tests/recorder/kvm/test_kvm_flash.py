"""Flash under KVM, where it is a read-only slot that goes away in command mode."""

import pytest

from rig.flash import check_flash_run, flash_files, flash_machine
from rig.kvm import record_line
from rig.lab import lab_output


@pytest.mark.long
@pytest.mark.parametrize("cpu", ["amd", "intel"])
def test_each_command_of_the_chip_replays(tmp_path, cpu):
    code, store = flash_files(tmp_path)
    line = record_line("flash", flash_machine(code, store), "--no-follow")
    lab_output(line, tmp_path, cpu=cpu, timeout=800)
    check_flash_run(tmp_path / "flash.db", store)
