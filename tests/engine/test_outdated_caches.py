"""The engine's own caches never show the guest what a real machine would have forgotten."""

import pytest

from rig.command import output_of
from rig.kernels import recorded


@pytest.fixture(scope="module")
def outdater(folder):
    return recorded("outdater", 4, folder)


def test_a_block_follows_its_second_page(outdater):
    names = ("first", "flushed", "invalidated", "beside", "patched")
    assert [outdater.reports[name] for name in names] == [0x100, 0x200, 0x100, 0x100, 0x300]


def test_among_thousands_of_pages_only_the_invalidated_ones_change(outdater):
    assert outdater.reports["stale"] == 512 + 4096
    assert outdater.reports["large"] == 2 * 512
    assert outdater.reports["crowd"] == 4096 + 1024


def test_a_port_follows_its_device(outdater):
    assert outdater.reports["ports_before"] == 0x00FF
    assert outdater.reports["ports_after"] == 0xFF00


def test_a_replay_agrees(outdater):
    output_of("verify", "-j1", outdater.path)
