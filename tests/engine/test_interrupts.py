"""Ctrl-C at any point neither gives a wrong answer nor is lost."""

import gc
import itertools
import random
import select
import signal
import sys

import pytest

import backwalk
from backwalk import StopReason, Trigger
from backwalk.debugger.commands import Session, execute
from backwalk.engine.conditions import Condition
from backwalk.engine.pool import EnginePool
from backwalk.engine.threads import start_thread
from rig.command import BACKWALK
from rig.debugger import serving, time_in
from rig.packets import Client
from rig.terminal import in_terminal


def interrupted_at(count, action):
    """Send SIGINT before that many bytecodes have run. False if the action had ended by then."""
    left = count

    def trace(frame, event, _argument):
        nonlocal left
        frame.f_trace_opcodes = True
        if event == "opcode":
            left -= 1
            if left == -1:
                signal.raise_signal(signal.SIGINT)
        return trace

    # So that the garbage of other tests is not finalized in the midst of this one.
    gc.disable()
    try:
        sys.settrace(trace)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
        gc.enable()
    assert left >= 0, f"the interrupt at bytecode {count} was lost"
    return False


def at_every_bytecode(action, check, stride=1):
    for count in itertools.count(0, stride):
        was_interrupted = interrupted_at(count, action)
        check()
        if not was_interrupted:
            assert count > 50
            return


class Subject:
    """A machine, and what an undisturbed one has at the times that it may stand at."""

    def __init__(self, run, recording):
        self.run, self.recording = run, recording
        self.machine, self._reference = recording.replay(), recording.replay()
        run.run_to(recording, self.machine, "use_stale_entry")
        self.home = self.machine.time
        self._expected = {}

    def _look(self, machine):
        return machine.read(machine.regs.pc, 16), machine.read(machine.regs.rsp, 24), machine.regs

    def check(self, times=None):
        time = self.machine.time
        assert times is None or time in times
        if time not in self._expected:
            self._reference.seek(time)
            self._expected[time] = self._look(self._reference)
        assert self._look(self.machine) == self._expected[time]
        self.machine.seek(self.home)


@pytest.fixture(scope="module")
def subject(busy):
    with backwalk.open(busy.path) as recording:
        yield Subject(busy, recording)


def next_visit(subject):
    """A run that needs the helpers, since its condition is false in the first intervals."""
    never = Trigger(StopReason.BREAKPOINT, subject.run.symbols["use_stale_entry"], condition=FALSE)
    return subject.machine.run(
        subject.home + 16_000, [never, Trigger(StopReason.READ, 1 << 40, 1, True)]
    )


FALSE = Condition(bytes([0x22, 0, 0x27]))
REQUESTS = {
    "read": lambda s: s.machine.read(0x100000, 64),
    "seek": lambda s: s.machine.step(3),
    "stride": lambda s: s.machine.stride(),
    "disassemble": lambda s: s.machine.disassemble(),
    "last_write": lambda s: s.machine.last_write(s.machine.regs.rsp, 8),
    "search": next_visit,
    "bisect": lambda s: s.machine.bisect(lambda m: m.time > s.home + 1, s.home, s.home + 4),
}


def check_request(subject, name, stride):
    answer, arrival = REQUESTS[name](subject), subject.machine.time
    subject.check()
    at_every_bytecode(
        lambda: REQUESTS[name](subject), lambda: subject.check({subject.home, arrival}), stride
    )
    assert REQUESTS[name](subject) == answer
    subject.check()


@pytest.mark.parametrize(
    ("name", "stride"),
    [
        ("read", 1),
        ("seek", 1),
        ("stride", 1),
        ("disassemble", 3),
        ("last_write", 7),
        ("search", 17),
    ],
)
def test_a_request_survives_an_interrupt_at_any_bytecode(subject, name, stride):
    check_request(subject, name, stride)


@pytest.mark.long
@pytest.mark.parametrize("name", ["disassemble", "last_write", "search", "bisect"])
def test_a_long_request_survives_an_interrupt_at_every_bytecode(subject, name):
    check_request(subject, name, 1)


def test_seek_undo_follows_an_interrupted_seek(subject):
    session = Session(subject.recording, subject.machine)
    start = (subject.home, 1, None)

    def check():
        assert session.departures == [start] * (subject.machine.time != subject.home)
        session.departures.clear()
        subject.check()

    at_every_bytecode(lambda: session.travel(subject.home + 1), check)
    execute(session, "seek +1")
    assert execute(session, "seek undo") == f"time {subject.home}"


def state_at(engine, time):
    return engine.state(time)


def test_a_pool_survives_an_interrupt_at_any_bytecode(busy):
    with EnginePool(busy.path, 2) as pool:
        expected = pool.submit(state_at, 5).result()

        def check():
            assert pool.submit(state_at, 5).result() == expected

        at_every_bytecode(lambda: pool.submit(state_at, 6).result(), check)


def test_a_wait_for_a_thread_survives_an_interrupt_at_any_bytecode():
    def start():
        return start_thread(lambda: select.select([], [], [], 0.002))

    latches = [start()]

    def check():
        assert latches[-1].wait()
        latches.append(start())

    at_every_bytecode(lambda: [latches[-1].wait(limit) for limit in (0, 0.0001, -1)], check)


@pytest.mark.long
def test_a_whole_pool_ends_after_an_interrupt_at_any_bytecode(busy):
    def use_pool():
        with EnginePool(busy.path, 2) as pool:
            for future in [pool.submit(state_at, time) for time in (5, 6, 7)]:
                future.result()

    at_every_bytecode(use_pool, lambda: None)


@pytest.mark.parametrize(("packet", "origin"), [("c", "start"), ("bc", "end")])
def test_the_stub_answers_a_ctrl_c_whenever_it_comes(moments, packet, origin):
    """With this stop or, if that was on its way already, with the next. No hit is passed over."""
    chance, hot = random.Random(2), moments.symbols["hot"]
    with (
        serving(moments, "--at", origin) as address,
        backwalk.open(moments.path) as recording,
        recording.replay() as machine,
    ):
        client, limit = Client(address), recording.end if packet == "c" else 0
        machine.seek(recording.end - limit)
        assert client.ask(f"Z0,{hot:x},1") == "OK"
        for _ in range(60):
            client.send(packet)
            select.select([], [], [], chance.choice([0, chance.uniform(0, 0.002)]))
            client.socket.sendall(b"\x03")
            if client.receive().startswith("T05"):
                hit = machine.run(limit, Trigger(StopReason.BREAKPOINT, hot))
                assert client.ask(packet).startswith("T02")
                assert time_in(client.monitor("when")) == hit.time
        client.socket.close()


def test_real_signals_amid_large_requests_and_replies(subject):
    """Neither fits in the socket's buffer, so each is cut inside a system call."""
    machine, chance, caught = subject.machine, random.Random(1), 0
    triggers = [Trigger(StopReason.BREAKPOINT, 1, condition=Condition(bytes(1 << 20)))]
    expected = machine.read_phys(0x100000, 1 << 20)

    def forever():
        for _ in range(10_000):
            assert machine.read_phys(0x100000, 1 << 20) == expected
            machine.run(subject.home, triggers)

    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    # Python drops an interrupt that comes in a finalizer, or in Hypothesis's hook on the collector.
    gc.disable()
    try:
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 3e-3))
                forever()
            except KeyboardInterrupt:
                caught += 1
            subject.check({subject.home})
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        gc.enable()
    assert caught == 300


def test_ctrl_c_just_after_enter_stops_the_shell_s_command(busy, tmp_path):
    with in_terminal(BACKWALK, "shell", busy.path, XDG_STATE_HOME=str(tmp_path)) as terminal:
        terminal.wait_for("time 0", row=-1)
        for number, pause in enumerate([0, 0, *(0.0005 * 1.5**n for n in range(12))], 1):
            terminal.type("step 999999999")
            terminal.wait_for_input("(backwalk) step 999999999")
            if pause:
                terminal.type("\r")
                select.select([], [], [], pause)
            terminal.type("\x03" if pause else "\r\x03")
            terminal.wait_for("interrupted")
            terminal.wait_for_input("(backwalk)")
            terminal.type(f"seek {number}\r")
            terminal.wait_for(f"time {number}  ", row=-1)
            terminal.type("\x0c")
            terminal.wait_until(lambda: "interrupted" not in "".join(terminal.lines))
