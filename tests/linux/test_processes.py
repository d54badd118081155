"""Processes, drgn and the stale-TLB finder on Debian's kernel, with KASLR and isolated tables."""

import json
import re
import subprocess
import sys

import pytest
from drgn import FaultError
from drgn.helpers.linux.mm import access_process_vm, virt_to_phys
from drgn.helpers.linux.pid import find_task, for_each_task
from drgn.helpers.linux.printk import get_dmesg
from drgn.helpers.linux.sched import cpu_curr

import backwalk
import linux_guest
from backwalk.linux.program import vmcoreinfo
from rig.command import backwalk as command
from rig.command import output_of
from rig.kernels import SOURCES, recorded_linux

PAGE, HEAP = 0x300000000, 0x400000000


@pytest.fixture(scope="module")
def churn(debian, tmp_path_factory):
    guest = linux_guest.prepare_other(debian, SOURCES / "churn", tmp_path_factory.mktemp("churn"))
    return recorded_linux(guest, guest / "run.db", "pti=on cryptomgr.notests", "-cpu", "max")


@pytest.fixture(scope="module")
def recording(churn):
    with backwalk.open(churn.path, symbols=churn.kernel) as opened:
        yield opened


@pytest.fixture(scope="module")
def signed(churn):
    """The role and the pid of each process, as it printed them."""
    return [(role, int(pid)) for role, pid in re.findall(r"churn: (\S+) (\d+)", churn.console)]


@pytest.fixture(scope="module")
def by_role(recording, signed):
    by_pid = {process.pid: process for process in recording.processes()}
    return {role: by_pid[pid] for role, pid in signed}


def test_the_survivors_are_those_that_the_guests_ps_lists(churn, recording):
    listed = re.findall(r"^ +(\d+) (\S+)$", churn.console, re.MULTILINE)
    processes = recording.processes()
    [ps] = [process for process in processes if process.name == "ps"]
    names = {int(pid): name for pid, name in listed}
    throughout = [p for p in processes if p.start <= ps.start and (p.end or 2**63) >= ps.end]
    meanwhile = {p.pid for p in processes if p.start <= ps.end and (p.end or 2**63) >= ps.start}
    assert {process.pid for process in throughout} <= names.keys() <= meanwhile
    # ps adds to a worker's name what it last worked on.
    assert all(names[process.pid].startswith(process.name) for process in throughout)
    assert [process.name for process in throughout if process.roots] == ["init", "ps"]


def test_names_parents_and_spaces_follow_fork_exec_and_threads(by_role):
    parent, vforked = by_role["parent"], by_role["vforked"]
    assert [space.name for space in parent.spaces] == ["init", "churn"]
    assert {process.parent for process in by_role.values()} == {1, parent.pid}
    assert by_role["renamed"].name == "\033[2J<b>\\xff"
    assert [len(by_role[role].spaces) for role in ("forked", "after-exec", "threaded")] == [1, 2, 1]
    borrowed, own = vforked.spaces
    assert (borrowed.roots, borrowed.start) == (parent.spaces[1].roots, vforked.start)
    assert own.start < borrowed.end < vforked.end
    assert all(space.roots[1] == space.roots[0] + 4096 for space in parent.spaces)


def test_a_pid_has_its_own_page_and_no_other(recording, signed, by_role):
    roots = [
        process.roots for process in recording.processes() if ("forked", process.pid) in signed
    ]
    assert len(set(roots)) < len(roots), "no root's frame was used twice"
    everywhere, seen = recording.pte_history(PAGE), []
    with recording.replay() as machine:
        for pid in dict.fromkeys(pid for _, pid in signed):
            changes = recording.pte_history(PAGE, pid=pid)
            lives = [signer for _, signer in signed].count(pid)
            assert [("P" in c.set, "P" in c.cleared) for c in changes] == [(1, 0), (0, 1)] * lives
            for unmapped in changes[1::2]:
                machine.seek(unmapped.time)
                frame = unmapped.old & 0xFFFFFFFFFF000
                assert machine.read_phys(frame, 4) == pid.to_bytes(4, "little")
            assert recording.when_set(PAGE, "P", pid=pid) == changes[-2]
            assert recording.when_cleared(PAGE, "P", pid=pid) == changes[-1]
            seen += changes
    assert sorted(seen, key=lambda change: change.time) == everywhere
    threaded = by_role["threaded"]
    assert recording.when_set(PAGE, "P", pid=threaded.pid).time < threaded.end


def test_the_other_questions_take_a_pid(recording, by_role):
    pid = by_role["after-exec"].pid
    first, _, second, gone = recording.pte_history(PAGE, pid=pid)
    frame = second.new & 0xFFFFFFFFFF000
    [mine] = [m for m in recording.mappings(frame, pid=pid) if m.start == second.time + 1]
    assert (mine.vaddr, mine.end) == (PAGE, gone.time + 1)
    assert any(mapping.vaddr >> 63 for mapping in recording.mappings(frame)), "the direct map"
    [region] = [r for r in recording.address_space(gone.time, pid=pid) if r.vaddr == PAGE]
    assert (region.size, region.paddr, region.bits) == (4096, frame, {"P", "RW", "US", "NX"})
    everything = recording.address_space(gone.time, pid=pid)
    own = recording.address_space(gone.time, pid=pid, user=True)
    assert own == [region for region in everything if "US" in region.bits] != everything
    [moved] = recording.space_diff(second.time, second.time + 1, pid=pid)
    assert (moved.vaddr, moved.kind) == (PAGE, "mapped")
    for exact in (False, True):
        [page] = [p for p in recording.working_set(pid=pid, exact=exact) if p.vaddr == PAGE]
        assert first.time <= page.dirtied < second.time


def test_a_trace_has_one_processs_stores_in_both_of_its_programs(recording, by_role):
    pid = by_role["after-exec"].pid
    rows = recording.trace(access="w", ranges=[(PAGE, 4)], pid=pid).read_all().to_pylist()
    mapped = recording.pte_history(PAGE, pid=pid)[::2]
    assert [(row["paddr"], row["value"]) for row in rows] == [
        (change.new & 0xFFFFFFFFFF000, pid) for change in mapped
    ]


def test_drgn_sees_what_the_processes_say_at_their_times(recording, by_role):
    with recording.replay() as machine:
        program = machine.program
        with pytest.raises(FaultError):
            program["init_task"].pid.value_()
        for role in ("parent", "renamed", "after-exec"):
            process = by_role[role]
            machine.seek(recording.when_set(PAGE, "P", pid=process.pid).time)
            task = cpu_curr(program, 0)
            assert (task.pid.value_(), virt_to_phys(task.mm.pgd)) == (
                process.pid,
                process.spaces[-1].roots[0],
            )
            assert "handle_mm_fault" in [frame.name for frame in machine.stack_trace()]
            # In user mode, isolation hides the kernel from CR3.
            assert machine.run_to_access(PAGE, 4)
            with pytest.raises(backwalk.ArgumentError, match="not in the kernel"):
                machine.stack_trace()
            written = access_process_vm(find_task(program, process.pid), PAGE, 4)
            assert written == process.pid.to_bytes(4, "little")
            users = [p for p in recording.processes() if p.roots and p.start < machine.time]
            alive = {p.pid for p in users if p.end is None or machine.time < p.end}
            assert {task.tgid.value_() for task in for_each_task(program) if task.mm} == alive
        assert b"Run /init as init process" in get_dmesg(program)
        assert "kthreadd" in [frame.name for frame in program.stack_trace(2)]


def test_a_script_bisects_the_boot_with_drgn(recording):
    first_fork = recording.processes()[0].start
    with recording.replay() as machine:
        time = machine.bisect(lambda m: find_task(m.program, 2), first_fork)
        assert first_fork < time < recording.processes()[1].start
        assert machine.run_to("kernel_clone", backwards=True)
        assert first_fork < machine.time < time
        assert machine.stack_trace()[0].name == "kernel_clone"


def test_the_commands_take_a_pid_or_a_name(churn, recording, by_role):
    table = output_of("ps", churn.path, churn.kernel)
    assert "\\x1b[2J<b>" in table
    assert "\033" not in table
    assert re.search(r"^2 +0 .* \[kthreadd\]$", table, re.MULTILINE)
    listed = json.loads(output_of("ps", churn.path, "--symbols", churn.kernel, "--user", "--json"))
    assert [(row["pid"], row["name"], *row["roots"]) for row in listed] == [
        (process.pid, process.name, *process.roots)
        for process in recording.processes()
        if process.roots
    ]
    pte = "pte", churn.path, f"{PAGE:x}", "--symbols", churn.kernel
    pid = by_role["after-exec"].pid
    changes = json.loads(output_of(*pte, "--pid", pid, "--json"))
    assert [row["time"] for row in changes] == [
        c.time for c in recording.pte_history(PAGE, pid=pid)
    ]
    assert "processes are named 'churn'; give a pid: " in command(*pte, "--pid", "churn").stderr
    assert (
        recording.pte_history(0x401000, pid="init") == recording.pte_history(0x401000, pid=1) != []
    )
    assert recording.pte_history(PAGE, pid=str(pid)) == recording.pte_history(PAGE, pid=pid)
    life = by_role["after-exec"]
    with pytest.raises(backwalk.ArgumentError, match=f"from time {life.start} until {life.end}"):
        recording.address_space(recording.end, pid=pid)
    for pid, cause in [
        (2, "kernel thread"),
        ("[kthreadd]", "kernel thread"),
        (99999, "no process"),
        ("nobody", "no process"),
    ]:
        with pytest.raises(backwalk.ArgumentError, match=cause):
            recording.pte_history(PAGE, pid=pid)


def test_drgn_works_before_the_kernel_describes_itself(recording):
    with recording.replay() as machine:
        machine.seek(recording.processes()[0].start)
        early = set(vmcoreinfo(machine, recording.symbols).splitlines())
        machine.seek(recording.end)
        assert early < set(vmcoreinfo(machine, recording.symbols).splitlines())
        assert len(early) == 6


def test_a_script_for_drgns_command_line_runs_at_any_time(churn, recording, by_role, tmp_path):
    script = tmp_path / "current.py"
    script.write_text(
        "import sys\nfrom drgn.helpers.linux import cpu_curr\n"
        "print(cpu_curr(0).pid.value_(), prog['init_task'].pid.value_(), sys.argv[1:])"
    )
    pid = by_role["vforked"].pid
    at = "--at", recording.when_set(PAGE, "P", pid=pid).time
    assert output_of("drgn", churn.path, churn.kernel, *at, script, "-v") == f"{pid} 0 ['-v']\n"
    prompt = command(
        "drgn",
        churn.path,
        churn.kernel,
        *at,
        typed="machine.time, cpu_curr(0).pid.value_()\n",
        env={"HOME": tmp_path},
    )
    assert f"({at[1]}, {pid})" in prompt.stdout


def test_the_shell_knows_the_kernels_stack_and_its_members(churn, recording):
    second = recording.processes()[1]
    script = f"seek {second.start}\nbt\nlast init_task.tasks.prev\nbt\n"
    script += "ps\np current_task\np $gs_base+current_task 8\np init_task\n"
    done = command("shell", churn.path, churn.kernel, typed=script)
    assert done.returncode == 0, done.stderr
    stacks = r"#0 +wake_up_new_task .*kernel_clone.*the 8 bytes at .*#0 +__list_add.*copy_process"
    assert re.search(stacks, done.stdout, re.DOTALL)
    *_, process, current, by_gs, first_task = done.stdout.splitlines()
    assert (process.split()[0], current) == ("1", by_gs)
    assert f" at {current.split()[0]} <init_task>" in first_task


def test_without_drgn_the_message_names_the_extra(churn):
    script = "import sys; sys.modules['drgn'] = None; import backwalk; "
    script += "m = backwalk.open(*sys.argv[1:]).replay(); m.name_at(2**64 - 2**30); m.program"
    done = subprocess.run(
        [sys.executable, "-c", script, churn.path, churn.kernel],
        capture_output=True,
        text=True,
        check=False,
    )
    assert "SymbolWarning: the symbols of modules need drgn" in done.stderr
    assert "this needs drgn: pip install 'backwalk[linux]'" in done.stderr


def check_that_it_churned(run):
    counts = dict(re.findall(r"^(pgmigrate_success|thp_fault_alloc) (\d+)", run.console, re.M))
    assert int(counts["pgmigrate_success"]) > 0, "compaction moved nothing"
    assert int(counts["thp_fault_alloc"]) > 0, "no huge page was used"


def test_stock_linux_uses_no_stale_translation(churn, recording, by_role):
    check_that_it_churned(churn)
    heap = recording.pte_history(HEAP + (3 << 20), pid=by_role["parent"].pid)
    assert {"A", "RW", "P"} <= {bit for change in heap for bit in change.cleared}
    assert recording.stale_uses() == []


@pytest.mark.long
def test_nor_does_it_without_isolation(debian, tmp_path):
    guest = linux_guest.prepare_other(debian, SOURCES / "churn", tmp_path)
    run = recorded_linux(guest, guest / "run.db", "pti=off cryptomgr.notests")
    check_that_it_churned(run)
    with backwalk.open(run.path) as recording:
        assert recording.stale_uses() == []
