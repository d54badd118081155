"""A span that is cut out of a recording, against the recording itself."""

import json
import random
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

import backwalk
from rig.command import backwalk as run_backwalk
from rig.command import output_of
from rig.debugger import NO_MORE, backwalk_gdb, time_in
from rig.flight import misplaced_rows
from rig.kept import unpacked
from rig.kernels import Run
from rig.lldb import Lldb
from rig.log_format import Logged, read_interval, write_interval
from rig.story import PAGE

pytestmark = pytest.mark.filterwarnings("ignore::backwalk.CutOffWarning")


def digest_at(machine, time):
    machine.seek(time)
    return machine.digest()


@pytest.fixture(scope="module")
def cut(calls, tmp_path_factory):
    """From the second call of `square` to `finish`, and those two times."""
    path = tmp_path_factory.mktemp("cut") / "cut.db"
    with backwalk.open(calls.path) as recording, recording.replay() as machine:
        *_, start, end = [
            calls.run_to(recording, machine, f) for f in ("square", "square", "finish")
        ]
    output_of("trim", calls.path, "-o", path, "--from", start - 1, "--to", end)
    return Run(path, calls.kernel, ""), start - 1, end


def test_a_part_of_an_interval_lasts_a_part_of_its_time(calls, tmp_path):
    path = shutil.copyfile(calls.path, tmp_path / "slow.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE checkpoints SET elapsed_ns = time * 1000000")
    with backwalk.open(path) as whole:
        whole.trim(tmp_path / "cut.db", 100, 600)
    with backwalk.open(tmp_path / "cut.db") as part:
        assert part.info()["seconds"] == 0.5


def test_each_time_has_the_digest_that_it_has_in_the_original(busy, tmp_path):
    chance = random.Random(0)
    with backwalk.open(busy.path) as whole, whole.replay() as original:
        begun = busy.run_to(whole, original, "use_stale_entry")
        checkpoints = [time for time in whole.checkpoints if time > begun]
        tick = next(whole.events("interrupt", begun)).time
        spans = [(0, 5), (3, 6000), (tick, tick + 1), (checkpoints[1], checkpoints[3])]
        spans += [(checkpoints[2] - 1, checkpoints[2] + 1), (checkpoints[-3] + 1, whole.end)]
        for start in chance.sample(range(begun, whole.end - 12_000), 6):
            spans.append((start, start + chance.randrange(1, 12_000)))
        for start, end in spans:
            whole.trim(tmp_path / "cut.db", start, end, force=True)
            assert misplaced_rows(tmp_path / "cut.db") == (0, 0, 0)
            with backwalk.open(tmp_path / "cut.db") as part, part.replay() as machine:
                assert (part.start, machine.time, part.end) == (start, start, end)
                assert part.verify(jobs=1) == []
                assert list(part.events()) == list(whole.events(start=start, end=end))
                for time in (end, start, *chance.choices(range(start, end), k=10)):
                    assert digest_at(machine, time) == digest_at(original, time)
    assert [path.name for path in tmp_path.iterdir()] == ["cut.db"]


def test_the_command_line_knows_the_start(cut):
    run, start, end = cut
    info = json.loads(output_of("info", run.path, "--json"))
    assert (info["start"], info["end"], info["complete"]) == (start, end, True)
    assert output_of("verify", run.path).startswith(f"ok: {end - start} steps")
    history = run_backwalk("pte", run.path, "40000000")
    assert f"PTE history is cut off at time {start}" in history.stderr
    assert re.findall(r"(cpu|mmu) +(\+\w)", history.stdout) == [("mmu", "+A"), ("mmu", "+D")]
    early = run_backwalk("events", run.path, "--from", 5)
    assert early.returncode == 2
    assert f"before the start of the recording, which spans {start} to {end}" in early.stderr
    assert run.path.stat().st_mode & 0o777 == 0o600


def test_gdb_stops_at_the_start(cut):
    run, start, end = cut
    answers = backwalk_gdb(
        run,
        *("when", "reverse-stepi", "seek 100%", "break square", *["reverse-continue"] * 3, "when"),
        *("seek 0", "last only_read", "seek end", "pte when 0x40000000 P"),
    )
    assert [time_in(answers[n]) for n in (0, 2, 7)] == [start, end, start]
    assert all(NO_MORE in answers[n] for n in (1, 6))
    assert ["n=3" in answers[4], "n=2" in answers[5]] == [True, True]
    assert "before the start" in answers[8]
    assert f"since the recording's start at time {start}" in answers[9]
    assert f"cut off at time {start}" in answers[11]


def test_lldb_stops_at_the_start(cut):
    run, start, _ = cut
    answers = Lldb(19)(run, "reverse-continue", "stepi", "reverse-next", "reverse-next", at="end")
    for answer in (answers[0], answers[3]):
        assert f"time {start}, the start of the recording" in answer


def test_bookmarks_name_the_span_and_come_along(copy, tmp_path):
    with backwalk.open(copy) as recording:
        recording.bookmarks.update({"early": 5, "here": 50, "there": 70, "late": 71})
    output_of("trim", copy, "-o", tmp_path / "cut.db", "--from", "here", "--to", "there")
    with backwalk.open(tmp_path / "cut.db") as recording:
        assert dict(recording.bookmarks) == {"here": 50, "there": 70}


def test_the_counts_and_the_ending_are_those_of_the_span(tmp_path):
    path = unpacked("kvm", tmp_path)
    with backwalk.open(path) as recording:
        end, last = recording.end, len(recording.checkpoints) - 2
    events = read_interval(path, last)
    patch = Logged("patch", False, events[-1].landmark, end - 1, 0, 0x6000, 1, 3, bytes(3))
    lost = Logged("divergence", False, events[-1].landmark, end - 1, 0, 0, 0, 4, b"lost")
    write_interval(path, last, [*events, patch, lost])
    with closing(sqlite3.connect(path)) as db, db:
        facts = {"patched_bytes": 3, "diverged_intervals": 1, "ended_by": "timeout"}
        db.executemany("REPLACE INTO facts VALUES (?, ?)", facts.items())
    early = {"patched_bytes": 0, "diverged_intervals": 0}
    for start, until, expected in ((0, 20, early), (20, end, facts)):
        output_of(
            "trim", path, "-o", cut := tmp_path / f"{start}.db", "--from", start, "--to", until
        )
        with closing(sqlite3.connect(cut)) as db:
            assert dict(db.execute(f"SELECT * FROM facts WHERE name IN {tuple(facts)}")) == expected


def test_what_is_refused_leaves_every_file_as_it_was(copy, tmp_path):
    (taken := tmp_path / "taken").write_text("mine")
    before = copy.read_bytes()
    for arguments, words in (
        (["-o", taken], "already exists; use --force"),
        (["-o", copy, "--force"], "it is the recording itself"),
        (["-o", tmp_path, "--force"], "not a regular file"),
        (["-o", tmp_path / "no" / "cut.db"], "No such file or directory"),
        (["-o", tmp_path / "cut.db", "--from", 9, "--to", 9], "has no step"),
        (["-o", tmp_path / "cut.db", "--to", 2**40], "past the end"),
    ):
        done = run_backwalk("trim", copy, *arguments)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert words in done.stderr
    assert (sorted(tmp_path.iterdir()), taken.read_text()) == ([copy, taken], "mine")
    assert copy.read_bytes() == before


def test_a_lost_first_checkpoint_is_damage_and_no_cut(busy, tmp_path):
    path = shutil.copyfile(busy.path, tmp_path / "lost.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM checkpoints WHERE id = 0")
    done = run_backwalk("verify", path)
    assert done.returncode == 1
    assert "checkpoint 0 is missing" in done.stdout


@pytest.mark.long
def test_linux_cut_in_the_middle_of_a_process(linux, tmp_path):
    with backwalk.open(linux.path, linux.kernel) as whole:
        history = whole.pte_history(PAGE)
        own = history[0].cr3
        # Another process ages the page, so its own sleeps then.
        start = next(change.time for change in history if change.cleared == {"A"}) - 10
        whole.trim(tmp_path / "cut.db", start)
        assert (tmp_path / "cut.db").stat().st_size < linux.path.stat().st_size
        with backwalk.open(tmp_path / "cut.db", linux.kernel) as part:
            assert part.verify() == []
            assert part.symbols.offset == whole.symbols.offset
            assert part.pte_history(PAGE) == whole.pte_history(PAGE, start=start)
            for time in (start, history[-3].time):
                assert part.address_space(time, own) == whole.address_space(time, own)
            assert sorted((p.pid, p.name, p.start, p.end) for p in part.processes()) == sorted(
                (p.pid, p.name, max(p.start, start), p.end)
                for p in whole.processes()
                if p.end is None or p.end >= start
            )


@pytest.mark.parametrize("command", ["trim", "salvage"])
def test_the_output_can_be_a_relative_path_through_a_link(tmp_path, command):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    done = run_backwalk(command, unpacked("kvm", tmp_path).name, "-o", "link/new.db", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert output_of("verify", tmp_path / "real" / "new.db").startswith("ok")
