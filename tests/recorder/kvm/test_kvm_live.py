"""A recording that is still being written under KVM."""

import json

import pytest

import backwalk as api
from rig.command import output_of
from rig.kernels import compiled, small_machine
from rig.kvm import record_command
from rig.lab import lab_output


@pytest.mark.long
def test_the_recorder_commits_for_its_followers(tmp_path):
    """One is the recorder's own, and the other a command that opens the live file."""
    idle = [*small_machine(compiled("endings", 2, tmp_path)), "-nodefaults"]
    script = f"""
        {record_command("flight", idle, "--keep", "300ms", "--timeout", 25)}
        {record_command("untimed", idle, "--no-follow")} &
        until grep -q ready untimed.txt; do sleep 1; done; sleep 2
        backwalk info untimed.db --json >info.json
        kill $!; wait $!
    """
    lab_output(script, tmp_path, timeout=400)
    info = json.loads((tmp_path / "info.json").read_text())
    assert (info["live"], info["console_bytes"]) == (True, len("ready\n"))
    with api.open(tmp_path / "flight.db") as recording:
        assert (recording.verify(), recording.start > 0) == ([], True)
    assert output_of("verify", tmp_path / "untimed.db").startswith("ok")
    assert not list(tmp_path.glob("*.db-*"))
