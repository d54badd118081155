"""Calls into Linux's kernel and into a process, on two CPUs with page-table isolation."""

import re

import pytest

import backwalk
from rig.command import backwalk as command
from rig.crew import ROUNDS, line_of
from rig.debugger import backwalk_gdb, value_in

GFP_ATOMIC = 0xA20


def test_python_calls_the_kernel_and_a_process(crew):
    with backwalk.open(crew.path, crew.kernel) as rec, rec.replay() as machine:
        process = rec.process(crew.reports["pid"], machine)
        process.run_to("all_asleep")
        digest, main, sleeper = machine.digest(), *process.threads[:2]
        # The CPU is in user mode, so these enter the kernel on the copy.
        text = machine.call(
            "kasprintf", GFP_ATOMIC, "%s %ps", "at", machine.symbol("kfree").address
        )
        assert text.string_() == b"at kfree"
        assert machine.call("find_task_by_vpid", main.tid).comm.string_() == b"crew"
        with pytest.raises(backwalk.CallError, match=r"<kfree.*faulted"):
            machine.call("kfree", 0x1234)
        with machine.copy(main) as copy:
            assert copy.call("getpid") == main.tid
            # The process has yet to touch this page, and the guest's kernel gives it one.
            page = copy.variable("untouched").value_()
            copy.call("touch", page)
            assert any(copy.read(page, 16))
            with pytest.raises(backwalk.CallError, match=r"<at_store.*#PF on a \w+ \w+ 0xbad"):
                copy.call("touch", 0xBAD0)
        with machine.copy(sleeper) as copy:
            copy.call("visit", 99)
            assert copy.variable("last_visitor") == 99
            with pytest.raises(backwalk.CallError, match="made a system call"):
                copy.call("getpid")
        assert main.why_unreadable(page)
        assert machine.digest() == digest


def test_the_shell_knows_the_types_of_a_programs_variables(crew):
    lines = ["break all_asleep", "continue", "call scaled(share, debt)"]
    lines += [f"thread {crew.reports['worker1']}", "call scaled(share, debt)", "print tids[1]"]
    lines += ["dataflow tids[1]", "seek end", "print tallies[1]", "last tallies[1]"]
    program, pid = crew.path.with_name("crew"), crew.reports["pid"]
    done = command("shell", crew.path, program, "--pid", pid, typed="\n".join(lines))
    assert done.returncode == 0, done.stderr
    assert "drgn" not in done.stderr
    assert re.search(
        rf"\(double\)-7.5\n.*\(double\)-49.5\n\w+ = {crew.reports['worker1']}, in 4 bytes"
        rf".*crew.c:{line_of('= gettid()')}\n.* = {ROUNDS}, in 4 bytes.*-> {ROUNDS:#x}\n",
        done.stdout,
        re.DOTALL,
    )


def test_gdb_calls_the_kernel_on_each_cpu_from_a_cached_index(crew):
    each = "thread apply all -ascending print debug_locks + (long)tick_get_tick_sched(0) != 0"
    _, _, text, task, printed, each, _, _, statistics, _, hit = backwalk_gdb(
        crew,
        *("break force_sig_fault", "reverse-continue"),
        f'print kasprintf({GFP_ATOMIC}, "%s %ps", "at", kfree)',
        *("print find_task_by_vpid(2)->comm", 'print _printk("\\0010 hello\\n")', each),
        *("print init_task.pid", "print init_task.tasks.next", "maint print statistics"),
        *("reverse-stepi", "continue"),
        at="end",
    )
    assert '"at kfree"' in text
    assert '"kthreadd' in task
    assert "touched a device at port 0x3f" in printed
    assert len(re.findall(r"\$\d+ = 1\n", each)) == 2
    # Without the index, those two member names make gdb read over 1,600 source files.
    assert int(re.search(r"Number of read CUs: (\d+)", statistics)[1]) < 300
    assert "Breakpoint 1, force_sig_fault" in hit


def test_gdb_calls_into_a_process(crew):
    _, _, pid, number, seen, after, fault, _, asleep = backwalk_gdb(
        crew,
        *("break all_asleep", "continue", "print (int)getpid()", 'print (int)atoi("1234")'),
        *("print visit(99), last_visitor", "print last_visitor", "print touch(0)"),
        *("thread 2", "print visit(98), last_visitor"),
        at=None,
        options=["--pid", crew.reports["pid"]],
    )
    assert [*map(value_in, (pid, number, seen, asleep))] == [crew.reports["pid"], 1234, 99, 98]
    assert value_in(after) != 99
    assert re.search(r"<at_store.*faulted with #PF", fault)


@pytest.mark.long
def test_lldb_calls_the_kernel_and_a_process(lldb, crew):
    *_, text, _, _, _, _, _, pid, seen, fault = lldb(
        crew,
        *("b force_sig_fault", "reverse-continue", f'p kasprintf({GFP_ATOMIC}, "%s %d", "at", 5)'),
        *("breakpoint delete 1", "seek start", f"pid {crew.reports['pid']}"),
        *("b all_asleep", "continue", "p (int)getpid()", "p visit(99), last_visitor", "p touch(0)"),
        at="end",
    )
    assert '"at 5"' in text
    assert [int(answer.split()[-1]) for answer in (pid, seen)] == [crew.reports["pid"], 99]
    assert "faulted with #PF" in fault
