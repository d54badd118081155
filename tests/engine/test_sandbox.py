"""A replaying engine can reach nothing but its recording."""

import errno
import os
import re
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import backwalk as api
from backwalk.engine.client import Engine
from rig.command import ROOT, children_of, running, wait_until


class Probe:
    """Drives rig/sandbox_probe.c, in whichever process has `environment`."""

    def __init__(self, folder, port, pid):
        self.folder, library = folder, folder.parent / "probe.so"
        source = ROOT / "tests/rig/sandbox_probe.c"
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
        folder.mkdir()
        os.mkfifo(folder / "ask")
        (folder / "other").write_text("another file of the user's")
        (folder / "answers").touch()
        self.environment = {
            "LD_PRELOAD": str(library),
            "PROBE_FOLDER": str(folder),
            "PROBE_ABSENT": str(folder / "absent"),
            "PROBE_PORT": str(port),
            "PROBE_PID": str(pid),
        }

    def errors(self, which="o"):
        """The errno of each call, by its name."""
        answers = self.folder / "answers"
        answers.write_text("")
        (self.folder / "ask").write_text(which)
        wait_until(lambda: "done" in answers.read_text())
        return {name: int(n) for name, n in map(str.split, answers.read_text().splitlines()[:-1])}


@pytest.fixture
def probe(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener, running("cat") as other:
        yield Probe(tmp_path / "probe", listener.getsockname()[1], other.pid)


def test_the_probes_calls_work_outside_an_engine(probe):
    with running("cat", env=os.environ | probe.environment):
        failed = {name: number for name, number in probe.errors().items() if number}
    # A host may forbid these to every process, and its file system may lack O_TMPFILE.
    for name in ("io_uring", "process_vm_readv", "tmpfile", "ptrace", "pidfd"):
        failed.pop(name, None)
    assert failed == {"execve": errno.ENOENT, "execveat": errno.ENOENT}


def test_they_all_fail_in_an_engine_which_goes_on_replaying(probe, copy, monkeypatch):
    for name, value in probe.environment.items():
        monkeypatch.setenv(name, value)
    with closing(Engine(copy)) as engine:
        errors = probe.errors() | probe.errors("s")
        engine.verify(0)
    assert len(errors) == 33
    assert errors == dict.fromkeys(errors, errno.EPERM)
    assert {path.name for path in probe.folder.iterdir()} == {"ask", "answers", "other"}
    assert {path.name for path in copy.parent.iterdir()} == {"copy.db", "probe", "probe.so"}


def test_every_thread_is_confined_however_the_file_is_named(copy, tmp_path, monkeypatch):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b/link.db").symlink_to("../copy.db")
    monkeypatch.chdir(tmp_path)
    others = children_of(os.getpid())
    with api.open("a b/../a b/link.db") as recording, recording.replay() as machine:
        machine.seek(recording.end)
        [engine] = set(children_of(os.getpid())) - set(others)
        statuses = list(Path(f"/proc/{engine}/task").glob("*/status"))
        filters = {_filters(status) for status in statuses}
    assert len(statuses) >= 3
    assert filters == {_filters(Path("/proc/self/status")) + 1}


def _filters(status):
    return int(re.search(r"Seccomp_filters:\s*(\d+)", status.read_text())[1])
