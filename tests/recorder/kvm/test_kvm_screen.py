"""The screen under KVM, where each access to the VGA's window is an exit."""

import pytest

import backwalk
from rig import scenes
from rig.command import output_of
from rig.kvm import record_line
from rig.lab import lab_output
from rig.puppet import TEXT, Script, check_replay, in_plain_qemu


@pytest.mark.long
@pytest.mark.parametrize("cpu", ["amd", "intel"])
def test_the_replay_has_qemus_pictures(tmp_path, cpu):
    script = Script().mode(3).write(24, 0, "under KVM").scroll().pause("text")
    scenes.mode_x(scenes.random_accesses(script, scenes.PCI_FRAMEBUFFER, 30))
    scenes.vbe_modes(script, scenes.PCI_FRAMEBUFFER, [0x111])
    expected = in_plain_qemu(script, tmp_path)
    (tmp_path / "keys").write_text("g" * 99)
    line = record_line("run", script.machine(tmp_path, "-vga", "std"), "--no-follow")
    lab_output(f"exec <keys; {line}", tmp_path, cpu=cpu, timeout=800)
    check_replay(tmp_path / "run.db", expected)
    assert output_of("verify", tmp_path / "run.db").startswith("ok")
    with backwalk.open(tmp_path / "run.db") as recording, recording.replay() as machine:
        [printed] = recording.when_shown("under KVM")
        machine.seek(printed.time)
        assert machine.last_write(TEXT + 24 * 160, 2).new == 0x0775
