"""`events` lists every exception, though the log has only those of a triple fault."""

import json
import re
import shutil

import pytest

import backwalk as api
from rig.command import backwalk, output_of
from rig.faults import check_faults
from rig.kernels import recorded, recorded_linux
from rig.log_format import alter


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return recorded("faults", 4, tmp_path_factory.mktemp("faults"), checkpoint_steps=500_009)


def test_each_has_its_time_rip_error_code_and_cr2(faults):
    check_faults(faults)


def test_they_are_filtered_by_vector_and_by_time(faults):
    with api.open(faults.path) as recording:
        everything = list(recording.events("exception"))
        protection = [event for event in everything if event.vector == 13]
        for vector in (13, "13", "0xd", "GP", "#gp", ["GP"]):
            assert list(recording.events(vector=vector, jobs=1)) == protection
        start, end = everything[2].time, everything[5].time
        assert list(recording.events("exception", start, end)) == everything[2:5]
        for bad in ({"vector": "XY"}, {"vector": 256}, {"vector": 1, "kinds": "port"}):
            with pytest.raises(api.ArgumentError, match="vector"):
                recording.events(**bad)
    listed = json.loads(output_of("events", faults.path, "--vector", "#PF,6", "--json"))
    assert [(e["vector"], e["error_code"], e["cr2"]) for e in listed] == [
        (6, None, None),
        (14, 0, 0x40000008),
        (14, 2, 0x40001010),
    ]
    last = output_of("events", faults.path, "--kind", "exception", "--vector", "PF")
    assert last.endswith("#PF, error code 0x2, CR2 0x40001010\n")


def test_a_list_of_everything_has_them_in_their_places(faults):
    with api.open(faults.path) as recording:
        everything = list(recording.events())
        exceptions = list(recording.events("exception"))
    assert [event for event in everything if event.kind == "exception"] == exceptions
    assert [event.time for event in everything] == sorted(event.time for event in everything)


def test_a_divergence_stops_the_search_but_not_a_list_of_everything(faults, tmp_path):
    path = shutil.copyfile(faults.path, tmp_path / "forged.db")
    alter(path, "port", 0, lambda event: setattr(event, "value", event.value ^ 0x40))
    done = backwalk("events", path, "--kind", "exception")
    assert (done.returncode, "diverged" in done.stderr) == (2, True)
    with api.open(path) as forged, api.open(faults.path) as sound:
        with pytest.warns(api.DamageWarning, match="exceptions of one interval are not listed"):
            times = [event.time for event in forged.events()]
        assert times == [event.time for event in sound.events()]


@pytest.mark.long
def test_linux_has_those_that_qemu_logged_while_it_was_recorded(debian, tmp_path):
    run = recorded_linux(debian, tmp_path / "run.db", "", "-d", "int", "-D", tmp_path / "log")
    pattern = r"v=([01]\w) e=(\w+) i=(\d) cpl=\d IP=\w+:(\w+) .*?(?:CR2=(\w+))?$"
    logged = [
        (int(vector, 16), int(code, 16), int(rip, 16), int(cr2, 16) if cr2 else None)
        for vector, code, is_int, rip, cr2 in re.findall(
            pattern, (tmp_path / "log").read_text(), re.MULTILINE
        )
        if is_int == "0" or vector == "03"
    ]
    with api.open(run.path) as recording:
        found = [(e.vector, e.error_code or 0, e.rip, e.cr2) for e in recording.events("exception")]
    assert len(found) > 100
    assert found == logged
