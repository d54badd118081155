"""One process in Python, held against what the guest's own program and /proc say of it."""

import errno
import os
import re
import shutil
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import backwalk
import linux_guest
from backwalk import StopReason, Trigger
from backwalk.linux.layout import structs
from backwalk.linux.program import plain_program
from backwalk.linux.user import sysroot
from rig import debian_guests
from rig.crew import BAD_POINTER, ROUNDS, line_of, recorded_crew
from rig.kernels import SOURCES, recorded_linux

SYS_READ, SYS_NANOSLEEP = 0, 35
long = pytest.mark.long


@pytest.fixture(
    scope="module",
    params=["two CPUs", pytest.param("one CPU", marks=long), pytest.param("6.12", marks=long)],
)
def run(request, debian, tmp_path_factory):
    if request.param == "two CPUs":
        return request.getfixturevalue("crew")
    folder = tmp_path_factory.mktemp("crew")
    if request.param == "one CPU":
        return recorded_crew(debian, folder)
    image = debian_guests.kernel("6.12", "cloud-amd64").image
    return recorded_crew(debian, folder, "", "-smp", "3", "-cpu", "max", image=image)


@pytest.fixture(scope="module")
def recording(run):
    """It has no vmlinux, and no file but the recording."""
    with backwalk.open(run.path) as opened:
        yield opened


@pytest.fixture
def process(recording):
    found = recording.process("crew")
    with found.machine:
        yield found


@pytest.fixture(scope="module")
def with_kernel(crew):
    with backwalk.open(crew.path, crew.kernel) as opened:
        yield opened


def value(thread, name):
    symbol = thread.symbol(name)
    return int.from_bytes(thread.read(symbol.address, symbol.size), "little")


def visitors(process, backwards=False):
    found = []
    while process.run_to("visit", backwards):
        found.append(process.thread().regs.rdi)
    return found


def test_a_breakpoint_passes_over_other_processes_with_the_same_code(run, recording, process):
    assert process.pid == run.reports["pid"]
    assert process.thread().symbol("visit").address == run.reports["visit"]
    assert visitors(process) == [1, 5]
    assert process.machine.time == process.end
    assert visitors(process, backwards=True) == [5, 1]
    assert process.machine.time == process.start
    # It shares its parent's page tables.
    assert visitors(recording.process("lodger", process.machine)) == [4]


def test_a_program_is_placed_across_fork_and_exec(run, recording):
    child = recording.process("second")
    assert child.machine.locate(child.machine.regs.pc).file.name.startswith("ld-linux")
    child.machine.seek(child.start)
    places = []
    while child.run_to("visit"):
        places.append((child.machine.regs.rdi, child.machine.regs.pc))
    assert places == [(2, run.reports["visit"]), (3, run.reports["second_visit"])]


def test_a_library_is_placed_at_each_of_its_loads(run, process):
    expected = [run.reports["first_plugin"], run.reports["second_plugin"]]
    assert expected[0] != expected[1]
    assert [process.run_to("plugin_run").address for _ in expected] == expected
    thread = process.thread()
    with pytest.raises(backwalk.AddressError, match="no thread-local storage"):
        process.threads[1].symbol("plugin_calls")
    process.run_to(int.from_bytes(thread.read(thread.regs.rsp, 8), "little"))
    assert value(thread, "plugin_calls") == 42
    process.run_to("nap")
    assert "plugin.so" not in [file.name for file in process.files]
    assert thread.symbol("gettid").address == run.reports["gettid"]
    assert [process.run_to("plugin_run", True).address for _ in expected] == expected[::-1]


def test_sleeping_threads_have_their_registers_and_their_variables(run, process):
    process.run_to("all_asleep")
    main, *workers = process.threads
    assert (main.tid, main.state, value(main, "mine")) == (process.pid, "running", 7)
    assert [value(one, "errno") for one in workers] == [errno.EBADF, errno.ENOENT]
    for number, worker in enumerate(workers):
        told = [run.reports[f"worker{number}{what}"] for what in ("", "_sp", "_pc")]
        assert [worker.tid, worker.regs.rsp, worker.regs.pc] == told
        assert (worker.regs.xmm7, value(worker, "mine")) == (0x7700 + number, 100 + number)
        assert [frame.function for frame in worker.backtrace()][:2] == ["await_gate", "work"]
        assert worker.state == f"in system call {SYS_READ}"


def test_a_process_is_read_while_another_runs(run, recording, process):
    victim = recording.process("victim", process.machine)
    process.run_to("kill")
    regs = victim.thread().regs
    assert (regs.rsp, regs.pc) == (run.reports["victim_sp"], run.reports["victim_pc"])
    assert (value(victim.thread(), "last_visitor"), value(process.thread(), "last_visitor")) == (
        0,
        4,
    )


def test_absent_memory_says_why(process):
    process.run_to("all_asleep")
    thread = process.thread()
    with pytest.raises(backwalk.AddressError, match="is not yet faulted in"):
        thread.read(value(thread, "untouched"), 1)
    with pytest.raises(backwalk.AddressError, match="is not mapped"):
        thread.read(BAD_POINTER, 1)
    assert thread.read(value(thread, "hidden"), 7) == b"hidden\0"


def test_runs_end_at_the_exit_or_the_fatal_signal(run, recording, process):
    assert (process.ending.signal, process.ending.thread) == (
        signal.SIGSEGV,
        run.reports["worker0"],
    )
    assert process.run(recording.end).time == process.end
    assert process.machine.locate(process.thread().regs.pc).line.line == line_of("= *pointer")
    assert process.thread().regs.rax == BAD_POINTER
    for name, status, fatal in ("second", 7, None), ("quitter", None, signal.SIGABRT):
        other = recording.process(name, process.machine)
        assert (other.ending.status, other.ending.signal) == (status, fatal)
        process.machine.seek(other.end)
        assert process.machine.disassemble()[0].text == "syscall"
    victim = recording.process("victim", process.machine)
    assert victim.ending.signal == signal.SIGTERM
    process.machine.seek(victim.end)
    assert victim.thread().regs.pc == run.reports["victim_pc"]


@pytest.mark.parametrize("function", ["nap", "touch"])
def test_steps_pass_over_a_system_call_and_a_fault(run, process, function):
    listing = subprocess.check_output(["objdump", "-d", run.path.with_name("crew")], text=True)
    code = re.search(rf"<{function}>:\n(.*?\tret)", listing, re.DOTALL)[1]
    linked = [int(at, 16) for at in re.findall(r"^ *(\w+):\t.*\t", code, re.MULTILINE)]
    times = [process.run_to(function).time]
    thread = process.thread()
    bias = thread.regs.pc - linked[0]
    for address in linked[1:]:
        times.append(process.stride(tid=thread.tid).time)
        assert thread.regs.pc == bias + address
    assert times[-1] - times[0] > 10 * len(times)
    assert [process.stride(True, tid=thread.tid).time for _ in times[1:]] == times[-2::-1]


def test_a_step_enters_a_signal_handler_and_comes_back(process):
    sent = process.run_to("at_kill")
    process.stride()
    assert process.machine.name_at(process.machine.regs.pc) == "caught"
    assert process.stride(backwards=True).time == sent.time


def test_an_instruction_that_faults_hits_its_breakpoint_once(process):
    first = process.run_to("at_store")
    assert process.run_to("at_store") is None
    assert process.run_to("at_store", backwards=True) == first


def test_a_worker_is_stepped_both_ways_while_the_others_run(run, process):
    tid = run.reports["worker1"]
    process.run_to("all_asleep")
    asleep_at = process.thread(tid).regs.pc
    times = [process.stride(tid=tid).time]
    assert (process.thread().tid, process.machine.regs.pc) == (tid, asleep_at)
    times += [process.stride(tid=tid).time for _ in range(80)]
    assert [process.stride(True, tid=tid).time for _ in times[1:]] == times[-2::-1]


def test_each_thread_hits_triggers_as_often_as_it_loops(run, process):
    process.run_to("all_asleep")
    thread, tid = process.thread(), run.reports["worker1"]
    watch = Trigger(StopReason.WRITE, thread.symbol("tallies").address, 4)
    only_one = Trigger(StopReason.BREAKPOINT, thread.symbol("tally").address, thread=tid)
    hits = []
    while (stop := process.run(process.end, [watch, only_one])).thread:
        hits.append((stop.reason, stop.thread))
    expected = [(StopReason.WRITE, run.reports["worker0"]), (StopReason.BREAKPOINT, tid)]
    assert sorted(hits, key=expected.index) == sorted(expected * ROUNDS, key=expected.index)


def test_a_watchpoint_stops_in_the_kernels_copy_and_the_thread_comes_back(with_kernel):
    process = with_kernel.process("crew")
    machine = process.machine
    machine.seek(process.end)
    watch = Trigger(StopReason.WRITE, process.thread().symbol("pointer").address, 8)
    copy = process.run(0, watch)
    thread = process.thread(copy.thread)
    assert (thread.tid, thread.state) == (process.pid, f"in system call {SYS_READ}")
    assert "copy" in machine.name_at(thread.regs.pc)
    assert machine.locate(thread.user_regs.pc).file.name == "libc.so.6"
    assert process.enter_system_call() == SYS_READ
    assert (machine.name_at(thread.regs.pc), machine.time < copy.time) == ("__x64_sys_read", True)
    process.leave_kernel(tid=thread.tid)
    assert (thread.regs.rax, value(thread, "pointer")) == (8, BAD_POINTER)


def test_steps_in_the_kernel_stay_with_their_thread_across_a_sleep(with_kernel):
    process = with_kernel.process("crew")
    process.run_to("at_syscall")
    thread, called = process.thread(), process.machine.time
    before = thread.regs
    # On the way in, the kernel has yet to store the user's registers.
    for _ in range(40):
        process.stride(tid=thread.tid, enter_handlers=True)
        assert (thread.user_regs.pc, thread.user_regs.rbp) == (before.pc + 2, before.rbp)
    process.leave_kernel(backwards=True)
    assert (process.machine.time, process.enter_system_call()) == (called, SYS_NANOSLEEP)
    # The other threads may yield to each other meanwhile.
    while process.run_to("__switch_to").thread != thread.tid:
        pass
    assert thread.state == f"in system call {SYS_NANOSLEEP}"
    times = []
    for _ in range(200):
        times.append(process.stride(tid=thread.tid).time)
        assert thread.is_running
    assert times[-1] - times[0] > 1000


@long
def test_a_sleeping_thread_has_its_own_kernel_stack(with_kernel):
    process = with_kernel.process("crew")
    process.run_to("all_asleep")
    assert "pipe_read" in [frame.name for frame in process.threads[1].stack_trace()]


def test_the_guests_own_description_is_that_of_its_vmlinux(with_kernel):
    with with_kernel.replay() as machine:
        own = structs.of_guest(machine, with_kernel.checkpoints)
        dwarf = structs.Dwarf(plain_program(machine, with_kernel.symbols))
    for name in ("init_task", "current_task", "pgd_free", "sys_call_table"):
        assert own.address(name) == with_kernel.symbols.address_of(name)
    for path in ("page", "task_struct.thread.fsbase", "mm_struct.exec_vm", "xa_node.slots"):
        assert own[path] == dwarf.member(path)
    assert own.uptodate_flag == 1 << dwarf.constant("PG_uptodate")


def test_files_come_from_a_sysroot_only_if_they_are_the_same_build(crew, tmp_path):
    root, beside = tmp_path / "root", crew.path.parent
    for folder in ("bin", "lib", "store"):
        (root / folder).mkdir(parents=True)
    shutil.copy(beside / "crew", root / "store")
    (root / "bin" / "crew").symlink_to("/store/crew")
    shutil.copy(beside / "crew", root / "lib" / "plugin.so")
    with backwalk.open(crew.path, sysroot=root) as recording:
        paths = {file.name: file.path for file in recording.process("crew").life.files}
    assert paths["crew"] == root / "store" / "crew"
    assert paths["plugin.so"].read_bytes() == (beside / "plugin.so").read_bytes()


@long
def test_a_program_on_a_disk_needs_its_sysroot(debian, tmp_path):
    guest, root, disk = (tmp_path / name for name in ("guest", "root", "disk"))
    linux_guest.prepare_other(debian, SOURCES / "crew", guest)
    subprocess.run(["cpio", "-idF", guest / "initrd.cpio", "-D", root], check=True)
    # Far more than Linux reads ahead.
    os.truncate(root / "lib" / "plugin.so", 16 << 20)
    subprocess.run(["/sbin/mkfs.ext4", "-d", root, disk, "64M"], check=True)
    drive = "-drive", f"file={disk},format=raw,if=none,id=d", "-device", "nvme,serial=d,drive=d"
    line = "quiet cryptomgr.notests rdinit=/none root=/dev/nvme0n1 rootwait rw init=/init"
    run = recorded_linux(guest, tmp_path / "disk.db", line, *drive)
    with backwalk.open(run.path) as recording:
        assert "/lib/plugin.so" in recording.process("crew").life.missing_files
    with backwalk.open(run.path, sysroot=root) as recording:
        process = recording.process("crew")
        assert process.life.missing_files == []
        assert process.run_to("plugin_run").address == run.reports["first_plugin"]


def test_a_recording_may_start_in_the_middle_of_a_process(run, recording, process, tmp_path):
    asleep = process.run_to("all_asleep").time
    recording.trim(tmp_path / "late.db", asleep)
    with backwalk.open(tmp_path / "late.db") as late:
        found = late.process("crew")
        assert (found.start, found.ending) == (late.start, process.ending)
        assert [value(thread, "mine") for thread in found.threads] == [7, 100, 101]
        assert found.run_to("plugin_run").address == run.reports["first_plugin"]


def test_a_program_as_the_symbol_file_finds_the_process_that_crashes(crew):
    with backwalk.open(crew.path, crew.path.with_name("crew")) as recording:
        assert recording.process().pid == crew.reports["pid"]
    with (
        backwalk.open(crew.path, shutil.which("true")) as recording,
        pytest.raises(backwalk.ArgumentError, match="no process in the recording runs"),
    ):
        recording.process()


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    root = tmp_path_factory.mktemp("outside").resolve() / "root"
    (root / "a").mkdir(parents=True)
    for name, target in ("up", ".."), ("top", "/"), ("out", root.parent), ("loop", "loop"):
        (root / name).symlink_to(target)
        (root / "a" / name).symlink_to(f"../../{name}")
    return root


@given(st.lists(st.sampled_from(["..", ".", "", "a", "up", "top", "out", "loop", "missing"])))
def test_no_path_leads_out_of_a_sysroot(maze, names):
    if found := sysroot.inside(maze, "/".join(names)):
        assert os.path.commonpath([maze, os.path.realpath(found)]) == str(maze)
