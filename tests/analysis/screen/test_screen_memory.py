"""Video memory in a replay: reading it, searching it, and its part in the machine's state."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

import backwalk
from backwalk import StopReason, Trigger, Writer
from rig.command import output_of
from rig.puppet import COLUMNS, TEXT, WINDOW, Script, pause_times, record
from rig.scenes import PCI_FRAMEBUFFER

SECOND_ROW = TEXT + 2 * COLUMNS
REQUEST = 0x9000


def with_signature_by_dma(script, address):
    """The firmware-configuration device writes "QEMU" there."""
    for at, number in enumerate((0x0A, 4, 0, address)):
        script.store(REQUEST + 4 * at, int.from_bytes(number.to_bytes(4), "little"), 4)
    return script.out(0x518, int.from_bytes(REQUEST.to_bytes(4), "little"), 4)


@pytest.fixture(scope="module")
def script():
    script = Script().mode(3).write(1, 0, "Hi").pause("written").scroll().pause("scrolled")
    with_signature_by_dma(script, SECOND_ROW).pause("by DMA")
    script.store(PCI_FRAMEBUFFER, ord("h")).pause("through the framebuffer")
    script.mode(0x12).sequencer(2, 4).store(WINDOW + 5, 0x81).graphics(4, 2).pause("planar")
    script.sequencer(2, 0xF).graphics(5, 1).load(WINDOW + 5).pause("latched")
    script.store(WINDOW + 6, 0).graphics(5, 0).pause("copied")
    script.mode(0x101).pause("cleared").bios(0x4F05, dx=1).store(WINDOW + 9, 1)
    return script.bios(0x4F05, dx=2).store(WINDOW + 9, 2).bios(0x4F05, dx=1).pause("banks")


@pytest.fixture(scope="module")
def path(script, tmp_path_factory):
    return record(script, tmp_path_factory.mktemp("memory"), "--checkpoint-steps", 400009)


@pytest.fixture(scope="module")
def recording(path):
    with backwalk.open(path) as opened:
        yield opened


@pytest.fixture(scope="module")
def at(script, recording):
    """The machine at the pause with a name."""
    times = dict(zip((name for name, _ in script.scenes), pause_times(recording), strict=True))
    with recording.replay() as machine:
        yield lambda name: machine.seek(times[name]) or machine


def instruction_of(machine, write):
    machine.seek(write.time)
    return machine.disassemble()[0].text


def test_text_is_read_where_the_guest_wrote_it(at):
    assert at("written").read(SECOND_ROW, 6) == b"H\7i\7 \7"
    assert at("scrolled").read_phys(TEXT, 4) == b"H\7i\7"
    assert len(at("scrolled").peek(TEXT, 1 << 16)) >= 1 << 15
    with pytest.raises(backwalk.AddressError):
        at("written").read(WINDOW, 1)


def test_a_read_takes_the_chosen_plane_and_leaves_the_latches(at):
    machine = at("latched")
    before = machine.digest()
    assert machine.read(WINDOW + 4, 3) == b"\0\x81\0"
    assert machine.digest() == before
    assert at("copied").read(WINDOW + 4, 3) == b"\0\x81\x81"


def test_last_finds_the_store(at):
    machine = at("written")
    write = machine.last_write(SECOND_ROW, 4)
    assert (write.old, write.new, write.by) == (0x07200748, 0x07690748, Writer.CPU)
    assert instruction_of(machine, write) == "mov word ptr fs:[ebx], cx"
    write = at("copied").last_write(WINDOW + 6, 1)
    assert (write.old, write.new) == (0, 0x81)


def test_last_follows_the_memory_and_not_the_address(at):
    write = at("through the framebuffer").last_write(TEXT, 1)
    assert (write.old, write.new) == (ord("H"), ord("h"))
    assert at("banks").last_write(WINDOW + 9, 1).new == 1
    assert at("banks").last_write(PCI_FRAMEBUFFER + 0x20009, 1).new == 2


def test_a_device_is_found_as_the_writer(at):
    write = at("by DMA").last_write(SECOND_ROW, 4)
    assert (write.new.to_bytes(4, "little"), write.by) == (b"QEMU", Writer.DMA)


@pytest.mark.parametrize("shortcuts", [True, False])
def test_watchpoints_stop_at_stores_loads_and_dma(at, recording, shortcuts):
    end, start = at("by DMA").time, at("written").time
    with recording.replay() as machine:
        machine.take_shortcuts(shortcuts)
        machine.seek(start)
        seen = []
        for reason in (StopReason.READ, StopReason.WRITE, StopReason.WRITE):
            assert machine.run(end, Trigger(reason, SECOND_ROW + 2)).reason is reason
            seen.append(machine.read(SECOND_ROW + 2, 1))
    assert seen == [b"i", b" ", b"M"]


def test_dataflow_follows_a_character_through_a_scroll(at):
    hops = at("scrolled").dataflow(TEXT, 1, limit=4)
    assert [(hop.target.vaddr, hop.source.vaddr) for hop in hops[:3]] == [
        (TEXT, None),
        (None, SECOND_ROW),
        (SECOND_ROW, None),
    ]
    assert at("by DMA").dataflow(SECOND_ROW, 1)[0].kind == "dma"


def test_a_trace_has_the_stores(at, recording):
    span = at("written").time, at("scrolled").time
    rows = recording.trace(*span, access="w", ranges=[(TEXT, 4)], physical=True).read_all()
    assert rows["value"].to_pylist() == [0x0748, 0x0769]


def test_scrolling_costs_no_event(at, recording):
    span = at("written").time, at("scrolled").time
    assert not list(recording.events(["mmio", "dma", "screen"], *span))


def test_every_route_gives_the_same_screen(at, recording):
    choose = random.Random(1)
    times = sorted(choose.randrange(at("written").time - 9999, recording.end) for _ in range(12))
    with recording.replay() as steady, recording.replay() as wild:
        steady.take_shortcuts(False)
        wild.scramble_blocks(7)
        states = {time: steady.seek(time) or (steady.digest(), steady.screen()) for time in times}
        for time in choose.sample(times, len(times)):
            wild.seek(time)
            assert (wild.digest(), wild.screen()) == states[time]


def test_a_trimmed_copy_keeps_the_screen_and_the_latches(at, path, tmp_path):
    output_of("trim", path, "--from", at("latched").time, "-o", tmp_path / "part.db")
    with backwalk.open(tmp_path / "part.db") as part, part.replay() as machine:
        assert not part.verify()
        machine.seek(at("copied").time)
        assert machine.screen() == at("copied").screen()
        assert any(machine.screen().pixels)


def test_verify_notices_a_card_that_is_elsewhere(path, tmp_path):
    path = shutil.copy(path, tmp_path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE facts SET value = 0x1000000 WHERE name = 'card'")
    with backwalk.open(path) as forged:
        assert forged.verify()
