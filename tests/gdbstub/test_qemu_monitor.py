"""The commands of QEMU's monitor, held against QEMU itself at the same state."""

import re
import shlex

import pytest

from backwalk.host.installed import ENGINE, FIRMWARE
from builder.qemu import built_stock_qemu
from rig.debugger import plain_gdb
from rig.kernels import recorded, small_machine

long = pytest.mark.long
LINES = (
    *("info registers", "info registers -a", "info registers 3", "info tlb", "info mem"),
    *("gva2gpa 0x40001234", "gva2gpa 0x40003000", "gva2gpa 0x80012345", "gva2gpa $esp + 4*2"),
    *("x 0x100000", "x /9xb 0x40001000", "x/5dh 1048576", "x /3ug $pc", "x /5ow ($pc | 3) & ~1"),
    *("xp /3gx 0x100000", "xp /2d 0x100008", "xp 0x100000", "x /8wx 0x40002ff0", "x /0 0"),
)


@pytest.mark.parametrize(
    ("qemu", "paging"),
    [
        *((lambda: ENGINE, paging) for paging in (3, 4)),
        *(pytest.param(built_stock_qemu, paging, marks=long) for paging in range(1, 6)),
    ],
)
def test_the_output_is_qemus(tmp_path, qemu, paging):
    """The engine can run as a plain QEMU with its monitor unchanged, which saves a build."""
    run = recorded("mapped", paging, tmp_path)
    machine = [word for word in map(str, small_machine(run.kernel)) if word != "stdio"]
    machine.remove("-serial")
    board = ["-machine", "smm=off,vmport=off", "-global", "apic-common.vapic=off"]
    command = [str(qemu()), "-L", str(FIRMWARE), *board, *machine, "-S", "-gdb", "stdio"]
    lines = [*LINES, *(f"x /{how} {run.symbols['greeting']:#x}" for how in ("24cb", "2cw"))]
    commands = ["monitor info registers", "monitor info tlb", "monitor xp /8xb 0xffff0"]
    commands += [f"hbreak *{run.symbols['ready']:#x}", "continue"]
    commands += [*(f"monitor {line}" for line in lines), "monitor info cpus", "kill"]
    theirs, ours = (
        [one.replace("\r", "") for one in plain_gdb(run, *commands, target=target, symbols=False)]
        for target in (f"| exec timeout 280 {shlex.join(command)}", None)
    )
    assert "Breakpoint 1" in theirs[4]
    for line, expected, found in list(zip(commands, theirs, ours, strict=True))[:-2]:
        if paging == 5 and line == "monitor info mem":
            # QEMU skips every present entry of the third level there, and so lists nothing.
            assert found.startswith("0000000000000000-0000000000800000 0000000000800000 -rw\n")
        elif line.startswith("monitor"):
            assert found.rstrip("\n") == expected.rstrip("\n"), line
    assert re.match(r"\* CPU #0: thread_id=\d+\n", ours[-2])


def test_it_follows_the_selected_cpu_and_says_what_is_wrong(smp):
    _, cpus, registers, rip, code, *refusals = plain_gdb(
        smp,
        *("thread 2", "monitor info cpus", "monitor info registers", "print/x $rip"),
        *("monitor x /2i $pc", "monitor info pic", "monitor xp /4z 0", "monitor x ffff"),
        *("monitor gva2gpa 1/0", "monitor xp /999999999 0", "monitor core vmcore"),
        at="end",
    )
    assert re.findall(r"(.) CPU #(\d)", cpus) == [(" ", "0"), ("*", "1"), (" ", "2")]
    address = int(rip.split()[-1], 16)
    assert re.search(rf"CPU#1\n.*RIP={address:016x}", registers, re.DOTALL)
    assert re.fullmatch(rf"0x{address:08x}:  \w\w .*\n0x.*\n", code)
    causes = (
        "no devices",
        "usage: x",
        "hex with 0x",
        "no expression",
        "at most",
        "writes no files",
    )
    for cause, refusal in zip(causes, refusals, strict=True):
        assert cause in refusal
