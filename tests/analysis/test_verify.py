"""A replay is right, or it stops and says why."""

import re
import sqlite3
from contextlib import closing

import pytest

import backwalk as api
from rig.command import backwalk
from rig.log_format import alter, pack, read_interval, write_interval


def complaint(path):
    done = backwalk("verify", path)
    assert (done.returncode, done.stderr) == (1, "")
    return done.stdout


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def test_a_log_written_from_the_formats_description_verifies(copy):
    with api.open(copy) as recording:
        intervals = range(len(recording.checkpoints) - 1)
        events = [(e.time, e.kind, e.rip, e.address, e.value) for e in recording.events()]
    logs = [read_interval(copy, interval) for interval in intervals]
    assert [(e.time, e.kind, e.rip, e.address, e.value) for log in logs for e in log] == events
    for interval, log in enumerate(logs):
        write_interval(copy, interval, log)
    assert backwalk("verify", copy).returncode == 0


def test_an_altered_input_is_named_with_its_time_and_register(forged):
    run, altered = forged
    time, detail = re.search(r"diverged at time (\d+): (.*)", complaint(run.path)).groups()
    assert altered.time < int(time) < altered.time + 1000
    assert re.search(r"(rax|general registers) differs? from the recording|RIP", detail)


@pytest.mark.parametrize(
    ("fact", "version", "named"),
    [
        ("qemu", "10.0.2", r"Backwalk \S+ with QEMU 10\.0\.2"),
        ("backwalk", "0.0.1\x1b[2J", r"Backwalk 0\.0\.1\?\?2\? with QEMU \S+"),
    ],
)
def test_a_divergence_names_both_engines_if_they_differ(forged, fact, version, named):
    path = forged[0].path
    assert "recorded by" not in complaint(path)
    with closing(sqlite3.connect(path)) as db, db:
        facts = dict(db.execute("SELECT name, value FROM facts"))
        db.execute("UPDATE facts SET value = ? WHERE name = ?", (version, fact))
    ours = f"Backwalk {facts['backwalk']} with QEMU {facts['qemu']}"
    assert re.search(f"it was recorded by {named}, and replayed by {ours}", complaint(path))


def test_an_altered_mmu_write_is_named(copy):
    altered = alter(copy, "mmu", -1, lambda event: setattr(event, "value", 0x60))
    said = complaint(copy)
    assert f"at time {altered.time}: an MMU write of {altered.address:#x}" in said
    assert "recorded as 0x60" in said


def test_altered_dma_shows_in_the_byte_of_ram(copy, calls):
    alter(copy, "dma", -2, lambda event: setattr(event, "data", b"QEMO"))
    page, offset = divmod(calls.symbols["buffer"] + 3, 4096)
    assert f"{page * 4096:#x} + {offset:#x} is 0x4f, recorded as 0x55" in complaint(copy)


def test_a_moved_event_is_named(copy):
    altered = alter(copy, "console", -1, lambda event: setattr(event, "time", event.time + 1))
    assert f"diverged at time {altered.time}" in complaint(copy)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("UPDATE event_chunks SET data = substr(data, 1, length(data) - 1)", "checksum"),
        ("DELETE FROM event_chunks", "missing"),
        ("DELETE FROM page_contents WHERE id = 3", "page content 3 is missing"),
        ("UPDATE checkpoints SET tlb = x'00' WHERE id = 1", "TLB fails its checksum"),
        ("DELETE FROM checkpoints WHERE id = 0", "checkpoint 0 is missing"),
        ("UPDATE console SET byte = 63", "console table differs"),
        ("DELETE FROM facts WHERE name = 'ram_size'", "'ram_size' is missing"),
    ],
)
def test_damage_is_named(copy, statement, words):
    execute(copy, statement)
    assert words in complaint(copy)


def test_a_page_with_other_content_is_damage(copy):
    execute(copy, "UPDATE page_contents SET data = ? WHERE id = 1", pack(b"x" * 4096))
    assert "page content 1" in complaint(copy)


def test_a_file_cut_short_is_damage(copy):
    copy.write_bytes(copy.read_bytes()[: copy.stat().st_size // 2])
    assert "damaged" in complaint(copy)


def test_a_machine_stays_usable_after_a_divergence(forged):
    run, altered = forged
    with api.open(run.path) as recording, recording.replay() as machine:
        machine.seek(altered.time)
        before = machine.digest()
        machine.take_shortcuts(False)
        with pytest.raises(api.DivergenceError):
            machine.run(recording.end)
        assert (machine.time, machine.digest()) == (altered.time, before)
        machine.seek(recording.end)
