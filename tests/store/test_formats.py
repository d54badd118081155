"""A recording of each released format opens, whole, and replays. None is ever made again."""

import json
import lzma
import shutil
import sqlite3
from contextlib import closing

import pytest

import backwalk as api
from backwalk.store import FORMAT_VERSION
from backwalk.store.tables.schema import usual_roots
from rig.command import output_of
from rig.kept import FOLDER, answers_of, check_firmware_run, record_firmware, unpacked

pytestmark = pytest.mark.usefixtures("cache")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_kept_recording_replays(version, tmp_path):
    kept = list(FOLDER.glob(f"format-{version}-*.db.xz"))
    assert kept
    for packed in kept:
        (tmp_path / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
        check_firmware_run(tmp_path / packed.stem)
        expected = json.loads(packed.with_name(packed.stem).with_suffix(".json").read_text())
        assert all(expected["pte_history"].values())
        assert answers_of(tmp_path / packed.stem) == expected


def test_a_new_recording_of_the_same_firmware_replays(tmp_path):
    check_firmware_run(record_firmware(tmp_path))


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def kept_answers(accel):
    return json.loads((FOLDER / f"format-1-{accel}.json").read_text())


def test_an_old_file_is_converted_once_and_stays_as_it_is(tmp_path, cache):
    path = unpacked("kvm", tmp_path, 1)
    before = path.read_bytes()
    check_firmware_run(path)
    with api.open(path) as recording:
        assert (recording.info()["format_version"], recording.info()["indexed"]) == (1, True)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
    assert len(list(cache.rglob("*.db"))) == 1


def test_the_bookmarks_of_an_old_file_stay_in_it(tmp_path, cache):
    path = unpacked("tcg", tmp_path, 1)
    execute(
        path,
        "CREATE TABLE bookmarks ( name TEXT PRIMARY KEY, time INTEGER NOT NULL ) WITHOUT ROWID;"
        "INSERT INTO bookmarks VALUES ('old', 3), ('unwanted', 4)",
    )
    with api.open(path) as recording:
        recording.build_index()
        recording.bookmarks["it's; new"] = 5
        del recording.bookmarks["unwanted"]
    for is_indexed in (True, False):
        with api.open(path) as recording:
            assert dict(recording.bookmarks) == {"old": 3, "it's; new": 5}
            assert (recording.info()["format_version"], recording.info()["indexed"]) == (
                1,
                is_indexed,
            )
        shutil.rmtree(cache)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM page_versions WHERE page = 5 AND checkpoint > 0",
        "UPDATE page_versions SET content = 0 WHERE page = 5",
    ],
)
def test_damage_to_an_old_file_gets_no_fresh_checksum(tmp_path, damage):
    path = unpacked("tcg", tmp_path, 1)
    execute(path, damage)
    with pytest.warns(api.DamageWarning, match="page version"):
        assert answers_of(path) == kept_answers("tcg")


def test_nor_does_a_content_whose_number_has_changed(tmp_path):
    """Only the index of hashes shows that, so it is put back as it was."""
    path = unpacked("tcg", tmp_path, 1)
    root = usual_roots(1)["sqlite_autoindex_page_contents_1"]
    index = slice((root - 1) * 16384, root * 16384)
    before = path.read_bytes()[index]
    execute(path, "UPDATE page_contents SET id = id + 1000 WHERE id = 1")
    damaged = bytearray(path.read_bytes())
    damaged[index] = before
    path.write_bytes(damaged)
    with pytest.warns(api.DamageWarning, match="missing from index"):
        api.open(path).close()


@pytest.mark.parametrize(("command", "accel"), [("trim", "tcg"), ("salvage", "kvm")])
def test_a_copy_of_an_old_file_has_the_new_format(tmp_path, command, accel):
    output_of(command, unpacked(accel, tmp_path, 1), "-o", path := tmp_path / "new.db")
    with api.open(path) as recording:
        assert (recording.info()["format_version"], recording.verify()) == (FORMAT_VERSION, [])
    assert answers_of(path) == kept_answers(accel)
