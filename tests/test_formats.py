"""A recording of each released format opens, whole, and replays. None is ever made again."""

import json
import lzma

import pytest

import backwalk as api
from backwalk.store import FORMAT_VERSION
from rig.kept import FOLDER, answers_of, record_firmware


def check_firmware_run(path):
    with api.open(path) as recording, recording.replay() as machine:
        assert recording.verify() == []
        assert recording.console() == b"tp"
        assert {e.kind for e in recording.events()} >= {"interrupt", "tsc", "cpuid", "mmu"}
        machine.seek(recording.when_set(0x5000, "dirty").time)
        assert machine.read(0x5000, 1) == b"\0"
        machine.step()
        assert machine.read(0x5000, 1) == b"\1"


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
