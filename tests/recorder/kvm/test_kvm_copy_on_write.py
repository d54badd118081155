"""Under KVM too, a checkpoint holds the RAM of its own time while the writer lags behind."""

import pytest

from rig.kvm import record_command
from rig.lab import in_emulated_lab, output_on_success
from rig.rewriter import SETTINGS, check_rewriting, rewriter_machine

LONG = pytest.mark.long
# The lab has one CPU, so a writer of the lowest priority runs mostly when the guest waits for it.
SCRIPT = """
{setup}
{{
    until [ -e run.db ]; do sleep 0.5; done
    renice -n 19 -p $(grep -l '^writer$' /proc/[0-9]*/task/*/comm | cut -d/ -f5)
    echo
}} | {settings} {record} || [ $? = 1 ]
dmesg >dmesg.txt
"""


@pytest.mark.parametrize(
    ("kernel", "setup"),
    [
        ("6.1", ""),
        pytest.param("6.12", "", marks=LONG),
        pytest.param("6.1", "echo N >/sys/module/kvm/parameters/tdp_mmu", marks=LONG),
    ],
    ids=["usual", "newer-kernel", "older-mmu"],
)
def test_the_module_saves_pages_before_they_change(tmp_path, kernel, setup):
    machine = [*rewriter_machine(tmp_path), "-name", "debug-threads=on"]
    script = SCRIPT.format(
        setup=setup,
        settings=" ".join(f"{name}={value}" for name, value in SETTINGS.items()),
        record=record_command("run", machine, "--no-follow", "--from-console", "go"),
    )
    output_on_success(in_emulated_lab(script, tmp_path, "--kernel", kernel))
    assert "WARNING" not in (tmp_path / "dmesg.txt").read_text()
    check_rewriting(tmp_path / "run.db", (tmp_path / "run.txt").read_text())
