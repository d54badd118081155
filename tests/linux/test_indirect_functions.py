"""The name of an IFUNC means its implementation, and a result of unknown type is not guessed."""

import math
from ctypes import c_float

import pytest

import backwalk
from rig import command


@pytest.fixture(scope="module")
def rec(crew):
    with backwalk.open(crew.path) as opened:
        yield opened


def test_a_library_has_the_implementations_that_dlsym_gives(crew, rec):
    process = rec.process(crew.reports["pid"])
    for name in ("memset", "time"):
        assert crew.reports[name] in [one.symbol.address for one in process.definitions(name)]
    assert process.run_to("time").address == crew.reports["time"]
    calls = rec.calls("memset", process.machine.time, pid=process.pid)
    assert [[*call.args.values()][2] for call in calls if call.caller == "main"] == [1001]
    assert process.run_to("memset").address == crew.reports["memset"]
    assert process.machine.call("time", 0, returns=int) > 10**9


def test_a_static_program_has_them_too(rec):
    calls = [call for call in rec.calls("memset", pid="chooser") if call.caller == "main"]
    assert [(call.args["rsi"], call.args["rdx"]) for call in calls] == [(1, 77), (2, 77), (3, 77)]
    process = rec.process("chooser")
    machine = process.machine
    with pytest.raises(backwalk.ArgumentError, match=r"sin is an indirect .* not yet applied"):
        machine.call("sin", 1.0, returns=float)
    process.run_to("main")
    assert process.run_to("memset").time == calls[0].time
    assert machine.call("sin", 1.0, returns=float) == pytest.approx(math.sin(1))
    assert machine.call("sqrtf", c_float(2.25), returns="float").value_() == 1.5
    assert machine.call("strchr", "hello", ord("l"), returns="char *").string_() == b"llo"
    assert machine.call("strlen", "hello") == 5
    with pytest.raises(backwalk.ArgumentError, match="return type of sin is unknown"):
        machine.call("sin", 1.0)
    with pytest.raises(backwalk.ArgumentError, match="there is no type 'dooble'"):
        machine.call("sin", 1.0, returns="dooble")


def test_the_shell_breaks_in_the_implementation_and_takes_casts(crew):
    lines = ["break main", "continue", "break memset", "continue", "print $rdx", "call sin(1.0)"]
    lines += ["print (float)sqrtf(2.25f)", "call (double)sin((double)sin(1.0))"]
    lines += ["call sin(sin(1.0))", "history 0"]
    done = command.backwalk("shell", crew.path, "--pid", "chooser", typed="\n".join(lines))
    for wanted in ("0x4d = 77\n", "type of sin is unknown", "xmm0 is 0.841470984", "(float)1.5\n"):
        assert wanted in done.stdout
    assert "(double)0.745624141" in done.stdout
    assert "type of sin is unknown" in done.stderr
    assert "at least 1" in done.stderr
