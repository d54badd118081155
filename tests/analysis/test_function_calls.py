"""`calls` and `history` on a bare guest, whose source says what each call is given and returns."""

import json
import random
import re
import shutil
import warnings

import pytest
from elftools.elf.elffile import ELFFile

import backwalk
from backwalk import ArgumentError, Entrance, SymbolWarning
from builder.guests import build_kernel
from rig import command
from rig.debugger import backwalk_gdb
from rig.kernels import SOURCES, Run, small_machine

THUNKS = "-mindirect-branch=thunk -mfunction-return=thunk"
BUILDS = {
    "64-plain": "-m64 -DPAGING=4",
    "64-thunks": f"-m64 -DPAGING=4 -O2 {THUNKS}",
    "32-plain": "-m32 -DPAGING=2 -gdwarf-4",
    "32-optimized": "-m32 -DPAGING=2 -O2 -gz",
    "32-regparm": "-m32 -DPAGING=2 -O2 -gdwarf-4 -mregparm=3 -freg-struct-return",
    "32-regparm-plain": "-m32 -DPAGING=2 -gdwarf-2 -mregparm=3",
    "64-optimized": "-m64 -DPAGING=4 -O2 -gdwarf-3 -gdwarf64",
}
QUICK = "64-thunks", "32-plain", "32-regparm"
FUNCTIONS = (
    "many describe swap grow weigh fibonacci is_even is_odd scale first_of count_down touch "
    "await leave stay yield"
).split()


def record(build, folder):
    kernel, path = folder / "invocations.elf", folder / "invocations.db"
    flags = [*BUILDS[build].split(), "-msse2", "-m80387", "-mfp-ret-in-387", "-Wno-psabi"]
    build_kernel([SOURCES / "invocations.c", SOURCES / "boot.S"], kernel, *flags)
    # A prime, and less than the steps of `linger`, so that many calls outlast their interval.
    options = "--timeout", 280, "--checkpoint-steps", 2999
    done = command.backwalk("record", "-o", path, *options, "--", *small_machine(kernel))
    assert done.returncode == 1, done.stdout + done.stderr
    return Run(path, kernel, done.stdout)


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.long] * (name not in QUICK)) for name in BUILDS],
)
def build(request):
    return request.param


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made = {}

    def run_of(build):
        if build not in made:
            made[build] = record(build, tmp_path_factory.mktemp(build))
        return made[build]

    return run_of


@pytest.fixture(scope="module")
def rec(runs, build):
    with backwalk.open(runs(build).path, runs(build).kernel) as opened:
        yield opened


@pytest.fixture(scope="module")
def found(rec):
    calls = rec.calls(FUNCTIONS)
    return {name: [call for call in calls if call.function == name] for name in FUNCTIONS}


def is_optimized(build):
    return "-O2" in BUILDS[build]


def test_arguments_and_results_have_their_types(found):
    [many], [swap], [grow], [weigh] = (found[name] for name in ("many", "swap", "grow", "weigh"))
    given = {"a": -1, "b": 65535, "c": -3, "d": 2**40, "e": True, "f": 0x1234, "g": 7, "h": 2**31}
    assert many.args == given
    assert (many.result, many.caller, repr(many.args["f"])) == (
        sum(given.values()),
        "shapes",
        "0x1234",
    )
    assert swap.args == {"pair": {"first": 7, "second": -8}, "after": 100}
    assert swap.result == {"first": 92, "second": 7}
    large = {"numbers": [1, 2, 3], "low": 5, "high": -6, "name": "hello"}
    assert grow.args == {"before": 10, "large": large, "after": 20}
    assert grow.result == {**large, "numbers": [1, 2, 33]}
    mixed = {"weight": 3.0, "count": 4}
    assert weigh.args == {"scale": 0.5, "mixed": mixed, "extra": 0.25, "after": 2}
    assert weigh.result == 7.75


def test_strings_and_enums_have_their_texts(found):
    blue, other = found["describe"]
    assert (blue.args["colour"], blue.args["colour"].name) == (-2, "BLUE")
    assert blue.args["name"].text == 'a "name"\n'
    assert repr(blue.args["name"]).endswith(r' "a \"name\"\n"')
    assert (blue.result, blue.result.text) == (blue.args["name"] + 1, ' "name"\n')
    assert (other.args, other.result, other.result.text) == ({"colour": 3, "name": 0}, 0, None)


def test_each_recursive_call_has_its_own_result(found):
    def tree(n):
        return [n] + (tree(n - 1) + tree(n - 2) if n > 1 else [])

    numbers = [0, 1, 1, 2, 3, 5, 8, 13]
    calls = [(call.args["n"], call.result) for call in found["fibonacci"]]
    assert sorted(calls) == sorted((n, numbers[n]) for n in tree(7))


def test_tail_calls_count_and_share_their_return(found, build, rec):
    calls = sorted(found["is_even"] + found["is_odd"], key=lambda call: call.time)
    assert [(call.args["n"], call.result) for call in calls] == [(n, 0) for n in range(5, -1, -1)]
    assert len({call.end for call in calls}) == (1 if is_optimized(build) else 6)
    assert rec.calls("is_even") == found["is_even"]


def test_clones_count_as_their_function(found, build):
    assert [(call.args["value"], call.args["factor"]) for call in found["scale"]] == [
        (value, 3) for value in (10, 11, 12)
    ]
    assert [call.args["added"] for call in found["first_of"]] == [0, 1, 2]
    if is_optimized(build):
        assert ".constprop" in found["scale"][0].symbol
        assert ".isra" in found["first_of"][0].symbol
        assert found["first_of"][0].args["pair"] is None


def test_a_loop_or_a_fault_at_the_first_instruction_is_no_new_call(found):
    [loop], [touch] = found["count_down"], found["touch"]
    assert loop.duration == 2 * 2000 + 1
    assert touch.duration > 3000


def test_an_interrupt_can_call_the_function_that_it_interrupts(found):
    calls = {call.args["wanted"]: call for call in found["await"]}
    assert len(found["await"]) == 4
    assert {wanted: call.result for wanted, call in calls.items()} == {
        n: n for n in (3, -1, -2, -3)
    }
    assert calls[-3].end < calls[3].end
    assert (calls[3].caller, calls[-3].caller) == ("await_ticks", "on_tick")


def test_a_reused_stack_gives_no_false_return(found, rec):
    [leave], stay = found["leave"], found["stay"][0]
    assert (leave.end, leave.result, leave.duration) == (None, None, None)
    assert (stay.return_address, stay.result) == (leave.return_address, 2)
    assert rec.calls("leave") == [leave]


def test_a_call_sleeps_while_another_thread_makes_the_same_one(found):
    assert [(call.args["n"], call.result) for call in found["yield"]] == [
        *((1, 1), (100, 100), (2, 2), (101, None))
    ]


def test_the_machine_stands_at_the_entry_and_at_the_return(found, rec):
    with rec.replay() as machine:
        for call in (call for calls in found.values() for call in calls[:3]):
            machine.seek(call.time)
            assert machine.name_at(machine.regs.pc) == call.symbol
            stack = machine.regs.rsp
            if call.end is not None:
                machine.seek(call.end)
                assert machine.regs.pc == call.return_address
                assert machine.regs.rsp - stack in (4, 8)


def test_a_span_selects_entries_and_not_returns(found, rec):
    first, second, *_ = found["fibonacci"]
    assert rec.calls("fibonacci", first.time, second.time) == [first]
    assert rec.calls("fibonacci", first.time + 1, second.time + 1) == [second]


def test_inlined_copies_are_named(rec):
    with pytest.warns(SymbolWarning, match="inlined copies of partly_inlined .* in shapes"):
        assert [call.result for call in rec.calls("partly_inlined")] == [4]
    with pytest.raises(ArgumentError, match=r"inlined wherever it is used, such as in shapes"):
        rec.calls("always_inlined")


def tree_at(rec, time, count):
    with rec.replay() as machine:
        machine.seek(time)
        calls = machine.history(count)
        assert machine.time == time
    return calls


def outline(calls):
    return [(call.depth, call.function) for call in calls]


def test_history_keeps_to_its_thread(rec, found):
    [finish] = rec.calls("finish")
    calls = tree_at(rec, finish.time, 9)
    turn = [(1, "yield"), (2, "switch_stacks")]
    assert outline(calls) == [
        *((0, "attempt"), (1, "stay"), (2, "linger")),
        *((0, "take_turns"), *turn, *turn, (0, "finish")),
    ]
    yields = [(call.args["n"], call.result) for call in calls if call.function == "yield"]
    assert yields == [(1, 1), (2, 2)]
    assert (calls[-1].time, calls[-1].end) == (finish.time, None)
    # The other thread has nothing before its start.
    assert outline(tree_at(rec, found["yield"][3].time, 100)) == [
        *((0, "stay"), (1, "linger"), (0, "yield"), (1, "switch_stacks")),
        *((0, "stay"), (1, "linger"), (0, "yield")),
    ]


def test_history_agrees_with_calls(rec, found, build):
    last = found["is_odd"][-1]
    calls = tree_at(rec, last.end, 1000)
    for name in ("many", "grow", "weigh", "describe", "fibonacci"):
        its = [(c.time, c.end, c.args, c.result, c.caller) for c in calls if c.function == name]
        assert its == [(c.time, c.end, c.args, c.result, c.caller) for c in found[name]]
    chain = calls[-6:]
    assert [call.args["n"] for call in chain] == [5, 4, 3, 2, 1, 0]
    assert [call.depth - chain[0].depth for call in chain] == list(range(6))
    assert [call.caller for call in chain[:3]] == ["shapes", "is_even", "is_odd"]
    entrance = Entrance.TAIL_CALL if is_optimized(build) else Entrance.CALL
    assert [call.entrance for call in chain] == [Entrance.CALL, *[entrance] * 5]


def test_history_has_a_call_that_never_returns(rec, found):
    calls = tree_at(rec, found["stay"][0].time, 5)
    assert outline(calls) == [
        (0, "attempt"),
        (1, "leave"),
        (2, "linger"),
        (0, "attempt"),
        (1, "stay"),
    ]
    assert [call.end is None for call in calls] == [False, True, False, True, True]


def test_history_looks_past_a_long_loop(rec):
    [spin] = rec.calls("spin")
    assert outline(tree_at(rec, spin.end, 2)) == [(0, "finish"), (0, "spin")]


def test_history_shows_only_the_handler_that_is_running(rec, found):
    [touch] = found["touch"]
    inside = tree_at(rec, touch.time + 1000, 5)
    assert outline(inside) == [
        *((0, "count_down"), (0, "touch"), (1, "on_fault"), (2, "map_page"), (3, "linger"))
    ]
    assert inside[2].entrance is Entrance.INTERRUPT
    assert outline(tree_at(rec, touch.end, 2)) == [(0, "count_down"), (0, "touch")]


def test_the_front_ends_offer_both(runs):
    run = runs("64-thunks")
    lines = "calls describe", "tbreak finish", "continue", "history 3", "calls leave", "calls sink"
    answers = backwalk_gdb(run, *lines)
    typed = "\n".join(["calls describe", "break finish", "continue", "history 3", "calls leave"])
    shell = command.backwalk("shell", run.path, run.kernel, typed=typed).stdout
    for output in ("\n".join(answers), shell):
        assert re.search(
            r'shapes\+\w+ +describe\(colour=BLUE, name=0x\w+ "a \\"name\\"\\n"\) = 0x', output
        )
        assert re.search(
            r" {4}yield\(thread=0, n=2\) = 2\n.* {6}switch_stacks\(\)\n"
            r" +in guest_main:\n.*open +finish\(\)",
            output,
        )
        assert re.search(r"no return +attempt\+\w+ +leave\(n=1\)\n", output + "\n")
    assert "sink is a variable" in answers[-1]


def test_lldb_offers_both(runs, lldb):
    calls, history = lldb(runs("64-thunks"), "calls swap", "history 400", at="end")
    for output in (calls, history):
        assert "swap(pair={first=7, second=-8}, after=100) = {first=92, second=7}" in output


def test_the_command_line_prints_json(runs):
    run = runs("64-thunks")
    done = command.backwalk("calls", run.path, run.kernel, "describe", "leave", "--json")
    blue, _other, leave = json.loads(done.stdout)
    assert blue["args"]["colour"] == -2
    assert blue["strings"] == {"name": 'a "name"\n', "return": ' "name"\n'}
    assert blue["duration"] == blue["end"] - blue["time"]
    assert (leave["end"], leave["result"], leave["caller"]) == (None, None, "attempt")
    span = "--from", blue["time"] + 1, "--to", leave["time"]
    listing = command.backwalk("calls", run.path, run.kernel, "describe", "leave", *span).stdout
    assert re.fullmatch(r"time .*\n.* describe\(colour=3, name=0x0\) = 0x0\n", listing)


def test_bad_questions_are_refused(runs):
    run = runs("64-thunks")
    with backwalk.open(run.path, run.kernel) as rec, rec.replay() as machine:
        for question, message in (
            (lambda: rec.calls("nothing"), "there is no function 'nothing'"),
            (lambda: rec.calls(7), "give the name of a function"),
            (lambda: rec.calls("many", pid=1), "Linux"),
            (lambda: machine.history(-1), "a history has 0 to"),
            (lambda: machine.allocations(2**63), "x86-64 Linux"),
        ):
            with pytest.raises(ArgumentError, match=message):
                question()
        assert machine.history() == []
    with backwalk.open(run.path) as rec, rec.replay() as machine:
        with pytest.raises(ArgumentError, match="needs the kernel's symbols"):
            rec.calls("many")
        run.run_to(rec, machine, "finish")
        assert machine.history(1)[0].function == hex(run.symbols["finish"])


def test_damaged_debug_information_is_refused_or_read(runs, tmp_path):
    run, chance = runs("64-thunks"), random.Random(1)
    with run.kernel.open("rb") as file:
        sections = [one for one in ELFFile(file).iter_sections() if ".debug_" in one.name]
    refused = 0
    for number in range(12):
        damaged = shutil.copyfile(run.kernel, tmp_path / f"{number}.elf")
        content = bytearray(damaged.read_bytes())
        for section in sections:
            for _ in range(section["sh_size"] // 1000):
                content[section["sh_offset"] + chance.randrange(section["sh_size"])] ^= 0xFF
        damaged.write_bytes(content)
        with backwalk.open(run.path, damaged) as rec, warnings.catch_warnings(action="ignore"):
            try:
                assert len(rec.calls(["grow", "describe"], rec.end)) == 0
            except ArgumentError as error:
                refused += "is damaged" in str(error)
    assert refused
