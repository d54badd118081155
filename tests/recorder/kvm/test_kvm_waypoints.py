"""Seeks and searches in intervals that are far longer than a replay should be."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from itertools import pairwise

import pytest
import zstandard

import backwalk as api
from backwalk.engine.client import Engine
from backwalk.engine.protocol import StopReason
from backwalk.jobs.cluster import parcels
from backwalk.navigation.cursor import Cursor
from backwalk.recorder import timing
from backwalk.store import Store, waypoints
from rig.command import backwalk, output_of
from rig.fast_host import join_intervals
from rig.fuzzer import other_bytes
from rig.kept import FOLDER, answers_of, unpacked
from rig.kernels import Run, compiled, small_machine
from rig.kvm import record_line
from rig.lab import lab_output
from rig.log_format import pack, read_interval, write_interval
from rig.waypoints import check_routes, rows_of, spaced_copy, waypoint_times

STEPS = 100_000
PAGE = 0x40000000


@pytest.fixture(scope="module")
def untimed(tmp_path_factory):
    """It starts after the firmware, and is one interval."""
    folder = tmp_path_factory.mktemp("legs")
    kernel = compiled("legs", 4, folder)
    options = "--no-follow", "--checkpoint-steps", STEPS, "--from-console", "go"
    lab_output(record_line("legs", [*small_machine(kernel), "-nodefaults"], *options), folder)
    join_intervals(folder / "legs.db", 1000)
    return Run(folder / "legs.db", kernel, "")


@pytest.fixture(scope="module")
def timed(untimed):
    path = shutil.copy(untimed.path, untimed.path.with_name("timed.db"))
    api.open(path).close()
    return path


@pytest.fixture
def cursor(timed):
    with (
        closing(Store(timed)) as store,
        closing(Engine(timed)) as engine,
        closing(Cursor(store, engine)) as cursor,
    ):
        yield cursor


def change(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def digest_at(machine, time):
    machine.seek(time)
    return machine.digest()


def steps_for(engine, work, *arguments):
    before = engine.steps_replayed()
    work(*arguments)
    return engine.steps_replayed() - before


def test_a_seek_replays_no_more_than_one_leg(cursor):
    engine, end = cursor.engine, cursor.store.end
    assert cursor.store.checkpoints == [0, end]
    assert end > 20 * STEPS
    for time in random.Random(1).sample(range(end), 100):
        assert steps_for(engine, cursor.seek, time) < STEPS + 10
    cursor.take_shortcuts(False)
    cursor.seek(0)
    assert steps_for(engine, cursor.seek, end - 1) == end - 1


def test_all_routes_give_one_state(timed):
    check_routes(timed)
    with api.open(timed) as recording, recording.replay() as machine:
        stale = 0
        for time in waypoint_times(timed):
            machine.seek(time)
            stale += any(entry.lost for entry in machine.tlb(PAGE))
        assert stale


def test_waypoints_change_no_time_and_no_event(untimed, timed, tmp_path):
    plain = spaced_copy(untimed, tmp_path, 2**40)
    api.open(plain).close()
    assert waypoint_times(plain) == []
    for table in ("checkpoints", "event_chunks", "console", "root_sightings"):
        assert rows_of(plain, table) == rows_of(timed, table)


def test_a_search_passes_over_legs(untimed, timed, cursor):
    once = api.Trigger(StopReason.BREAKPOINT, untimed.symbols["once"])
    end = cursor.store.end
    with api.open(timed) as recording, recording.replay() as witness:
        witness.take_shortcuts(False)
        expected = witness.run(end, once).time
        [piece, *_last_leg] = recording.trace(access="x", ranges=[(once.address, 1)]).pieces()
    assert piece.span.start <= expected < piece.span.stop <= piece.span.start + STEPS + 10
    for origin, limit in ((0, end), (end, 0), (end - 1, 1)):
        cursor.seek(origin)
        assert steps_for(cursor.engine, cursor.run, limit, once) < 5 * STEPS
        assert cursor.time == expected


def test_too_many_waypoints_are_thinned_out(untimed, tmp_path):
    path = spaced_copy(untimed, tmp_path, 300)
    check_routes(path)
    times = waypoint_times(path)
    assert 2000 < len(times) < 4096
    assert max(after - time for time, after in pairwise(times)) < times[-1] // 1000


def test_a_trimmed_copy_keeps_the_waypoints_of_its_span(timed, tmp_path):
    times, path = waypoint_times(timed), tmp_path / "trimmed.db"
    output_of("trim", timed, "-o", path, "--from", times[3] + 7, "--to", times[9])
    assert waypoint_times(path) == times[4:9]
    assert len(rows_of(path, "waypoint_contents")) < len(rows_of(timed, "waypoint_contents")) / 2
    check_routes(path, timed)


def test_a_parcel_for_a_cluster_has_the_waypoints(cursor, tmp_path):
    def seek_to_the_end(engine):
        return engine.digest(time), engine.steps_replayed() < STEPS + 10

    time = cursor.store.end - 1
    parcel = parcels.pack(cursor.store, cursor.store.intervals)
    assert parcels.run_on(parcel, tmp_path, seek_to_the_end) == (cursor.engine.digest(time), True)


@pytest.mark.parametrize("version", [1, 2])
def test_a_waypoint_at_every_step_leaves_a_kept_recording_its_digests(tmp_path, version):
    path = unpacked("kvm", tmp_path, version)
    change(path, "INSERT INTO facts VALUES ('waypoint_steps', 1)")
    kept = json.loads((FOLDER / f"format-{version}-kvm.json").read_text())
    assert answers_of(path) == kept
    with closing(Store(path)) as store:
        assert len(waypoint_times(store.path)) > store.end / 2
    assert output_of("verify", path).startswith("ok")


DAMAGE = {
    "time": "UPDATE waypoints SET time = time + 1 WHERE time = {time}",
    "steps": "UPDATE waypoints SET steps = steps + 1 WHERE time = {time}",
    "state": "UPDATE waypoints SET cpu = substr(cpu, 2) WHERE time = {time}",
    "lost page": "DELETE FROM waypoint_contents WHERE rowid % 2",
    "other page": "UPDATE waypoint_contents SET data = (SELECT max(data) FROM waypoint_contents)",
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_reported_and_salvage_mends_it(timed, tmp_path, kind):
    path, time = shutil.copy(timed, tmp_path), waypoint_times(timed)[5]
    change(path, DAMAGE[kind].format(time=time))
    with api.open(path) as recording, recording.replay() as machine:
        assert "a waypoint is incomplete or fails its checksum" in str(*recording.verify())
        with pytest.raises(api.DamageError, match="salvage"):
            digest_at(machine, time + 1)
    backwalk("salvage", path, "-o", tmp_path / "sound.db")
    assert rows_of(tmp_path / "sound.db", "waypoint_contents") == []
    with api.open(tmp_path / "sound.db") as recording:
        assert recording.verify() == []


def test_salvage_keeps_sound_waypoints(timed, tmp_path):
    backwalk("salvage", timed, "-o", tmp_path / "sound.db")
    for table in waypoints.TABLES:
        assert rows_of(tmp_path / "sound.db", table) == rows_of(timed, table)


@pytest.mark.parametrize(("column", "said"), [("cpu", "CPU's state"), ("pages", "RAM")])
def test_verify_compares_each_waypoint_with_the_replay(timed, tmp_path, column, said):
    path, times = shutil.copy(timed, tmp_path), waypoint_times(timed)
    earlier = f"SELECT {column} FROM waypoints WHERE time = {times[4]}"
    change(path, f"UPDATE waypoints SET {column} = ({earlier}) WHERE time = {times[5]}")
    with api.open(path) as recording:
        [failure] = recording.verify()
    assert failure.time == times[5]
    assert f"{said} differs" in str(failure)


def test_a_list_of_pages_outside_ram_is_damage(timed, tmp_path):
    path = shutil.copy(timed, tmp_path)
    change(path, f"UPDATE waypoints SET pages = x'{pack(bytes([63] * 16)).hex()}'")
    with api.open(path) as recording, recording.replay() as machine:
        machine.seek(STEPS // 2)
        with pytest.raises(api.DamageError, match="waypoint"):
            machine.seek(2 * STEPS)


def test_forged_waypoints_never_crash_the_engine(timed, tmp_path):
    path, time = shutil.copy(timed, tmp_path / "forged.db"), waypoint_times(timed)[5]
    rng, refused = random.Random(1), 0
    with closing(Engine(path)) as engine, closing(sqlite3.connect(path)) as db:
        for column in ("cpu", "tlb", "memory_map", "pages") * 25:
            [(sound,)] = db.execute(f"SELECT {column} FROM waypoints WHERE time = ?", [time])
            update = f"UPDATE waypoints SET {column} = ? WHERE time = {time}"
            with db:
                db.execute(update, [pack(other_bytes(rng, zstandard.decompress(sound)))])
            engine.keep_snapshots(True)  # which drops those that it has
            engine.seek(0)
            try:
                engine.digest(time + 100)
            except api.ReplayError:
                refused += 1
            with db:
                db.execute(update, [sound])
    assert refused > 10


def test_lost_waypoints_hide_no_hit(timed, tmp_path):
    path = shutil.copy(timed, tmp_path)
    change(path, f"DELETE FROM waypoints WHERE time / {STEPS} % 4")
    check_routes(path)
    change(path, "DROP TABLE waypoints; DROP TABLE waypoint_contents")
    assert output_of("verify", path).startswith("ok")


def test_a_diverged_interval_has_waypoints_up_to_the_divergence(untimed, timed, tmp_path):
    path = spaced_copy(untimed, tmp_path, STEPS)
    log = read_interval(path, 0, "untimed_chunks")
    [event for event in log if event.kind == "port-write" and event.address == 0x21][-1].value ^= 1
    write_interval(path, 0, log, "untimed_chunks")
    with api.open(path) as recording, recording.replay() as machine:
        [failure] = recording.verify()
        assert waypoint_times(path) == [t for t in waypoint_times(timed) if t < failure.time] != []
        machine.seek(failure.time)
        with pytest.raises(api.DivergenceError):
            machine.seek(failure.time + 1)


def test_a_pass_that_ends_between_two_commits_loses_nothing(untimed, timed, tmp_path, monkeypatch):
    path, run_script = shutil.copy(untimed.path, tmp_path), timing.run_script

    def run_all_but_the_last(db, script):
        if "UPDATE checkpoints" in script:
            raise KeyboardInterrupt
        run_script(db, script)

    with monkeypatch.context() as patch:
        patch.setattr(timing, "_LONG_SCRIPT", 1)
        patch.setattr(timing, "run_script", run_all_but_the_last)
        with pytest.raises(KeyboardInterrupt):
            api.open(path)
    assert rows_of(path, "waypoint_contents")
    assert not waypoint_times(path)
    assert output_of("verify", path).startswith("ok")
    for table in waypoints.TABLES:
        assert rows_of(path, table) == rows_of(timed, table)
