"""Plants a secret in a guest, runs commands, and searches all that they wrote for it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import backwalk
from backwalk.encryption import keyring
from rig.cluster import cluster_in
from rig.command import BACKWALK, PATIENCE, children_of, output_of, read_until, running, wait_until
from rig.kernels import small_machine
from rig.leaks import PHRASE, SECRET, confidant_machine, confiding, end, has_secret, use_key_file
from rig.terminal import in_terminal

WINDOW = 0x40000000
# One process asks all of this, since each would have to derive the key.
QUESTIONS = f"""
import backwalk, sys, time
with backwalk.open(sys.argv[1], sys.argv[2]) as rec, rec.replay() as machine:
    while b"round=0000000000000003" not in rec.console():
        time.sleep(0.05)
    assert rec.live
    rec.bookmarks["{SECRET}"] = now = rec.end
    assert rec.pte_history({WINDOW})
    machine.seek(now)
    assert machine.read(machine.symbol("secret").address, 32) == b"{SECRET}"
    rec.trim(sys.argv[1] + "-cut", now - 1000, now)
"""


def follow_live(confidant, path, *options):
    with confiding(confidant, path, *options) as recorder:
        subprocess.run([sys.executable, "-c", QUESTIONS, path, confidant], check=True)
        end(recorder)


def test_a_live_recording_leaves_nothing_in_clear(confidant, tap):
    follow_live(confidant, path := tap.folder / "run.db", "--encrypt")
    paths = tap.check_has_no_leak()
    for part in ("-draft", "-wal", "-inbox/", "index.db-journal", "/partial/", "/.trim", "tmpdir/"):
        assert part in paths
    with backwalk.open(path) as recording:
        assert list(recording.bookmarks) == [SECRET]
        assert not recording.verify(1)


@pytest.mark.long
def test_the_search_finds_the_secret_if_nothing_is_encrypted(confidant, tap):
    follow_live(confidant, tap.folder / "run.db")
    paths = " ".join(path for path, data in tap.written().items() if has_secret(data))
    for part in ("-wal", "-inbox/", "index.db", "/partial/", "/.trim", "tmpdir/vl."):
        assert part in paths


def test_sqlite_s_temporary_files_are_encrypted(own, tap):
    script = f"""
import backwalk, pathlib, sys
with backwalk.open(sys.argv[1]):
    db = backwalk.store.connect(pathlib.Path(sys.argv[1]), "ro")
    db.executescript('''PRAGMA cache_size = 1; PRAGMA temp.cache_size = 1;
        CREATE TEMP TABLE many AS WITH RECURSIVE n (i) AS (VALUES (1) UNION ALL
            SELECT i + 1 FROM n LIMIT 20000)
        SELECT printf('%300s', '{SECRET}') AS text, i FROM n''')
    rows = db.execute("SELECT i, text FROM many ORDER BY text, i * 7919 % 20011").fetchall()
    assert [i for i, _ in rows] == sorted(range(1, 20001), key=lambda i: i * 7919 % 20011)
"""
    subprocess.run([sys.executable, "-c", script, own], check=True)
    assert tap.check_has_no_leak().count("etilqs") >= 2


@pytest.mark.long
def test_no_other_process_can_see_the_key(confidant, tmp_path, key_file):
    with confiding(confidant, path := tmp_path / "run.db", "--encrypt") as recorder:
        with backwalk.open(path) as recording, recording.replay():
            key = keyring.key_of(path).material[16:]
            engines = children_of(recorder.pid) + children_of(os.getpid(), "backwalk-engine")
            assert len(engines) == 2
            for pid in (recorder.pid, *engines):
                shown = Path(f"/proc/{pid}/cmdline").read_bytes()
                if not os.getuid():  # nobody else may read that of an engine
                    shown += Path(f"/proc/{pid}/environ").read_bytes()
                assert not any(one in shown for one in (key, key.hex().encode(), PHRASE.encode()))
            assert "Seccomp:\t2" in Path(f"/proc/{engines[1]}/status").read_text()
        end(recorder)


@pytest.mark.long
def test_the_inbox_refuses_a_change_that_is_not_sealed(confidant, tmp_path, key_file):
    with confiding(confidant, path := tmp_path / "run.db", "--encrypt") as recorder:
        (draft := tmp_path / "draft").write_text("DELETE FROM facts WHERE name = 'arguments';" * 2)
        draft.rename(f"{path}-inbox/change-1.sql")
        wait_until(Path(f"{path}-inbox/change-1.refused").exists)
        end(recorder)
    assert json.loads(output_of("info", path, "--json"))["arguments"]


@pytest.mark.long
def test_a_killed_recorder_leaves_a_valid_file_and_nothing_in_clear(confidant, tap):
    path, parted = tap.folder / "run.db", tap.folder / "parted.db"
    with confiding(confidant, path, "--encrypt") as recorder:
        wait_until(lambda: SECRET in output_of("console", path))
        os.killpg(recorder.pid, signal.SIGKILL)
    subprocess.run(["cp", path, parted], check=True)
    lone = subprocess.run([BACKWALK, "verify", parted], capture_output=True, text=True, check=False)
    assert "-wal" in lone.stdout
    path.chmod(0o400)
    Path(f"{path}-shm").unlink()
    assert "ok: " in output_of("verify", path)
    path.chmod(0o600)
    assert SECRET in output_of("console", path)
    assert "copy.db" in tap.check_has_no_leak()


@pytest.mark.long
def test_a_flight_recorder_and_its_followers(confidant, tap):
    path = tap.folder / "run.db"
    with (
        confiding(confidant, path, "--encrypt", "--keep", "3s") as recorder,
        running(BACKWALK, "verify", path, "--follow") as follower,
    ):
        with backwalk.open(path) as recording:
            while not recording.start:
                read_until(recorder.stdout, "round=")
            assert recording.is_dropping
        assert "+A +D" in output_of("pte", path, hex(WINDOW))
        end(recorder)
        assert follower.wait(PATIENCE) == 0, follower.stdout.read()
    assert "ok: " in output_of("verify", path)
    assert "copy.db" in tap.check_has_no_leak()


@pytest.mark.long
def test_a_writable_fat_folder_has_an_encrypted_overlay(confidant, tap, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    drive = f"file=fat:rw:{shared},format=raw"
    with running(
        *(BACKWALK, "record", "--encrypt", "-o", tap.folder / "run.db", "--timeout", PATIENCE),
        *("--", *small_machine(confidant), "-drive", drive),
    ) as recorder:
        read_until(recorder.stdout, "ready\n")
        recorder.stdin.write(SECRET.encode())
        assert SECRET in read_until(recorder.stdout, "round=")
        end(recorder)
    assert "tmpdir/" in tap.check_has_no_leak()


@pytest.mark.long
def test_a_cluster_needs_no_pass_phrase_and_stores_nothing_in_clear(
    own, tap, tmp_path, monkeypatch
):
    (folder := tmp_path / "cluster").mkdir()
    monkeypatch.delenv("BACKWALK_KEY_FILE")
    with cluster_in(folder, 1) as cluster:
        use_key_file(monkeypatch, tmp_path)
        remote = "--scheduler", cluster.address
        assert "ok: " in output_of("verify", own, *remote)
        output_of("index", own, *remote)
        traces = [tmp_path / f"{name}.parquet" for name in ("here", "there")]
        for trace, options in zip(traces, [(), remote], strict=True):
            output_of("trace", own, "--range", "0x40000000+4096", "-o", trace, *options)
        assert traces[0].read_bytes() == traces[1].read_bytes()
    paths = tap.check_has_no_leak(r"scheduler\.json", outputs=f"{tmp_path}/#")
    assert "cluster/scratch" in paths


@pytest.mark.long
def test_the_shell_keeps_no_history(own, tap):
    with in_terminal(BACKWALK, "shell", own) as terminal:
        terminal.wait_for("0%")
        terminal.type(f"console {SECRET}\r")
        terminal.wait_for("the disk has")
    tap.check_has_no_leak()


def test_a_file_for_a_debugger_is_in_memory_and_goes_with_a_killed_process(own, tap):
    script = f"""
import backwalk, sys
from backwalk.host import cache
with backwalk.open(sys.argv[1]):
    path = cache.folder_for("a test") / "program"
    print(cache.entry(path, lambda draft: draft.write_text("{SECRET}")), flush=True)
    input()
"""
    with running(sys.executable, "-c", script, own) as process:
        path = Path(read_until(process.stdout, "\n").strip())
        assert (path.name, path.read_text()) == ("program", SECRET)
    wait_until(lambda: not path.parents[1].exists())
    tap.check_has_no_leak()


@pytest.mark.long
def test_the_stand_in_for_qemu_encrypts_too(confidant, tap, monkeypatch):
    monkeypatch.setenv("BACKWALK_OPTIONS", f"--encrypt --timeout {PATIENCE}")
    monkeypatch.setenv("BACKWALK_OUTPUT", str(tap.folder))
    with running(BACKWALK.with_name("backwalk-qemu"), *confidant_machine(confidant)) as recorder:
        read_until(recorder.stdout, "ready\n")
        recorder.stdin.write(SECRET.encode())
        read_until(recorder.stdout, "round=")
        end(recorder)
    [path] = tap.folder.glob("*.db")
    assert SECRET in output_of("console", path)
    assert "-wal" in tap.check_has_no_leak()
