"""The moments at which time-travel debuggers go wrong, in the real gdb."""

import re
import subprocess

import pytest

import backwalk
from rig.command import BACKWALK, read_until, running
from rig.command import backwalk as run_backwalk
from rig.debugger import NO_MORE, backwalk_gdb, plain_gdb, serving, time_in, value_in
from rig.kernels import SOURCES, Run, firmware_machine, recorded

LINES = ["unmasks", "waits", "faults", "is fixed up", "goes on"]
# Prints the time and the PC at each stop, until the run leaves a span.
LIST_HITS = """python
def list_hits(command, start, end):
    while True:
        gdb.execute(command, to_string=True)
        time = int(gdb.execute("when", to_string=True).split()[1])
        if not start < time < end:
            break
        print("hit", time, int(gdb.parse_and_eval("$pc")))
end"""


def comments_in(answers):
    return [re.findall(r"/\* (.*) \*/", answer)[-1] for answer in answers]


def hits_both_ways(run, addresses, start, end):
    breaks = [f"break *{address:#x}" for address in addresses]
    *_, forwards, _, backwards = backwalk_gdb(
        run,
        f"python gdb.execute({LIST_HITS!r})",
        *breaks,
        f"python list_hits('continue', {start}, {end})",
        f"seek {end}",
        f"python list_hits('reverse-continue', {start}, {end})",
        at=start,
    )
    return [
        [(int(time), int(pc)) for time, pc in re.findall(r"^hit (\d+) (\d+)", text, re.MULTILINE)]
        for text in (forwards, backwards)
    ]


def time_of(run, symbol):
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        return run.run_to(recording, machine, symbol)


def test_thousands_of_steps_leave_the_end_as_it_was(busy):
    start = time_of(busy, "use_stale_entry")
    state = ("info all-registers", "print sum", "x/512gx stack_top - 4096", "x/32gx &target")
    state = [line.replace("stack_top", "(char *)&stack_top") for line in state]
    disturbed = plain_gdb(busy, "stepi 2000", "monitor when", "continue", *state, at=start)
    assert time_in(disturbed[1]) >= start + 2000
    assert NO_MORE in disturbed[2]
    assert disturbed[3:] == plain_gdb(busy, "continue", *state, at=start)[1:]


def test_a_checkpoint_on_any_step_resumes_identically(tmp_path):
    run = Run(tmp_path / "run.db", None, "")
    machine = [*firmware_machine(tmp_path, "shadows.S"), "-cpu", "max", "-m", 2]
    options = ["-o", run.path, "--timeout", 60, "--checkpoint-steps", 1]
    assert run_backwalk("record", *options, "--", *machine).returncode == 1
    with backwalk.open(run.path) as recording, recording.replay() as replay:
        times, seen = range(recording.end), set()
        assert recording.checkpoints[:-1] == list(times)
        for time in times:
            replay.seek(time)
            regs, kinds = replay.regs, {event.kind for event in replay.next_events()}
            facts = {
                "pending": "interrupt" in kinds,
                "shadow": regs.hflags & 8,
                "halted": regs.halted,
                "rep": regs.rdi == 0x5002,
                "vectors": regs.fpu_top and regs.ymm1,
            }
            seen |= {name for name, holds in facts.items() if holds}
        assert seen == facts.keys()
    flush = "maintenance flush register-cache"
    state = ("info all-registers", "x/6gx 0x5000")
    stepped = plain_gdb(
        run, "monitor enter-handlers on", *[*state, "stepi"] * len(times), *state, symbols=False
    )[1:]
    for_each = [(f"monitor seek {t}", flush, state[0], "continue", *state) for t in times]
    resumed = plain_gdb(run, *[line for lines in for_each for line in lines], symbols=False)
    assert resumed[2::6] == stepped[:-2:3]
    assert set(resumed[4::6]) == {stepped[-2]}
    assert {text.partition("[Inferior")[0] for text in resumed[5::6]} == {
        stepped[-1].partition("[Inferior")[0]
    }
    assert "0x400921fb54442d18" in stepped[-1]


@pytest.mark.parametrize("command", ["next", "step"])
def test_lines_stay_in_the_function_across_handlers(moments, command):
    # With `step`, the first line's call would be entered.
    answers = backwalk_gdb(
        moments,
        *("tbreak interrupted", "continue", "advance moments.c:" + line_of("waits")),
        *[command] * 3,
        *("print ticks + faults", *[f"reverse-{command}"] * 3),
    )[2:]
    assert comments_in(answers[:4]) == LINES[1:]
    assert value_in(answers[4]) >= 2
    assert comments_in(answers[5:]) == LINES[3:0:-1]


def line_of(comment):
    lines = (SOURCES / "moments.c").read_text().splitlines()
    return str(1 + next(n for n, line in enumerate(lines) if f"/* {comment} */" in line))


def test_finish_stays_out_of_handlers_both_ways(moments):
    *_, out, _, _, back = backwalk_gdb(
        moments,
        *("tbreak interrupted", "continue", "finish"),
        *("reverse-stepi", "backtrace", "reverse-finish"),
    )
    assert "fault_in_shared_code();" in out
    assert "interrupted();" in back


def test_a_setting_lets_single_steps_enter_handlers(moments):
    entry = time_of(moments, "on_page_fault")
    answers = backwalk_gdb(
        moments,
        *("stepi", "when", "reverse-stepi", "when"),
        *("enter-handlers on", "stepi", "when", "enter-handlers off", "reverse-stepi", "when"),
        at=entry - 1,
    )
    assert "/* is fixed up */" in answers[0]
    assert time_in(answers[1]) > entry + 10
    assert "on_page_fault" in answers[5]
    assert [time_in(answers[n]) for n in (3, 6, 9)] == [entry - 1, entry, entry - 1]


def test_a_handler_that_never_returns_is_entered(moments):
    entry = time_of(moments, "on_fatal_trap")
    stop, time = plain_gdb(moments, "stepi", "monitor when", at=entry - 1)
    assert "on_fatal_trap" in stop
    assert time_in(time) == entry


@pytest.mark.parametrize(
    ("line", "trigger", "command", "stop"),
    [
        ("waits", "break on_timer", "next", "Breakpoint 2, on_timer"),
        ("faults", "break on_timer", "reverse-next", "Breakpoint 2, on_timer"),
        ("faults", "break *on_page_fault", "next", "Breakpoint 2, on_page_fault"),
        ("faults", "watch faults", "next", "New value = 1"),
        ("is fixed up", "watch faults", "reverse-next", "New value = 0"),
    ],
)
def test_triggers_in_handlers_hit_during_a_step(moments, line, trigger, command, stop):
    answers = plain_gdb(moments, f"tbreak moments.c:{line_of(line)}", "continue", trigger, command)
    assert stop in answers[-1]


def test_a_breakpoint_hits_in_a_handler_while_gdb_steps_off_it(moments):
    with backwalk.open(moments.path) as recording, recording.replay() as machine:
        start = moments.run_to(recording, machine, "fault_in_shared_code")
        machine.seek(moments.run_to(recording, machine, "on_page_fault") - 1)
        load, attempt = machine.regs.pc, machine.time
        end = moments.run_to(recording, machine, "strings")
    forwards, backwards = hits_both_ways(moments, [load], start, end)
    assert len(forwards) == 3  # the attempt, the handler's own, and the retry
    assert forwards[0] == (attempt, load)
    assert backwards == forwards[::-1]


def code_that_patches_itself(busy, recording, machine):
    start = busy.run_to(recording, machine, "change_code")
    return range(start - 1, busy.run_to(recording, machine, "take_traps"))


def around_an_interrupt(busy, recording, machine):
    start = busy.run_to(recording, machine, "use_stale_entry")
    tick = next(e.time for e in recording.events("interrupt", start + 3000))
    return range(tick - 20, tick + 100)


@pytest.mark.parametrize("find_span", [code_that_patches_itself, around_an_interrupt])
def test_hits_backwards_are_the_hits_forwards_reversed(busy, find_span):
    """With a breakpoint on every instruction that runs."""
    with backwalk.open(busy.path) as recording, recording.replay() as machine:
        # A loaded host fills a span with ticks, and they are all alike.
        span = find_span(busy, recording, machine)[:1000]
        passes = []
        for time in span[1:]:
            machine.seek(time)
            if not {"interrupt", "nmi", "dma"} & {e.kind for e in machine.next_events()}:
                passes.append((time, machine.regs.pc))
    everywhere = sorted({pc for _, pc in passes})
    forwards, backwards = hits_both_ways(busy, everywhere, span.start, span.stop)
    assert len(passes) > 30
    assert forwards == passes
    assert backwards == forwards[::-1]


def test_strides_visit_what_single_steps_do_outside_handlers(busy):
    start = time_of(busy, "use_stale_entry")
    names = busy.symbols
    handlers = range(names["on_timer"], names["use_stale_entry"])
    fault_handlers = (names["on_page_fault"], names["on_debug"])
    with backwalk.open(busy.path) as recording, recording.replay() as machine:
        expected, last_pc, last_pc_at, faulted = [], None, None, None
        for time in range(start, start + 8000):
            machine.seek(time)
            delivers = {"interrupt", "nmi"} & {event.kind for event in machine.next_events()}
            arrives = any(
                event.kind == "dma" and event.address == names["from_device"]
                for event in machine.next_events()
            )
            if machine.regs.pc in fault_handlers and last_pc_at == time - 1:
                faulted = last_pc
            if not (delivers or arrives or in_handler(machine, handlers, names)):
                if machine.regs.pc != faulted:
                    expected.append(time)
                last_pc, last_pc_at, faulted = machine.regs.pc, time, None
        machine.seek(start)
        assert [machine.stride().time for _ in expected[1:]] == expected[1:]
        assert [machine.stride(backwards=True).time for _ in expected[1:]] == expected[-2::-1]
        assert len(expected) < 7900


def in_handler(machine, handlers, names):
    """The timer's handler calls one function, with interrupts off."""
    regs = machine.regs
    in_out8 = 0 <= regs.pc - names["out8"] < names["out32"] - names["out8"]
    return regs.pc in handlers or (in_out8 and not regs.rflags & 0x200)


@pytest.mark.parametrize(
    ("watched", "skipped", "remaining", "new"),
    [
        ("pages[4094]", 0, 2, "0x1"),
        ("*(long *)&pages[4096]", 4, 1, "0x1111111111111111"),
        ("signature[2]", 0, 1, "0x4d"),
    ],
    ids=["movs downwards", "stos", "ins"],
)
def test_a_watchpoint_stops_at_its_iteration_of_rep(moments, watched, skipped, remaining, new):
    answers = plain_gdb(
        moments,
        *("set output-radix 16", f"awatch {watched}", *["continue"] * (1 + skipped)),
        *("print $rcx", "monitor when", "reverse-continue", "print $rcx", "monitor when"),
        at=time_of(moments, "strings"),
    )[-6:]
    assert new in answers[0]
    assert (value_in(answers[1]), value_in(answers[4])) == (remaining, remaining + 1)
    assert time_in(answers[5]) == time_in(answers[2]) - 1


@pytest.mark.parametrize("index", [4093, 4098])
def test_a_watchpoint_sees_both_halves_of_a_store_across_pages(moments, index):
    *_, forwards, backwards = plain_gdb(
        moments,
        *("tbreak moments.c:" + line_of("straddles"), "continue", f"watch pages[{index}]"),
        *("continue", "reverse-continue"),
    )
    assert re.search(r"Old value = 17 .*\nNew value = 34 ", forwards)
    assert re.search(r"Old value = 34 .*\nNew value = 17 .*straddles", backwards, re.DOTALL)


def test_a_watchpoint_sees_the_delivery_of_an_interrupt(moments):
    with backwalk.open(moments.path) as recording, recording.replay() as machine:
        start = moments.run_to(recording, machine, "interrupted")
        entry = moments.run_to(recording, machine, "on_timer")
        saved_rip = machine.regs.rsp
    answers = plain_gdb(
        moments,
        *(f"awatch *(long *){saved_rip}", "continue", "monitor when"),
        *("reverse-continue", "monitor when"),
        at=max(start, entry - 3),
    )
    assert (time_in(answers[2]), time_in(answers[4])) == (entry, entry - 1)


@pytest.mark.parametrize(
    ("condition", "hits"),
    [
        ("n == 76543", [76543]),
        ("n > 99995 && item->tiny < 0", [99996, 99998]),
        ("n / 7 == 1000 && n % 7 == 3 || -n == -5", [5, 7003]),
        ("(n ^ 1) * 3 - 1 < 5 && item->flag == 5", [1]),
        ("(unsigned)n >> 2 == 9 && item->wide > 1ll << 39", [37]),
        ("(n << 1 | 1) == 9 && ~n & 1 && !(item != &items[0])", [4]),
        ("$rdi == 99999 && $cs == 8 && $cr3", [99999]),
    ],
)
def test_conditions_are_evaluated_in_the_stub(moments, condition, hits):
    runs = len(hits) + 1
    answers = plain_gdb(
        moments,
        *(f"break hot if {condition}", "set debug remote on"),
        *["continue"] * runs,
        *["reverse-continue"] * runs,
        at=time_of(moments, "strings"),
    )[2:]
    stops = [re.search(rf"hot \(n=(\d+)|{NO_MORE}", without_log(a))[1] for a in answers]
    assert stops == [*map(str, hits), None, *map(str, hits[::-1]), None]
    assert sum(answer.count("Packet received: T05") for answer in answers) <= 4 * runs


def without_log(answer):
    return re.sub(r" *\[remote\] .*\n", "", answer)


def test_a_condition_that_cannot_be_evaluated_stops_and_says_why(moments):
    _, stop = plain_gdb(
        moments, "break hot if *(int *)0x50000000", "continue", at=time_of(moments, "strings")
    )
    assert "Cannot access memory at address 0x50000000" in stop
    assert "hot (n=0" in stop


def test_conditions_in_a_32_bit_kernel(tmp_path):
    run = recorded("calls", 2, tmp_path)
    *_, stop = backwalk_gdb(run, "break square if n == 2", "reverse-continue", at="end")
    assert "square (n=2)" in stop


def test_an_ide_goes_backwards_over_mi(calls):
    script = subprocess.check_output([BACKWALK, "gdb", "--script"], text=True).strip()
    with (
        serving(calls) as address,
        running("gdb", "-nx", "-q", "--interpreter=mi2", calls.kernel) as gdb,
    ):

        def stop_after(line):
            gdb.stdin.write(f"{line}\n".encode())
            read_until(gdb.stdout, "*stopped")
            stop = dict(re.findall(r'([\w-]+)="([^"]*)"', read_until(gdb.stdout, "\n")))
            return stop.get("reason"), stop["func"], stop.get("line")

        gdb.stdin.write(b"-gdb-set mi-async on\n")
        stop_after(f"-target-select remote {address}")
        gdb.stdin.write(f'-interpreter-exec console "source {script}"\n'.encode())
        assert stop_after("-exec-continue")[1] == "enter"
        gdb.stdin.write(b"-break-insert -t calls.c:22\n")
        assert stop_after("-exec-continue --reverse") == ("breakpoint-hit", "accumulate", "22")
        assert stop_after("-exec-next --reverse") == ("end-stepping-range", "accumulate", "21")
        assert stop_after("-exec-step --reverse")[1] == "square"
        assert stop_after("-exec-finish --reverse")[1:] == ("accumulate", "19")
        assert stop_after("-exec-step-instruction --reverse")[1] == "accumulate"
        gdb.stdin.write(b'-interpreter-exec console "last total"\n')
        read_until(gdb.stdout, "0x1 -> 0x5")


def test_the_stub_outlives_a_debugger_that_is_killed_in_a_run(linux):
    with serving(linux) as address:
        with running("gdb", "-nx", "-i=mi", "-ex", f"target remote {address}") as gdb:
            gdb.stdin.write(b"awatch *(char *)0x123400000\ncontinue\n")
            read_until(gdb.stdout, "*running")
        [time] = plain_gdb(linux, "monitor seek 5", target=address, symbols=False)
    assert time_in(time) == 5


def test_a_watchpoint_in_physical_mode_is_on_physical_memory(calls):
    *_, stop = plain_gdb(
        calls,
        *("tbreak guest_main", "continue", "maint packet Qqemu.PhyMemMode:1"),
        *("watch *(int *)0x130000", "continue"),
    )
    assert "New value = 7" in stop


@pytest.mark.parametrize("commands", [("break square", "continue"), ("advance square",)])
def test_a_prologue_is_skipped_in_code_that_is_not_loaded_yet(calls, commands):
    *_, stop, setting = backwalk_gdb(calls, *commands, "show trust-readonly-sections")
    assert "square (n=1)" in stop
    assert "is off" in setting
