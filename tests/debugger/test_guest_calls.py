"""Calls into a bare guest, from Python, the shell, gdb and lldb."""

import hashlib
import re

import pytest

import backwalk
from rig.command import BACKWALK
from rig.command import backwalk as run_backwalk
from rig.debugger import backwalk_gdb, plain_gdb, time_in, value_in
from rig.kept import unpacked
from rig.kernels import recorded

# What each of the guest's hopeless calls must be said to have done.
FAILURES = {
    "load(0x7f000000)": "at 0x[0-9a-f]+ <load.*faulted with #PF on a read of 0x7f000000",
    "divide(0)": "<divide.*faulted with #DE",
    "speak()": "touched a device at port 0x3f8",
    "read_apic()": "touched a device at address 0xfee00020",
    "wait_for_interrupt()": "halted",
    "spin()": "<spin.*not returned after [0-9,]+ steps",
}
NINE = "sum9(-1, -2, 3, 4, 5, 6, 7, 8, 9)"
SUM_OF_NINE = -1 - 4 + sum(n * n for n in range(3, 10))


@pytest.fixture(scope="module", params=[4, 3], ids=["64-bit", "32-bit"])
def callees(request, tmp_path_factory):
    """pytest sets it up again for each LLDB, so each time has a folder of its own."""
    folder = tmp_path_factory.mktemp("callees")
    return recorded("callees", request.param, folder, checkpoint_steps=1000003)


@pytest.fixture
def machine(callees):
    with backwalk.open(callees.path, callees.kernel) as recording, recording.replay() as machine:
        machine.run_to("ready")
        yield machine


def test_arguments_and_results_have_their_types(callees, machine):
    assert machine.call("sum9", -1, -2, 3, 4, 5, 6, 7, 8, 9) == SUM_OF_NINE
    assert machine.call("join", "time ", b"travel\0").string_() == b"time travel"
    assert machine.call("show", machine.program["conf"].address_of_()).string_() == b"config disk"
    assert machine.call("show", {"name": b"made up"}).string_() == b"config made up"
    assert machine.call("mirrored", machine.program["origin"]).value_() == {"x": -4, "y": 3}
    assert machine.call("mirrored", {"x": 1, "y": 2}).value_() == {"x": 2, "y": 1}
    assert machine.call("grown", machine.program["conf"], 10).sizes.value_() == [1, 2, 3, 14]
    assert machine.call("ready") is None
    assert 0 < (machine.call("ticks").value_() - callees.reports["ticks"]) % 2**32 < 1000


def test_without_symbols_a_call_takes_and_gives_numbers(callees, machine):
    with backwalk.open(callees.path) as recording, recording.replay() as bare:
        bare.seek(machine.time)
        assert bare.call(callees.symbols["length"], "seven..") == 7
        bare.seek(0)
        with pytest.raises(backwalk.ArgumentError, match="64-bit code, or in flat 32-bit code"):
            bare.call(0xF0000)


def test_a_copy_keeps_its_changes_and_a_call_starts_afresh(machine):
    counter = machine.symbol("counter").address
    assert [machine.call("bump", 5) for _ in range(2)] == [15, 15]
    with machine.copy() as copy:
        machine.run_to("ready")
        assert [copy.call("bump", 5).value_() for _ in range(2)] == [15, 20]
        copy.write(counter, (100).to_bytes(4, "little"))
        assert copy.call("bump", 1) == copy.variable("counter") == 101
    assert machine.call("bump", 5) == 16


def test_bad_calls_are_refused_or_abandoned(machine):
    for call, message in FAILURES.items():
        name, argument = call[:-1].split("(")
        with pytest.raises(backwalk.CallError, match=message):
            machine.call(name, *[int(argument, 0)] if argument else [], steps=1000)
        assert machine.call("bump", 1) == 11
    for arguments, message in (
        (("bump",), "bump takes 1 argument, not 0"),
        (("mirrored", 5), "argument 1 of mirrored"),
        (("length", "x" * 5_000_000), "4 MiB in all"),
        (("nothing",), "no symbol 'nothing'"),
    ):
        with pytest.raises(backwalk.ArgumentError, match=message):
            machine.call(*arguments)


def test_no_state_changes_after_calls_that_write_data_tables_and_code(callees):
    with backwalk.open(callees.path, callees.kernel) as recording, recording.replay() as machine:
        content = hashlib.sha256(callees.path.read_bytes()).digest()
        with recording.replay() as undisturbed:
            digests = {}
            while undisturbed.run_to("ready"):
                digests[undisturbed.time] = undisturbed.digest()
            digests[recording.end] = undisturbed.digest()
        first, second, third, end = digests
        for index, time in enumerate((first, second, end, first, third, second, second, end)):
            machine.run(time) if index % 2 else machine.seek(time)
            if time != end:
                # Each of these would fail if the call before had left its code or its tables.
                assert machine.call("patch", 7) == 7
                assert machine.call("answer") == 42
                assert machine.call("remap") == 101
                assert machine.call("load", 0x40000000) == 100
                assert machine.call("bump", 0) == 10 + list(digests).index(time)
            assert machine.digest() == digests[time]
        assert recording.verify() == []
        assert hashlib.sha256(callees.path.read_bytes()).digest() == content


@pytest.mark.parametrize("version", [1, 2])
def test_a_recording_made_under_kvm_takes_calls(tmp_path, version):
    with backwalk.open(unpacked("kvm", tmp_path, version)) as rec, rec.replay() as machine:
        machine.seek(rec.when_set(0x5000, "dirty").time)
        now, digest = machine.time, machine.digest()
        with machine.copy() as copy:
            code = copy.allocate(16)
            # mov 4(%esp), %eax; addb $5, (%eax); movzbl (%eax), %eax; ret
            copy.write(code, bytes.fromhex("8b442404 800005 0fb600 c3"))
            assert [copy.call(code, 0x5000) for _ in range(2)] == [5, 10]
            with pytest.raises(backwalk.CallError, match=r"#PF on a .* 0x70000000"):
                copy.call(code, 0x70000000)
            machine.step()
            copy.renew()
            assert copy.read(0x5000, 1) == b"\1"
        machine.seek(now)
        assert machine.digest() == digest
        assert rec.verify() == []


def test_each_cpu_can_make_a_call(smp):
    with backwalk.open(smp.path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        for cpu in machine.cpus:
            with machine.copy(cpu.number) as copy:
                code = copy.allocate(16)
                copy.write(code, bytes.fromhex("4889e0 c3"))  # mov %rsp, %rax; ret
                assert 0 < cpu.regs.rsp - copy.call(code) < 256


def test_the_shell_calls(callees):
    lines = ["break ready", "continue", "call bump(5)", "p bump(bump(1))", "p counter"]
    lines += ['call join("a, ", conf.name)']
    lines += ["call mirrored({.x = 1, .y = 'a'})", "call grown(conf, 0x10)", "call divide(0)"]
    lines += ["keep-copy on", "call bump(100)", "call bump(100)", "call bump(LOW)"]
    done = run_backwalk("shell", callees.path, callees.kernel, typed="\n".join(lines))
    assert re.search(
        r'\(int\)15\n.*\(int\)22\n.*0xa = 10,.*"a, disk".*x = \(int\)97,\s*.y = \(short\)1,'
        r".*\{ 1, 2, 3, 20 \}.*\(int\)110\n.*\(int\)210\n\(int\)209\n",
        done.stdout,
        re.DOTALL,
    )
    assert "faulted with #DE" in done.stdout + done.stderr


def test_gdb_calls(callees):
    calls = {
        "print bump(5)": "= 15",
        "print counter": "= 10",
        "print bump(5) + 0 * counter": "= 15",
        "print bump(bump(1))": "= 22",
        f"print {NINE}": f"= {SUM_OF_NINE}",
        "print show(&conf)": '"config disk"',
        'print join("time ", "travel")': '"time travel"',
        "print mirrored(origin)": "{x = -4, y = 3}",
        "print grown(conf, 10).sizes": "{1, 2, 3, 14}",
        "print patch(7)": "= 7",
        "print remap()": "= 101",
        "print answer() + *(int *)0x40000000": "= 142",
        "print ready()": "= void",
        "print bump()": "Too few arguments",
        "print counter = 1": "Writing to memory is not allowed",
        "set var $eax = 1": "a replay cannot be changed",
        "keep-copy on": "",
        "print show(&conf) != 0": "= 1",
        "print text": '"config disk"',
    }
    state = ["when", "info registers", "backtrace"]
    answers = backwalk_gdb(
        callees,
        *("break *ready", "continue", "break bump", *state, *calls),
        *(f"print {call}" for call in FAILURES),
        *(*state, "continue", "print counter", "print text[0]", "delete"),
        *("break ready if bump(0) == 12", "continue", "print counter"),
    )[3:]
    before, answers = answers[:3], answers[3:]
    for (call, expected), answer in zip(calls.items(), answers, strict=False):
        assert expected in answer, call
    answers = answers[len(calls) :]
    for message, answer in zip(FAILURES.values(), answers, strict=False):
        assert re.search(message, answer)
    *after, hit, counter, text, _, _, _, later = answers[len(FAILURES) :]
    assert after == before
    assert "Breakpoint 2, bump (by=1)" in hit
    assert [value_in(counter), value_in(text), value_in(later)] == [10, 0, 12]


def test_a_plain_gdb_calls_and_can_look_at_a_fault(callees):
    target = f"| {BACKWALK} serve {callees.path} --stdio --symbols {callees.kernel}"
    *_, shown, store, fault, frames, nested, _, counter = plain_gdb(
        callees,
        *("break ready", "continue", "print show(&conf)", "set var counter = 1"),
        *("print divide(0)", "backtrace", "print bump(1)", "continue", "print counter"),
        target=target,
    )
    assert '"config disk"' in shown
    assert "a replay cannot be changed" in store
    assert "faulted with #DE" in fault
    assert re.search(r"divide \(by=0\).*<function called from gdb>.*ready", frames, re.DOTALL)
    assert value_in(nested) == value_in(counter) == 11


def test_lldb_calls(lldb, callees):
    calls = {
        "p bump(5)": "15",
        "p counter": "10",
        "p bump(bump(1))": "22",
        f"p {NINE}": f"{SUM_OF_NINE}",
        "p show(&conf)": '"config disk"',
        'p join("time ", "travel")': '"time travel"',
        "p mirrored(origin)": "x = -4, y = 3",
        "p grown(conf, 10).sizes[3]": "14",
        "p patch(7)": " 7",
        "p answer()": "42",
        "memory write &counter 1": "a replay cannot be changed",
        "register write eax 1": "error",
    }
    _, _, _, before, *answers, after, _, counter, again = lldb(
        callees,
        *("b ready", "continue", "b bump", "when", *calls, *(f"p {call}" for call in FAILURES)),
        *("when", "continue", "target variable counter", 'p length("abc")'),
    )
    for (call, expected), answer in zip(calls.items(), answers, strict=False):
        assert expected in answer, call
    for message, answer in zip(FAILURES.values(), answers[len(calls) :], strict=True):
        assert re.search(message, answer)
    assert time_in(before) == time_in(after)
    assert "counter = 10" in counter
    assert again.split()[-1] == "3"
