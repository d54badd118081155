"""Whole stacks. The oracles are Linux's own oops, drgn's unwinder, and the guest's source."""

import random
import re
from dataclasses import dataclass
from itertools import pairwise, takewhile

import pytest

import backwalk
from rig.command import backwalk as command
from rig.debugger import backwalk_gdb, time_in

FRESH_PAGE = 0x5000_0000
PUSH_AND_SET_RBP = bytes.fromhex("554889e5")
# What gdb shows for the entry code of an exception or an interrupt.
ENTRY = "<signal handler called>"


@dataclass
class Case:
    """A stack has the functions `inner` in this order, and then `outer` as its very last."""

    time: int
    inner: list[str]
    outer: str
    addresses: list[int]

    def check(self, names):
        rest = iter(names)
        assert all(any(re.fullmatch(wanted, name) for name in rest) for wanted in self.inner), names
        assert re.fullmatch(self.outer, names[-1]), names
        assert names.count("??") <= (0 in self.addresses), names


@pytest.fixture(scope="module")
def machine(tenants):
    with backwalk.open(tenants.path, tenants.kernel) as recording, recording.replay() as machine:
        machine.seek(machine.definitions("alpha_init")[-1].times.stop)
        yield machine


@pytest.fixture(scope="module")
def cases(tenants, machine):
    found = {}

    def note(name, *inner, outer="_start"):
        addresses = [place.address for place in machine.backtrace()]
        found[name] = Case(machine.time, list(inner), outer, addresses)

    def run_until(function, holds, backwards=False):
        while machine.run_to(function, backwards):
            if holds():
                return
        raise AssertionError(f"{function} is never called so")

    def is_below(function):
        return lambda: function in [place.function for place in machine.backtrace()]

    def has_interrupted(function):
        """Somewhere in C code below it, and not where lldb would trust a frame pointer too soon."""

        def holds():
            stack = machine.backtrace()
            struck = next((b for a, b in pairwise(stack) if "asm_" in str(a.function)), None)
            if (
                not (struck and struck.line)
                or struck.line.file.endswith(".S")
                or not is_below(function)()
            ):
                return False
            if machine.peek(struck.symbol.address, 4) != PUSH_AND_SET_RBP:
                return True
            return struck.function == "by_interrupt" and struck.address > struck.symbol.address + 4

        return holds

    entry, handler = f"entry_SYSCALL_64.*|{ENTRY}", f"asm_.*|{ENTRY}"
    machine.run_to("__x64_sys_getppid")
    note(
        "system call", "do_syscall_64", "entry_SYSCALL_64.*", ".*getppid", "by_system_call", "main"
    )
    machine.run_to("entry_SYSCALL_64")
    note("first instruction", "entry_SYSCALL_64", ".*uname", "by_system_call", "main")
    run_until("do_user_addr_fault", lambda: machine.regs.cr2 == FRESH_PAGE)
    note("fault", "exc_page_fault", handler, "by_fault", "main")
    run_until("run_posix_cpu_timers", has_interrupted("by_interrupt"))
    note("interrupt", "sysvec_apic_timer_interrupt", handler, "by_interrupt", "main")
    machine.run_to(0)
    callers = [*tenants.oops[:-1], entry, ".*write", "to_address_zero", "main"]
    note("address 0", *callers)
    machine.run_to("page_fault_oops")
    note("oops", "exc_page_fault", handler, *callers)
    run_until("schedule", is_below("worker_thread"), backwards=True)
    note("kernel thread", "worker_thread", "kthread", outer="ret_from_fork.*")
    run_until("__common_interrupt", has_interrupted("start_kernel"), backwards=True)
    note("interrupt stack", "common_interrupt", handler, "start_kernel", outer=".*startup_64.*")
    return found


def test_python_and_the_shell_have_whole_stacks(tenants, cases):
    typed = "".join(f"seek {case.time}\nbacktrace\n" for case in cases.values())
    shown = command("shell", tenants.path, tenants.kernel, typed=typed).stdout
    stacks = re.findall(r"(?:^#\d+ .*\n)+", shown, re.MULTILINE)
    for case, stack in zip(cases.values(), stacks, strict=True):
        case.check(re.findall(r"^#\d+ +(\S+)", stack, re.MULTILINE))
    assert re.search(r"by_fault in visitor at \S+/visitor.c:\d+", shown)


def test_the_kernels_frames_are_those_that_drgn_finds(machine, cases):
    chosen, compared = random.Random(1), 0
    for case in cases.values():
        for time in sorted(chosen.sample(range(case.time - 3000, case.time + 3000), 8)):
            machine.seek(time)
            ours = list(takewhile(lambda place: place.address >> 63, machine.backtrace()))
            # drgn's own tables do not hold in all of the assembly code.
            if ours and ours[0].line and ours[0].line.file.endswith((".c", ".h")):
                theirs = [f.pc for f in machine.stack_trace() if f.pc >> 63 and not f.is_inline]
                entered = next(
                    (n for n, one in enumerate(ours) if "asm_" in str(one.name)), len(ours)
                )
                addresses = [place.address for place in ours[: entered + 1]]
                assert addresses == theirs[: len(addresses)]
                compared += 1
    assert compared >= 16


def test_gdb_has_whole_stacks(tenants, machine, cases):
    machine.seek(cases["first instruction"].time)
    # Linux 6.4 renamed the routine that copies the result of uname.
    copy = machine.symbols.find("copy_user_generic_string") or machine.symbol(
        "rep_movs_alternative"
    )
    machine.run_to(copy.address)
    entered = machine.time
    machine.stride(backwards=True)
    _, *answers = backwalk_gdb(
        tenants,
        "set backtrace past-main on",
        *(word for case in cases.values() for word in (f"seek {case.time}", "backtrace")),
        *(f"seek {entered}", "stepi 3", "reverse-finish", "when"),
        *(f"seek {entered}", "reverse-finish", "when", "x/i $pc"),
        *(f"seek {cases['first instruction'].time}", "finish"),
    )
    for case, stack in zip(cases.values(), answers[1::2], strict=False):
        case.check(re.findall(rf"^#\d+ +(?:\w+ in )?({ENTRY}|\S+)", stack, re.MULTILINE))
        assert {int(at, 16) for at in re.findall(r"#\d+ +(0x\w+) in", stack)} <= {*case.addresses}
        assert "Backtrace stopped" not in stack
    _, _, _, from_within, _, _, from_start, instruction, _, returned = answers[2 * len(cases) :]
    assert time_in(from_within) == time_in(from_start) == machine.time
    assert "call" in instruction
    assert "uname ()" in returned


def test_lldb_has_whole_stacks(lldb, tenants, cases):
    answers = lldb(
        tenants, *(word for case in cases.values() for word in (f"seek {case.time}", "bt"))
    )
    for case, stack in zip(cases.values(), answers[1::2], strict=True):
        frames = re.findall(r"frame #\d+: (\w+)(?: \S+`([\w.]+))?", stack)
        case.check([name or "??" for _address, name in frames])
        rest = (int(address, 16) for address, _name in frames)
        assert all(address in rest for address in case.addresses), stack
