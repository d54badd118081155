"""A cut or damaged file is named as such. Each time in it is right, or raises."""

import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import warnings
from contextlib import closing
from pathlib import Path

import pytest

import backwalk as api
from rig.command import BACKWALK, backwalk, children_of, output_of, read_until, running, wait_until
from rig.kept import answers_of, unpacked
from rig.kernels import compiled, recorded, small_machine

pytestmark = [
    pytest.mark.usefixtures("cache"),
    pytest.mark.filterwarnings("ignore::backwalk.DamageWarning"),
]
PAGE = 0x40000000
FILE_PAGE = 16384


def state_at(machine, time):
    machine.seek(time)
    return machine.digest(), machine.peek(machine.regs.pc, 16)


class Original:
    def __init__(self, path, samples=12):
        self.path = path
        with api.open(path) as recording, recording.replay() as machine:
            self.end, self.checkpoints = recording.end, recording.checkpoints
            self.console = recording.console()
            times = [self.end * step // samples for step in range(samples + 1)]
            self.states = {time: state_at(machine, time) for time in times}

    def times_that_replay(self, recording):
        good = []
        with recording.replay() as machine:
            for time, state in self.states.items():
                try:
                    assert state_at(machine, time) == state
                    good.append(time)
                except (api.ReplayError, api.TimeError):
                    pass
        return good


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Original(
        recorded("calls", 4, tmp_path_factory.mktemp("x"), checkpoint_steps=100_000).path
    )


@pytest.fixture
def path(original, tmp_path):
    return shutil.copyfile(original.path, tmp_path / "run.db")


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def wipe_leaf(path, table, nth):
    leaves = execute(
        path, f"SELECT pageno FROM dbstat WHERE name = '{table}' AND pagetype = 'leaf'"
    )
    overwrite(path, (leaves[nth][0] - 1) * FILE_PAGE, bytes(FILE_PAGE))


def affected_in(verdict):
    listed = re.search(r"affected: times (.*);", verdict)[1]
    return [
        range(int(since), int(until) + 1) for since, until in re.findall(r"(\d+) to (\d+)", listed)
    ]


def test_a_cut_file_keeps_its_beginning(tmp_path):
    path, machine = tmp_path / "run.db", small_machine(compiled("chatter", 2, tmp_path))
    options = ["-o", path, "--timeout", 200, "--checkpoint-steps", 100_000]
    with running(BACKWALK, "record", *options, "--", *machine) as process:
        read_until(process.stdout, "line=00000100")
        process.terminate()
        assert process.wait() == 0
    original = Original(path, 6)
    os.truncate(path, path.stat().st_size * 2 // 3)
    before = path.read_bytes()
    with pytest.warns(api.DamageWarning, match="cut short"):
        recording = api.open(path)
    with recording:
        assert 0 < recording.end < original.end
        assert original.times_that_replay(recording) == [
            t for t in original.states if t <= recording.end
        ]
        assert not recording.info()["complete"]
        assert b"line=00000001" in recording.console()
        assert original.console.startswith(recording.console())
        recording.build_index()
    done = backwalk("verify", path)
    assert (done.returncode, done.stderr) == (1, "")
    assert affected_in(done.stdout) == [range(recording.end, original.end + 1)]
    output_of("salvage", path, "-o", tmp_path / "new.db")
    assert output_of("verify", tmp_path / "new.db").startswith(f"ok: {recording.end} steps")
    assert (tmp_path / "new.db").stat().st_mode & 0o777 == 0o600
    assert path.read_bytes() == before


def test_a_cut_in_the_index_loses_nothing(original, path):
    with api.open(path) as recording:
        history = recording.pte_history(PAGE)
    os.truncate(path, path.stat().st_size - 100)
    with api.open(path) as recording:
        assert "still reaches its end" in recording.loss
        assert (recording.pte_history(PAGE), recording.console()) == (history, original.console)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("size", [16, FILE_PAGE])
def test_a_lost_header_loses_nothing(tmp_path, version, size):
    path = unpacked("tcg", tmp_path, version)
    expected = answers_of(path)
    overwrite(path, 0, bytes(size))
    with pytest.warns(api.DamageWarning, match="its header is lost; it still reaches its end"):
        assert answers_of(path) == expected


def test_salvage_mends_a_damaged_list_of_tables(original, path, tmp_path):
    overwrite(path, path.read_bytes().index(b"memory_map BLOB"), b"n")
    assert "`backwalk salvage` makes a sound copy" in backwalk("info", path).stderr
    output_of("salvage", path, "-o", tmp_path / "new.db")
    assert output_of("verify", tmp_path / "new.db").startswith(f"ok: {original.end} steps")


def test_a_hole_in_the_log_leaves_the_other_intervals(original, path):
    wipe_leaf(path, "event_chunks", 0)
    done = backwalk("verify", path)
    affected = affected_in(done.stdout)
    outside = [time for time in original.states if not any(time in span for span in affected)]
    assert (done.returncode, outside[-1]) == (1, original.end)
    with api.open(path) as recording, api.open(shutil.copy(original.path, f"{path}2")) as whole:
        assert set(outside) <= set(original.times_that_replay(recording))
        after = original.checkpoints[-3]
        assert (
            recording.pte_history(PAGE, start=after) == whole.pte_history(PAGE, start=after) != []
        )
        with pytest.raises(api.DamageError, match="so the index lacks times"):
            recording.pte_history(PAGE)


@pytest.mark.parametrize("table", ["page_versions", "console", "sqlite_autoindex_checkpoints_1"])
def test_what_is_stored_twice_is_mended(original, path, tmp_path, table):
    wipe_leaf(path, table, 0)
    with api.open(path) as recording:
        original.times_that_replay(recording)
        assert recording.verify()
    output_of("salvage", path, "-o", tmp_path / "new.db")
    with api.open(tmp_path / "new.db") as recording:
        assert (recording.verify(), recording.end) == ([], original.end)
        assert recording.console() == original.console


def test_a_lost_checkpoint_costs_the_intervals_on_its_sides(original, path):
    execute(path, "DELETE FROM checkpoints WHERE id = 9")
    lost = range(original.checkpoints[8], original.checkpoints[10] + 1)
    assert affected_in(backwalk("verify", path).stdout) == [lost]
    with api.open(path) as recording:
        assert {t for t in original.states if t not in lost} <= set(
            original.times_that_replay(recording)
        )


def test_the_index_ends_at_a_lost_checkpoint(tmp_path):
    path = unpacked("tcg", tmp_path)
    execute(path, "UPDATE checkpoints SET cpu = x'00' WHERE id = (SELECT max(id) FROM checkpoints)")
    with api.open(path) as recording:
        assert recording.when_set(0x5000, "dirty", before=recording.checkpoints[-2]).by == "mmu"
        with pytest.raises(api.DamageError, match=f"lacks times .* to {recording.end}"):
            recording.pte_history(0x5000)


@pytest.mark.parametrize("column", ["content", "checkpoint", "page"])
def test_a_changed_page_version_gives_no_wrong_state(original, path, column):
    first = "(page, checkpoint) = (SELECT page, checkpoint FROM page_versions WHERE checkpoint = 0)"
    execute(path, f"UPDATE OR REPLACE page_versions SET {column} = {column} + 1 WHERE {first}")
    with api.open(path) as recording:
        refused = pytest.raises(api.DamageError, match="version of page")
        with refused, recording.replay() as machine:
            machine.read_phys(0xFFFC0000, 256 << 10)
        # Where it needs many pages, a replay may get them from the checkpoint's list instead.
        original.times_that_replay(recording)
        assert recording.verify()


def test_page_versions_that_have_vanished_are_mended_at_once(original, path):
    [(root,)] = execute(path, "SELECT rootpage FROM sqlite_master WHERE name = 'page_versions'")
    overwrite(path, (root - 1) * FILE_PAGE + 3, b"\1")  # the high byte of its number of rows
    with api.open(path) as recording:
        assert "still reaches its end" in recording.loss
        assert original.times_that_replay(recording) == list(original.states)


def bytes_read_to_open(path):
    def so_far():
        return int(re.search(r"rchar: (\d+)", Path("/proc/thread-self/io").read_text())[1])

    before = so_far()
    with api.open(path):
        return so_far() - before


def test_a_large_file_opens_with_a_look_at_the_root_of_its_page_versions(original, path):
    numbers = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 400000)"
    execute(path, f"{numbers} INSERT INTO page_versions SELECT 5, 1000 + i, 0, 0 FROM n")
    bytes_read_to_open(path)  # which imports the package
    assert bytes_read_to_open(path) < 20 * FILE_PAGE < path.stat().st_size / 20
    [(root,)] = execute(path, "SELECT rootpage FROM sqlite_master WHERE name = 'page_versions'")
    overwrite(path, (root - 1) * FILE_PAGE, bytes(FILE_PAGE))
    with api.open(path) as recording:
        assert "still reaches its end" in recording.loss
        assert original.times_that_replay(recording) == list(original.states)


@pytest.mark.parametrize("time", ["time + 777777", "time + 0.5", "9e999", "'1,2'", "x'00'", "NULL"])
def test_a_checkpoint_with_a_wrong_time_is_found_at_once(original, path, time):
    execute(path, f"UPDATE checkpoints SET time = {time} WHERE id = 9")
    with api.open(path) as recording:
        assert recording.loss
        assert 0 in original.times_that_replay(recording)


def test_damage_that_stops_the_timing_leaves_the_times_before_it(tmp_path):
    path = unpacked("kvm", tmp_path)
    execute(path, "UPDATE untimed_chunks SET data = x'00'")
    with pytest.warns(api.DamageWarning, match="cannot be timed"), api.open(path) as recording:
        assert recording.end == 0


def damage_at_random(path, rng):
    size = path.stat().st_size
    at = rng.randrange(100, size)
    match rng.randrange(4):
        case 0:
            os.truncate(path, at)
        case 1:
            overwrite(path, at - at % 512 or 512, bytes(rng.choice([512, 4096])))
        case 2:  # where SQLite keeps the headers of its pages, and their rows' places
            overwrite(path, at - at % FILE_PAGE + rng.randrange(20), rng.randbytes(1))
        case 3:
            for _ in range(8):
                overwrite(path, rng.randrange(FILE_PAGE, size), rng.randbytes(1))


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 300), marks=pytest.mark.long)])
def test_random_damage_gives_no_wrong_state(original, tmp_path, seeds):
    replayed = 0
    for seed in seeds:
        print("seed", seed)
        path = shutil.copyfile(original.path, tmp_path / f"{seed}.db")
        damage_at_random(path, random.Random(seed))
        try:
            with api.open(path) as recording:
                recording.info()
                good = original.times_that_replay(recording)
                assert len(good) == len(original.states) or recording.verify()
                replayed += len(good)
        except (api.DamageError, api.FormatError):
            pass
        path.unlink()
    assert replayed > len(seeds) * len(original.states) / 8


@pytest.fixture(scope="module")
def killed(endings, tmp_path_factory):
    """Its guest's output is in the -wal, and the first checkpoint in the file itself."""
    path = tmp_path_factory.mktemp("killed") / "run.db"
    command = [BACKWALK, "record", "-o", path, "--timeout", 200, "--", *small_machine(endings)]
    with running(*command) as process:
        read_until(process.stdout, "ready\n")
        process.stdin.write(b"4")
        wait_until(lambda: len(execute(path, "SELECT * FROM console")) == len("ready\nhalting\n"))
        os.kill(*children_of(process.pid), signal.SIGKILL)
        process.wait()
    return path


def test_a_copy_without_its_wal_says_so_and_stays_fit_for_it(killed, tmp_path):
    path = Path(shutil.copy(killed, tmp_path))
    done = backwalk("verify", path)
    assert (done.returncode, "ok" in done.stdout) == (1, False)
    assert "is without its -wal file" in done.stdout
    with pytest.warns(api.DamageWarning, match="copy run.db-wal too"):
        recording = api.open(path)
    with recording:
        recording.build_index()
        assert b"halting" not in recording.console()
    shutil.copy(f"{killed}-wal", tmp_path)
    with warnings.catch_warnings(action="error"):
        for _again in range(2):
            with api.open(path) as recording:
                assert (recording.console(), recording.verify()) == (b"ready\nhalting\n", [])
            assert list(tmp_path.iterdir()) == [path]


def test_a_copy_without_its_wal_is_still_known_after_a_look_with_the_shell(killed, tmp_path):
    path = shutil.copy(killed, tmp_path)
    for options in ([], ["-readonly"]):
        subprocess.run(["sqlite3", *options, path, "SELECT 1 FROM facts LIMIT 0"], check=True)
        assert "is without its -wal file" in backwalk("verify", path).stdout


def test_a_query_from_the_shell_loses_nothing_of_a_killed_recording(killed, tmp_path):
    path, *_ = [Path(shutil.copy(f"{killed}{suffix}", tmp_path)) for suffix in ("", "-wal")]
    subprocess.run(["sqlite3", path, "SELECT 1 FROM facts LIMIT 0"], check=True)
    assert list(tmp_path.iterdir()) == [path]
    (tmp_path / "sealed").mkdir()
    sealed = Path(shutil.copy(path, tmp_path / "sealed"))
    sealed.chmod(0o400)
    for each in (path, sealed):
        with api.open(each) as recording:
            assert (recording.console(), recording.verify()) == (b"ready\nhalting\n", [])
    assert list(sealed.parent.iterdir()) == [sealed]


def test_salvage_takes_what_the_wal_holds(killed, tmp_path):
    path, *_ = [Path(shutil.copy(f"{killed}{suffix}", tmp_path)) for suffix in ("", "-wal")]
    path.chmod(0o400)
    output_of("salvage", path, "-o", tmp_path / "new.db")
    with api.open(tmp_path / "new.db") as recording:
        assert (recording.console(), recording.verify()) == (b"ready\nhalting\n", [])


def test_a_killed_recording_on_read_only_media_has_what_its_wal_holds(killed, tmp_path):
    files = {Path(shutil.copy(f"{killed}{suffix}", tmp_path)) for suffix in ("", "-wal")}
    tmp_path.chmod(0o555)
    with api.open(tmp_path / "run.db") as recording:
        assert (recording.console(), recording.loss) == (b"ready\nhalting\n", None)
    tmp_path.chmod(0o700)
    assert set(tmp_path.iterdir()) == files
