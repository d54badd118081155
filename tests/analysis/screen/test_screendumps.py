"""The screen of a replay, against the pictures of QEMU with a recorder and without one."""

import numpy as np
import pytest

from rig import scenes
from rig.command import output_of
from rig.puppet import Script, check_replay, in_plain_qemu, while_recorded
from rig.scenes import CIRRUS_FRAMEBUFFER, ISA_FRAMEBUFFER, LINEAR, PCI_FRAMEBUFFER

TEXT_MODES = (1, 2, 3)
GRAPHICS_MODES = (4, 6, 0x0D, 0x0E, 0x10, 0x11, 0x12, 0x13)


def compare(script, folder, *machine):
    plain = in_plain_qemu(script, folder, *machine)
    for live, scene in zip(while_recorded(script, folder, *machine), plain, strict=True):
        assert live.checksum == scene.checksum, scene.name
        assert any(np.array_equal(live.pictures[0], one) for one in scene.pictures), scene.name
    # Black screens would agree too.
    assert sum(scene.pictures[0].any() for scene in plain) >= 0.9 * len(plain)
    check_replay(folder / "run.db", plain)
    assert output_of("verify", folder / "run.db").startswith("ok")


def test_each_kind_of_mode_is_drawn_as_qemu_draws_it(tmp_path):
    compare(scenes.tour(), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize(
    ("machine", "framebuffer"),
    [
        ("-vga std", PCI_FRAMEBUFFER),
        ("-M q35 -smp 2", PCI_FRAMEBUFFER),
        ("-vga none -device isa-vga", ISA_FRAMEBUFFER),
        ("-vga cirrus", CIRRUS_FRAMEBUFFER),
    ],
)
def test_every_mode_of_every_vga(tmp_path, machine, framebuffer):
    script = scenes.graphics_modes(scenes.text_modes(Script(), TEXT_MODES), GRAPHICS_MODES)
    scenes.random_accesses(scenes.mode_x(script), framebuffer, 600, len(machine))
    scenes.random_registers(script, framebuffer, 80, len(machine))
    scenes.vbe_modes(script, framebuffer, (0x101, 0x110, 0x111, 0x112))
    if "cirrus" in machine:
        scenes.cirrus_pointer(script)
    else:
        script.mode(0x142 | LINEAR).noise(framebuffer, 300000).pause("32 bits")
        script.mode(0x101 | LINEAR).bios(0x4F08, 0x0800).noise(framebuffer, 9000).pause("wide DAC")
    compare(script, tmp_path, *machine.split())


@pytest.mark.long
def test_the_board_without_pci(tmp_path):
    script = scenes.mode_x(scenes.graphics_modes(scenes.text_modes(Script())))
    script.mode(0x111).bios(0x4F05, dx=3).noise(0xA0000, 0x10000).pause("a bank")
    compare(script, tmp_path, "-M", "isapc")


@pytest.mark.long
@pytest.mark.parametrize("card", ["bochs-display", "ramfb"])
def test_a_card_with_only_a_framebuffer(tmp_path, card):
    # The video BIOS blinks a cursor of its own from the timer, unless that has its old handler.
    script = (
        Script().store(4 * 8, 0xF000FEA5, 4).teletype("by the video BIOS").pause("its own mode")
    )
    script.mode(0x141 | LINEAR).teletype("and in another mode").pause("another mode")
    compare(script, tmp_path, "-vga", "none", "-device", card)
