"""`backwalk hunt` on a bare guest with one race."""

import json
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import backwalk as api
from backwalk.engine.protocol import Purpose
from backwalk.hunt.guest import Guest
from backwalk.hunt.hunter import Hunter
from backwalk.hunt.planner import Planner
from backwalk.hunt.runs import Limits, Order, Schedule
from backwalk.recorder.arguments import plan
from backwalk.recorder.ending import Texts
from builder.guests import build_kernel
from rig.cluster import cluster_in
from rig.command import backwalk, output_of
from rig.kernels import SOURCES, small_machine

TEXTS = ["--from-console", "test starts", "--pass", "test passed", "--fail", "test failed"]
GUILTY_LINES = "|".join(
    str(number)
    for number, line in enumerate((SOURCES / "rally.c").read_text().splitlines(), 1)
    if "/* guilty */" in line
)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rally")

    def arguments(cpus=2, variant="PLAIN"):
        kernel = folder / f"{variant}.elf"
        if not kernel.exists():
            sources = [SOURCES / "rally.c", SOURCES / "boot.S"]
            build_kernel(sources, kernel, "-m64", "-DPAGING=4", f"-D{variant}=1")
        return [*map(str, small_machine(kernel)), "-smp", str(cpus)]

    return arguments


def hunt(path, machine, *options, seed=1, runs=1000):
    return backwalk(
        "hunt", "-o", path, *TEXTS, "--seed", seed, "--runs", runs, *options, "--", *machine
    )


def final_state(path):
    with api.open(path) as recording, recording.replay() as replay:
        replay.seek(recording.end)
        return recording.end, replay.digest(), dict(recording.bookmarks)


@pytest.fixture(scope="module")
def found(machine, tmp_path_factory):
    path = tmp_path_factory.mktemp("found") / "bug.db"
    return path, hunt(path, machine(), "-j", 1)


def assert_names_the_race(path, done):
    assert done.returncode == 1, done.stderr
    stalls = re.findall(r"^(stall-\d+): at time (\d+), .*\n +#0 +(.*)", done.stdout, re.MULTILINE)
    assert 1 <= len(stalls) <= 3
    assert any(re.match(rf"count .*rally.c:({GUILTY_LINES}),", place) for *_, place in stalls)
    assert final_state(path)[2] == {name: int(time) for name, time, _ in stalls}
    assert output_of("verify", path).startswith("ok")


def test_a_race_between_cpus_is_found_shrunk_and_recorded(found):
    path, done = found
    assert_names_the_race(path, done)
    assert output_of("console", path).split("\n")[-3:] == ["test failed", "and that is all", ""]
    info = json.loads(output_of("info", path, "--json"))
    assert (info["ended_by"], info["complete"], info["cpus"]) == ("fail", True, 2)


@pytest.mark.parametrize("variant", [pytest.param("PLAIN", marks=pytest.mark.long), "SLOW_TIMER"])
def test_a_race_with_a_handler_is_found_on_one_cpu(machine, tmp_path, variant):
    assert_names_the_race(tmp_path / "bug.db", hunt(tmp_path / "bug.db", machine(1, variant)))


@pytest.mark.long
def test_the_failure_can_be_encrypted(found, machine, tmp_path, monkeypatch):
    (tmp_path / "key").write_text("a pass phrase")
    with monkeypatch.context() as patch:
        patch.setenv("BACKWALK_KEY_FILE", str(tmp_path / "key"))
        done = hunt(tmp_path / "bug.db", machine(), "--encrypt")
        assert_same_hunt(found, tmp_path / "bug.db", done)
    assert "is encrypted" in backwalk("info", tmp_path / "bug.db").stderr


def test_a_hang_is_a_failure(machine, tmp_path):
    done = hunt(tmp_path / "bug.db", machine(variant="WAITS"))
    assert_names_the_race(tmp_path / "bug.db", done)
    assert "failed: the guest hung" in done.stderr
    assert json.loads(output_of("info", tmp_path / "bug.db", "--json"))["ended_by"] == "hang"


def assert_same_hunt(found, path, done):
    assert done.stdout == found[1].stdout, done.stderr
    assert re.search(r"run \d+ failed", found[1].stderr)[0] in done.stderr
    assert final_state(path) == final_state(found[0])


def test_the_number_of_jobs_changes_nothing(found, machine, tmp_path):
    assert_same_hunt(found, tmp_path / "bug.db", hunt(tmp_path / "bug.db", machine(), "-j", 3))


@pytest.mark.long
def test_a_cluster_changes_nothing(found, machine, tmp_path):
    with cluster_in(tmp_path, workers=2) as cluster:
        done = hunt(tmp_path / "bug.db", machine(), "--scheduler", cluster.address)
    assert_same_hunt(found, tmp_path / "bug.db", done)


@pytest.mark.parametrize("cpus", [1, 2])
def test_a_run_depends_neither_on_earlier_ones_nor_on_translated_blocks(machine, cpus):
    guest = Guest.of(plan(machine(cpus)), Texts("test starts", None, ["passed"], ["failed"]), 1)
    first = Order(Schedule(), Limits(10**8, 10**10), Purpose.LEARN)
    with closing(Hunter(guest, Path("unused"))) as hunter:
        planner = Planner(1, hunter.run(first))
        orders = [Order(planner.schedule(), first.limits) for _ in range(30)]
        plain = [hunter.run(order).digest for order in orders]
        learning = [hunter.run(replace(one, purpose=Purpose.LEARN)).digest for one in orders]
        scrambled = [hunter.run(replace(one, scramble=7)).digest for one in reversed(orders)]
    assert len(set(plain)) > 20
    assert plain == learning == scrambled[::-1]


@pytest.mark.parametrize(
    ("cpus", "runs"), [(2, 60), *(pytest.param(n, 1000, marks=pytest.mark.long) for n in (1, 2))]
)
def test_the_fixed_twin_passes_and_each_run_gets_the_disk_as_it_was(machine, tmp_path, cpus, runs):
    (disk := tmp_path / "disk.img").write_bytes(bytes(1 << 20))
    drive = ["-drive", f"file={disk},format=raw,snapshot=off", "-enable-kvm"]
    done = hunt(tmp_path / "bug.db", [*machine(cpus, "FIXED"), *drive], runs=runs)
    assert done.returncode == 0, done.stderr
    assert f"{runs:,} runs passed" in done.stderr
    assert list(tmp_path.iterdir()) == [disk]
    assert not any(disk.read_bytes())

    with disk.open("r+b") as file:
        file.write(b"x")
    refused = hunt(tmp_path / "bug.db", [*machine(cpus, "FIXED"), *drive])
    assert refused.returncode == 2
    assert "Its output ended with 'the disk has changed'" in refused.stderr


@pytest.mark.parametrize(
    ("options", "more", "cause"),
    [
        ("--steps 1000", "", "in the first run, with no stall, the guest hung"),
        ("--from-console never", "", "in the boot, the guest wrote to isa-debug-exit"),
        ("--pass test", "", "'test' is part of 'test failed'"),
        ("", "-device nvme,serial=1", "the machine cannot be rewound"),
        ("", "-netdev user,id=n,restrict=on", "use -nic none"),
        ("", "-virtfs local,path=.,mount_tag=t,security_model=none", "cannot be rewound"),
    ],
)
def test_a_refusal_names_its_cause(machine, tmp_path, options, more, cause):
    done = hunt(tmp_path / "bug.db", [*machine(), *more.split()], "-j", 1, *options.split())
    assert done.returncode == 2
    assert cause in done.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())
