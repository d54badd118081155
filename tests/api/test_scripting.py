"""What a script needs of a machine: symbols, runs, disassembly, bisection and drgn."""

import re
import subprocess

import pytest

import backwalk
from rig.kernels import recorded


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripting")
    return recorded("stale", 4, folder, "-vga", "none", checkpoint_steps=100003)


@pytest.fixture
def machine(run):
    with backwalk.open(run.path, symbols=run.kernel) as recording:
        yield recording.replay()


def test_a_run_meets_the_same_calls_in_both_directions(run, machine):
    forwards, backwards = [], []
    while stop := machine.run_to("pass_time"):
        assert machine.regs.pc == stop.address == run.symbols["pass_time"]
        forwards.append(machine.time)
    while machine.run_to(run.symbols["pass_time"], backwards=True):
        backwards.append(machine.time)
    assert len(forwards) == 2
    assert (backwards, machine.time) == (forwards[::-1], 0)


def test_a_watchpoint_and_a_bisection_find_the_same_store(run, machine):
    machine.run_to("guest_main")
    start = machine.time
    after = machine.run_to_access("pte", 8).time
    assert machine.run_to_access("pte", 8, backwards=True).time == after - 1
    assert machine.run_to_access("pte", 8, "r").time > after
    assert machine.bisect(lambda m: m.program["pte"].value_(), start) == after == machine.time
    assert machine.name_at(machine.regs.pc).startswith("guest_main+")


def test_bisection_at_its_edges(machine):
    machine.seek(77)
    assert machine.bisect(lambda m: False) is None
    assert machine.time == 77
    with pytest.raises(ZeroDivisionError):
        machine.bisect(lambda m: 1 / 0)
    assert machine.time == 77
    for time in (0, 1, 100002, 100003, 100004, 300000):
        assert machine.bisect(lambda m, time=time: m.time >= time, end=300000) == time


def test_disassembly_agrees_with_objdump(run, machine):
    assert machine.disassemble()[0].text.startswith("ljmp 0xf000:")
    machine.run_to("guest_main")
    dump = ["objdump", "-d", "-Mintel", "--no-show-raw-insn", "--disassemble=harmless", run.kernel]
    listing = subprocess.run(dump, capture_output=True, text=True, check=True).stdout
    expected = re.findall(r"^ +(\w+):\t(\w+)", listing, re.MULTILINE)
    found = machine.disassemble("harmless", len(expected))
    assert len(found) > 30
    assert [(f"{one.address:x}", one.text.split()[0]) for one in found] == expected
    assert found[0].code == machine.read(found[0].address, 1)
    with pytest.raises(backwalk.AddressError, match="not mapped"):
        machine.disassemble(0x70000000)


def test_what_is_lacking_is_named(run, machine):
    with pytest.raises(backwalk.ArgumentError, match="needs an x86-64 Linux"):
        machine.stack_trace()
    with pytest.raises(backwalk.ArgumentError, match="no symbol 'nowhere'"):
        machine.run_to("nowhere")
    with backwalk.open(run.path) as recording, recording.replay() as bare:
        for ask in (lambda: bare.run_to("guest_main"), lambda: bare.program, recording.processes):
            with pytest.raises(backwalk.ArgumentError, match="needs the kernel's symbols"):
                ask()
