"""A file that is cut short keeps every interval that had been written before that place."""

import os
import shutil

import pytest

import backwalk as api
from rig.command import output_of
from rig.flight import await_checkpoints, flying, rows
from rig.kept import answers_of, unpacked

pytestmark = [
    pytest.mark.usefixtures("cache"),
    pytest.mark.filterwarnings("ignore::backwalk.DamageWarning"),
]
FILE_PAGE = 16384


@pytest.fixture(scope="module")
def growth(endless, tmp_path_factory):
    """A recording, and its size in pages and its end at some moments while it was written."""
    path, sizes = tmp_path_factory.mktemp("growth") / "run.db", {}
    query = "SELECT page_count, (SELECT max(time) FROM checkpoints) FROM pragma_page_count"
    with flying(endless, path) as flight:
        while len(sizes) < 4:
            sizes.update(rows(path, query))
            await_checkpoints(path, 2)
        flight.land()
    return path, sizes


def end_after_cut(path, size, folder):
    """The time up to which all replays, to the state that the whole file has."""
    cut = shutil.copyfile(path, folder / f"{size}.db")
    os.truncate(cut, size)
    with api.open(cut) as recording, api.open(path) as whole:
        end = min(f.affected.start if f.affected else recording.end for f in recording.verify())
        with recording.replay() as machine, whole.replay() as original:
            machine.seek(end)
            original.seek(end)
            assert machine.digest() == original.digest()
    return end


def test_a_cut_loses_only_what_was_written_later(growth, tmp_path):
    path, sizes = growth
    for pages, end in sizes.items():
        assert end_after_cut(path, pages * FILE_PAGE + 5000, tmp_path) >= end


def test_a_trimmed_copy_is_in_the_order_of_time_too(growth, tmp_path):
    with api.open(growth[0]) as recording:
        recording.trim(path := tmp_path / "cut.db", 1000)
    size = path.stat().st_size
    ends = [end_after_cut(path, size * percent // 100, tmp_path) for percent in (80, 97)]
    assert 1000 < ends[0] < ends[1]


@pytest.mark.parametrize("version", [1, 2])
def test_a_tiny_recording_loses_nothing_with_its_last_page(tmp_path, version):
    path = unpacked("tcg", tmp_path, version)
    expected = answers_of(path)["digests"]
    os.truncate(unpacked("tcg", tmp_path, version), path.stat().st_size * 97 // 100)
    assert answers_of(path)["digests"] == expected


def test_the_first_rows_of_a_recording_stay_at_its_front(busy):
    """SQLite would move them to the end when their page overflows, however late that is."""
    for table in ("checkpoints", "event_chunks"):
        query = f"SELECT ncell FROM dbstat WHERE name = '{table}' AND path = '/000/'"
        assert rows(busy.path, query) == [(1,)]


def test_timed_logs_that_are_lost_are_made_again(tmp_path):
    path = unpacked("kvm", tmp_path)
    expected = answers_of(path)
    [(root,)] = rows(path, "SELECT rootpage FROM sqlite_master WHERE name = 'event_chunks'")
    with path.open("r+b") as file:
        file.seek((root - 1) * FILE_PAGE)
        file.write(bytes(FILE_PAGE))
    output_of("salvage", path, "-o", tmp_path / "new.db")
    assert answers_of(tmp_path / "new.db") == expected


@pytest.mark.long
def test_a_boot_of_linux_can_be_cut_anywhere(linux, tmp_path):
    size = rows(linux.path, "SELECT max(pageno) FROM dbstat WHERE name = 'page_contents'")[0][0]
    ends = [end_after_cut(linux.path, size * FILE_PAGE * n // 100, tmp_path) for n in (39, 97)]
    assert 0 < ends[0] < ends[1]
