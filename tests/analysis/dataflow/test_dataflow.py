"""Single journeys of values, against the labels in guests/journeys.c and the plain API."""

import inspect
import itertools
import signal
import sys

import pytest

import backwalk
from backwalk import AddressError, ArgumentError, EventKind
from backwalk.engine.client import Engine
from rig.command import backwalk as command
from rig.kernels import SOURCES, firmware_machine


@pytest.fixture(scope="module")
def replay(journeys):
    with backwalk.open(journeys.path, journeys.kernel) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        machine.run_to("finished", backwards=True)
        yield machine, machine.time


@pytest.fixture
def machine(replay):
    replay[0].seek(replay[1])
    return replay[0]


def trail(journeys, hops):
    names = {address: name for name, address in journeys.symbols.items()}
    return [(names.get(hop.rip), hop.kind) for hop in hops]


def line_of(comment):
    lines = (SOURCES / "journeys.c").read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if f"/* {comment} */" in line)


def test_it_ends_at_the_sum_and_goes_on_from_its_inputs(journeys, machine):
    address, now = journeys.symbols["kept"], machine.time
    hops = machine.dataflow(address, 8)
    write = machine.last_write(address, 8)
    assert (hops[0].time, hops[0].rip, hops[0].target.vaddr) == (write.time, write.rip, address)
    assert (hops[0].function, hops[0].line) == ("keep", line_of("the store"))
    assert (hops[-1].function, hops[-1].line) == ("add", line_of("the sum"))
    assert hops[-1].file.endswith("journeys.c")
    assert [hop.kind for hop in hops] == ["copied"] * (len(hops) - 1) + ["computed"]
    assert {hop.target.value for hop in hops} == {150}
    assert sorted(one.value for one in hops[-1].inputs) == [50, 100]
    for one in hops[-1].inputs:
        made = machine.dataflow(one)[-1]
        assert (made.function, made.inputs, made.target.value) == ("guest_main", (), one.value)
    assert machine.time == now
    assert machine.dataflow("kept") == hops
    assert machine.dataflow("kept", limit=2) == hops[:2]
    machine.seek(hops[-1].time)
    assert machine.dataflow(one.register) == machine.dataflow(one)


def test_the_halves_of_a_value_have_their_own_origins(machine):
    ends = {hop.offsets: hop.target.value for hop in machine.dataflow("split") if not hop.source}
    assert ends == {(0, 1, 2, 3): 150, (4, 5, 6, 7): 9}


def test_an_old_register_is_found_in_few_requests(journeys, machine, monkeypatch):
    asked, ask = [], Engine._ask
    monkeypatch.setattr(Engine, "_ask", lambda *a, **k: asked.append(a[1]) or ask(*a, **k))
    hops = machine.dataflow("pair_out", 8)
    made = "old_made", "computed"
    assert trail(journeys, hops) == [("old_stored", "copied"), ("old_to_vector", "copied"), made]
    assert hops[0].time - hops[1].time > 1_500_000
    assert trail(journeys, machine.dataflow("largest")) == [("largest_stored", "copied"), made]
    assert len(asked) < 200


def test_devices_and_the_mmu_are_origins(journeys, machine):
    ends = [hop for hop in machine.dataflow("from_device") if not hop.source]
    assert [(hop.offsets, hop.kind, hop.device_address) for hop in ends] == [
        ((4, 5, 6, 7), "dma", None),
        ((2, 3), "port", 0x21),
        ((1,), "mmio", 0xA0000),
        ((0,), "port", 0x21),
    ]
    assert ends[0].target.value.to_bytes(4, "little") == b"QEMU"
    assert [
        name for name, _ in trail(journeys, ends[1:])
    ] == "port_string mmio_read port_read".split()
    entry = machine.dataflow(journeys.reports["entry"], 8)
    assert (entry[0].kind, entry[0].offsets) == ("mmu", (0,))
    assert (entry[1].function, entry[1].offsets) == ("guest_main", tuple(range(1, 8)))


def test_a_reset_and_the_start_of_the_recording_are_origins(journeys, machine):
    stored, reset = machine.dataflow("by_reset")
    assert (stored.cpu, reset.cpu, reset.kind) == (1, 1, "reset")
    machine.seek(reset.time)
    assert (EventKind.RESET, 1) in [(event.kind, event.cpu) for event in machine.next_events()]
    [unused] = machine.dataflow(0x7F0000, 4)
    assert (unused.kind, unused.time, unused.function) == ("initial", 0, None)


def test_a_wild_jump_is_followed_through_the_faults_frame(journeys, machine):
    hops = machine.dataflow("faulted")
    assert hops[2].instruction == "(delivery of #PF)"
    assert trail(journeys, hops)[3:] == [("wild_jump", "copied"), ("wild_made", "computed")]
    machine.run_to("after_fault", backwards=True)
    assert trail(journeys, machine.dataflow("rsp"))[:3] == [
        ("fault_return", "copied"),
        (None, "copied"),
        ("stack_switched", "copied"),
    ]
    machine.run_to("after_system_call")
    assert trail(journeys, machine.dataflow("$pc")) == [
        ("on_system_call", "copied"),
        ("system_call", "computed"),
    ]


def test_a_pair_is_followed_through_both_outcomes_of_cmpxchg16b(journeys, machine):
    machine.run_to("pair_done", backwards=True)
    for register, made in ("rax", "low_made"), ("rdx", "high_made"):
        names = [name for name, _ in trail(journeys, machine.dataflow(register))]
        assert names == ["pair_compared", "pair_swapped", made]
    assert trail(journeys, machine.dataflow("rflags")) == [("pair_compared", "computed")]


def test_each_shuffled_byte_leads_to_its_place_in_the_table(journeys, machine):
    table, first = journeys.symbols["table"], journeys.symbols["shuffled"]
    end = int.from_bytes(machine.read(journeys.symbols["shuffled_end"], 8), "little")
    results = machine.read(first, end - first)
    hops = machine.dataflow(first, len(results))
    stored_at = {
        offset: hop.target.vaddr
        for hop in hops
        if hop.function == "guest_main" and hop.target.vaddr in range(table, table + 96)
        for offset in hop.offsets
    }
    assert len(results) > 70 * 32
    assert stored_at == {n: table + byte - 1 for n, byte in enumerate(results) if byte}


def test_real_mode_has_its_own_frames(tmp_path):
    path = tmp_path / "firmware.db"
    command("record", "-o", path, "--timeout", 120, "--", *firmware_machine(tmp_path))
    with backwalk.open(path) as recording, recording.replay() as machine:
        interrupt = next(iter(recording.events("interrupt")))
        machine.seek(interrupt.time)
        machine.step()
        while machine.regs.rip != interrupt.rip:
            machine.step()
        returned, pushed, *_ = machine.dataflow("ip")
        assert (returned.instruction, pushed.time) == ("iret", interrupt.time)
        assert (pushed.source.register, pushed.source.value) == ("ip", interrupt.rip)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("cr3",), ArgumentError, "does not follow cr3"),
        (("$nothing",), ArgumentError, r"does not follow \$nothing"),
        (("eax", 5), ArgumentError, "1 to 4 bytes"),
        ((0x1000, 0), ArgumentError, "1 to 4096 bytes"),
        ((0x1000, 4097), ArgumentError, "1 to 4096 bytes"),
        ((0x1000, 8, 0), ArgumentError, "a limit is 1 or more"),
        ((0x60000000, 8), AddressError, "not mapped"),
        ((0xA0000, 1), AddressError, "not mapped to RAM"),
    ],
)
def test_what_cannot_be_followed_is_refused(machine, arguments, error, message):
    with pytest.raises(error, match=message):
        machine.dataflow(*arguments)


def is_interrupted_at(nth, work):
    """Send SIGINT at a call in the package. Python drops one that finalizes a generator."""
    calls = itertools.count(1)

    def interrupt(frame, _event, _argument):
        code = frame.f_code
        is_ours = code.co_filename.startswith(backwalk.__path__[0])
        counts = is_ours and not code.co_flags & inspect.CO_GENERATOR
        if counts and next(calls) == nth:
            signal.raise_signal(signal.SIGINT)

    try:
        sys.settrace(interrupt)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def test_ctrl_c_leaves_the_machine_as_it_was(machine):
    expected, now, digest = machine.dataflow("kept"), machine.time, machine.digest()
    nth = 1
    while is_interrupted_at(nth, lambda: machine.dataflow("kept")):
        assert machine.time == now
        nth += 61
    assert nth > 500
    assert (machine.dataflow("kept"), machine.digest()) == (expected, digest)
