"""verify, index and trace on a real Dask cluster, against what they give on this machine."""

import re
import shutil
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import backwalk
from backwalk import StopReason, Trigger
from backwalk.jobs.cluster import connection, parcels
from rig.cluster import cluster_in, file_replayed_by
from rig.command import ROOT, output_of, wait_until
from rig.command import backwalk as command
from rig.kernels import recorded
from rig.log_format import alter

INDEX_TABLES = re.findall(
    r"CREATE (?:TABLE|VIEW) (\w+)", (ROOT / "db-schema" / "index.sql").read_text()
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_in(tmp_path_factory.mktemp("cluster"), workers=2) as started:
        yield started


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return recorded("tables", 4, folder, "-vga", "none", checkpoint_steps=150001)


def index_of(path):
    with closing(sqlite3.connect(path)) as db:
        # The code that is noted besides what ran depends on where an engine's blocks end.
        db.execute(
            "CREATE TEMP VIEW written_bytes AS SELECT * FROM main.written_bytes "
            "WHERE first_key < 5 << 56 ORDER BY level, number, first_key"
        )
        return {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in INDEX_TABLES}


def check_index(path, cluster, folder, fewest=20):
    here, there = (shutil.copyfile(path, folder / name) for name in ("here.db", "there.db"))
    with backwalk.open(here) as recording:
        recording.build_index()
    output_of("index", there, "--scheduler", cluster.address)
    assert index_of(there) == index_of(here)
    assert len(index_of(there)["pte_changes"]) > fewest


def kill_a_worker_during(work, cluster):
    with ThreadPoolExecutor(1) as executor:
        result, victim = executor.submit(work), cluster.workers.pop(0)
        while not (replayed := file_replayed_by(victim)):
            assert not result.done(), result.result()
        victim.kill()
        assert replayed.is_relative_to(cluster.folder / "scratch")
        return result.result()


def test_verify_names_the_same_failures(run, cluster, tmp_path):
    copy = shutil.copyfile(run.path, tmp_path / "copy.db")
    with backwalk.open(copy) as recording:
        assert len(recording.checkpoints) > 4 * parcels.SHORTEST_PARCEL
        assert recording.verify(scheduler=cluster.address) == []
    alter(copy, "port", 0, lambda event: setattr(event, "value", event.value ^ 0x40))
    with closing(sqlite3.connect(copy)) as db, db:
        db.execute(
            "UPDATE page_contents SET data = x'00' "
            "WHERE id = (SELECT max(content) FROM page_versions WHERE checkpoint <= 20)"
        )
    here, there = command("verify", copy), command("verify", copy, "--scheduler", cluster.address)
    assert (there.returncode, there.stdout, there.stderr) == (1, here.stdout, "")
    assert "diverged" in here.stdout
    assert "damaged" in here.stdout


def test_the_index_is_the_same(run, cluster, tmp_path):
    check_index(run.path, cluster, tmp_path)
    wait_until(lambda: not list(cluster.folder.rglob("parcel.db")))


def test_several_cpus_give_the_same(smp, cluster, tmp_path):
    here, there = tmp_path / "here.parquet", tmp_path / "there.parquet"
    with backwalk.open(smp.path) as recording, recording.replay() as machine:
        start = smp.run_to(recording, machine, "work")
        # A CPU can wait long for a lock. Each of its rounds makes over 40 writes.
        ends = [start + 150_000]
        for cpu in (1, 2):
            machine.seek(start)
            a_round = Trigger(StopReason.BREAKPOINT, smp.symbols["count_rudely"], cpu=cpu)
            ends += [machine.run(recording.end, a_round).time for _ in range(15)]
        recording.trim(tmp_path / "cut.db", start, max(ends))
    with backwalk.open(tmp_path / "cut.db") as recording:
        assert recording.verify(scheduler=cluster.address) == []
        trace = recording.trace(access="w", by="all", cpu=[1, 2])
        assert trace.write(there, None, cluster.address) == trace.write(here) > 1000
    assert there.read_bytes() == here.read_bytes()
    check_index(tmp_path / "cut.db", cluster, tmp_path, fewest=5)


def test_a_recording_that_starts_late_gives_the_same(run, cluster, tmp_path):
    with backwalk.open(run.path) as recording:
        start = recording.checkpoints[-12] + 77
        recording.trim(tmp_path / "cut.db", start)
        expected = recording.trace(start, access="w").count()
    with backwalk.open(tmp_path / "cut.db") as recording:
        assert recording.trace(access="w").count(scheduler=cluster.address) == expected
        assert recording.verify(scheduler=cluster.address) == []
    check_index(tmp_path / "cut.db", cluster, tmp_path)


def test_a_trace_is_the_same_though_a_worker_is_killed(run, cluster, tmp_path):
    here, there = tmp_path / "here.parquet", tmp_path / "there.parquet"
    with backwalk.open(run.path) as recording:
        trace = recording.trace(recording.checkpoints[-14] + 5, access="w", by="all")
        rows = trace.write(here)
        assert (
            kill_a_worker_during(lambda: trace.write(there, None, cluster.address), cluster) == rows
        )
    assert there.read_bytes() == here.read_bytes()
    assert rows > 1000


def test_a_version_that_a_parcel_could_miss_is_refused(run, cluster, tmp_path):
    copy = shutil.copyfile(run.path, tmp_path / "copy.db")
    with closing(sqlite3.connect(copy)) as db, db:
        db.execute("UPDATE page_versions SET page = 7000 WHERE page = 0x100")
    with backwalk.open(copy) as recording, pytest.raises(backwalk.DamageError, match="checksum"):
        recording.trace().count(scheduler=cluster.address)


def test_what_is_no_cluster_is_refused(run, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    with backwalk.open(run.path) as recording, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for jobs, address, cause in [
            (None, f"127.0.0.1:{deaf.getsockname()[1]}", "no Dask scheduler answers"),
            (None, " ", "is such as tcp://"),
            (None, "scheduler.json", "is such as tcp://"),
            (None, "pigeon://127.0.0.1:1", "is not a scheduler's address"),
            (2, "anything", "not both"),
        ]:
            with pytest.raises(backwalk.Error, match=cause):
                recording.verify(jobs, scheduler=address)


@pytest.mark.long
def test_the_loss_of_all_workers_or_the_scheduler_is_an_error(run, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 2)
    monkeypatch.setattr(connection, "SECONDS_WITHOUT_WORKERS", 2)
    with cluster_in(tmp_path, workers=1) as cluster, backwalk.open(run.path) as recording:
        with pytest.raises(backwalk.ClusterError, match="has no workers"):
            kill_a_worker_during(lambda: recording.verify(scheduler=cluster.address), cluster)
        with pytest.raises(backwalk.ClusterError, match="has no workers"):
            recording.verify(scheduler=cluster.address)
        cluster.add_workers(1)
        with ThreadPoolExecutor(1) as executor:
            result = executor.submit(recording.trace().count, None, cluster.address)
            wait_until(lambda: file_replayed_by(cluster.workers[0]))
            cluster.scheduler.kill()
            with pytest.raises(backwalk.ClusterError, match="has gone"):
                result.result()


@pytest.mark.long
def test_linux_is_verified_and_indexed_though_workers_are_killed(linux, tmp_path):
    here, there = (shutil.copyfile(linux.path, tmp_path / name) for name in ("here.db", "there.db"))
    for path in (here, there):  # an earlier test may have indexed the recording
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("DELETE FROM facts WHERE name = 'indexed_until'")
    with cluster_in(tmp_path, workers=3) as cluster, backwalk.open(there) as recording:
        assert (
            kill_a_worker_during(lambda: recording.verify(scheduler=cluster.address), cluster) == []
        )
        kill_a_worker_during(lambda: recording.build_index(None, cluster.address), cluster)
    output_of("index", here)
    assert index_of(there) == index_of(here)
