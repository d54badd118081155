"""Sizes and counts as people type them."""

import pytest

import backwalk as api
from backwalk.recorder.keep import keep_facts
from backwalk.text.notation import parse_count, parse_range, parse_size, parse_steps
from rig.command import backwalk, output_of


@pytest.mark.parametrize("text", ["4096", "4,096", "4_096", "0x1000", "4K", "4k", "4KiB", "4 KB"])
def test_each_spelling_is_taken_everywhere(text):
    assert parse_size(text) == parse_count(text) == parse_steps(f"+{text}") == 4096
    assert parse_range(f"1000+{text}") == (0x1000, 4096)


@pytest.mark.parametrize("text", ["", "K", "1,00", "1.5", "-1", "4KK", "1e3", "\u0664"])
def test_what_is_no_number_is_refused(text):
    with pytest.raises(api.ArgumentError, match="is not a size"):
        parse_size(text)


def test_keep_takes_them():
    assert keep_facts("1,536M") == keep_facts("1.5G") == {"keep_bytes": 3 << 29}
    assert keep_facts("3,600s") == keep_facts("1h")


def test_the_shell_and_the_command_line_take_them(copy):
    def shell(size, count):
        lines = [f"seek {size}", f"step {count}", f"xp 0 {size}", f"x/{count}xb 0", f"rs {count}"]
        done = backwalk("shell", copy, typed="\n".join([*lines, f"watch 0 {size}"]))
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert shell("4K", "1,000") == shell("4096", "1000")
    listing = output_of("events", copy, "--from", "1,000", "--to", "64K", "-j", "1,000")
    assert listing == output_of("events", copy, "--from", 1000, "--to", 65536)
