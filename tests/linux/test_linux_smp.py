"""Processes, per-CPU data and stacks of Linux on several CPUs, against its own reports."""

import re
from itertools import pairwise

import pytest
from drgn.helpers.linux.percpu import per_cpu
from drgn.helpers.linux.pid import find_task
from drgn.helpers.linux.sched import cpu_curr
from drgn.helpers.linux.timekeeping import ktime_get_real_seconds

import backwalk
import linux_guest
from backwalk.analysis.paging.causes import Causes
from backwalk.linux.callers import Callers
from rig.command import output_of
from rig.kernels import SOURCES, recorded_linux

PAGE, CONTENDED = 0x300000000, 0x500000000
# The last CPU is in socket 5, so Linux's CPU 3 is the machine's CPU 5.
MACHINE = (
    "-cpu max -smp 3,maxcpus=6,sockets=6 -device max-x86_64-cpu,socket-id=5,core-id=0,thread-id=0"
).split()
LONG = pytest.mark.long


def names_in(trace):
    return [frame.name for frame in trace]


def test_each_cpu_has_its_own_variables_task_and_stack(linux_smp):
    with backwalk.open(linux_smp.path, linux_smp.kernel) as recording:
        machine = recording.replay()
        program = machine.program
        machine.seek(recording.end)
        crashed = machine.run_to("sysrq_handle_crash", backwards=True).cpu
        for cpu in machine.cpus:
            number = machine.read(cpu.symbol("cpu_number").address, 4)
            assert int.from_bytes(number, "little") == cpu.number
            assert cpu.current_task() == cpu_curr(program, cpu.number)
            if cpu.regs.pc >> 63 and cpu.current_task().on_cpu:
                trace = program.stack_trace(cpu.current_task())
                assert trace[0].pc == cpu.regs.pc
                assert names_in(trace)[:8] == names_in(cpu.stack_trace())[:8]
        assert machine.symbol("cpu_number") == machine.cpus[crashed].symbol("cpu_number")
        assert "write_sysrq_trigger" in names_in(machine.cpus[crashed].stack_trace())
        assert ktime_get_real_seconds(program) > 10**9
        *_, (cpu, pid, name) = re.findall(r"CPU: (\d+) PID: (\d+) Comm: (\S+)", linux_smp.console)
        task = machine.cpus[int(cpu)].current_task()
        assert (crashed, task.pid, task.comm.string_()) == (int(cpu), int(pid), name.encode())


@pytest.fixture(scope="module")
def run(debian, tmp_path_factory):
    folder = tmp_path_factory.mktemp("migrate")
    guest = linux_guest.prepare_other(debian, SOURCES / "migrate", folder)
    return recorded_linux(guest, guest / "run.db", "pti=on cryptomgr.notests quiet", *MACHINE)


@pytest.fixture(scope="module")
def recording(run):
    with backwalk.open(run.path, symbols=run.kernel) as opened:
        yield opened


@pytest.fixture(scope="module")
def apic_ids(run):
    """By Linux's number. Here a CPU's APIC ID is its number in the machine."""
    ids = [int(number) for number in re.findall(r"^apicid\s*: (\d+)", run.console, re.MULTILINE)]
    assert ids == [0, 1, 2, 5]
    return ids


@pytest.fixture(scope="module")
def touches(run, apic_ids):
    """The role, the pid, the thread, the CPU and the page of each, as the guest printed them."""
    found = re.findall(r"(\w+): (\d+) (\d+) (\d+) (0x\w+)", run.console)
    assert len(found) == 4 * 4 + 4 * 25
    return [(r, int(p), int(t), apic_ids[int(c)], int(page, 16)) for r, p, t, c, page in found]


@LONG
def test_each_page_is_mapped_by_the_cpu_and_the_thread_that_touched_it(recording, touches):
    with recording.replay() as machine:
        callers = Callers(machine)
        for _role, pid, tid, cpu, page in touches[:16] + touches[16::6]:
            mapped = next(c for c in recording.pte_history(page, pid=pid) if "P" in c.set)
            task = callers.behind(mapped)[1]
            assert (mapped.cpu, task.pid, task.tid) == (cpu, pid, tid)


@LONG
def test_processes_that_run_at_once_each_have_their_own_history(recording, touches):
    by_pid = {process.pid: process for process in recording.processes()}
    assert len(by_pid) == len(recording.processes())
    seen, parent = [], touches[0][1]
    for _role, pid, _tid, cpu, _page in touches[16:]:
        mapped, unmapped = changes = recording.pte_history(PAGE, pid=pid)
        assert (mapped.cpu, "P" in mapped.set, unmapped.new) == (cpu, True, 0)
        names = [space.name for space in by_pid[pid].spaces]
        assert (by_pid[pid].parent, names) == (parent, ["migrate", "true"][: 1 + cpu % 2])
        seen += changes
    assert sorted(seen, key=lambda change: change.time) == recording.pte_history(PAGE)
    lives = sorted((by_pid[pid].start, by_pid[pid].end) for _role, pid, *_ in touches[16:])
    assert any(start < end for (_, end), (start, _) in pairwise(lives))


@LONG
def test_a_store_is_traced_to_the_fault_of_its_own_thread(recording, touches):
    with recording.replay() as machine:
        callers = Callers(machine)
        for page in range(CONTENDED, CONTENDED + 3 * 4096, 4096):
            mapped = recording.pte_history(page, pid=touches[0][1])[0]
            fault = Causes(recording, machine, page).fault_served_by(mapped)
            writer = callers.behind(mapped)[1]
            machine.seek(fault.time)
            assert (fault.cpu, fault.cr2, callers.task()) == (mapped.cpu, page, writer)


@LONG
def test_parked_cpus_show_their_threads_in_user_mode_and_in_the_kernel(
    run, recording, touches, apic_ids, tmp_path
):
    threads = {cpu: tid for role, _pid, tid, cpu, _page in touches if role == "settled"}
    modes = set()
    with recording.replay() as machine:
        program = machine.program
        machine.seek(recording.pte_history(CONTENDED)[0].time)
        for _ in range(20):
            assert machine.run_to("__x64_sys_getsid").cpu == 0
            for linux_number, number in enumerate(apic_ids):
                cpu = machine.cpus[number]
                own = per_cpu(program["cpu_number"], linux_number)
                assert cpu.symbol("cpu_number").address == own.address_
                if cpu.current_task().pid == threads[number] and cpu.current_task().on_cpu:
                    trace = program.stack_trace(find_task(program, threads[number]))
                    assert (trace[0].pc, trace[0].sp) == (cpu.regs.pc, cpu.regs.rsp)
                    modes.add((number, cpu.regs.cs & 3))
        assert {(0, 0), (1, 3)} <= modes
        assert {number for number, _mode in modes} == set(apic_ids)
        with pytest.raises(backwalk.AddressError, match="not running on CPU 3"):
            machine.cpus[3].symbol("cpu_number")
        script = tmp_path / "stack.py"
        script.write_text(f"print(prog.stack_trace({threads[0]}))")
        shown = output_of("drgn", run.path, run.kernel, "--at", machine.time, script)
        assert re.search("sys_getsid.*do_syscall_64", shown, re.DOTALL)


@LONG
@pytest.mark.filterwarnings("error::backwalk.SymbolWarning")
def test_the_kernel_is_found_while_the_running_cpu_is_in_real_mode(run, recording, tmp_path):
    started = [event.time for event in recording.events("reset", cpu=2)][-1] + 1
    recording.trim(tmp_path / "cut.db", started, started + 5)
    with backwalk.open(tmp_path / "cut.db", run.kernel) as part, part.replay() as machine:
        assert (machine.cpu, machine.regs.code_bits) == (2, 16)
        assert part.symbols.offset == recording.symbols.offset
        assert find_task(machine.program, 1).comm.string_() == b"init"
        assert Callers(machine).task() is None
        with pytest.raises(backwalk.AddressError, match="not running on CPU 2"):
            machine.symbol("cpu_number")
        assert machine.cpus[5].current_task() == cpu_curr(machine.program, 3)
        alive = {p.pid for p in recording.processes() if p.start < started < (p.end or 2**63)}
        assert alive <= {process.pid for process in part.processes()}
