"""People pass recordings around. A forged one is refused, runs nothing and takes no long time."""

import json
import os
import sqlite3
import struct
from contextlib import closing, suppress

import pytest
import zstandard

import backwalk as api
from rig.command import backwalk, output_of
from rig.kept import unpacked
from rig.log_format import pack

pytestmark = [
    pytest.mark.usefixtures("cache"),
    pytest.mark.filterwarnings("ignore::backwalk.DamageWarning"),
]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n) SELECT i, i FROM n"
FILE_PAGE = 16384


@pytest.fixture
def path(tmp_path):
    return unpacked("tcg", tmp_path)


def forge(path, script, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(script, values).fetchall() if values else db.executescript(script)


def complaints(path):
    try:
        with api.open(path) as recording:
            return "\n".join(map(str, recording.verify(1)))
    except api.Error as error:
        return str(error)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (
            f"DROP TABLE console; CREATE VIEW Console(time, byte) AS {ENDLESS}",
            "'console' is not as",
        ),
        (f"CREATE VIEW bookmarks(name, time) AS {ENDLESS}", "'bookmarks' is not as"),
        (f"CREATE VIEW index_gaps AS {ENDLESS}", "'index_gaps' is not as"),
        ("CREATE TRIGGER t AFTER INSERT ON facts BEGIN DELETE FROM console; END", "trigger 't'"),
        ("CREATE INDEX i ON facts (hex(value))", "index 'i' would run SQL"),
        ("ALTER TABLE console ADD COLUMN more AS (zeroblob(999999999))", "'console' is not as"),
        ("CREATE VIRTUAL TABLE pte_runs USING dbstat", "'pte_runs' is not as"),
        ("DROP INDEX page_versions_by_checkpoint", "is missing"),
    ],
)
def test_a_schema_that_would_run_sql_is_refused(path, script, words):
    forge(path, script)
    with pytest.raises(api.FormatError, match=words):
        api.open(path)


def test_a_persons_own_tables_views_and_indexes_are_left_alone(path):
    forge(path, f"CREATE TABLE notes (n UNIQUE); CREATE VIEW endless AS {ENDLESS}; ANALYZE")
    forge(path, "CREATE INDEX by_byte ON console (byte)")
    assert complaints(path) == ""


def claiming(size):
    """A zstd frame's header, with a content of this size."""
    return zstandard.FRAME_HEADER + b"\xe0" + struct.pack("<Q", size) + b"\1\0\0"


@pytest.mark.parametrize(
    ("statement", "value", "words"),
    [
        ("facts SET value = ? WHERE name = 'ram_size'", 2**41, "whole pages up to 1 TiB"),
        ("facts SET value = ? WHERE name = 'cpu_model'", claiming(2**30), "limit of 65536 bytes"),
        ("checkpoints SET cpu = ?", claiming(2**30), "CPU state is larger than the limit"),
        ("checkpoints SET tlb = ?", claiming(2**30), "TLB is larger than the limit"),
        ("checkpoints SET memory_map = ?", claiming(2**20), "map is larger than the limit"),
        ("checkpoints SET time = time * ?", 2**40, "past the limit of 68719476736 steps"),
        ("event_chunks SET data = ?", claiming(2**30), "log is larger than the limit"),
        ("event_chunks SET events = ?", 2**23, "more events than the limit"),
        ("summaries SET data = ?", claiming(2**30), "summary is larger than the limit"),
        ("page_contents SET data = ?", claiming(2**30), "fails its checksum"),
        ("facts SET value = ? WHERE name = 'accel'", b"tcg", "'accel' is malformed"),
        ("checkpoints SET time = ? WHERE id = 2", "soon", "missing or out of order"),
    ],
    ids=lambda value: value.split()[2] if " SET " in str(value) else "",
)
def test_what_is_past_a_limit_is_refused(path, statement, value, words):
    forge(path, f"UPDATE {statement}", value)
    assert words in complaints(path)


def test_a_model_with_more_machine_check_banks_than_qemu_has_is_refused(path):
    [(packed,)] = forge(path, "SELECT value FROM facts WHERE name = ?", "cpu_model")
    model = bytearray(zstandard.decompress(packed))
    assert model[-20] == 10
    model[-20] = 63
    forge(path, "UPDATE facts SET value = ? WHERE name = 'cpu_model'", pack(model))
    assert "model is malformed" in complaints(path)


def test_an_interval_has_a_cap_on_its_time(tmp_path, monkeypatch):
    """The guest spins with no events, and its interval is said to last for billions of steps."""
    path, image = tmp_path / "spin.db", tmp_path / "spin.bin"
    image.write_bytes(b"\xeb\xfe" * 32768)
    output_of("record", "-o", path, "--timeout", 0.3, "--", "-bios", image, "-display", "none")
    forge(
        path,
        "UPDATE checkpoints SET time = time + 4e9 WHERE id = (SELECT max(id) FROM checkpoints)",
    )
    monkeypatch.setenv("BACKWALK_INTERVAL_SECONDS", "1")
    assert "one interval takes over 1 s" in complaints(path)


def test_a_table_whose_pages_fan_out_for_ever_is_damage(path):
    """Each page of the console's tree has the next as all of its 1,001 children."""
    [(root,)] = forge(path, "SELECT rootpage FROM sqlite_master WHERE name = ?", "console")
    data = bytearray(path.read_bytes())
    count, place = len(data) // FILE_PAGE, slice((root - 1) * FILE_PAGE, root * FILE_PAGE)

    def interior(child):
        cells = range(FILE_PAGE - 5000, FILE_PAGE, 5)
        head = struct.pack(">BHHHBI1000H", 5, 0, 1000, cells[0], 0, child, *cells)
        return head.ljust(cells[0], b"\0") + struct.pack(">IB", child, 1) * 1000

    data += b"".join(interior(count + 2 + level) for level in range(5)) + data[place]
    data[place] = interior(count + 1)
    data[28:32] = struct.pack(">I", count + 6)
    path.write_bytes(data)
    with api.open(path) as recording:
        with pytest.raises(api.DamageError, match="more rows than the file has room for"):
            recording.console()
        assert recording.verify(1)


def test_nothing_that_a_recording_names_is_opened_or_run(path, tmp_path):
    """Whoever opened the pipe would wait for ever."""
    trap = tmp_path / "trap"
    os.mkfifo(trap)
    words = [
        "-bios",
        f"{trap}",
        "-serial",
        f"file:{trap}.out",
        "-incoming",
        f"exec:touch {trap}.ran",
    ]
    forge(path, "UPDATE facts SET value = ? WHERE name = 'arguments'", json.dumps(words))
    forge(path, "UPDATE facts SET value = ? WHERE name = 'qemu'", f"\x1b[2J$(touch {trap}.ran)")
    assert "\x1b" not in output_of("info", path)
    assert complaints(path) == ""
    assert backwalk("gdb", path, "--", "-nx", "-batch", "-ex", "continue").returncode == 0
    assert set(tmp_path.iterdir()) == {path, trap}


def test_side_files_that_lead_elsewhere_are_refused(path, tmp_path):
    """SQLite deletes the file that a journal names at its end."""
    precious, journal = tmp_path / "precious", tmp_path / f"{path.name}-journal"
    precious.write_text("mine")
    magic, name = bytes.fromhex("d9d505f920a163d7"), bytes(precious)
    header = magic + struct.pack(">5I", 0, 0, path.stat().st_size // FILE_PAGE, 512, FILE_PAGE)
    journal.write_bytes(
        header.ljust(1024, b"\0") + name + struct.pack(">2I", len(name), sum(name)) + magic
    )
    assert "its -journal names another file" in complaints(path)
    journal.unlink()
    journal.symlink_to(precious)
    assert "not a regular file" in complaints(path)
    assert precious.read_text() == "mine"


@pytest.mark.parametrize(
    "change",
    [
        "pte_runs SET writer = 7",
        "pte_runs SET old = 'x'",
        "pte_runs SET level = 99",
        "table_births SET filled = 'x'",
        "table_links SET paging = 9",
        "table_links SET until = x'00'",
        "link_changes SET child = 'x'",
    ],
)
def test_a_forged_index_gives_an_answer_or_an_error_of_backwalks(path, change):
    with api.open(path) as recording:
        recording.build_index(1)
        forge(path, f"UPDATE {change}")
        questions = [
            lambda: recording.pte_history(0x5000),
            lambda: recording.when_set(0x5000, "dirty"),
            lambda: recording.mappings(0x5000),
            lambda: recording.working_set(),
            lambda: recording.address_space(recording.end, cr3=0x1000),
        ]
        for question in questions:
            with suppress(api.DamageError):
                question()
        assert "index" in "".join(map(str, recording.verify(1)))
