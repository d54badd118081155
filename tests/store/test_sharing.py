"""One file and several users: read-only media, indexers beside readers, and who may read."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

import backwalk as api
from backwalk.engine.client import Engine
from backwalk.store import FORMAT_VERSION
from rig.command import BACKWALK, output_of, read_until, running, wait_until
from rig.kept import FOLDER, answers_of, unpacked

pytestmark = pytest.mark.usefixtures("cache")
PAGE = 0x40000000
INDEX = ("pte_runs", "root_changes", "link_changes", "table_births", "table_links")


def unindexed_copy(run, path):
    shutil.copyfile(run.path, path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM facts WHERE name = 'indexed_until'")
        for table in INDEX:
            db.execute(f"DROP TABLE IF EXISTS {table}")
    return path


def index_in(path):
    with closing(sqlite3.connect(path)) as db:
        return [db.execute(f"SELECT * FROM {table}").fetchall() for table in INDEX]


@pytest.fixture(scope="module")
def busy_index(busy):
    with api.open(busy.path) as recording:
        recording.build_index()
    return index_in(busy.path)


@pytest.fixture
def seal(tmp_path):
    """Makes the folder read-only, and checks afterwards that nothing in it has changed."""
    contents = {}

    def read():
        return {path: path.read_bytes() for path in tmp_path.iterdir()}

    def sealed():
        contents.update(read())
        tmp_path.chmod(0o555)

    yield sealed
    tmp_path.chmod(0o700)
    assert read() == contents


def check_private(cache):
    found = list(cache.rglob("*"))
    assert any(path.is_file() for path in found)
    assert [path for path in found if path.is_file() and path.stat().st_mode & 0o77] == []


def test_the_index_of_a_read_only_recording_is_in_the_cache(
    calls, recording, tmp_path, seal, cache
):
    path = unindexed_copy(calls, tmp_path / "run.db")
    seal()
    with api.open(path) as read_only:
        assert not read_only.info()["indexed"]
        read_only.index_in_background()
        assert read_only.pte_history(PAGE) == recording.pte_history(PAGE) != []
        assert read_only.console() == recording.console()
    assert json.loads(output_of("info", path, "--json"))["indexed"]
    check_private(cache)


def test_a_read_only_recording_from_kvm_is_timed_in_the_cache(tmp_path, seal, cache):
    path = unpacked("kvm", tmp_path)
    seal()
    expected = json.loads((FOLDER / f"format-{FORMAT_VERSION}-kvm.json").read_text())
    assert answers_of(path) == answers_of(path) == expected
    assert len(list(cache.rglob("*.db"))) == 1
    check_private(cache)


def test_a_cache_that_cannot_be_written_matters_only_to_a_read_only_file(calls, tmp_path, cache):
    cache.touch()
    path = unindexed_copy(calls, tmp_path / "run.db")
    path.chmod(0o400)
    with api.open(path) as recording:
        with pytest.raises(api.Error, match="BACKWALK_CACHE can name another"):
            recording.build_index()
        path.chmod(0o600)
        assert recording.pte_history(PAGE)


def test_a_killed_indexer_resumes(busy, busy_index, tmp_path, cache, monkeypatch):
    path = unindexed_copy(busy, tmp_path / "run.db")
    # This reader keeps the indexer from committing, however fast it is.
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM facts")
        with running(BACKWALK, "index", path, "-j", 1):
            wait_until(lambda: list(cache.rglob("survey-300")))
    check_private(cache)
    [torn] = cache.rglob("survey-297")
    torn.write_bytes(torn.read_bytes()[:-1])
    surveyed, survey = [], Engine.survey

    def noting(engine, interval, *others, **more):
        surveyed.append(interval)
        return survey(engine, interval, *others, **more)

    monkeypatch.setattr(Engine, "survey", noting)
    with api.open(path) as recording:
        recording.build_index(1)
    assert [interval for interval in surveyed if interval < 300] == [297, 298, 299]
    assert index_in(path) == busy_index
    assert list(cache.iterdir()) == []


def test_two_readers_and_two_indexers_share_a_file(busy, busy_index, tmp_path):
    path = unindexed_copy(busy, tmp_path / "run.db")
    with ExitStack() as stack:
        readers = [stack.enter_context(api.open(p)).replay() for p in (busy.path, path, path)]
        indexers = [stack.enter_context(running(BACKWALK, "index", path, "-j", 1)) for _ in "ab"]
        with api.open(path) as recording:
            times = iter(recording.checkpoints * 1000)
        while any(indexer.poll() is None for indexer in indexers):
            time = next(times)
            for reader in readers:
                reader.seek(time)
            assert len({(reader.regs.rip, reader.peek(0x7000, 64)) for reader in readers}) == 1
            with api.open(path) as recording:
                assert recording.console()
            wait_until(iter([False, True]).__next__)
        assert [indexer.returncode for indexer in indexers] == [0, 0]
    assert index_in(path) == busy_index
    assert list(tmp_path.iterdir()) == [path]


def test_open_readers_outlive_a_writer_that_is_killed_in_its_commit(copy):
    spill = "PRAGMA cache_size = 1; BEGIN; UPDATE page_contents SET data = zeroblob(9000);"

    def kill_a_writer():
        with running("sqlite3", copy) as shell:
            shell.stdin.write(f"{spill}\n.shell echo spilt\n".encode())
            read_until(shell.stdout, "spilt")

    with api.open(copy) as recording, recording.replay() as machine:
        before = recording.console(), machine.read_phys(0xFF000, 4096)
        kill_a_writer()
        assert recording.console() == before[0]
        kill_a_writer()
        machine.seek(recording.end)
        machine.seek(0)
        assert machine.read_phys(0xFF000, 4096) == before[1]


def test_a_second_open_keeps_the_locks_of_the_first(copy):
    """A process loses all of its locks on a file when it closes any descriptor of it."""
    with running("sqlite3", copy) as shell:
        shell.stdin.write(b"PRAGMA journal_mode = WAL; SELECT 1 FROM facts;\n.shell echo open\n")
        read_until(shell.stdout, "open")
        first = api.open(copy)
    with first:
        api.open(copy).close()
        refused = subprocess.run(
            ["sqlite3", copy, "PRAGMA journal_mode = DELETE"], capture_output=True
        )
        assert b"locked" in refused.stderr
    assert list(copy.parent.iterdir()) == [copy]
