"""A flipped bit, or a row that has gone or moved, changes no answer, and `verify` finds it."""

import random
import shutil
import sqlite3
import struct
from contextlib import closing, suppress

import pytest

import backwalk as api
from backwalk.analysis.index import soundness
from backwalk.store import Store, process_events, reading
from rig.command import backwalk, output_of
from rig.kept import unpacked

pytestmark = pytest.mark.usefixtures("cache")
FILE_PAGE = 16384
QUESTIONS = [
    lambda recording: recording.pte_history(0x5000),
    lambda recording: recording.mappings(0x5000),
    lambda recording: recording.working_set(),
    lambda recording: recording.address_space(recording.end, cr3=0x1000),
    lambda recording: (recording.console(), recording.console_times()),
    lambda recording: recording.paging_modes,
]
DERIVED = (
    "pte_runs pte_runs_by_target pte_runs_by_use root_changes link_changes table_births "
    "table_links table_links_by_slot last_births index_reach index_checksums console "
    "root_sightings checksums"
).split()


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        cursor = db.execute(statement)
        assert cursor.rowcount
        return cursor.fetchall()


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    path = unpacked("tcg", tmp_path_factory.mktemp("indexed"))
    with api.open(path) as recording:
        return path, [question(recording) for question in QUESTIONS]


@pytest.fixture
def path(indexed, tmp_path):
    return shutil.copyfile(indexed[0], tmp_path / "run.db")


def right_answers(path, answers):
    """Any other question must raise. Also returns what `verify` says."""
    count = 0
    with api.open(path) as recording:
        for question, answer in zip(QUESTIONS, answers, strict=True):
            with suppress(api.DamageError):
                assert question(recording) == answer
                count += 1
        return count, "".join(map(str, recording.verify(1)))


def flip(path, offset, bit):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


def bytes_in_use(path, name):
    """Of a tree of one page: its kind and count of rows, where they are, and the rows."""
    [(root,)] = execute(path, f"SELECT rootpage FROM sqlite_master WHERE name = '{name}'")
    start = (root - 1) * FILE_PAGE
    count, content = struct.unpack_from(">HH", path.read_bytes(), start + 3)
    return [start + at for at in (0, 3, 4, *range(8, 8 + 2 * count), *range(content, FILE_PAGE))]


@pytest.mark.parametrize("flips", [1, pytest.param(30, marks=pytest.mark.long)])
def test_a_flipped_bit_changes_no_answer(indexed, tmp_path, flips):
    original, answers = indexed
    chance = random.Random(flips)
    for name in DERIVED * flips:
        offset, bit = chance.choice(bytes_in_use(original, name)), chance.randrange(8)
        print(name, offset, bit)
        path = shutil.copyfile(original, tmp_path / f"{offset}-{bit}.db")
        flip(path, offset, bit)
        count, verdict = right_answers(path, answers)
        # The number of a row is no part of any answer.
        everything = f"SELECT * FROM {name}"
        assert verdict or execute(path, everything) == execute(original, everything)
        assert count == len(QUESTIONS) or name in ("console", "root_sightings", "checksums")
        path.unlink()


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE pte_runs SET time = time + 1 WHERE writer = 1",
        "UPDATE pte_runs SET rip = (SELECT max(rip) + min(rip) FROM pte_runs) - rip",
        "DELETE FROM pte_runs WHERE used = 0x40",
        "INSERT INTO index_gaps VALUES (0, 5, 3, 'nothing', 1)",
        "UPDATE facts SET value = value + 64 WHERE name = 'indexed_until'",
    ],
)
def test_a_damaged_index_is_built_again(indexed, path, change):
    execute(path, change)
    before = path.read_bytes()
    count, verdict = right_answers(path, indexed[1])
    assert (count, "the index fails its checksum" in verdict) == (len(QUESTIONS), True)
    assert path.read_bytes() == before
    with api.open(path) as recording:
        recording.build_index()
    assert right_answers(path, indexed[1]) == (len(QUESTIONS), "")


def test_pages_that_have_passed_do_not_vouch_for_others(indexed, path, cache, monkeypatch):
    monkeypatch.setattr(soundness, "_FEWEST_REMEMBERED", 0)
    assert right_answers(path, indexed[1]) == (len(QUESTIONS), "")
    assert len(list(cache.glob("*/passed"))) == 1
    flip(path, bytes_in_use(path, "pte_runs")[-3], 0)
    assert "the index fails its checksum" in right_answers(path, indexed[1])[1]


def test_a_damaged_index_in_the_cache_is_built_again(indexed, tmp_path, cache):
    path = unpacked("tcg", tmp_path)
    path.chmod(0o400)
    right_answers(path, indexed[1])
    [cached] = cache.glob("*/index.db")
    execute(cached, "UPDATE pte_runs SET time = time + 1 WHERE writer = 1")
    assert right_answers(path, indexed[1]) == (len(QUESTIONS), "")


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE console SET time = time + 1 WHERE byte = 116",
        "DELETE FROM console WHERE byte = 112",
        "UPDATE summaries SET interval = -interval - 1 WHERE interval = 2",
    ],
)
def test_salvage_mends_and_trim_does_not_hide(indexed, path, tmp_path, change):
    execute(path, change)
    if "summaries" in change:
        execute(path, "UPDATE OR REPLACE summaries SET interval = 1 WHERE interval < 0")
    assert right_answers(path, indexed[1])[1]
    if backwalk("trim", path, "-o", tmp_path / "cut.db").returncode == 0:
        assert right_answers(tmp_path / "cut.db", indexed[1])[1]
    output_of("salvage", path, "-o", tmp_path / "new.db")
    assert right_answers(tmp_path / "new.db", indexed[1]) == (len(QUESTIONS), "")


def test_a_changed_process_is_found(path):
    row = (5, "fork", -4096, 1, 1, 0, 0, 0, b"init")
    with closing(Store(path)) as store:
        process_events.keep(store, "key", [row])
        assert process_events.kept(store, "key") == [row]
        execute(path, "UPDATE process_events SET pid = 3")
        with pytest.raises(api.DamageError):
            process_events.kept(store, "key")
    assert "the list of processes fails its checksum" in backwalk("verify", path).stdout


def contents_of_ram(path):
    """At each checkpoint, the pages that the firmware uses. None is an error."""
    found = []
    with api.open(path) as recording:
        for time in recording.checkpoints:
            with recording.replay() as machine:
                for address in (*range(0, 0x8000, 0x1000), 0xFF000):
                    try:
                        machine.seek(time)
                        found.append(machine.read_phys(address, 4096))
                    except api.DamageError:
                        found.append(None)
    return found


def check_no_page_is_wrong(original, damaged):
    found = contents_of_ram(damaged)
    assert None in found
    assert all(page in (None, right) for page, right in zip(found, original, strict=True))


def test_no_page_version_can_vanish_from_a_file_of_any_size(indexed, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_LARGEST_MENDED", 0)
    original = contents_of_ram(indexed[0])
    keys = execute(indexed[0], "SELECT page, checkpoint FROM page_versions WHERE page IN (0, 5)")
    assert len(keys) > 1
    for key in keys:
        path = shutil.copyfile(indexed[0], tmp_path / f"{key}.db")
        execute(path, f"DELETE FROM page_versions WHERE (page, checkpoint) = {key}")
        check_no_page_is_wrong(original, path)
        with closing(Store(path)) as store, pytest.raises(api.DamageError, match="is missing"):
            store.page_versions(key[0], 0, key[1])


def test_a_content_under_the_number_of_another_is_an_error(path):
    """As when a bit of its number flips, which SQLite's index of hashes does not follow."""
    query = "SELECT pageno FROM dbstat WHERE name = 'page_hashes'"
    start = (execute(path, query)[0][0] - 1) * FILE_PAGE
    hashes = path.read_bytes()[start : start + FILE_PAGE]
    [(number,)] = execute(path, "SELECT max(content) FROM page_versions WHERE page = 5")
    execute(path, f"UPDATE OR REPLACE page_contents SET id = {number} WHERE id = 1")
    with path.open("r+b") as file:
        file.seek(start)
        file.write(hashes)
    with api.open(path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        with pytest.raises(api.DamageError, match=f"page content {number} is missing"):
            machine.read_phys(0x5000, 1)
