"""What the puppet draws, for the comparisons with QEMU's own pictures."""

import random

from .puppet import TEXT, WINDOW, Script

# Where SeaBIOS and the ISA card put the framebuffer.
PCI_FRAMEBUFFER, CIRRUS_FRAMEBUFFER, ISA_FRAMEBUFFER = 0xFD000000, 0xFC000000, 0xE0000000
LINEAR = 0x4000
_APERTURES = (0xA0000, 0xA0000, 0xB0000, 0xB8000)


def text_modes(script, modes=(3,)):
    for mode in modes:
        script.mode(mode).noise(0xB0000 if mode == 7 else TEXT, 4000, mode)
        script.teletype("\n" * 26 + "╔═ Backwalk ═╗").pause(f"text mode {mode}")
    script.mode(3).bios(0x1112).teletype("fifty rows").bios(0x0100, cx=0x0407)
    return script.pause("a small font and the cursor", blinks=True)


def graphics_modes(script, modes=(0x12, 0x13)):
    for mode in modes:
        script.mode(mode)
        for plane in range(4) if 0x0D <= mode <= 0x12 else ():
            script.sequencer(2, 1 << plane).noise(WINDOW, 8000, plane)
        script.sequencer(2, 0xF).noise(TEXT if mode < 7 else WINDOW + 8000, 12000)
        script.teletype("pixels").pause(f"mode {mode:#x}")
    return script


def mode_x(script):
    script.mode(0x13).sequencer(4, 0x06).crtc(0x14, 0).crtc(0x17, 0xE3)
    for plane in range(4):
        script.sequencer(2, 1 << plane).noise(WINDOW, 8000, plane)
    # The latches copy four pixels at once, into the second page.
    script.sequencer(2, 0xF).graphics(5, 0x41)
    for at in range(200):
        script.load(WINDOW + 7 * at).store(WINDOW + 0x4000 + 81 * at, 0)
    return script.graphics(5, 0x40).pause("mode X").show_from(0x4000).pause("its second page")


def vbe_modes(script, framebuffer, modes=(0x101, 0x111, 0x112)):
    for mode in modes:
        script.mode(mode).bios(0x4F05, dx=2).noise(WINDOW, 0x8000).pause(f"a bank of {mode:#x}")
        script.mode(mode | LINEAR).noise(framebuffer + 12345, 200000, mode)
        script.bios(0x4F07, cx=8, dx=20).pause(f"mode {mode:#x}")
    return script


def random_accesses(script, framebuffer, rounds, seed=1):
    """Every write mode, read mode and way of addressing, with the planes' checksum after each."""
    choose = random.Random(seed)
    script.mode(0x12).noise(framebuffer, 2048)
    for _ in range(rounds):
        for index in (0, 1, 2, 3, 4, 7, 8):
            script.graphics(index, choose.randrange(256))
        script.graphics(5, choose.randrange(32) & ~4).graphics(6, misc := choose.randrange(16) | 1)
        script.sequencer(2, choose.randrange(16)).sequencer(4, choose.choice([2, 6, 6, 6, 10, 14]))
        script.crtc(0x14, choose.choice([0, 0, 0x40])).crtc(0x17, choose.choice([0xA3, 0xE3]))
        for _ in range(6):
            start = choose.choice([_APERTURES[misc >> 2]] * 7 + [*_APERTURES[1:]])
            script.load(start + choose.randrange(200), choose.choice([1, 2, 4]))
            script.store(
                start + choose.randrange(200), choose.getrandbits(32), choose.choice([1, 2, 4])
            )
        script.order("sum", framebuffer, 256)
    return script.mode(0x92).pause("random accesses")


def random_registers(script, framebuffer, rounds, seed=1):
    """Every way of scanning video memory out."""
    choose = random.Random(seed)
    script.mode(0x12).noise(framebuffer, 0x60000).crtc(0x11, 0).crtc(0x0A, 0x20).out(0x3C8, 0)
    for _ in range(768):
        script.out(0x3C9, choose.randrange(256))
    for number in range(rounds):
        for index in (*range(16), 0x10, 0x12, 0x13, 0x14):
            script.attribute(index, choose.randrange(256) | 0xF * (index == 0x12 and number % 2))
        script.graphics(5, choose.randrange(3) << 5).graphics(6, 4 | (number % 4 > 0))
        script.sequencer(1, choose.choice([0, 1, 8, 9])).sequencer(3, choose.randrange(64))
        script.crtc(0x01, choose.randrange(8, 40)).crtc(0x12, choose.randrange(64, 200))
        script.crtc(0x07, 0).crtc(0x09, choose.choice([0, 1, 7, 15, 0x80, 0x41, 0xC0]))
        script.crtc(0x13, choose.randrange(64)).crtc(
            0x17, choose.choice([0xE3, 0xE3, 0xA2, 0xE0, 0xA1])
        )
        script.crtc(0x18, choose.randrange(256))
        # QEMU draws everything again only because this differs.
        script.show_from(choose.choice([0, 0x5000, 0xFE00]) + number).pause(f"registers {number}")
    return script


def cirrus_pointer(script):
    script.mode(0x111 | LINEAR).noise(CIRRUS_FRAMEBUFFER, 100000)
    script.noise(CIRRUS_FRAMEBUFFER + (4 << 20) - 0x4000, 0x4000).sequencer(0x12, 2)
    for colour in (0, 15):
        script.out(0x3C8, colour).out(0x3C9, 63 - colour).out(0x3C9, 4 * colour).out(0x3C9, 9)
    script.sequencer(0x30, 5).sequencer(0x11, 3).sequencer(0x13, 5)
    return script.sequencer(0x12, 1).pause("a pointer").sequencer(0x12, 5).pause("a large pointer")


def tour(framebuffer=PCI_FRAMEBUFFER):
    """A little of everything that the standard card does."""
    script = mode_x(graphics_modes(text_modes(Script())))
    random_registers(random_accesses(script, framebuffer, 60), framebuffer, 12)
    return vbe_modes(script, framebuffer, (0x111, 0x112))
