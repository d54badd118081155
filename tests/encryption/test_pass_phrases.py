"""Where the pass phrase comes from, and what is said if it is wrong or missing."""

import json
import os
import subprocess
import sys
import unicodedata

import pytest

import backwalk
from backwalk.encryption import phrases
from rig import command
from rig.kernels import small_machine
from rig.leaks import PHRASE, SECRET
from rig.terminal import in_terminal


def refusal(*arguments):
    done = command.backwalk(*arguments, start_new_session=True)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def test_a_program_needs_the_right_key_each_time(encrypted):
    with backwalk.open(encrypted.path, key=PHRASE) as recording:
        assert SECRET.encode() in recording.console()
        assert recording.info()["encrypted"]
        with pytest.raises(backwalk.PassPhraseError, match=r"^wrong pass phrase for .*\.db$"):
            backwalk.open(encrypted.path, key=PHRASE.upper())
    with pytest.raises(backwalk.PassPhraseError, match=r"is encrypted.*BACKWALK_KEY_FILE.*key="):
        backwalk.open(encrypted.path)


def test_a_wrong_or_missing_pass_phrase_gets_one_message(own, tmp_path, monkeypatch):
    before = own.read_bytes()
    assert refusal("info", own) == (
        f"backwalk: {own} is encrypted, and needs its pass phrase: "
        "set BACKWALK_KEY_FILE to a file that holds it, or run this on a terminal\n"
    )
    (wrong := tmp_path / "wrong").write_text("guess\n")
    monkeypatch.setenv("BACKWALK_KEY_FILE", str(wrong))
    assert refusal("verify", own) == f"backwalk: wrong pass phrase in {wrong} for {own}\n"
    assert own.read_bytes() == before


def test_nothing_is_recorded_without_a_pass_phrase(confidant, tmp_path):
    said = refusal(
        "record", "--encrypt", "-o", tmp_path / "new.db", "--", *small_machine(confidant)
    )
    assert "needs a pass phrase" in said
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "saved",
    [
        *(PHRASE + ending for ending in ("", "\n", "\r\n", "\r", "\n\n", " \r\n", "\n \n")),
        f"\ufeff{PHRASE}\r\n",
        unicodedata.normalize("NFD", PHRASE),
    ],
)
def test_a_key_file_may_be_saved_in_any_usual_way(saved, tmp_path):
    (file := tmp_path / "key").write_bytes(saved.encode())
    assert phrases.read_from(str(file)) == PHRASE.encode() == phrases.normalized(saved, "key")


def test_all_of_a_binary_key_file_counts(tmp_path):
    (file := tmp_path / "key").write_bytes(content := bytes(range(256)))
    assert phrases.read_from(str(file)) == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\r\n", "is empty"),
        (PHRASE.encode("utf-16"), "save it as UTF-8"),
        (bytes(1 << 17), "too long"),
        (None, "^cannot read the file that BACKWALK_KEY_FILE names: No such file or directory;"),
    ],
    ids=["empty", "utf-16", "long", "missing"],
)
def test_a_useless_key_file_is_refused(content, cause, encrypted, tmp_path, monkeypatch):
    if content:
        (tmp_path / "key").write_bytes(content)
    monkeypatch.setenv("BACKWALK_KEY_FILE", str(tmp_path / "key"))
    with pytest.raises(backwalk.PassPhraseError, match=cause):
        backwalk.open(encrypted.path)


def test_a_command_asks_once_and_shows_nothing(own, tmp_path):
    """`trim` opens several files, and then its output."""
    with in_terminal(command.BACKWALK, "trim", own, "-o", tmp_path / "cut.db") as terminal:
        terminal.wait_for("Pass phrase for")
        terminal.type(f"{PHRASE}\n")
        terminal.wait_for("copied times")
        assert terminal.process.wait(command.PATIENCE) == 0
        assert "lait" not in "".join(terminal.lines)


@pytest.mark.long
@pytest.mark.parametrize("again", [PHRASE, "a slip"])
def test_record_asks_twice(again, endless, tmp_path):
    record = "record", "--encrypt", "-o", (path := tmp_path / "new.db"), "--until-console", "round"
    with in_terminal(command.BACKWALK, *record, "--", *small_machine(endless)) as terminal:
        terminal.wait_for("New pass phrase")
        terminal.type(f"{PHRASE}\n")
        terminal.wait_for("The same again")
        terminal.type(f"{again}\n")
        terminal.wait_for("recorded" if again == PHRASE else "the two pass phrases differ")
    assert path.exists() == (again == PHRASE)
    if path.exists():
        backwalk.open(path, key=PHRASE).close()


@pytest.mark.long
def test_the_key_file_may_be_a_pipe(own, tmp_path):
    done = command.backwalk(
        *("trim", own, "-o", tmp_path / "cut.db", "--encrypt"),
        typed=PHRASE,
        env=os.environ | {"BACKWALK_KEY_FILE": "/dev/stdin"},
    )
    assert done.returncode == 0, done.stderr


def test_trim_changes_or_removes_the_pass_phrase(own, tmp_path):
    plain, other = tmp_path / "plain.db", tmp_path / "other.db"
    with backwalk.open(own, key=PHRASE) as recording:
        recording.trim(plain, encrypt=False)
    with backwalk.open(plain) as recording:
        recording.trim(other, key="another")
    with backwalk.open(other, key=b"another\n") as recording:
        assert recording.info()["encrypted"]
        assert SECRET.encode() in recording.console()


def test_a_plain_recording_loads_no_encryption(calls, key_file):
    script = (
        "import backwalk, json, sys; rec = backwalk.open(sys.argv[1]); rec.replay().seek(9);"
        "print(json.dumps([rec.info()['encrypted'], 'sodium' in open('/proc/self/maps').read()]))"
    )
    said = subprocess.check_output([sys.executable, "-c", script, calls.path])
    assert json.loads(said) == [False, False]
