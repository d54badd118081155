"""On several CPUs too, a time names one machine state, and a step belongs to one CPU."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import backwalk
from backwalk import StopReason, Trigger
from rig.kernels import recorded

OWN_PAGES = 0x40000000


@pytest.fixture(scope="module")
def turns(smp):
    """The recording, a machine that takes no shortcuts, and the times of the guest's switches."""
    with backwalk.open(smp.path) as recording, recording.replay() as witness:
        start = smp.run_to(recording, witness, "guest_main")
        witness.take_shortcuts(False)
        yield recording, witness, [event.time for event in recording.events("switch", start)]


moves = st.tuples(
    st.integers(0, 10**6),
    st.integers(-2, 2) | st.integers(-20000, 20000),
    st.sampled_from(["seek", "run", "scramble"]),
)


@settings(max_examples=20)
@given(st.lists(moves, min_size=10, max_size=20))
def test_each_time_has_one_digest(smp, turns, route):
    recording, witness, switches = turns
    triggers = [
        Trigger(StopReason.BREAKPOINT, smp.symbols["on_tick"]),
        Trigger(StopReason.WRITE, smp.symbols["rude_count"], 4),
        Trigger(StopReason.READ, OWN_PAGES + 4096, 4),
    ]
    with recording.replay() as machine:
        for index, distance, how in route:
            goal = min(switches[index % len(switches)] + distance, recording.end)
            if how == "scramble":
                machine.scramble_blocks(index)
            machine.run(goal, triggers if how == "run" else ())
            for cpu in machine.cpus:
                cpu.peek(OWN_PAGES, 3 * 4096)
            witness.seek(0)
            witness.seek(machine.time)
            assert (machine.cpu, machine.digest()) == (witness.cpu, witness.digest())


def test_a_step_changes_only_the_cpu_that_it_belongs_to(turns):
    recording, _witness, switches = turns
    with recording.replay() as machine:
        for time in (switch + offset for switch in switches[::3] for offset in range(-3, 4)):
            machine.seek(time)
            running, before = machine.cpu, [cpu.regs for cpu in machine.cpus]
            events = machine.next_events()
            assert machine.regs == before[running]
            assert {event.cpu for event in events} <= {running}
            machine.step()
            changed = {cpu.number for cpu in machine.cpus if cpu.regs != before[cpu.number]}
            if time in switches:
                assert (machine.cpu, changed) == (events[0].value, set())
            else:
                assert machine.cpu == running
                assert changed <= {running}


def test_each_cpu_caches_only_the_pages_that_it_has_used(smp, turns):
    recording, _witness, _switches = turns
    with recording.replay() as machine:
        machine.seek(next(recording.events("nmi")).time)
        for cpu in machine.cpus:
            own = [entry.vaddr for entry in cpu.tlb() if entry.vaddr >= OWN_PAGES]
            assert own == [OWN_PAGES + 4096 * cpu.number]


@pytest.mark.long
def test_a_checkpoint_can_fall_on_any_step(tmp_path):
    """Checkpoints that are much denser slow the guest until it only serves its timer."""
    run = recorded("smp", 4, tmp_path, "-smp", "3", "-vga", "none", checkpoint_steps=401)
    with backwalk.open(run.path) as recording:
        assert recording.verify() == []
