"""Guests that depend on details of the CPU, with QEMU's default model, in the lab."""

import shutil

import pytest

import backwalk as api
from rig import debian_guests
from rig.kernels import MACHINE, Run, compiled, linux_machine
from rig.kvm import record_line, untimed_copy
from rig.lab import in_emulated_lab, lab_output, output_on_success

pytestmark = pytest.mark.long

INIT = """#!/bin/sh
for n in 1 2 3; do
    busybox awk -v n=$n 'BEGIN { for (i = 1; i < 2000; i++) s += n / i; printf "sum %.6f\\n", s }'
done
busybox uname -m
busybox reboot -f
"""


def recorded_floats(folder, cpu, *options):
    kernels = [compiled("floats", paging, folder) for paging in (2, 4)]
    lines = [
        record_line(kernel.stem, ["-kernel", kernel, "-nodefaults", *MACHINE], *options)
        for kernel in kernels
    ]
    output_on_success(in_emulated_lab("\n".join(lines), folder, cpu=cpu, timeout=800))
    return [Run(k.with_suffix(".db"), k, k.with_suffix(".txt").read_text()) for k in kernels]


@pytest.fixture(scope="module")
def intel(tmp_path_factory):
    """They are timed in the lab too, by the CPU that recorded them."""
    return recorded_floats(tmp_path_factory.mktemp("intel"), "intel")


def test_floating_point_replays_with_the_results_of_its_host(intel):
    assert intel[0].reports["pushed"] == 0xFFFF0010
    for run in intel:
        assert (run.reports["tzcnt"], run.reports["environment"]) == (32, 0xFFFF037F)
        assert (run.reports["x87_faults"], run.reports["simd_faults"]) == (4, 4)
        with api.open(run.path) as recording, recording.replay() as machine:
            assert recording.verify() == []
            assert len(list(recording.events("result"))) > 1600
            machine.seek(recording.end - 1)
            total = machine.read(run.symbols["sum"], 4)
            assert int.from_bytes(total, "little") == run.reports["sum"] % 2**32


def test_a_divergence_says_that_another_cpu_timed_it(intel, tmp_path):
    with api.open(untimed_copy(intel[1], tmp_path)) as recording:
        failure = str(recording.verify()[0])
    assert "whose result differs between CPUs" in failure
    assert "recorded on one CPU (Intel(R) Core(TM) i7-4770" in failure
    assert "timed on another" in failure


def test_a_host_that_is_tcg_itself_needs_no_result(tmp_path):
    for run in recorded_floats(tmp_path, "amd", "--no-follow"):
        assert run.reports["tzcnt"] == 32
        with api.open(run.path) as recording:
            assert recording.verify() == []
            assert list(recording.events("result")) == []


@pytest.mark.timeout(3600)
def test_a_32_bit_linux_verifies_on_intel(tmp_path):
    linux = debian_guests.kernel("6.1", "686-pae")
    shutil.copy(linux.image, tmp_path / "bzImage")
    (tmp_path / "init").write_text(INIT)
    debian_guests.initrd(linux, tmp_path / "initrd.cpio", (), tmp_path / "init")
    machine = linux_machine(tmp_path, "quiet no_timer_check")
    line = record_line("linux", machine, "--no-follow", "--timeout", 3000, status=0)
    lab_output(line, tmp_path, cpu="intel", timeout=3000)
    with api.open(tmp_path / "linux.db") as recording:
        assert b"sum 24.533604\r\ni686" in recording.console()
        assert recording.verify() == []
