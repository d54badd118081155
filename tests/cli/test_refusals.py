"""Bad input gets one clear message and exit status 2, and harms no file."""

import socket
import sqlite3
from contextlib import closing

import pytest

from rig.command import backwalk
from rig.kernels import recorded


@pytest.fixture
def refuses(copy, calls, tmp_path):
    """Checks a command line, in a folder with copy.db and the kernel k."""
    (tmp_path / "k").write_bytes(calls.kernel.read_bytes())

    def check(line, words):
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        done = backwalk(*line.split(), cwd=tmp_path)
        assert (done.returncode, done.stdout) == (2, "")
        [message] = done.stderr.splitlines()
        assert words in message
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

    return check


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("record -o copy.db -- -kernel k", "copy.db already exists; use --force"),
        ("record -o k --force -- -kernel k", "the guest boots from it"),
        ("record -o no/new.db -- -kernel k", "its folder does not exist"),
        ("record -o new.db -- -kernel k -smp cores=4 -smp sockets=4", "8 CPUs, not 16"),
        ("record -o copy.db --force -- -kernel absent", "the kernel absent does not exist"),
        ("record -o copy.db --force -- -kernel k -device nonsense", "'nonsense' is not a valid"),
        ("record -o new.db -- -m 64", "no kernel to boot"),
        ("record -o copy.db --force -- -drive if=virtio,file=copy.db", "has it as a disk"),
        ("record -o new.db -- -drive file=absent -nic none", "Could not open 'absent'"),
        ("record -o new.db --from-console= -- -kernel k", "needs a text"),
        ("record -o new.db --timeout soon -- -kernel k", "--timeout"),
        ("record -o new.db -kernel k", "-kernel is no option of record; put -- before"),
        ("record -o new.db qemu-system-x86_64 -m 64", "-m is no option of record; put -- before"),
        ("info absent.db", "cannot open absent.db"),
        ("serve copy.db --at 99999999999", "past the end"),
        ("gdb copy.db --at 99999999999", "past the end"),
        ("events copy.db --from 99999999999", "past the end"),
        ("events copy.db --kind gossip", "'gossip' is no kind of event"),
        ("serve copy.db --listen nowhere", "HOST:PORT"),
        ("gdb copy.db copy.db", "not an ELF file"),
        ("pte copy.db 0x8000000000000000", "not a canonical address"),
        ("pte copy.db xyz", "not an address"),
        ("pte copy.db 40000000 --bit rusty", "'rusty' is not a page-table bit"),
        ("pte copy.db 40000000 --level 6", "--level"),
        ("pte copy.db 40000000 --level 5", "no level 5: the guest uses only 4-level paging"),
        ("pte copy.db 40000000 --level 1 --bit PS", "no PS bit"),
        ("pte copy.db 1004 --entry", "8-byte entries"),
    ],
)
def test_a_bad_request(refuses, line, words):
    refuses(line, words)


@pytest.mark.parametrize("command", ["info", "verify", "events", "index", "serve", "gdb"])
def test_what_is_not_a_recording(refuses, tmp_path, command):
    (tmp_path / "empty").touch()
    with closing(sqlite3.connect(tmp_path / "foreign")) as db:
        db.execute("CREATE TABLE checkpoints (time)")
    for name in ("k", "empty", "foreign", "."):
        refuses(f"{command} {name}", "is not a Backwalk recording")


@pytest.mark.parametrize("command", ["info", "verify", "index"])
def test_a_newer_format(refuses, copy, command):
    with closing(sqlite3.connect(copy)) as db:
        db.execute("PRAGMA user_version = 99")
    refuses(f"{command} copy.db", "format version 99, which is newer")


def test_questions_that_32_bit_paging_rules_out(tmp_path):
    run = recorded("calls", 2, tmp_path)
    for question in ("100000000", "40000000 --bit nx", "40000000 --level 3"):
        done = backwalk("pte", run.path, *question.split())
        assert done.returncode == 2
        assert "the guest uses only 32-bit paging" in done.stderr


def test_a_port_in_use(refuses):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refuses(f"serve copy.db --listen 127.0.0.1:{taken.getsockname()[1]}", "already in use")
