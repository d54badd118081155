"""The same answers from Python, from the command line and from SQL."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest

import backwalk
from rig.command import BACKWALK, ROOT, children_of, output_of, read_until, running

PAGE = 0x40000000


def test_history_names_each_writer_and_its_bits(recording):
    mapped, read, written = recording.pte_history(PAGE)
    assert [(c.by, c.set, c.cleared) for c in (mapped, read, written)] == [
        ("cpu", {"P", "RW"}, set()),
        ("mmu", {"A"}, set()),
        ("mmu", {"D"}, set()),
    ]
    assert recording.entry_history(mapped.entry) == [mapped, read, written]
    assert recording.pte_history(PAGE, start=read.time, end=written.time) == [read]
    assert recording.pte_history(PAGE, cr3=0x7000) == []


def test_when_set_takes_words_and_a_strict_bound(recording):
    written = recording.pte_history(PAGE)[-1]
    for spelling in ("D", "d", "Dirty"):
        assert recording.when_set(PAGE, spelling) == written
    assert recording.when_set(PAGE, "D", before=written.time + 1) == written
    assert recording.when_set(PAGE, "D", before=written.time) is None
    assert recording.when_cleared(PAGE, "present") is None


def test_machines_move_and_read_on_their_own(recording, calls):
    written = recording.when_set(PAGE, "D")
    with recording.replay() as before, recording.replay() as after:
        before.seek(written.time + 5)
        before.step(-5)
        after.seek(written.time + 1)
        assert (before.read(PAGE, 1), after.read(PAGE, 1)) == (b"\0", b"\7")
        assert after.read_phys(0x130000, 1) == b"\7"
        assert [entry.level for entry in after.walk(PAGE)] == [4, 3, 2, 1]
        assert (before.walk(PAGE)[-1].value, after.walk(PAGE)[-1].value) == (
            written.old,
            written.new,
        )
        assert after.read(calls.symbols["buffer"], 6) == b"QEMUxx"


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda rec, m: m.seek(rec.end + 1), backwalk.TimeError),
        (lambda rec, m: m.step(-1), backwalk.TimeError),
        (lambda rec, m: m.seek(1.5), backwalk.ArgumentError),
        (lambda rec, m: m.read(2**63, 1), backwalk.AddressError),
        (lambda rec, m: m.read_phys(0xFEE00000, 4), backwalk.AddressError),
        (lambda rec, m: rec.pte_history(2**47), backwalk.AddressError),
        (lambda rec, m: rec.when_set(PAGE, "rusty"), backwalk.ArgumentError),
    ],
)
def test_failures_are_backwalks_errors(recording, call, error):
    with recording.replay() as machine:
        with pytest.raises(error):
            call(recording, machine)
        assert machine.time == 0
    assert issubclass(error, backwalk.Error)


def test_a_dead_engine_is_an_exception(recording):
    others = set(children_of(os.getpid()))
    with recording.replay() as machine:
        [engine] = set(children_of(os.getpid())) - others
        os.kill(engine, signal.SIGKILL)
        with pytest.raises(backwalk.EngineError, match="killed by signal 9"):
            machine.seek(1)


@pytest.mark.parametrize("address", ["40000000", "0x40000FFF", "0X4000_0000", " 0000000040000000"])
def test_the_command_line_gives_the_same_history(recording, calls, address):
    listed = json.loads(output_of("pte", calls.path, address, "--json"))
    assert [(c["time"], c["by"], c["new"], set(c["set"])) for c in listed] == [
        (c.time, c.by, c.new, c.set) for c in recording.pte_history(PAGE)
    ]


def test_printed_history_is_a_table_with_symbols_and_instructions(recording, calls):
    header, row = output_of(
        "pte", calls.path, "40000000", "--bit", "accessed", "--symbols", calls.kernel
    ).splitlines()
    assert {"time", "who", "bits", "symbol", "instruction"} <= set(header.split())
    time = recording.when_set(PAGE, "A").time
    assert re.fullmatch(rf"{time} +mmu +\+A .* touch_page\+0x\w+ +mov eax, dword ptr \[rax\]", row)


def test_the_stock_sqlite_shell_reads_the_changes(recording, copy):
    output_of("index", copy, "-j", 2)
    changes = recording.pte_history(PAGE)
    query = f"""SELECT time, entry, level, old, new, "by", rip, cr3 FROM pte_changes
        WHERE entry = {changes[0].entry} ORDER BY time"""
    shell = subprocess.run(["sqlite3", "-json", copy, query], capture_output=True, check=True)
    rows = json.loads(shell.stdout)
    assert rows == [{name: getattr(change, name) for name in rows[0]} for change in changes]


def test_info_and_events_show_what_is_inside(recording, calls):
    info = json.loads(output_of("info", calls.path, "--json"))
    assert (info["end"], info["complete"], info["accel"]) == (recording.end, True, "tcg")
    assert (info["format_version"], info["checkpoints"]) == (2, len(recording.checkpoints))
    assert re.search(rf"end: +{recording.end}\n", output_of("info", calls.path))
    sent = json.loads(output_of("events", calls.path, "--kind", "console", "--json"))
    assert bytes(event["value"] for event in sent) == recording.console() == b"finished\n"
    span = ("--from", sent[0]["time"], "--to", hex(sent[2]["time"]))
    assert [line[-3:] for line in output_of("events", calls.path, *span).splitlines()[1:]] == [
        "'f'",
        "'i'",
    ]


def test_long_work_has_a_progress_bar_on_a_terminal(calls):
    ours, theirs = pty.openpty()
    terminal = os.environ | {"TERM": "xterm"}
    with running(BACKWALK, "verify", calls.path, stderr=theirs, env=terminal) as process:
        read_until(ours, "Verifying")
        assert process.stdout.read().startswith(b"ok")


def test_a_reader_that_leaves_early_is_no_failure(calls):
    with running(BACKWALK, "events", calls.path) as process:
        read_until(process.stdout, "\n")
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_run_takes_a_bare_trigger(recording, calls):
    trigger = backwalk.Trigger(backwalk.StopReason.BREAKPOINT, calls.symbols["square"])
    assert recording.replay().run(recording.end, trigger).address == trigger.address


def test_the_manual_names_every_field_of_a_result():
    manual = (ROOT / "docs/python.md").read_text()
    types = (backwalk.Stop, backwalk.PageTableEntry, backwalk.PteChange)
    names = [name for kind in types for name in kind.__match_args__]
    for name in (*names, *backwalk.StopReason.__members__):
        assert f"`{name}`" in manual
