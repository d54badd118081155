"""A time names one machine state, by whatever route it is reached."""

from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import backwalk
from backwalk import StopReason, Trigger
from rig.kernels import recorded

STALE, FAULTY, CODE = 0x40000000, 0x40001000, 0x40002000
FUNCTIONS = (
    "use_stale_entry",
    "copy_strings",
    "take_traps",
    "on_timer",
    "on_page_fault",
    "on_debug",
)
WATCHES = (StopReason.WRITE, StopReason.READ, StopReason.ACCESS)


class Routes:
    """The busy guest's main loop, with a digest for each time from an undisturbed replay."""

    def __init__(self, run, recording):
        self.run, self.recording = run, recording
        self.witness = recording.replay()
        self.first = run.run_to(recording, self.witness, "use_stale_entry")
        self.witness.take_shortcuts(False)
        self.last = recording.end
        self.digests = {}
        self.witness.seek(self.first)
        stale_pte = self.witness.walk(STALE)[-1].entry
        names = run.symbols
        self.watched = [STALE, FAULTY - 4, stale_pte, stale_pte + 16, names["stack_top"] - 128]
        self.watched += [names[name] for name in ("sum", "guarded", "target", "from_device")]
        self.frames = [stale_pte, names["from_device"], 0x200008, 0x203FF8, 0xB8000]
        self.code = [names[name] for name in FUNCTIONS] + [CODE + 0xFFE]

    def digest_at(self, time):
        if time not in self.digests:
            self.witness.seek(self.first)
            self.witness.run(time)
            self.digests[time] = self.witness.digest()
        return self.digests[time]

    def within(self, time):
        return max(self.first, min(time, self.last))

    def take(self, machine, move):
        match move:
            case ("seek", fraction):
                machine.seek(self.first + int(fraction * (self.last - self.first)))
            case ("step", count):
                machine.seek(self.within(machine.time + count))
            case ("run", distance, breakpoints, watchpoints, physical):
                triggers = [
                    Trigger(StopReason.BREAKPOINT, self.code[i % len(self.code)])
                    for i in breakpoints
                ]
                triggers += [
                    Trigger(reason, self.watched[i % len(self.watched)], size)
                    for reason, i, size in watchpoints
                ]
                triggers += [
                    Trigger(StopReason.WRITE, self.frames[i % len(self.frames)], 8, physical=True)
                    for i in physical
                ]
                start, limit = machine.time, self.within(machine.time + distance)
                self.witness.seek(start)
                assert machine.run(limit, triggers) == self.witness.run(limit, triggers)
            case ("shortcuts", take):
                machine.take_shortcuts(take)
            case ("read", index):
                address = (self.watched + self.code)[index % (len(self.watched) + len(self.code))]
                machine.peek(address, 4096)
                machine.walk(address)
            case ("scramble", seed):
                machine.scramble_blocks(seed)


indexes = st.integers(0, 15)
moves = st.one_of(
    st.tuples(st.just("seek"), st.floats(0, 1)),
    st.tuples(st.just("step"), st.integers(-3, 3) | st.integers(-6000, 6000)),
    st.tuples(
        st.just("run"),
        st.integers(-30000, 30000),
        st.lists(indexes, max_size=2),
        st.lists(st.tuples(st.sampled_from(WATCHES), indexes, st.integers(1, 64)), max_size=2),
        st.lists(indexes, max_size=1),
    ),
    st.tuples(st.just("shortcuts"), st.sampled_from([True, True, False])),
    st.tuples(st.just("read"), indexes),
    st.tuples(st.just("scramble"), st.integers(0, 1000)),
)


@pytest.fixture(scope="module")
def routes(busy):
    with backwalk.open(busy.path) as recording:
        yield Routes(busy, recording)


def test_the_guest_has_all_of_it_in_flight(busy, routes):
    assert busy.reports["stale_reads"] == 120 * 20
    assert busy.reports["faults"] == 120 * 3
    assert busy.reports["nmis"] == 15
    # Each round: a data breakpoint, one on an instruction, and three single steps.
    assert busy.reports["traps"] == 120 * 5
    kinds = {event.kind for event in routes.recording.events(start=routes.first)}
    assert kinds >= {"interrupt", "nmi", "mmu", "dma", "mmio", "port", "tsc", "random", "cr8"}
    assert routes.recording.verify() == []


def check_route(routes, route):
    with routes.recording.replay() as machine:
        machine.seek(routes.first)
        for move in route:
            routes.take(machine, move)
            assert machine.digest() == routes.digest_at(machine.time)


@settings(max_examples=60)
@given(st.lists(moves, min_size=10, max_size=30))
def test_each_time_has_one_digest(routes, route):
    check_route(routes, route)


@pytest.mark.long
@settings(max_examples=600)
@given(st.lists(moves, min_size=10, max_size=60))
def test_each_time_has_one_digest_on_many_routes(routes, route):
    check_route(routes, route)


def test_the_digest_tells_times_apart(routes):
    assert len({routes.digest_at(routes.first + step) for step in range(50)}) == 50


def test_single_steps_agree_with_whole_blocks_in_both_directions(routes):
    times = range(routes.first, routes.first + 6000)
    with routes.recording.replay() as machine:
        forwards = {}
        for time in times:
            machine.seek(time)
            forwards[time] = machine.regs
        for time in reversed(times):
            machine.seek(time)
            assert machine.regs == forwards[time], time
        for time in times[::7]:
            machine.seek(routes.first)
            machine.run(time)
            assert machine.regs == forwards[time], time


def hits(machine, limit, triggers):
    found = []
    while (stop := machine.run(limit, triggers)).reason is not StopReason.LIMIT:
        found.append(stop.time)
    return found


def test_breakpoints_hit_where_single_steps_pass_them(routes):
    span = range(routes.first, routes.first + 6000)
    with routes.recording.replay() as machine:
        passes = defaultdict(list)
        for time in span[1:]:
            machine.seek(time)
            if not {"interrupt", "nmi"} & {event.kind for event in machine.next_events()}:
                passes[machine.regs.pc].append(time)
        for chosen in (sorted(passes)[start::40] for start in range(0, 40, 8)):
            triggers = [Trigger(StopReason.BREAKPOINT, pc) for pc in chosen]
            expected = sorted(time for pc in chosen for time in passes[pc])
            machine.seek(span.start)
            assert hits(machine, span.stop, triggers) == expected
            assert [t for t in hits(machine, span.start, triggers) if t in span[1:]] == expected[
                ::-1
            ]


def test_rare_hits_are_the_same_with_and_without_shortcuts(busy, routes):
    """Over the whole recording, where most intervals hold none, and each kind of writer has one."""
    names = busy.symbols
    triggers = [
        *(Trigger(StopReason.BREAKPOINT, names[name]) for name in ("start", "on_nmi", "report")),
        Trigger(StopReason.BREAKPOINT, CODE + 0xFFE),
        Trigger(StopReason.WRITE, names["from_device"], 8),
        Trigger(StopReason.WRITE, names["from_device"], 8, physical=True),
        Trigger(StopReason.WRITE, routes.watched[3], 8),
        Trigger(StopReason.WRITE, routes.watched[3], 8, physical=True),
        Trigger(StopReason.WRITE, 0xFEE00300, 4),
        Trigger(StopReason.READ, 0xFED000F0, 4),
        Trigger(StopReason.READ, names["nmis"], 8),
    ]
    start = routes.first - 50000
    with routes.recording.replay() as machine:
        for trigger in triggers:
            found = []
            for replay in (machine, routes.witness):
                replay.seek(start)
                found.append([hits(replay, routes.last, [trigger]), hits(replay, start, [trigger])])
            assert found[0] == found[1], trigger
            assert found[0][0], trigger


@pytest.mark.long
def test_a_watchpoint_on_everything_stops_at_the_same_steps_both_ways(routes):
    triggers = [
        Trigger(StopReason.ACCESS, 0x100000, 0x40000),
        Trigger(StopReason.ACCESS, STALE, 0x4000),
    ]
    with routes.recording.replay() as machine:
        machine.seek(routes.first)
        after = hits(machine, routes.first + 8000, triggers)
        before = hits(machine, routes.first, triggers)
        assert len(after) > 1000
        assert [time + 1 for time in reversed(before)] == after
        hits(machine, routes.last, triggers)
        assert machine.digest() == routes.digest_at(routes.last)


def test_dma_that_arrives_on_its_own_is_one_step(busy, routes):
    address = busy.symbols["from_device"]
    [arrival] = [e for e in routes.recording.events("dma", routes.first) if e.address == address]
    with routes.recording.replay() as machine:
        machine.seek(routes.last)
        assert machine.run(0, [Trigger(StopReason.WRITE, address, 8)]).time == arrival.time
        registers = machine.regs
        assert machine.read(address, 8) == b"\xff" * 8
        machine.step()
        assert (machine.read(address, 8), machine.regs) == (bytes(8), registers)


@pytest.mark.long
def test_a_checkpoint_can_fall_on_any_step(tmp_path):
    run = recorded(
        "busy", 4, tmp_path, "-device", "edu,addr=5", "-vga", "none", checkpoint_steps=37
    )
    with backwalk.open(run.path) as recording:
        assert recording.verify() == []
