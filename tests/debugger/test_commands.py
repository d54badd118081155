"""The commands that Backwalk adds, in gdb, in lldb and with no debugger."""

import os
import re
import shutil
import signal

import pytest

import backwalk
from backwalk.debugger.commands import COMMANDS, Session, execute
from rig.command import BACKWALK, read_until, running
from rig.debugger import backwalk_gdb, plain_gdb, time_in
from rig.kernels import Run
from rig.lldb import OLD_LLDB, Lldb

ALIAS = 0x40001000


@pytest.fixture(scope="module", params=["gdb", OLD_LLDB, 19], ids=["gdb", "old-lldb", "lldb-19"])
def debugger(request):
    return backwalk_gdb if request.param == "gdb" else Lldb(request.param)


@pytest.fixture
def own(moments, tmp_path):
    """A recording that the test may change."""
    return Run(shutil.copyfile(moments.path, tmp_path / "own.db"), moments.kernel, moments.console)


def test_last_finds_each_kind_of_writer(debugger, moments):
    answers = debugger(
        moments,
        *("last aliased[3]", "last aliased[1]", "when", "last aliased[1]", "seek end"),
        *("last *alias_pte", "last *(char *)0x300000", "when"),
        at="end",
    )
    assert re.search(r"by dma.*\n.*: 0x0 -> 0x554d4551", answers[0])
    assert re.search(r"by cpu.*\n.*: 0x1 -> 0x2\n.*write_twice", answers[1], re.DOTALL)
    assert time_in(answers[2]) == time_in(answers[1])
    assert "0x0 -> 0x1\n" in answers[3]
    assert re.search(r"by mmu.*\n.*: 0x\w+[02]3 -> 0x\w+63", answers[5])
    assert "nothing has written the byte at 0x300000" in answers[6]
    assert time_in(answers[7]) == time_in(answers[5])


def test_last_write_agrees_with_the_index(recording):
    _mapped, read, written = recording.pte_history(0x40000000)
    with recording.replay() as machine:
        machine.seek(recording.end)
        for change in (written, read, _mapped):
            now = machine.time
            write = machine.last_write(change.entry, 8)
            assert machine.time == now
            assert write == backwalk.Write(
                change.time, change.rip, change.old, change.new, change.by
            )
            machine.seek(write.time)


def test_console_goes_to_where_text_was_printed(debugger, moments):
    answers = debugger(
        moments,
        *("console", "console ready", "console", "console ready", "console round 2: ready"),
        *('console "a trap"', "console absent", "when"),
        at="end",
    )
    assert "round 1: ready\nround 2:        ready\nerror: a trap\n" in answers[0]
    # The guest clears its screen in the middle of this line.
    assert "hint: \n       {none} `true`" in answers[0]
    assert "line 2 of 2" in answers[1]
    assert re.search(r"out8.*value='r'|value=114 'r'", answers[1])
    assert answers[2].split() == "round 1: ready round 2:".split()
    assert "line 1 of 2" in answers[3]
    assert time_in(answers[3]) < time_in(answers[4]) < time_in(answers[1]) < time_in(answers[5])
    assert "never prints 'absent'" in answers[6]
    assert time_in(answers[7]) == time_in(answers[5])


def test_marks_are_kept_in_the_recording(debugger, own):
    first = debugger(
        own,
        "marks",
        "mark a b",
        "seek 9",
        "mark '; --",
        "mark end",
        "mark gone",
        "unmark gone",
        at=77,
    )
    assert "no bookmarks" in first[0]
    assert "cannot name a bookmark" in first[4]
    listed, sought = debugger(own, "marks", "seek a b")
    assert re.search(r"'; -- +9\na b +77\n", listed)
    assert "gone" not in listed
    assert time_in(sought) == 77
    with backwalk.open(own.path) as recording:
        assert dict(recording.bookmarks) == {"'; --": 9, "a b": 77}


def test_a_read_only_recording_debugs_and_stays_as_it_is(own):
    own.path.chmod(0o444)
    before = own.path.read_bytes()
    marked, _, sought, found = backwalk_gdb(
        own, "mark here", "seek 5", "seek here", "last rounds", at="end"
    )
    assert "read-only, so this is not saved" in marked
    assert time_in(sought) == time_in(marked)
    assert "after the call" in found
    assert own.path.read_bytes() == before
    assert list(own.path.parent.iterdir()) == [own.path]


def test_each_journey_can_be_undone(debugger, moments):
    answers = debugger(
        moments,
        *("seek 3 + 4", "seek end", "console ready", "last ticks", "seek nowhere"),
        *["seek undo"] * 5,
        at=2,
    )
    assert "'nowhere' is not a time" in answers[4]
    assert [time_in(text) for text in answers[5:9]] == [*map(time_in, answers[2::-1]), 2]
    assert time_in(answers[8]) == 2
    assert "no seek to undo" in answers[9]


def test_addresses_may_be_typed_as_they_were_copied(debugger, moments):
    store = moments.symbols["write_twice"]
    plain = ["0x40001FFF", "0X40001abc", "40001abc", "40001ABC", "[<40001abc>]", "0x4000_1000"]
    guessed = ["0000000040001000", "0018:0000000040001000", "CR2=0000000040001000"]
    guessed += ["CR2: 0000000040001000", str(ALIAS)]
    answers = debugger(
        moments,
        *(f"pte walk {text}" for text in (*plain, *guessed, "40001000", "ffffffff81000000")),
        f"last write_twice+0x{4096 - store % 4096:x}/0x2000",
        at="end",
    )
    *known, decimal, upper, in_function = answers
    for text, answer in zip((*plain, *guessed), known, strict=True):
        assert re.search(rf"1 PTE +\w+ +{moments.symbols['aliased'] + 0x63:#018x}", answer), text
        assert ("note: " in answer) == (text in guessed), text
    assert "note: 40001000 is decimal here, 0x2625de8; for hex write 0x40001000" in decimal
    assert "not present" in upper
    assert f"the byte at {store // 4096 * 4096 + 4096:#x}" in in_function


def test_every_command_has_help_with_an_example(debugger, calls):
    names = [command.name for command in COMMANDS if command.name not in ("help", "where")]
    if debugger is not backwalk_gdb:  # lldb has a `process` of its own
        names[names.index("process")] = "pid"
    asked = names if debugger is backwalk_gdb else [name.split()[0] for name in names]
    for name, text in zip(names, debugger(calls, *(f"help {n}" for n in asked)), strict=True):
        assert f"Usage: {name}" in text
        assert f"Example: {name}" in text


def test_help_lists_the_commands_in_gdb(calls):
    [text] = backwalk_gdb(calls, "help backwalk")
    assert "\npte history ADDR\n" in text


def test_a_hangup_leaves_no_private_folder(calls, tmp_path):
    command = BACKWALK, "gdb", calls.path, "--", "-nx", "-ex", "echo attached"
    with running(*command, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        read_until(process.stdout, "attached")
        assert list(tmp_path.glob("*/stub"))
        process.send_signal(signal.SIGHUP)
        process.wait()
    assert not list(tmp_path.iterdir())


def test_commands_and_their_arguments_complete_in_gdb(own):
    typed = {
        "cons": "console",
        "pte hi": "pte history",
        "last aliase": "last aliased",
        "pte walk aliase": "pte walk aliased",
        "pte goto aliased dir": "pte goto aliased dirty",
        "seek en": "seek end",
        "seek sce": "seek scene",
        "unmark s": "unmark scene",
        "enter-handlers of": "enter-handlers off",
    }
    answers = backwalk_gdb(own, "mark scene", *(f"complete {start}" for start in typed))
    assert [answer.splitlines()[0] for answer in answers[1:]] == list(typed.values())


def test_plain_gdb_has_the_commands_by_monitor(moments):
    address = moments.symbols["aliased"] + 8
    found, helped, printed = plain_gdb(
        moments, f"monitor last {address:X} 8", "monitor help seek", "monitor console 1:", at="end"
    )
    assert "0x1 -> 0x2" in found
    assert "Example: seek 50%" in helped
    assert "round 1: ready" in printed


def test_the_table_needs_no_debugger(recording):
    session = Session(recording, recording.replay())
    assert execute(session, "  seek   end ") == f"time {recording.end}"
    assert execute(session, "console") == "finished"
    for line, words in (("pte walk", "usage: pte walk ADDR"), ("last 1000 0", "1 to 1048576")):
        with pytest.raises(backwalk.ArgumentError, match=words):
            execute(session, line)
