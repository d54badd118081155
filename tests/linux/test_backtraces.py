"""Whole stacks. The oracles are Linux's own oops, drgn's unwinder, and the guest's source."""

import random
import re
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, takewhile

import pytest

import backwalk
from rig.command import backwalk as command
from rig.debugger import backwalk_gdb, time_in
from rig.tenants import recorded_tenants, recorded_tenants_on

FRESH_PAGE = 0x5000_0000
SYS_UNAME = 63
PUSH_AND_SET_RBP = bytes.fromhex("554889e5")
NEAR_JUMP, SHORT_JUMP = 0xE9, 0xEB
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


@dataclass
class Passage:
    """A way through thunks, from the instruction at `start` to that at `end`."""

    start: int
    inside: list[int]
    end: int
    # The return addresses all the while.
    callers: list[int]
    is_call: bool


def passage_here(machine):
    """The machine is in a thunk. Its callers are known from the ordinary code on the far side."""

    def leave(backwards):
        times = []
        while re.search("thunk|safe_ret", machine.locate(machine.regs.pc).function or ""):
            times.append(machine.time)
            machine.stride(backwards)
        return times

    leave(backwards=True)
    start, [instruction] = machine.time, machine.disassemble()
    callers = [place.address for place in machine.backtrace()[1:]]
    if is_call := "call" in instruction.text:
        callers.insert(0, instruction.address + len(instruction.code))
    machine.stride()
    inside = leave(backwards=False)
    assert inside
    return Passage(start, inside, machine.time, callers, is_call)


def find_passages(machine, return_thunk=None):
    """The call to address 0, a healthy call on the way to it, and perhaps a return."""
    machine.seek(machine.definitions("alpha_init")[-1].times.stop)
    machine.run_to(0)
    machine.stride(backwards=True)
    found = [passage_here(machine)]
    machine.run_to("param_attr_store", backwards=True)
    machine.stride(backwards=True)
    found.append(passage_here(machine))
    assert found[1].is_call
    if return_thunk:
        machine.run_to("__x64_sys_getppid", backwards=True)
        machine.run_to(return_thunk)
        found.append(passage_here(machine))
    return found


def check_python_in_thunks(machine, passages):
    for passage in passages:
        for time in passage.inside:
            machine.seek(time)
            assert [place.address for place in machine.backtrace()[1:]] == passage.callers


def thunk_checks(passages, *ways_back):
    """Commands for a debugger, each with a check of its answer or None."""

    def has_callers(passage):
        def check(stack):
            shown = [int(at, 16) for at in re.findall(r"#[1-9]\d*:? +(0x\w+)", stack)]
            assert shown[:1] == passage.callers[:1], stack
            # lldb gives a function that has an inlined call an address of its own.
            assert passage.callers[1] in shown, stack

        return check

    def is_at(time):
        def check(answer):
            assert time_in(answer) == time

        return check

    for passage in passages:
        for time in passage.inside:
            yield from [(f"seek {time}", None), ("bt 8", has_callers(passage))]
        yield from [(f"seek {passage.end}", None), ("reverse-stepi", None)]
        yield "when", is_at(passage.inside[-1])
        if passage.is_call:
            starts = [(passage.end, way) for way in ways_back]
            for time, way in [*starts, (passage.inside[-1], "reverse-finish")]:
                yield from [(f"seek {time}", None), (way, None), ("when", is_at(passage.start))]


def gdb_thunk_checks(passages):
    """`reverse-next` goes on to the start of the call's line."""

    def is_in_caller(answer):
        assert "alpha_hook();" in answer

    return [
        *thunk_checks(passages, "reverse-finish", "reverse-nexti"),
        *[(f"seek {passages[0].end}", None), ("reverse-next", is_in_caller)],
    ]


def lldb_thunk_checks(passages):
    def is_at_call(answer):
        assert time_in(answer) == passages[0].start

    return [
        *thunk_checks(passages, "reverse-finish"),
        *[(f"seek {passages[0].end}", None), ("reverse-next", None), ("when", is_at_call)],
    ]


def apply_checks(checks, answers):
    """The checks are for the last answers. Return those before them."""
    for (_line, check), answer in zip(checks, answers[-len(checks) :], strict=True):
        if check:
            check(answer)
    return answers[: -len(checks)]


@pytest.fixture(scope="module")
def passages(machine):
    return find_passages(machine)


@pytest.fixture(scope="module")
def machine(tenants):
    with backwalk.open(tenants.path, tenants.kernel) as recording, recording.replay() as machine:
        yield machine


@pytest.fixture(scope="module")
def cases(tenants, machine):
    machine.seek(machine.definitions("alpha_init")[-1].times.stop)
    found = {}

    def note(name, *inner, outer="_start"):
        addresses = [place.address for place in machine.backtrace()]
        found[name] = Case(machine.time, list(inner), outer, addresses)

    def run_until(function, holds, backwards=False):
        while machine.run_to(function, backwards):
            if holds():
                return
        raise AssertionError(f"{function} is never called so")

    def is_called_by(function):
        return lambda: machine.backtrace()[1].function == function

    def has_interrupted(function):
        """A loop that waits for ticks, and not where lldb would trust a frame pointer too soon."""

        def holds():
            stack = machine.backtrace()
            struck = next((b for a, b in pairwise(stack) if "asm_" in str(a.function)), None)
            is_inside = struck and struck.function == function
            return is_inside and struck.address > struck.symbol.address + len(PUSH_AND_SET_RBP)

        return holds

    entry, handler = f"entry_SYSCALL_64.*|{ENTRY}", f"asm_.*|{ENTRY}"
    machine.run_to("__x64_sys_getppid")
    note(
        "system call", "do_syscall_64", "entry_SYSCALL_64.*", ".*getppid", "by_system_call", "main"
    )
    run_until("entry_SYSCALL_64", lambda: machine.regs.rax == SYS_UNAME)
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
    run_until("schedule", is_called_by("worker_thread"), backwards=True)
    note("kernel thread", "worker_thread", "kthread", outer="ret_from_fork.*")
    machine.run_to("setup_IO_APIC", backwards=True)
    run_until("__common_interrupt", has_interrupted("timer_irq_works"))
    note("interrupt stack", "common_interrupt", handler, "start_kernel", outer=".*startup_64.*")
    return found


def test_python_and_the_shell_have_whole_stacks(tenants, cases):
    typed = "".join(f"seek {case.time}\nbacktrace\n" for case in cases.values())
    shown = command("shell", tenants.path, tenants.kernel, typed=typed).stdout
    stacks = re.findall(r"(?:^#\d+ .*\n)+", shown, re.MULTILINE)
    for case, stack in zip(cases.values(), stacks, strict=True):
        case.check(re.findall(r"^#\d+ +(\S+)", stack, re.MULTILINE))
    assert re.search(r"by_fault in visitor at \S+/visitor.c:\d+", shown)


def test_a_thunk_has_the_callers_of_its_function(machine, passages):
    check_python_in_thunks(machine, passages)


def is_in_c_code(place):
    """A header's macro makes the retpolines, so their lines are those of that header."""
    return place.line and place.line.file.endswith((".c", ".h")) and "thunk" not in place.name


def test_the_kernels_frames_are_those_that_drgn_finds(machine, cases):
    chosen, compared = random.Random(1), 0
    for case in cases.values():
        for time in sorted(chosen.sample(range(case.time - 3000, case.time + 3000), 8)):
            machine.seek(time)
            ours = list(takewhile(lambda place: place.address >> 63, machine.backtrace()))
            # drgn's own tables do not hold in all of the assembly code.
            if ours and is_in_c_code(ours[0]):
                theirs = [f.pc for f in machine.stack_trace() if f.pc >> 63 and not f.is_inline]
                entered = next(
                    (n for n, one in enumerate(ours) if "asm_" in str(one.name)), len(ours)
                )
                addresses = [place.address for place in ours[: entered + 1]]
                assert addresses == theirs[: len(addresses)]
                compared += 1
    assert compared >= 16


def follows_a_jump(machine, address):
    code = machine.peek(address - 5, 5)
    return code[0] == NEAR_JUMP or code[3] == SHORT_JUMP


def test_gdb_has_whole_stacks(tenants, machine, cases, passages):
    machine.seek(cases["first instruction"].time)
    # Linux 6.4 renamed the routine that copies the result of uname.
    copy = machine.symbols.find("copy_user_generic_string") or machine.symbol(
        "rep_movs_alternative"
    )
    machine.run_to(copy.address)
    entered = machine.time
    machine.stride(backwards=True)
    checks = gdb_thunk_checks(passages)
    _, *answers = backwalk_gdb(
        tenants,
        "set backtrace past-main on",
        *(word for case in cases.values() for word in (f"seek {case.time}", "backtrace")),
        *(f"seek {entered}", "stepi 3", "reverse-finish", "when"),
        *(f"seek {entered}", "reverse-finish", "when", "x/i $pc"),
        *(f"seek {cases['first instruction'].time}", "finish"),
        *(line for line, _check in checks),
    )
    answers = apply_checks(checks, answers)
    for case, stack in zip(cases.values(), answers[1::2], strict=False):
        case.check(re.findall(rf"^#\d+ +(?:\w+ in )?({ENTRY}|\S+)", stack, re.MULTILINE))
        shown = {int(at, 16) for at in re.findall(r"#\d+ +(0x\w+) in", stack)}
        # Where the debug information proves a tail call, gdb makes up a frame for it.
        assert all(follows_a_jump(machine, at) for at in shown - {*case.addresses}), stack
        assert "Backtrace stopped" not in stack
    _, _, _, from_within, _, _, from_start, instruction, _, returned = answers[2 * len(cases) :]
    assert time_in(from_within) == time_in(from_start) == machine.time
    assert "call" in instruction
    assert "uname ()" in returned


def test_lldb_has_whole_stacks(lldb, tenants, cases, passages):
    checks = lldb_thunk_checks(passages)
    answers = lldb(
        tenants,
        *(word for case in cases.values() for word in (f"seek {case.time}", "bt")),
        *(line for line, _check in checks),
    )
    answers = apply_checks(checks, answers)
    for case, stack in zip(cases.values(), answers[1::2], strict=True):
        frames = re.findall(r"frame #\d+: (\w+)(?: \S+`([\w.]+))?", stack)
        case.check([name or "??" for _address, name in frames])
        rest = (int(address, 16) for address, _name in frames)
        assert all(address in rest for address in case.addresses), stack


# By the return thunk that they choose: Linux's series, QEMU's CPU, and the kernel's parameters.
MITIGATIONS = {
    "srso_return_thunk": ("6.1", "EPYC", ""),
    "retbleed_return_thunk": ("6.1", "EPYC", "spec_rstack_overflow=off"),
    "call_depth_return_thunk": ("6.12", "Skylake-Client", "retbleed=stuff spectre_v2=retpoline"),
}


@pytest.fixture(scope="module", params=MITIGATIONS)
def mitigated(request, debian, tmp_path_factory):
    series, cpu, parameters = MITIGATIONS[request.param]
    record = recorded_tenants if series == "6.1" else partial(recorded_tenants_on, series)
    run = record(debian, tmp_path_factory.mktemp("thunks"), "-cpu", cpu, parameters=parameters)
    with backwalk.open(run.path, run.kernel) as recording, recording.replay() as machine:
        yield run, machine, find_passages(machine, request.param)


@pytest.mark.long
def test_return_thunks_in_python_and_gdb(mitigated):
    run, machine, passages = mitigated
    check_python_in_thunks(machine, passages)
    checks = gdb_thunk_checks(passages)
    apply_checks(checks, backwalk_gdb(run, *(line for line, _check in checks)))


@pytest.mark.long
def test_return_thunks_in_lldb(lldb, mitigated):
    run, _machine, passages = mitigated
    checks = lldb_thunk_checks(passages)
    apply_checks(checks, lldb(run, *(line for line, _check in checks)))
