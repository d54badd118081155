"""Text on the screen: the commands that show it, find it, and wait for it."""

import lzma

import numpy as np
import pytest

import backwalk
from rig.command import ROOT, output_of
from rig.command import backwalk as command
from rig.puppet import COLUMNS, TEXT, Script, decoded_png, pause_times, pixels_of, record


def scrolling_log(script):
    for line in ("test 12 FAIL", "test 13 ok", "FAILSAFE on", "twice", "twice"):
        script.scroll().write(24, 0, line)
    return script.scroll().scroll()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    script = Script().mode(3).teletype("by the BIOS: ½ ░\x1b\n").pause("teletype")
    scrolling_log(script).write(10, 74, "it wraps around").write(12, 0, "wide      gap")
    for column, digit in reversed(list(enumerate("EIP=C0DE"))):
        script.write(13, column, digit)
    script.write(14, 0, "state 1 of 9").write(14, 6, "2").write(14, 6, "3").pause("text")
    script.write(50, 0, "other page").write(200, 0, "never seen").pause("hidden")
    script.show_from(50 * COLUMNS).pause("flipped").show_from(0).show_from(50 * COLUMNS)
    script.mode(0x13).noise(0xA0000, 64000).pause("graphics")
    return record(script, tmp_path_factory.mktemp("text"), "--checkpoint-steps", 100003)


@pytest.fixture(scope="module")
def recording(path):
    with backwalk.open(path) as opened:
        yield opened


@pytest.fixture(scope="module")
def machine(recording):
    with recording.replay() as replay:
        yield replay


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("BIOS: ½ ░", [0]),
        ("test 12 FAIL", [24]),
        ("twice", [24, 24]),
        ("it wraps around", [10]),
        ("EIP=C0DE", [13]),
        ("state 2 of", [14]),
        # The guest sets the high byte of the screen's start first, which shows it lower down.
        ("other page", [2]),
    ],
)
def test_a_text_is_found_at_the_step_that_completes_it(recording, machine, text, rows):
    def count_at(time):
        machine.seek(time)
        return "".join(row.ljust(COLUMNS) for row in machine.screen().text.splitlines()).count(text)

    found = recording.when_shown(text, jobs=1)
    assert [one.row for one in found] == rows
    assert all(count_at(one.time) == count_at(one.time - 1) + 1 for one in found)


@pytest.mark.parametrize(
    ("text", "count"),
    # The first stands there for a moment, in the middle of a scroll.
    [
        ("test 13 FAIL", 0),
        ("never seen", 0),
        ("wide gap", 1),
        ("FAIL\n", 1),
        ("gap EIP", 0),
        ("€", 0),
    ],
)
def test_only_what_a_person_would_read_counts(recording, text, count):
    assert len(recording.when_shown(text, jobs=1)) == count


def test_the_command_prints_text_and_writes_pictures(path, recording, machine, tmp_path):
    first, *_, last = pause_times(recording)
    printed = output_of("screen", path, "--at", first)
    assert printed == "by the BIOS: ½ ░←\n" + "\n" * 24
    refused = command("screen", path)
    assert refused.returncode == 2
    assert "640x400 graphics, and no text; add -o" in refused.stderr
    output_of("screen", path, "-o", tmp_path / "end.png")
    machine.seek(last)
    assert machine.screen().text is None
    assert np.array_equal(
        decoded_png((tmp_path / "end.png").read_bytes()), pixels_of(machine.screen())
    )
    assert "is no PNG file" in command("screen", path, "-o", path).stderr
    machine.seek(0)
    assert (machine.screen().is_on, machine.screen().text) == (False, "")


def test_the_shell_goes_to_a_text_and_shows_the_screen(path, recording, tmp_path):
    typed = f"console test 13\nscreen\nlast {TEXT + 48 * COLUMNS:#x} 2\nscreen {tmp_path}/a.png\n"
    said = command("shell", path, typed=typed).stdout
    assert f"shown on the screen at time {recording.when_shown('test 13')[0].time}:\n" in said
    assert "test 12 FAIL\ntest 13\n" in said
    assert "0x720 -> 0x774" in said
    assert decoded_png((tmp_path / "a.png").read_bytes()).shape == (400, 720, 3)


def test_the_recorder_waits_for_texts_on_the_screen(tmp_path):
    script = scrolling_log(Script().mode(3).write(3, 0, "done"))
    script.write(5, 0, "all d?ne").write(5, 5, "o").pause("for ever")
    options = [
        "--from-console",
        "test 12",
        "--fail",
        "13 FAIL",
        "--fail",
        "done\n\nx",
        "--pass",
        "all done",
    ]
    path = tmp_path / "run.db"
    done = command(
        "record", "-o", path, "--timeout", 280, *options, "--", *script.machine(tmp_path)
    )
    assert done.returncode == 0
    assert "passed: the guest printed 'all done'" in done.stderr
    with backwalk.open(path) as recording, recording.replay() as machine:
        assert machine.screen().text.splitlines()[24] == "test 12"
        assert [one.time for one in recording.when_shown("test 12")] == [0]


def test_an_old_recording_says_that_it_has_no_screen(tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(lzma.decompress((ROOT / "tests/recordings/format-1-tcg.db.xz").read_bytes()))
    done = command("screen", path)
    assert done.returncode == 2
    assert "has no screen, since an earlier Backwalk" in done.stderr
