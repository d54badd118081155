"""Any change to an encrypted file is found, and never gives a wrong state."""

import ctypes
import os
import random
import shutil
import sqlite3
import subprocess
import warnings
import zlib
from contextlib import closing, suppress

import pytest

import backwalk
from backwalk.store import connect
from rig import command
from rig.leaks import PHRASE, SECRET, has_secret

# From db-schema/README.md.
LABEL, NONCE, PAGE, TAG = 68, 24, 16384, 16
STORED = LABEL + NONCE + PAGE + TAG


@pytest.fixture
def original(encrypted):
    """While it is open, its copies need no pass phrase, and so no time to derive the key."""
    with backwalk.open(encrypted.path, key=PHRASE) as recording:
        yield recording


def state_at(recording, time):
    with recording.replay() as machine:
        machine.seek(time)
        return machine.regs.rip, machine.peek(0x100000, 0x110000, physical=True)


def check_is_found(path, original):
    with warnings.catch_warnings(action="ignore"), suppress(backwalk.DamageError):  # noqa: SIM117
        with backwalk.open(path) as altered:
            assert altered.verify(1)
            assert state_at(altered, altered.end) == state_at(original, altered.end)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_the_description_is_enough_to_decrypt_a_file(encrypted, tmp_path):
    sodium, size = ctypes.CDLL("libsodium.so"), ctypes.c_ulonglong
    assert sodium.sodium_init() >= 0
    stored, phrase, key = (
        encrypted.path.read_bytes(),
        PHRASE.encode(),
        ctypes.create_string_buffer(48),
    )
    label = stored[:LABEL]
    assert label[:16] == b"Backwalk crypt 1"
    assert label[64:] == zlib.crc32(label[:64]).to_bytes(4, "little")
    costs = size(3), size(128 << 20), sodium.crypto_pwhash_alg_argon2id13()
    assert not sodium.crypto_pwhash(key, size(48), phrase, size(len(phrase)), label[16:32], *costs)
    assert key.raw[:16] == label[32:48]
    page, pages, nonces = ctypes.create_string_buffer(PAGE), [], set()
    for number in range(len(stored) // STORED):
        block = stored[number * STORED + LABEL : (number + 1) * STORED]
        context = label + b"D" + number.to_bytes(8, "little")
        assert not sodium.crypto_aead_xchacha20poly1305_ietf_decrypt(
            *(page, None, None, block[NONCE:], size(PAGE + TAG), context, size(len(context))),
            *(block[:NONCE], key.raw[16:]),
        )
        pages.append(page.raw)
        nonces.add(block[:NONCE])
    assert len(nonces) == len(pages)
    (plain := tmp_path / "plain.db").write_bytes(b"".join(pages))
    assert has_secret(plain.read_bytes())
    with backwalk.open(plain) as recording:
        assert not recording.verify(1)


def test_each_kind_of_change_is_found(own, original, tmp_path):
    original.trim(sibling := tmp_path / "sibling.db")
    data, last = own.read_bytes(), slice(-STORED, None)
    for number, changed in enumerate(
        [
            flipped(data, 20),  # the salt
            flipped(data, len(data) // 2),
            data[: -2 * STORED] + data[last] + data[-2 * STORED : -STORED],
            data[:STORED] + sibling.read_bytes()[STORED : 2 * STORED] + data[2 * STORED :],
            data[:-STORED],
            data + b"\0",
        ]
    ):
        (path := tmp_path / f"{number}.db").write_bytes(changed)
        check_is_found(path, original)


@pytest.mark.long
def test_a_change_to_any_page_is_found(own, original, tmp_path):
    data, chance = own.read_bytes(), random.Random(1)
    places = [start + chance.randrange(STORED) for start in range(0, len(data), STORED)]
    for at in [*places, *range(0, LABEL + NONCE, 7), len(data) - 1]:
        (path := tmp_path / f"{at}.db").write_bytes(flipped(data, at))
        check_is_found(path, original)
    for size in (LABEL, 100, STORED, len(data) // 2, len(data) - 1):
        (path := tmp_path / f"cut-{size}.db").write_bytes(data[:size])
        check_is_found(path, original)


def test_salvage_mends_a_file_that_has_lost_its_first_page(own, original, tmp_path, key_file):
    own.write_bytes(bytes(4096) + own.read_bytes()[4096:])
    command.output_of("salvage", own, "-o", mended := tmp_path / "mended.db")
    with backwalk.open(mended) as recording:
        assert recording.info()["encrypted"]
        assert state_at(recording, original.end) == state_at(original, original.end)


def crashed(path, name):
    """The files as a kill would leave them. A copy by this process would drop its locks."""
    copy = path.with_name(name)
    for suffix in ("", "-wal", "-journal"):
        if os.path.lexists(f"{path}{suffix}"):
            subprocess.run(["cp", f"{path}{suffix}", f"{copy}{suffix}"], check=True)
    return copy


def tear_first_page(path):
    path.write_bytes(flipped(path.read_bytes(), 9000))


def test_a_journal_undoes_a_commit_that_was_cut_short(own, original):
    with closing(connect(own, "rw")) as db:
        db.executescript(
            "PRAGMA cache_size = 1; BEGIN; UPDATE page_contents SET data = zeroblob(5000)"
        )
        copy = crashed(own, "crashed.db")
        assert copy.stat().st_size > original.info()["file_bytes"]
    with backwalk.open(copy) as recording:
        assert not recording.verify(1)
    assert copy.stat().st_size == original.info()["file_bytes"]


@pytest.mark.parametrize("harm", ["none", "torn first page", "altered last commit"])
def test_a_wal_gives_all_of_its_authentic_commits(harm, own, original):
    with closing(connect(own, "rw")) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE notes (line); INSERT INTO notes VALUES (1);"
            f"INSERT INTO notes VALUES ('{SECRET}')"
        )
        copy = crashed(own, "crashed.db")
    wal = copy.with_name("crashed.db-wal")
    assert not has_secret(wal.read_bytes())
    if harm == "torn first page":
        tear_first_page(copy)
    elif harm != "none":
        wal.write_bytes(flipped(wal.read_bytes(), wal.stat().st_size - 99))
    with backwalk.open(copy) as recording, closing(connect(copy, "ro")) as db:
        assert not recording.loss
        [(count,)] = db.execute("SELECT count(*) FROM notes")
    assert count == (1 if harm == "altered last commit" else 2)


def test_a_plain_index_in_the_cache_is_neither_believed_nor_filled(own, original, cache, tmp_path):
    own.chmod(0o400)
    with backwalk.open(own) as recording:
        changes = recording.pte_history(0x40000000)
        recording.trim(plain := tmp_path / "plain.db", encrypt=False)
    with backwalk.open(plain) as recording:
        recording.build_index()
    [index] = cache.glob("*/index.db")
    shutil.copyfile(plain, index)
    with backwalk.open(own) as recording:
        assert recording.pte_history(0x40000000) == changes
    with closing(sqlite3.connect(index)) as db, pytest.raises(sqlite3.DatabaseError):
        db.execute("SELECT * FROM pte_changes")
