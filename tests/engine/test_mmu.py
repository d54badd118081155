"""What the guest sees of the TLB model and the page walk."""

import subprocess

import backwalk
from backwalk.host.installed import ENGINE, FIRMWARE
from rig.kernels import MACHINE, recorded

OLD, NEW = 0x01D, 0x4E3


def test_a_translation_lasts_until_the_guest_invalidates_it(tmp_path):
    run = recorded("tlb", 4, tmp_path, checkpoint_steps=20011)
    assert run.reports == {
        "no_flush": OLD,
        "other_page": OLD,
        "cr0_wp": OLD,
        "invlpg": NEW,
        "cr3": NEW,
        "global_cr3": OLD,
        "global_cr4": NEW,
        "clean_write": NEW,
        "denied_write": NEW,
        "large": OLD,
        "large_invlpg": NEW,
        "small_idle_pcid": OLD,
        "large_idle_pcid": NEW,
        "faults": 0,
    }
    # Checkpoints fall while the first entry is stale, so this needs the saved TLB.
    with backwalk.open(run.path) as recording:
        assert recording.verify() == []


def test_faults_and_set_bits_are_those_of_qemus_own_walker(tmp_path):
    run = recorded("rights", 4, tmp_path)
    plain = [ENGINE, "-L", FIRMWARE, "-machine", "vmport=off", "-global", "apic-common.vapic=off"]
    plain += ["-kernel", run.kernel, "-cpu", "max", *MACHINE]
    done = subprocess.run(plain, input="", capture_output=True, text=True, timeout=60, check=False)
    lines = run.console.splitlines()
    assert len(lines) == 24
    assert len(set(lines)) > 8
    assert lines == done.stdout.splitlines()
