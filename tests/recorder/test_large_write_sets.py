"""Checkpoints are put off while they would be costly, and the log commits without them."""

import os
import random
import re
import shutil
import signal
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import backwalk as api
from rig.command import BACKWALK, backwalk, children_of, read_until, running, wait_until
from rig.kernels import compiled, small_machine

pytestmark = pytest.mark.usefixtures("cache")
NO_CHECKPOINTS = {"BACKWALK_CHECKPOINT_PAGES": str(2**40)}
FIRST_SWEPT = 0x800000


def rows(path, query):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=60)) as db:
        return db.execute(query).fetchall()


@contextmanager
def recording_to(path, machine, *options, settings=None):
    """Yields the engine. The guest's console is in a file beside the recording."""
    record = [BACKWALK, "record", "-o", path, "--timeout", 200, *options, "--", *machine]
    with (
        path.with_suffix(".txt").open("wb") as console,
        running(*record, stdout=console, env=os.environ | (settings or {})) as process,
    ):
        wait_until(lambda: console.tell() or process.poll() is not None)
        [engine] = children_of(process.pid, "backwalk-engine")
        yield engine
        os.kill(engine, signal.SIGKILL)
        assert process.wait() == 2


def check_against_the_guest(path):
    """Returns how many sweeps the recording has."""
    with api.open(path) as recording, recording.replay() as machine:
        assert recording.verify() == []
        kept, printed = recording.console(), path.with_suffix(".txt").read_bytes()
        assert kept[: len(printed)] == printed[: len(kept)]
        machine.seek(recording.end)
        sweeps = kept.count(b"\n")
        for page in range(FIRST_SWEPT, 16 << 20, 37 * 4096):
            word = int.from_bytes(machine.read_phys(page + 4, 4), "little")
            assert word in (sweeps, sweeps + 1)
        return sweeps


@pytest.fixture(scope="module")
def sweeper(folder):
    return small_machine(compiled("sweeper", 2, folder))


@pytest.fixture(scope="module")
def killed(sweeper, tmp_path_factory):
    """It has its first checkpoint, and a tail with some sweeps. It replaced another file."""
    (path := tmp_path_factory.mktemp("tail") / "run.db").write_text("old")
    with recording_to(path, [*sweeper, "-m", 32], "--force", settings=NO_CHECKPOINTS):
        wait_until(lambda: path.stat().st_size > 3)
        [(parts,)] = rows(path, "SELECT count(*) FROM tail")
        wait_until(lambda: rows(path, "SELECT count(*) FROM tail") > [(parts + 2,)])
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM checkpoints").fetchall() == [(1,)]
        db.execute("PRAGMA journal_mode = DELETE")
    return path


@pytest.fixture
def copy(killed, tmp_path):
    shutil.copy(killed.with_suffix(".txt"), tmp_path)
    return Path(shutil.copy(killed, tmp_path))


def test_the_first_open_makes_an_interval_of_the_tail(copy):
    assert check_against_the_guest(copy)
    assert rows(copy, "SELECT count(*) FROM tail") == [(0,)]
    with api.open(copy) as recording, recording.replay() as machine:
        assert (len(recording.checkpoints), recording.loss) == (2, None)
        # The summary that the replay has made lets a search in.
        machine.seek(recording.end)
        assert machine.last_write(FIRST_SWEPT + 4, 4)


def test_salvage_keeps_the_tail(copy):
    saved = copy.with_name("saved.db")
    assert backwalk("salvage", copy, "-o", saved).returncode == 0
    saved.replace(copy)
    assert check_against_the_guest(copy)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE tail SET data = substr(data, 2) WHERE part = 1",
        "DELETE FROM tail WHERE part = (SELECT max(part) - 1 FROM tail)",
        "UPDATE tail SET reach = (SELECT reach FROM tail WHERE part = 0)",
    ],
)
def test_a_damaged_tail_is_reported_and_left_out(copy, damage):
    with closing(sqlite3.connect(copy)) as db, db:
        db.execute(damage)
    warned = pytest.warns(api.DamageWarning, match="log after its last checkpoint")
    with warned, api.open(copy) as recording:
        assert recording.end == 0


def test_a_large_write_set_is_stored_far_less_often_than_it_is_written(sweeper, tmp_path):
    path = tmp_path / "run.db"
    record = ["record", "-o", path, "--timeout", 200, "--pass", "sweep=00000100"]
    done = backwalk(*record, "--", *sweeper, "-m", 48)
    assert done.returncode == 0, done.stderr
    [(versions,)] = rows(
        path, f"SELECT count(*) FROM page_versions WHERE page = {FIRST_SWEPT >> 12}"
    )
    assert versions < 0x100 / 8
    path.with_suffix(".txt").write_text(done.stdout)
    assert check_against_the_guest(path) >= 0xFF


def test_memory_follows_what_the_guest_touches(folder, tmp_path):
    machine = [*small_machine(compiled("scatter", 2, folder)), "-m", "6G"]
    record = [BACKWALK, "record", "-o", tmp_path / "run.db", "--timeout", 200, "--", *machine]
    with running(*record) as process:
        read_until(process.stdout, "done")
        [engine] = children_of(process.pid, "backwalk-engine")
        status = Path(f"/proc/{engine}/status").read_text()
    # A huge page for each word would be 2,000 MiB.
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 500 * 1024


@pytest.mark.long
def test_record_says_that_it_stores_a_large_last_checkpoint(sweeper, tmp_path):
    path, settings = tmp_path / "run.db", os.environ | NO_CHECKPOINTS
    record = ["record", "-o", path, "--timeout", 200, "--pass", "sweep=00000002"]
    done = backwalk(*record, "--", *sweeper, "-m", 256, env=settings)
    assert re.search(r"storing the guest's last 2\d\d MiB of memory", done.stderr)
    path.with_suffix(".txt").write_text(done.stdout)
    assert check_against_the_guest(path)


@pytest.mark.long
@pytest.mark.parametrize("options", [(), ("--keep", "2s"), ("--encrypt",)], ids=str)
def test_kills_while_a_large_checkpoint_is_written(sweeper, tmp_path, monkeypatch, options):
    (key := tmp_path / "key").write_text("a pass phrase")
    monkeypatch.setenv("BACKWALK_KEY_FILE", str(key))
    chosen, machine = random.Random(1), [*sweeper, "-m", 512]
    unfinished = "SELECT 1 FROM page_versions WHERE checkpoint > (SELECT max(id) FROM checkpoints)"
    for number in range(3):
        path = tmp_path / f"{number}.db"
        with recording_to(
            path, machine, *options, settings={"BACKWALK_CHECKPOINT_PAGES": "120000"}
        ):
            time.sleep(chosen.uniform(2, 6))
            if number and "--encrypt" not in options:
                wait_until(lambda path=path: rows(path, f"{unfinished} LIMIT 1"))
        with api.open(path) as recording:
            assert (recording.loss, recording.verify()) == (None, [])
            assert recording.console()[-16:] in path.with_suffix(".txt").read_bytes()


@pytest.mark.long
def test_a_kill_loses_at_most_a_second_of_a_large_write_set(sweeper, tmp_path):
    chosen = random.Random(2)
    for number in range(6):
        path, heard = tmp_path / f"{number}.db", []
        with recording_to(path, [*sweeper, "-m", 256]):
            moment = time.monotonic() + chosen.uniform(1, 12)
            while (now := time.monotonic()) < moment:
                heard.append((moment - now, path.with_suffix(".txt").read_bytes().count(b"\n")))
                time.sleep(0.02)
        kept = check_against_the_guest(path)
        assert all(age <= 1 for age, sweeps in heard if sweeps > kept)
