"""A recording that is still being written under KVM."""

import json

import pytest

from rig.command import output_of
from rig.kernels import compiled, small_machine
from rig.kvm import record_command
from rig.lab import lab_output

# With no Backwalk, which would time the events itself.
AWAIT_TIMING = """
import sqlite3, time
db = sqlite3.connect("followed.db")
while not db.execute("SELECT * FROM console").fetchall():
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
