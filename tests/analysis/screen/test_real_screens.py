"""The screens of programs that know nothing of these tests, in the real debuggers and a browser."""

import base64
import re

import numpy as np
import pytest
from selenium.webdriver import ActionChains

import backwalk
from rig.browser import chromium
from rig.command import BACKWALK, PATIENCE, output_of, read_until, running
from rig.command import backwalk as command
from rig.debugger import backwalk_gdb
from rig.kernels import Run, linux_machine, recorded
from rig.puppet import Script, decoded_png, pixels_of, record, screendump
from rig.qmp import Qmp, served_at
from rig.uefi import OVMF


@pytest.fixture(scope="module")
def hello(tmp_path_factory):
    script = Script().mode(3).write(0, 0, "Hello").write(0, 0, "J")
    return Run(record(script, tmp_path_factory.mktemp("hello")), None, "")


def test_gdb_reads_watches_and_shows_the_screen(hello):
    commands = "x/2hx 0xb8000", "screen", "watch *(char *)0xb8000", "reverse-continue"
    read, shown, _, back, found = backwalk_gdb(hello, *commands, "console Hello", at="end")
    assert "0x074a\t0x0765" in read
    assert shown.strip() == "Jello"
    assert re.search(r"Old value = 74 'J'\s+New value = 72 'H'", back)
    assert re.search(r"shown on the screen at time \d+:\nHello", found)


@pytest.mark.long
def test_lldb_reads_and_shows_the_screen(hello, lldb):
    read, shown = lldb(hello, "memory read -c2 -s2 -fx 0xb8000", "screen", at="end")
    assert "0x074a 0x0765" in read
    assert "Jello" in shown


@pytest.mark.long
def test_the_timeline_shows_the_screen_at_its_cursor(tmp_path):
    run = recorded("busy", 4, tmp_path, "-device", "edu,addr=5")
    output_of("timeline", run.path, "0x200000", "-o", tmp_path / "page.html")
    with backwalk.open(run.path) as rec, rec.replay() as machine, chromium() as browser:

        def check_picture():
            caption = browser.find_element("id", "screen-caption").text
            image = browser.find_element("id", "screen-picture")
            machine.seek(int(re.search(r"at time (\d+)", caption)[1]))
            picture = decoded_png(base64.b64decode(image.get_attribute("src").partition(",")[2]))
            assert np.array_equal(picture, pixels_of(machine.screen()))
            assert image.get_property("naturalWidth") == machine.screen().width
            return picture.tobytes()

        browser.get((tmp_path / "page.html").as_uri())
        seen = {check_picture()}
        assert machine.time == rec.end
        ActionChains(browser).send_keys("a").perform()
        plots = browser.find_element("id", "plots")
        for x in range(-200, 440, 40):
            ActionChains(browser, duration=0).move_to_element_with_offset(plots, x, 0).perform()
            seen.add(check_picture())
        assert len(seen) >= 3
        assert not browser.get_log("browser")


def last_screendump(folder, machine, text):
    """Record until the guest has sent the text, and take QEMU's picture of the stopped machine."""
    arguments = ["record", "-o", folder / "run.db", "--timeout", PATIENCE, "--", *machine]
    with running(BACKWALK, *arguments, *served_at(folder / "qmp")) as guest:
        with Qmp(folder / "qmp", guest) as qmp:
            read_until(guest.stdout, text)
            qmp("stop")
            picture = screendump(qmp, folder / "screen.ppm")
            qmp("quit")
        guest.communicate(timeout=PATIENCE)
    assert output_of("verify", folder / "run.db").startswith("ok")
    return picture


@pytest.mark.long
@pytest.mark.parametrize("card", ["VGA", "bochs-display", "ramfb", "cirrus-vga"])
def test_uefis_framebuffer(tmp_path, card):
    machine = ["-bios", OVMF.parent / "ovmf/OVMF.fd", "-m", 128, "-nic", "none", "-serial", "stdio"]
    machine += ["-display", "none", "-vga", "none", "-device", card]
    picture = last_screendump(tmp_path, machine, "to skip")
    output_of("screen", tmp_path / "run.db", "-o", tmp_path / "end.png")
    assert picture.any()
    assert np.array_equal(decoded_png((tmp_path / "end.png").read_bytes()), picture)


@pytest.mark.long
def test_linux_with_only_a_text_screen_under_a_flight_recorder(debian, tmp_path):
    """Its console scrolls by moving the screen's start, and wraps around in video memory."""
    machine = [word for word in linux_machine(debian, "console=tty0") if word != "-nographic"]
    options = ["--timeout", PATIENCE, "--keep", "2s", "--until-console", "Run /init as init"]
    done = command("record", "-o", tmp_path / "run.db", *options, "--", *machine, "-serial", "null")
    assert "the guest printed 'Run /init as init'" in done.stderr
    assert output_of("verify", tmp_path / "run.db").startswith("ok")
    with backwalk.open(tmp_path / "run.db") as rec, rec.replay() as replay:
        assert rec.start
        assert len(rec.when_shown("Run /init as init")) == 1
        replay.seek(rec.when_shown("Run /init as init")[0].time)
        assert "] Run /init as init\n" in replay.screen().text


@pytest.mark.long
def test_each_of_linuxs_lines_appears_as_often_as_on_its_serial_port(debian, tmp_path):
    machine = [*linux_machine(debian, "console=tty0"), "--until-console", "Run /init"]
    command(
        "record",
        "-o",
        tmp_path / "run.db",
        "--timeout",
        PATIENCE,
        *machine[-2:],
        "--",
        *machine[:-2],
    )
    with backwalk.open(tmp_path / "run.db") as rec:
        for text in ("hash table entries", "NET: Registered", "pci 0000:00:0"):
            assert len(rec.when_shown(text)) == rec.console().count(text.encode()) > 4
