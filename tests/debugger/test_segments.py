"""Code whose segment has a base, the A20 gate, and machines that have no long mode."""

import re

import pytest

import backwalk
from backwalk import StopReason, Trigger
from backwalk.debugger.commands import Session, execute
from rig.command import BACKWALK
from rig.command import backwalk as run_backwalk
from rig.debugger import NO_MORE, backwalk_gdb, plain_gdb, value_in
from rig.kernels import MACHINE, Run, compiled, firmware_machine

# Where each loop has its `mov $0x1234, %bx`, and the base of its segment.
LOOPS = {"real": (0x7D02, 0x7D00), "16-bit": (0x7D42, 0x7D40), "32-bit": (0x7D83, 0x7D80)}


def record(path, kernel, *machine):
    done = run_backwalk("record", "-o", path, "--timeout", 120, "--", *machine, "-no-reboot")
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return Run(path, kernel, done.stdout)


@pytest.fixture(scope="module")
def sector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segments")
    _, image, *rest = firmware_machine(folder, "segments.S")
    return record(folder / "run.db", None, "-drive", f"file={image},format=raw", *rest)


@pytest.mark.parametrize(("address", "base"), LOOPS.values(), ids=LOOPS)
def test_breakpoints_of_plain_gdb_under_a_base(sector, address, base):
    stops = [
        ((f"break *{address} if $si == 0x4321", "continue"), NO_MORE, 5),
        ((f"condition 1 $si == 4 && $pc == {address}", "reverse-continue"), "Breakpoint 1, ", 4),
        (("condition 1", "ignore 1 1", "reverse-continue"), "Breakpoint 1, ", 2),
        (("ignore 1 1", "continue"), "Breakpoint 1, ", 4),
        (("delete", f"tbreak *{address}", "reverse-continue"), "Temporary breakpoint 2, ", 3),
        ((f"hbreak *{address} if $si == 5", "continue"), "Breakpoint 3, ", 5),
    ]
    script = [line for lines, _, _ in stops for line in (*lines, "print $si")]
    *answers, pc, offset, code = plain_gdb(
        sector, *script, "print $pc", "print $cs_offset", "x/4bx $pc", symbols=False
    )
    for lines, announcement, count in stops:
        *_, stop, si = (answers.pop(0) for _ in range(len(lines) + 1))
        assert announcement in stop
        assert value_in(si) == count
    assert (value_in(pc), value_in(offset)) == (address, address - base)
    assert re.search(r"0xbb\s+0x34\s+0x12", code)


def test_gdb_shows_each_instruction_in_the_mode_of_the_cpu(sector):
    script = [(f"tbreak *{at}", "continue", "x/2i $pc", "stepi") for at, _ in LOOPS.values()]
    answers = backwalk_gdb(sector, *(line for lines in script for line in lines))
    for (address, _), listing, step in zip(
        LOOPS.values(), answers[2::4], answers[3::4], strict=True
    ):
        found = re.search(r"=> (\w+):\s+mov +\$0x1234,%bx\n\s+(\w+):\s+cmp +\$0x5,%si", listing)
        assert int(found[1], 16) == address
        assert int(step.split()[0], 16) == int(found[2], 16)


def test_lldb_under_a_base(lldb, sector):
    address, _ = LOOPS["real"]
    _, forwards, first, _, backwards, second = lldb(
        sector,
        *(f"breakpoint set -a {address} -c '$rsi == 4'", "continue", "register read rsi"),
        *("breakpoint modify -c '' -i 1", "reverse-continue", "register read rsi"),
    )
    assert "stop reason = breakpoint 1.1" in forwards
    assert "07d0:0002 = 0x7d02, 16-bit: mov bx, 0x1234" in forwards
    assert "stop reason = breakpoint 1.1" in backwards
    assert [int(answer.split()[2], 16) for answer in (first, second)] == [4, 2]


def test_the_closed_a20_gate_wraps_an_address(sector):
    with backwalk.open(sector.path) as recording, recording.replay() as machine:
        machine.run(recording.end, Trigger(StopReason.BREAKPOINT, LOOPS["real"][0]))
        assert machine.physical_address(0x100600) == 0x600
        wrapped = machine.last_write(0x100600, 2)
        assert wrapped.new == 0x2222
        time = machine.time
        machine.seek(wrapped.time - 4)
        assert machine.physical_address(0x100600) == 0x100600
        assert machine.last_write(0x100600, 2).new == 0x1111
    [answer] = plain_gdb(sector, "monitor last 0x100600 2", at=time, symbols=False)
    assert f"at time {wrapped.time} by cpu" in answer


@pytest.mark.parametrize(
    "machine",
    [
        ["qemu-system-i386"],
        pytest.param(["qemu-system-i386", "-cpu", "max"], marks=pytest.mark.long),
        pytest.param(["-cpu", "pentium3"], marks=pytest.mark.long),
    ],
    ids=" ".join,
)
def test_plain_gdb_takes_a_32_bit_file_before_or_after_it_connects(tmp_path, machine):
    """A CPU without AVX ends this kernel with a triple fault, after the calls."""
    kernel = compiled("calls", 2, tmp_path)
    run = record(tmp_path / "run.db", kernel, *machine, "-kernel", kernel, "-vga", "none", *MACHINE)
    session = ("break square if n == 2", "reverse-continue", "backtrace")
    target = f"| {BACKWALK} serve {run.path} --stdio --at end"
    before = plain_gdb(run, *session, target=target)[-1]
    after = plain_gdb(run, f"symbol-file {kernel}", *session, target=target, symbols=False)[-1]
    for frames in (before, after):
        assert re.search(r"#0  square \(n=2\).*\n#1 .* accumulate .*\n#2 .* guest_main ", frames)


def test_last_gives_the_linear_address_of_a_write_under_a_base(sector):
    with backwalk.open(sector.path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        machine.run_to(LOOPS["real"][0], backwards=True)
        # The firmware's own stack, just below the boot sector.
        answer = execute(Session(recording, machine), "last 0x6000 0x1c00")
        regs = machine.regs
    assert regs.cs_base
    assert f"RIP {regs.cs_base + regs.rip:#x}\n" in answer
