"""A drive at any time, against a model of the guest's requests and the image that QEMU left."""

import json
import os
import random
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import backwalk as api
from backwalk.store.disks.extents import Extents
from rig import scribbler
from rig.command import (
    BACKWALK,
    backwalk,
    children_of,
    is_alive,
    output_of,
    read_until,
    running,
    wait_until,
)
from rig.debian_guests import grub_image
from rig.flash import STORE, STORE_SIZE, flash_files, flash_machine
from rig.kernels import MACHINE, compiled, small_machine, symbols_of
from rig.kvm import record_line
from rig.lab import lab_output
from rig.leaks import use_key_file
from rig.log_format import alter
from rig.qmp import Qmp, served_at
from rig.scribbler import SECTOR, as_raw, content, prepared, record, round_times

ROUNDS = 24
MIB = 1 << 20


@pytest.fixture(scope="module")
def kernel(folder):
    return compiled("scribbler", 4, folder)


@pytest.fixture(scope="module")
def run(kernel, folder):
    """On a qcow2 with a backing file."""
    ready = prepared(folder / "scribbled", content(ROUNDS), overlay=True)
    return record(kernel, ready, settings=",discard=unmap", options=["--checkpoint-steps", 50021])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.img"


def image_at(recording, out, time, base, **options):
    assert recording.write_disk(out, time, base, force=True, **options).is_whole
    return out.read_bytes()


def known_at(recording, out, time, due):
    """The known sectors, once they are checked against the true image."""
    known = recording.write_disk(out, time, force=True).known
    wanted = bytearray(len(due))
    for one in known:
        where = slice(one.start * SECTOR, one.stop * SECTOR)
        wanted[where] = due[where]
    assert out.read_bytes() == wanted
    return {sector for one in known for sector in one}


def check_rounds(run, out, bases, path=None, count=2):
    """Check the first round in the recording, the last, and some between."""
    with api.open(path or run.path) as recording:
        times = round_times(recording)
        numbers = sorted(times)
        for number in {*numbers[:: max(1, len(numbers) // (count - 1))], numbers[-1]}:
            due = run.after_round(number)
            for base in bases:
                assert image_at(recording, out, times[number], base) == due, (number, base)
        assert known_at(recording, out, times[number], due)
        return numbers


def sectors_of(request):
    return set(range(request.where.start // SECTOR, request.where.stop // SECTOR))


def refusal(*arguments):
    done = backwalk("disk", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


def test_either_image_leads_to_any_time(run, out):
    kinds = {one.kind for requests in run.rounds() for one in requests}
    assert kinds == {scribbler.READ, scribbler.WRITE, scribbler.DISCARD, scribbler.ZEROES}
    assert as_raw(run.image) == run.after_round(ROUNDS)
    assert check_rounds(run, out, [run.before, run.image], count=3) == [*range(ROUNDS)]
    output_of("disk", run.path, "--base", run.image, "--at", "start", "-o", out, "--force")
    assert out.read_bytes() == run.start
    assert output_of("verify", run.path).startswith("ok")


def test_a_write_counts_from_the_step_after_its_event(kernel, run, out):
    lasts = [requests[3] for requests in run.rounds()]
    number = max(number for number, one in enumerate(lasts) if one.kind == scribbler.WRITE)
    where, data = lasts[number].where, lasts[number].data
    with api.open(run.path) as recording:
        [event] = (
            one
            for one in recording.events("disk-write")
            if (one.drive, one.address, one.length) == (0, where.start, len(data))
        )
        before = image_at(recording, out, event.time, run.image)[where]
        assert all(before[at : at + 8] != data[at : at + 8] for at in range(0, len(data), SECTOR))
        assert image_at(recording, out, event.time + 1, run.image)[where] == data
        # The guest cannot learn of it earlier.
        status = symbols_of(kernel)["requests"] + 3 * 40 + 32
        told = [one.time for one in recording.events("dma") if one.address == status]
        assert told[number - 1] < event.time <= told[number]
        assert len(list(recording.events("disk-flush"))) == ROUNDS


def test_without_a_base_what_the_guest_touched_is_known(run, out):
    middle = ROUNDS // 2
    touched = {
        sector
        for requests in run.rounds()
        for one in requests
        if one.kind != scribbler.DISCARD
        for sector in sectors_of(one)
    }
    with api.open(run.path) as recording:
        time = round_times(recording)[middle]
        known = known_at(recording, out, time, run.after_round(middle))
    assert touched | {*range(scribbler.POOL_SECTORS), *range(4096, 6144)} <= known
    assert len(known) < len(run.start) // SECTOR
    # The image is where the recording says, and is not opened.
    done = backwalk("disk", run.path, "--at", time, "-o", out, "--force")
    pairs = (map(int, line.split("-")) for line in done.stdout.splitlines())
    assert {sector for first, last in pairs for sector in range(first, last + 1)} == known
    assert f"only {len(known)} of its 8195 sectors are known" in done.stderr
    assert f"drive 0:        {run.image} (qcow2" in output_of("info", run.path)


def test_any_other_base_is_refused(run, out, tmp_path):
    final, other = run.after_round(ROUNDS), tmp_path / "other.img"
    written = next(one for requests in run.rounds() for one in requests if one.data).where.start
    flips = [(run.start, len(final) - 1), (run.start, written), (final, 40), (final, written)]
    images = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for data, at in flips]
    with api.open(run.path) as recording:
        for data in (*images, run.after_round(5), bytes(len(final)), final + bytes(SECTOR)):
            other.write_bytes(data)
            with pytest.raises(api.ArgumentError, match="is not the starting or the final image"):
                recording.write_disk(out, base=other)
            assert not out.exists()
        # What counts is what the guest saw, and not the format.
        other.write_bytes(final)
        assert image_at(recording, out, 0, other) == run.start
        for options, message in (
            ({"drive": 1}, "has no drive 1; its drives are 0"),
            ({"base": tmp_path / "none"}, "it does not exist"),
            ({"base": tmp_path}, "not a regular file"),
            ({"base": shutil.copy(run.image, tmp_path / "orphan")}, "backing file"),
            ({"base": out, "force": True}, "it is the recording or the base"),
            ({}, "exists"),
        ):
            target = out if "force" in options or not options else tmp_path / "new"
            with pytest.raises(api.ArgumentError, match=message):
                recording.write_disk(target, **options)
    assert out.read_bytes() == run.start


def test_a_guest_with_no_drive(calls, out):
    assert "has no drive" in refusal(calls.path, "-o", out)


def test_a_trimmed_recording_keeps_both_bases(run, out, tmp_path):
    first, second = tmp_path / "first.db", tmp_path / "second.db"
    with api.open(run.path) as recording:
        times = round_times(recording)
        recording.trim(first, times[5] - 7, times[20] - 1)
    with api.open(first) as recording:
        recording.trim(second, times[11] - 3)
    assert check_rounds(run, out, [run.before, run.image], second) == [*range(11, 20)]
    with closing(sqlite3.connect(second)) as db, db:
        db.execute("DELETE FROM disks WHERE id = (SELECT max(id) FROM disks WHERE kind = 4)")
    with api.open(second) as recording, pytest.raises(api.DamageError, match="lacks some"):
        recording.write_disk(out, base=run.before, force=True)


def test_damage_is_an_error_and_no_wrong_image(run, out, tmp_path):
    path = shutil.copy(run.path, tmp_path / "copy.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE disks SET start = start + 512 WHERE kind = 3")
    with api.open(path) as recording, pytest.raises(api.DamageError, match="malformed"):
        recording.write_disk(out)

    def misplace(event):
        event.data = event.data[:8] + (0x700000).to_bytes(8, "little") + event.data[16:]

    shutil.copy(run.path, path)
    with api.open(path) as recording:
        writes = list(recording.events("disk-write"))
    index = next(index for index, one in enumerate(writes) if one.size == 24)
    time = alter(path, "disk-write", index, misplace).time
    with api.open(path) as recording:
        with pytest.raises(api.DivergenceError, match="other bytes than were recorded"):
            recording.write_disk(out, time + 1, run.before)
        assert [failure.time for failure in recording.verify()] == [time]


def test_pio_from_a_text_on(kernel, out, tmp_path):
    run = prepared(tmp_path, content(8, longest=6))
    record(kernel, run, scribbler.IDE, options=["--from-console", f"round={3:016x}"])
    assert run.image.read_bytes() == run.after_round(8)
    assert check_rounds(run, out, [run.before, run.image]) == [4, 5, 6, 7]


def test_writes_cost_almost_nothing_with_snapshot_on_100_gib(kernel, out, tmp_path):
    run = prepared(tmp_path, content(40, longest=128))
    os.truncate(run.image, 100 << 30)
    record(kernel, run, more=["-snapshot"])
    written = sum(len(one.data or b"") for requests in run.rounds() for one in requests)
    with api.open(run.path) as recording:
        assert sum(one.size for one in recording.events("disk-write")) < written / 50
        assert recording.write_disk(out, base=run.image).is_whole
    with closing(sqlite3.connect(run.path)) as db:
        assert db.execute("SELECT sum(length(data)) FROM disks").fetchone()[0] < 32768
    with out.open("rb") as file:
        assert file.read(len(run.start)) == run.after_round(40)
    assert (out.stat().st_size, out.stat().st_blocks < 16384) == (100 << 30, True)
    with run.image.open("r+b") as file:
        file.seek(77 << 30)
        file.write(b"x")
    assert f"sector {77 << 21} on" in refusal(run.path, "--base", run.image, "-o", out, "--force")


def last_recorded_round(run):
    with api.open(run.path) as recording:
        return max(round_times(recording), default=0)


def killed_in_round(kernel, run, number, *options):
    machine = scribbler.machine_for(kernel, run)
    with running(BACKWALK, "record", "-o", run.path, *options, "--", *machine) as process:
        said = read_until(process.stdout, f"round={number:016x}")
        # The kill comes some rounds after a new commit, and so long before the next one.
        earlier = max(last_recorded_round(run), 1)
        while (last := last_recorded_round(run)) <= earlier:
            said += read_until(process.stdout, "round=")
        while f"round={last + 3:016x}" not in said:
            said += read_until(process.stdout, "\n")
        [engine] = children_of(process.pid)
        os.kill(engine, signal.SIGKILL)
        wait_until(lambda: not is_alive(engine))
        run.console = said + process.stdout.read().decode()


def test_the_image_that_a_killed_recorder_leaves_is_a_base(kernel, out, tmp_path):
    run = prepared(tmp_path, content(10**9, size=16 * MIB, longest=8, ticks=2))
    killed_in_round(kernel, run, 30)
    last = check_rounds(run, out, [run.before, run.image])[-1]
    assert run.image.read_bytes() != run.after_round(last)


def test_a_flight_recorder_keeps_the_writes_that_it_drops(kernel, out, tmp_path):
    run = prepared(tmp_path, content(40, ticks=1))
    record(kernel, run, options=["--keep", "40ms", "--checkpoint-steps", 200003])
    assert check_rounds(run, out, [run.before, run.image])[0] > 10


@pytest.mark.long
def test_a_flight_recorder_with_no_room_keeps_the_final_image_as_a_base(kernel, out, tmp_path):
    run = prepared(tmp_path, content(600, size=64 * MIB, longest=128))
    record(kernel, run, options=["--keep", "12M", "--checkpoint-steps", 200003])
    assert run.path.stat().st_size < 16 * MIB
    numbers = check_rounds(run, out, [run.image], count=4)
    assert len(numbers) > 3
    assert "no other image serves" in refusal(run.path, "--base", run.before, "-o", out, "--force")
    with api.open(run.path) as recording:
        times = round_times(recording)
        recording.trim(late := tmp_path / "late.db", times[numbers[1]] - 1)
        recording.trim(early := tmp_path / "early.db", end=times[numbers[-2]])
    check_rounds(run, out, [run.image], late)
    assert "no image can serve" in refusal(early, "--base", run.image, "-o", out, "--force")


@pytest.mark.long
def test_a_running_flight_recorder(kernel, out, tmp_path):
    run = prepared(tmp_path, content(10**9, ticks=15))
    machine = [*scribbler.machine_for(kernel, run), "-snapshot"]
    command = [BACKWALK, "record", "-o", run.path, "--keep", "15s", "--", *machine]
    trimmed, images = tmp_path / "trimmed.db", {}
    with (tmp_path / "said").open("wb") as said, running(*command, stdout=said) as process:
        wait_until(run.path.exists)
        with api.open(run.path) as recording:
            wait_until(lambda: recording.start > 10**6)
            for _ in range(3):
                number, time = max(round_times(recording).items())
                images[number] = image_at(recording, out, time, run.image)
            recording.trim(trimmed, time - 1)
        process.terminate()
        process.wait()
    run.console = (tmp_path / "said").read_text()
    assert all(image == run.after_round(number) for number, image in images.items())
    check_rounds(run, out, [run.image], trimmed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(6))
def test_kills_at_random_rounds(kernel, out, tmp_path, seed):
    run = prepared(tmp_path, content(10**9, size=32 * MIB), overlay=seed % 2)
    flight = ["--keep", "300ms"] * (seed > 3)
    killed_in_round(kernel, run, random.Random(seed).randrange(20, 300), *flight)
    check_rounds(run, out, [run.before, run.image], count=3)
    output_of("salvage", run.path, "-o", salvaged := tmp_path / "salvaged.db")
    check_rounds(run, out, [run.before, run.image], salvaged)


@pytest.mark.long
def test_writes_that_fail(kernel, out, tmp_path):
    run = prepared(tmp_path, content(ROUNDS))
    rules = [
        {"event": "none", "iotype": "write", "errno": 5, "sector": at}
        for at in range(1024, 2048, 16)
    ]
    image = {"driver": "file", "filename": str(run.image)}
    faulty = {"driver": "blkdebug", "node-name": "disk", "image": image, "inject-error": rules}
    run.drive = lambda _settings: ["-blockdev", json.dumps(faulty)]
    record(kernel, run)
    assert sum(map(len, run.rounds())) < 4 * ROUNDS
    check_rounds(run, out, [run.before, run.image], count=5)


def test_a_base_that_was_not_hashed_to_its_end_must_be_trusted(run, out, tmp_path):
    path = shutil.copy(run.path, tmp_path / "copy.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM disks WHERE id = (SELECT max(id) FROM disks WHERE kind = 2)")
    assert "--trust-base" in refusal(path, "--base", run.before, "-o", out)
    with api.open(path) as recording:
        assert image_at(recording, out, 0, run.image, trust_base=True) == run.start


def test_a_flash_chip_is_what_the_guest_sees_of_it(out, tmp_path):
    code, store = flash_files(tmp_path)
    done = backwalk("record", "-o", path := tmp_path / "run.db", "--", *flash_machine(code, store))
    assert done.returncode == 1, done.stderr
    with api.open(path) as recording, recording.replay() as machine:
        assert [drive.file for drive in recording.drives] == [str(code), str(store)]
        assert image_at(recording, out, 0, store, drive=1) == bytes(STORE_SIZE)
        machine.seek(recording.end)
        assert image_at(recording, out, None, None, drive=1) == machine.read(STORE, STORE_SIZE)


@pytest.mark.long
def test_an_encrypted_recording(kernel, out, tmp_path, monkeypatch):
    use_key_file(monkeypatch, tmp_path)
    run = record(kernel, prepared(tmp_path, content(ROUNDS)), options=["--encrypt"])
    output_of("trim", run.path, "--from", "99%", "-o", trimmed := tmp_path / "trimmed.db")
    for path in run.path, trimmed:
        check_rounds(run, out, [run.before, run.image], path)
        held = path.read_bytes()
        assert not any(run.start[at : at + 16] in held for at in range(4096, 2 * MIB, 4096))


@pytest.mark.long
def test_media_that_change_and_a_folder(endless, out, tmp_path):
    """The monitor's `qemu-io` writes as the device would."""
    first, second, disk = (tmp_path / name for name in ("first", "second", "disk"))
    for image in first, second, disk:
        image.write_bytes(random.Random(image.name).randbytes(1440 << 10))
    starts = {image: image.read_bytes() for image in (first, second, disk)}
    (folder := tmp_path / "folder").mkdir()
    (folder / "hello.txt").write_text("hello")
    drives = [
        f"file={first},if=floppy,id=a",
        f"file={disk},if=virtio,id=b",
        f"file=fat:rw:{folder},id=c",
    ]
    machine = [word for drive in drives for word in ("-drive", f"{drive},format=raw")]
    machine += [*small_machine(endless), *served_at(tmp_path / "qmp")]
    with running(BACKWALK, "record", "-o", path := tmp_path / "run.db", "--", *machine) as process:
        read_until(process.stdout, "\n")
        with Qmp(tmp_path / "qmp", process) as qmp:
            for line in (
                'qemu-io a "write -P 1 512 1024"',
                f"change a {second} raw",
                'qemu-io a "write -P 2 700 9"',
                'qemu-io c "read 0 512"',
                "block_resize b 2M",
                'qemu-io b "write -P 3 1536k 512"',
            ):
                qmp.human(line)
            qmp("quit")
        process.communicate()
    with api.open(path) as recording:
        files = [drive.file for drive in recording.drives]
        assert files == [*map(str, (first, disk, f"fat:{folder}", second, disk))]
        for number, image in (0, first), (3, second), (4, disk):
            start = image_at(recording, out, 0, image, drive=number)
            assert start == starts[image].ljust(len(start), b"\0") != image.read_bytes()
            assert image_at(recording, out, None, image, drive=number) == image.read_bytes()
        assert recording.write_disk(out, drive=2, force=True).known[0].start == 0
        with out.open("rb") as file:
            assert file.read(SECTOR).endswith(b"\x55\xaa")


@pytest.mark.long
def test_what_grub_reads_of_a_cd(out, tmp_path):
    cd = grub_image(tmp_path / "cd", {}, ["halt"])
    output_of("record", "-o", path := tmp_path / "run.db", "--", "-cdrom", cd, *MACHINE)
    with api.open(path) as recording:
        assert image_at(recording, out, None, cd) == cd.read_bytes()
        known = known_at(recording, out, 0, cd.read_bytes())
    # The boot record of El Torito, and more than GRUB's core.
    assert 17 * 4 in known
    assert len(known) > 200


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_under_kvm(out, tmp_path):
    kernel = compiled("scribbler", 4, tmp_path)
    late, flight = ["--no-follow", "--from-console", f"round={2:016x}"], ["--keep", "500ms"]
    cases = {
        "virtio": (content(ROUNDS), scribbler.VIRTIO, late),
        "pio": (content(6, longest=2), scribbler.IDE, ["--no-follow"]),
        "flight": (content(80, ticks=10), scribbler.VIRTIO, flight),
    }
    runs, lines = {}, []
    for name, (start, device, options) in cases.items():
        runs[name] = prepared(tmp_path / name, start)
        machine = scribbler.machine_for(kernel, runs[name], device)
        lines.append(record_line(f"{name}/run", machine, *options))
    lab_output("\n".join(lines), tmp_path, timeout=1500)
    for name, run in runs.items():
        run.console = (tmp_path / name / "run.txt").read_text()
        assert output_of("verify", run.path).startswith("ok")
        first = check_rounds(run, out, [run.before, run.image], count=3)[0]
        # How much the flight recorder drops depends on the speed of the timing pass.
        assert name == "flight" or first == {"virtio": 3, "pio": 0}[name]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 8)), max_size=12))
def test_extents_are_a_set(additions):
    extents, model = Extents(), set()
    for start, size in additions:
        new = range(start, start + size)
        assert [byte for gap in extents.claim(new) for byte in gap] == sorted({*new} - model)
        model |= {*new}
        assert [byte for one in extents for byte in one] == sorted(model)
        assert [byte for byte in range(40) if byte in extents] == sorted(model)
        assert extents.size == len(model)
    assert all(one.stop not in model for one in extents)
