"""Machines with several CPUs: how they start, take turns, come and go."""

from collections import Counter
from itertools import pairwise

import pytest

import backwalk as api
from rig import load
from rig.command import output_of
from rig.kernels import recorded
from rig.log_format import alter
from rig.plugs import recorded_plugs

ROUNDS = 300
LONGEST_TURN = 30000 + 512


@pytest.mark.parametrize(
    ("board", "topology", "count", "paging"),
    [
        ("pc", "2", 2, 2),
        ("q35", "sockets=2,cores=2", 4, 5),
        ("pc", "8,sockets=2,cores=2,threads=2", 8, 4),
        ("q35", "2,maxcpus=8", 2, 3),
    ],
)
def test_every_cpu_gets_its_share_of_two_locks(tmp_path, board, topology, count, paging):
    run = recorded("smp", paging, tmp_path, "-M", board, "-smp", topology, "-vga", "none")
    assert run.reports == {"polite": ROUNDS * count, "rude": ROUNDS * count, "restarts": 1}
    with api.open(run.path) as recording:
        assert (recording.cpus, recording.info()["cpus"], recording.verify()) == (count, count, [])
        assert [event.cpu for event in recording.events("nmi")] == list(range(1, count))
        woken = [event.cpu for event in recording.events("interrupt", vector=40)]
        assert woken == list(range(1, count))


def test_init_and_sipi_are_resets_of_their_cpu(smp):
    with api.open(smp.path) as recording, recording.replay() as machine:
        smp.run_to(recording, machine, "restarted")
        init, sipi = list(recording.events("reset", end=machine.time))[-2:]
        assert (init.cpu, sipi.cpu, machine.cpu) == (2, 2, 2)
        machine.seek(init.time)
        assert machine.cpus[2].tlb()
        machine.step()
        assert (machine.cpus[2].regs.halted, machine.cpus[2].regs.code_bits) == (1, 16)
        assert machine.cpus[2].tlb() == [] != machine.cpus[1].tlb()
        machine.seek(sipi.time + 1)
        assert (machine.cpus[2].regs.halted, machine.cpus[2].regs.pc) == (0, 0x8000)


def test_no_cpu_that_could_run_waits_for_more_than_a_turn_of_each_other(smp):
    with api.open(smp.path) as recording, recording.replay() as machine:
        start = smp.run_to(recording, machine, "count_politely")
        turns = list(pairwise(recording.events("switch", start)))
        for came, left in turns:
            assert came.value == left.cpu
            machine.seek(left.time)
            order = [machine.cpus[(left.cpu + n) % 3] for n in (1, 2)]
            awake = [cpu.number for cpu in order if not cpu.regs.halted]
            assert left.value == order[0].number or order[0].regs.halted
            machine.seek(came.time + 1)
            if any(not machine.cpus[number].regs.halted for number in awake):
                assert left.time - came.time <= LONGEST_TURN + 2
        assert min(Counter(came.value for came, _left in turns).values()) > 5


def test_a_switch_to_the_wrong_cpu_is_a_divergence(smp, tmp_path):
    (path := tmp_path / "copy.db").write_bytes(smp.path.read_bytes())
    altered = alter(path, "switch", 40, lambda e: setattr(e, "value", 3 - e.cpu - e.value))
    with api.open(path) as recording:
        [failure] = recording.verify()
    assert isinstance(failure, api.DivergenceError)
    assert failure.time > altered.time


@pytest.fixture(scope="module", params=["pc", "q35"])
def plugs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugs")
    with api.open(recorded_plugs(folder, request.param).path) as recording:
        yield recording


def test_cpus_are_plugged_in_and_ejected(plugs):
    assert (plugs.cpus, plugs.verify()) == (4, [])
    assert b"visits=0000000000000003" in plugs.console()
    ejections = [event for event in plugs.events("reset") if not event.size]
    assert [event.cpu for event in ejections] == [3, 3]
    with plugs.replay() as machine:
        for time, has_it in [
            (plugs.end, True),
            (0, False),
            (ejections[1].time, True),
            (ejections[0].time + 1, False),
        ]:
            machine.seek(time)
            assert [cpu.present for cpu in machine.cpus] == [True, True, False, has_it]
            with plugs.replay() as fresh:
                fresh.seek(time)
                assert fresh.digest() == machine.digest()
        with pytest.raises(api.ArgumentError, match="CPU 3 is not plugged in"):
            machine.cpus[3].read(0, 1)


def test_another_cpu_than_the_first_reboots_the_machine(plugs):
    assert [int(line[6:], 16) for line in plugs.console().split() if b"board=" in line] == [3] * 3
    [fault] = plugs.events("triple-fault")
    resets = list(plugs.events("reset", fault.time))
    assert fault.cpu == 1
    assert {event.cpu for event in resets if event.time == resets[0].time} == {0, 1, 3}


def test_an_idle_machine_makes_no_steps(plugs):
    """The recorder goes on for a second after the last line."""
    assert plugs.end - list(plugs.events("console"))[-1].time < 1000


def test_linux_starts_both_cpus(linux_smp):
    assert "Brought up 1 node, 2 CPUs" in linux_smp.console
    assert output_of("verify", linux_smp.path).startswith("ok")


@pytest.mark.long
@pytest.mark.timeout(2400)
@pytest.mark.parametrize(
    ("board", "topology", "model"),
    [("pc", "2,maxcpus=3", "qemu64"), ("q35", "4,maxcpus=6,sockets=3", "max")],
)
def test_linux_under_load_replays_by_any_route(tmp_path, board, topology, model):
    path = load.record_under_load(tmp_path, board, topology, model, steps=10**10)
    with api.open(path) as recording:
        assert recording.end >= 10**10
        assert recording.verify() == []
        assert min(load.rounds_in(recording.console()).values()) >= 3
        assert b"WRONG" not in recording.console()
        load.check_random_routes(recording)
