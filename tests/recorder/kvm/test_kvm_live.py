"""A recording that is still being written under KVM."""

import json
import sqlite3
from contextlib import closing

import pytest

import backwalk
from rig.command import output_of
from rig.kernels import compiled, small_machine
from rig.kvm import record_command, record_line
from rig.lab import lab_output
from rig.waypoints import check_routes, rows_of, waypoint_times

# With no Backwalk, which would time the events itself.
AWAIT_TIMING = """
import sqlite3, time
db = sqlite3.connect("followed.db")
while not db.execute("SELECT * FROM console").fetchall():
    time.sleep(1)
"""
AWAIT_DROPS = """
import sqlite3, time
db = sqlite3.connect("flight.db")
while db.execute("SELECT id FROM checkpoints WHERE id < 3").fetchall():
    time.sleep(1)
"""


@pytest.mark.long
def test_the_recorder_commits_for_its_followers(tmp_path):
    """One is the recorder's own, and the other a command that opens the live file.

    The guest halts, since a follower takes only the processor time that nobody else wants.
    """
    machine = [*small_machine(compiled("endings", 2, tmp_path)), "-nodefaults"]
    (tmp_path / "await_timing.py").write_text(AWAIT_TIMING)
    script = f"""
        halt() {{ until grep -qs ready $1.txt; do sleep 1; done; echo 4; }}
        halt followed | {record_command("followed", machine)} &
        until grep -qs halting followed.txt; do sleep 1; done
        python3 await_timing.py
        kill $!; wait $!
        halt untimed | {record_command("untimed", machine, "--no-follow")} &
        until grep -qs halting untimed.txt; do sleep 1; done; sleep 2
        backwalk info untimed.db --json >info.json
        kill $!; wait $!
    """
    lab_output(script, tmp_path, timeout=400)
    info = json.loads((tmp_path / "info.json").read_text())
    assert (info["live"], info["console_bytes"]) == (True, len("ready\nhalting\n"))
    for name in ("followed.db", "untimed.db"):
        assert output_of("verify", tmp_path / name).startswith("ok")
    assert not list(tmp_path.glob("*.db-*"))


@pytest.mark.long
def test_a_flight_recorder_drops_waypoints_with_their_intervals(tmp_path):
    machine = [*small_machine(compiled("dozer", 4, tmp_path)), "-nodefaults"]
    options = "--keep", "1s", "--checkpoint-steps", 2000, "--from-console", "go"
    (tmp_path / "await_drops.py").write_text(AWAIT_DROPS)
    script = f"""
        {record_command("flight", machine, *options)} &
        until [ -e flight.db ]; do kill -0 $!; sleep 1; done
        python3 await_drops.py
        kill $!; wait $!
    """
    lab_output(script, tmp_path, timeout=800)
    path = tmp_path / "flight.db"
    check_routes(path)
    with backwalk.open(path) as recording:
        assert 0 < recording.start < waypoint_times(path)[0]
    assert rows_of(path, "waypoint_contents")[0][0] >= rows_of(path, "checkpoints")[0][0]


@pytest.mark.long
def test_the_index_grows_beside_the_timing_pass(tmp_path, cache):
    machine = [*small_machine(compiled("calls", 4, tmp_path)), "-nodefaults"]
    lab_output(record_line("run", machine, "--index"), tmp_path, timeout=800)
    path = tmp_path / "run.db"
    grown = rows_of(path, "written_bytes"), rows_of(path, "pte_changes")
    assert all(grown)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM facts WHERE name = 'indexed_until'")
    with backwalk.open(path) as recording:
        recording.build_index()
        assert recording.verify() == []
    assert (rows_of(path, "written_bytes"), rows_of(path, "pte_changes")) == grown
