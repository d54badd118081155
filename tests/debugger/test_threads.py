"""CPUs as threads in the real gdb and lldb, and in the shell, against single steps."""

import random
import re
import subprocess

import pytest

import backwalk
from backwalk import StopReason, Trigger
from rig.command import BACKWALK, read_until, running
from rig.command import backwalk as run_backwalk
from rig.debugger import NO_MORE, backwalk_gdb, plain_gdb, serving, time_in, value_in
from rig.kernels import SOURCES
from rig.plugs import recorded_plugs
from rig.relay import CPUS, WINDOW

WHEN = "monitor when"
both_gdbs = pytest.mark.parametrize("gdb", [plain_gdb, backwalk_gdb])


def moves(gdb, relay, at, setup, commands):
    """What each command printed, and the time and the selected CPU after it."""
    lines = [line for one in commands for line in (one, WHEN, "print $_thread - 1")]
    answers = gdb(relay.run, *setup, *lines, at=at)[len(setup) :]
    assert all(answer.startswith("time") for answer in answers[1::3]), answers
    places = zip(map(time_in, answers[1::3]), map(value_in, answers[2::3]), strict=True)
    return answers[::3], list(places)


def places_of(steps):
    return [(step.time, step.cpu) for step in steps]


def line_of(comment):
    return (SOURCES / "relay.c").read_text().partition(f"/* {comment} */")[0].count("\n") + 1


def line_in(answer):
    return re.search(r"/\* (\w+) \*/", answer)[1]


def in_the_third_lap(relay):
    """CPU 0 is about to call add, and the others wait for the baton."""
    return relay.before(0, relay.hits("add", 0)[2].time).time


@both_gdbs
def test_each_cpu_is_a_thread_with_its_own_stack_and_memory(gdb, relay):
    listed, stacks, windows = gdb(
        relay.run,
        *("info threads", "thread apply all bt", f"thread apply all print *(int *){WINDOW}"),
        at=in_the_third_lap(relay),
    )
    found = re.findall(
        r'^(.) \d +Thread (\d) "CPU (\d)" \((\w+)\) .*?(\w+) \(cpu=(\d)', listed, re.M
    )
    assert found == [
        ("*", "1", "0", "running", "lap", "0"),
        (" ", "2", "1", "parked", "pass_baton", "1"),
        (" ", "3", "2", "parked", "pass_baton", "2"),
    ]
    assert re.findall(r"run_laps \(cpu=(\d)\)", stacks) == ["2", "1", "0"]
    assert re.findall(r"= (\d+)", windows) == ["18", "17", "32"]


@both_gdbs
def test_single_steps_are_on_the_selected_cpu(gdb, relay):
    """`info threads` makes gdb read every thread, and `bs` does not say which one to step."""
    now = in_the_third_lap(relay)
    commands, expected = [], []
    for cpu, backwards, count in [
        (1, True, 1),
        (2, True, 3),
        (0, False, 2),
        (1, False, 90),
        (0, True, 9),
    ]:
        commands += ["info threads", f"thread {cpu + 1}", "info threads"]
        commands.append(f"{'reverse-' * backwards}stepi {count}")
        expected.append((relay.before if backwards else relay.after)(cpu, now, count))
        now = expected[-1].time
    _, found = moves(gdb, relay, in_the_third_lap(relay), [], commands)
    assert found[3::4] == places_of(expected)


@pytest.mark.parametrize("offsets", [[0], [2], [0, 2]])
@pytest.mark.parametrize("backwards", [False, True])
def test_no_hit_is_lost_or_repeated_at_the_edges_of_turns(relay, offsets, backwards):
    """gdb steps off each breakpoint with that thread alone, and the others run meanwhile."""
    addresses = [relay.symbols["spin"] + offset for offset in offsets]
    hits = [one for one in relay.steps if one.kind == "instruction" and one.pc in addresses]
    setup = [f"break *{address}" for address in addresses]
    commands = [f"{'reverse-' * backwards}continue"] * (len(hits) + 1)
    said, found = moves(plain_gdb, relay, relay.end if backwards else relay.start, setup, commands)
    assert NO_MORE in said[-1]
    # Where a step off one breakpoint ends at another, gdb shows that one ahead of its turn.
    in_order = sorted(found[:-1], reverse=backwards) if offsets[1:] else found[:-1]
    assert in_order == places_of(hits[::-1] if backwards else hits)


@both_gdbs
def test_a_breakpoint_for_one_thread(gdb, relay):
    hits = relay.hits("spin", 1)[:3]
    commands = ["continue"] * 3 + ["reverse-continue"] * 2
    _, found = moves(gdb, relay, relay.start, ["break *spin thread 2"], commands)
    assert found == places_of(hits + hits[1::-1])


def test_a_condition_is_about_the_cpu_that_hits(relay):
    setup = [f"break *add if $rdi == 2 && *(int *){WINDOW} == 18"]
    _, found = moves(plain_gdb, relay, relay.start, setup, ["continue"])
    assert found == places_of(relay.hits("add", 2)[1:2])


@both_gdbs
def test_a_watchpoint_going_backwards_stops_on_the_cpu_that_wrote(gdb, relay):
    said, found = moves(gdb, relay, relay.end, ["watch total"], ["reverse-continue"] * 3)
    assert [cpu for _, cpu in found] == [relay.at(time).cpu for time, _ in found] == [2, 1, 0]
    assert re.findall(r"New value = (\d+)", "".join(said)) == ["15", "13", "12"]


def test_a_software_watchpoint_is_in_the_selected_threads_memory(relay):
    setup = ["set can-use-hw-watchpoints 0", "thread 2", f"watch *(int *){WINDOW}", "info threads"]
    [said], [(_, cpu)] = moves(
        plain_gdb, relay, in_the_third_lap(relay), setup, ["reverse-continue"]
    )
    assert (cpu, re.findall(r"value = (\d+)", said)) == (1, ["17", "1"])


@both_gdbs
@pytest.mark.parametrize(
    "other", [[], ["break *spin", "ignore 2 99"], ["set scheduler-locking on"]]
)
def test_lines_and_frames_while_other_cpus_run_the_same_code(gdb, relay, other):
    """Those hit gdb's own breakpoints, such as the one to which `next` returns."""
    forwards = ["next", "next", "reverse-next", "step", "finish", "reverse-step", "reverse-finish"]
    setup = ["tbreak lap thread 2", "continue", *other]
    commands = [*forwards, "reverse-next 2", "until", "nexti 3", "reverse-nexti"]
    said, found = moves(gdb, relay, relay.hits("add", 0)[1].time, setup, commands)
    assert {cpu for _, cpu in found} == {relay.at(time).cpu for time, _ in found} == {1}
    lines = [line_in(said[index]) for index in (0, 1, 2, 4, 6, 7, 8)]
    assert lines == ["second", "third", "second", "third", "second", "first", "second"]
    second, third, *times = (time for time, _ in found)
    assert (times[0], times[2], times[6], times[7]) == (second, third, second, third)
    assert times[8] == relay.before(1, relay.hits("pass_baton", 1)[1].time).time


def test_only_the_users_breakpoints_stop_other_cpus_during_next(relay):
    setup = [f"tbreak relay.c:{line_of('second')} thread 2", "continue", "set debug remote 1"]
    commands = ["next", "reverse-next", "set debug remote 0", "break add", "next"]
    at = relay.hits("add", 0)[1].time
    forwards, backwards, _, _, hit = backwalk_gdb(relay.run, *setup, *commands, at=at)[3:]
    for said, line in ((forwards, "third"), (backwards, "second")):
        assert set(re.findall(r"received: T05\w*break:;thread:(\d)", said)) == {"2"}
        assert line_in(said) == line
    assert '"CPU 2" hit Breakpoint 2' in hit


@pytest.mark.parametrize("backwards", [False, True])
def test_a_step_ends_in_its_place_though_gdb_passes_over_other_hits(relay, backwards):
    attempt = relay.hits("faulting", 0)[0]
    ends = [attempt, relay.after(0, attempt.time)][:: -1 if backwards else 1]
    setup = [f"break relay.c:{line_of('third')}", "ignore 1 99"]
    command = f"{'reverse-' * backwards}stepi"
    said, found = moves(plain_gdb, relay, ends[0].time, setup, [command, "info breakpoints"])
    assert found[0] == (ends[1].time, 0)
    assert said[1].count("already hit 2 times") == 1


def test_another_cpus_breakpoint_stops_a_step(relay):
    at = relay.hits("spin", 0)[0].time
    hit = next(one for one in relay.hits("add") if one.time > at)
    assert moves(plain_gdb, relay, at, ["break *add"], ["stepi"])[1] == places_of([hit])


@pytest.mark.parametrize("backwards", [False, True])
def test_a_step_right_after_another_threads_hit(relay, backwards):
    """gdb first steps that thread off its breakpoint, which takes it through a whole lap."""
    hit = relay.hits("spin", 0)[1]
    start = relay.after(0, hit.time) if backwards else hit
    setup = [f"break *{start.pc} thread 1", "continue", "thread 3"]
    _, found = moves(plain_gdb, relay, start.time - 1, setup, [f"{'reverse-' * backwards}stepi"])
    assert found == places_of([(relay.before if backwards else relay.after)(2, start.time)])


def test_a_cpu_that_halts_for_good(relay):
    halt, later = relay.hits("last_halt")[0], relay.hits("restarted")[0]
    setup = ["break *last_halt", "break *restarted"]
    commands = [
        "continue",
        "continue",
        "delete",
        "info threads",
        "thread 2",
        "stepi",
        "reverse-stepi",
    ]
    said, found = moves(plain_gdb, relay, relay.start, setup, commands)
    assert found[:2] == places_of([halt, later])
    assert '"CPU 1" (halted)' in said[3]
    assert NO_MORE in said[5]
    assert found[5:] == [(relay.recording_end, 1), (halt.time, 1)]


def test_gdb_goes_on_after_a_step_off_a_breakpoint_has_met_the_edge(relay):
    commands = ["continue", "continue", "reverse-continue", "continue", "reverse-stepi"]
    said, found = moves(plain_gdb, relay, relay.start, ["break *last_halt"], commands)
    assert NO_MORE in said[1]
    assert found[0] == found[2] == (relay.hits("last_halt")[0].time, 1)


def test_gdb_goes_on_after_a_breakpoint_at_the_start_of_one_cpu(calls):
    lines = ["break *0xfffffff0", "reverse-continue", "reverse-continue", "stepi", WHEN]
    _, hit, edge, _, when = plain_gdb(calls, *lines, at=100)
    assert ("Breakpoint 1" in hit, NO_MORE in edge, time_in(when)) == (True, True, 1)


def test_added_commands_follow_the_selected_thread(relay):
    now = in_the_third_lap(relay)
    _, walk, last, thread, _, undone, _, chosen, listed = backwalk_gdb(
        relay.run,
        *("thread 3", f"pte walk {WINDOW:#x}", f"last *(int *){WINDOW}", "print $_thread"),
        *("thread 1", "seek undo", "cpu 1", "print $_thread", "cpus"),
        at=now,
    )
    with backwalk.open(relay.run.path) as recording, recording.replay() as machine:
        machine.seek(now)
        assert walk.startswith("CPU 2:\n")
        assert f"{machine.cpus[2].walk(WINDOW)[-1].entry:#x}" in walk
    assert "on CPU 2" in last
    assert "0x2 -> 0x12" in last
    assert (value_in(thread), value_in(chosen), time_in(undone)) == (3, 2, now)
    assert "Switching to thread 3" in undone
    assert re.search(r"^\* 1 +parked .*<spin\+0x2>", listed, re.M)


def test_threads_come_and_go_with_their_cpus(tmp_path):
    run = recorded_plugs(tmp_path, "pc")
    answers = backwalk_gdb(
        run,
        *("info threads", "break visit", "continue", "info threads", "delete", "stepi 100"),
        *("info threads", "seek start", "info threads"),
    )
    listed = [re.findall(r'"CPU (\d)"', answers[index]) for index in (0, 3, 6, 8)]
    assert listed == [["0", "1"], ["0", "1", "3"], ["0", "1", "3"], ["0", "1"]]
    assert '"CPU 3" hit Breakpoint 1' in answers[2]


def test_an_ide_steps_any_thread_over_mi(relay):
    script = subprocess.check_output([BACKWALK, "gdb", "--script"], text=True).strip()
    now = in_the_third_lap(relay)
    with (
        serving(relay.run, "--at", now) as address,
        running("gdb", "-nx", "-q", "--interpreter=mi2", relay.run.kernel) as gdb,
    ):

        def stop_after(line):
            gdb.stdin.write(f"{line}\n".encode())
            read_until(gdb.stdout, "*stopped")
            stop = dict(re.findall(r'([\w-]+)="([^"]*)"', read_until(gdb.stdout, "\n")))
            gdb.stdin.write(b"-thread-info\n")
            read_until(gdb.stdout, 'name="CPU 2"')
            return int(stop["thread-id"]) - 1, stop["func"], int(stop["addr"], 16)

        gdb.stdin.write(b"-gdb-set mi-async on\n")
        stop_after(f"-target-select remote {address}")
        gdb.stdin.write(f'-interpreter-exec console "source {script}"\n'.encode())
        back = stop_after("-exec-step-instruction --thread 2 --reverse")
        assert back == (1, "pass_baton", relay.symbols["spin"])
        assert stop_after("-exec-finish --thread 3 --frame 0")[:2] == (2, "lap")
        assert stop_after("-exec-finish --thread 1 --frame 0 --reverse")[:2] == (0, "lap")
        assert stop_after("-exec-next --thread 2")[0] == 1
        gdb.stdin.write(b"-break-insert -p 3 add\n")
        assert stop_after("-exec-continue --reverse")[:2] == (2, "add")


def select(thread):
    """LLDB's `thread select` reads the frames on a thread that races with the next command."""
    return f"script lldb.process.SetSelectedThreadByIndexID({thread})"


def test_lldb_shows_and_steps_each_cpu(lldb, relay):
    now = in_the_third_lap(relay)
    window = f"memory read -fd -s4 -c1 {WINDOW}"
    answers = lldb(
        relay.run,
        *("thread list", "bt all", window, "cpu 2", window),
        *(select(2), "reverse-stepi 2", "when", select(3), "stepi", "when"),
        *(select(1), "reverse-finish", select(2), "finish", "thread info"),
        at=now,
    )
    assert re.findall(r"name = 'CPU (\d)'", answers[0]) == ["0", "1", "2"]
    assert re.findall(r"run_laps\(cpu=(\d)\)", answers[1]) == ["0", "1", "2"]
    assert [answers[index].split()[1] for index in (2, 4)] == ["32", "18"]
    back = relay.before(1, now, 2).time
    assert (time_in(answers[7]), time_in(answers[10])) == (back, relay.after(2, back).time)
    assert "lap(cpu=0)" in answers[12]
    assert "lap(cpu=1)" in answers[15]


@pytest.mark.parametrize("offset", [0, 2])
def test_lldb_reports_each_hit_once_though_cpus_are_parked_there(lldb, relay, offset):
    address, start = relay.symbols["spin"] + offset, relay.hits("add")[0].time
    hits = [one for one in relay.steps if (one.kind, one.pc) == ("instruction", address)][:6]
    commands = ["continue"] * len(hits) + ["reverse-continue"] * (len(hits) - 1)
    lines = [line for one in commands for line in (one, "when", "cpu")]
    answers = lldb(relay.run, f"breakpoint set -a {address}", *lines, at=start)[1:]
    found = zip(
        map(time_in, answers[1::3]), (int(one.split()[1]) for one in answers[2::3]), strict=True
    )
    assert list(found) == places_of(hits + hits[-2::-1])


def test_lldb_breakpoints_for_one_thread_and_watchpoints(lldb, relay):
    answers = lldb(
        relay.run,
        *(f"breakpoint set -a {relay.symbols['spin']} -t 3", "continue", "continue", "when"),
        *("breakpoint delete 1", "watchpoint set variable total", "reverse-continue", "cpu"),
        *("reverse-continue", "cpu"),
        at=relay.start,
    )
    assert time_in(answers[3]) == relay.hits("spin", 2)[1].time
    assert [answers[index].split()[1] for index in (7, 9)] == ["2", "1"]


def test_the_shell_lists_selects_and_steps_cpus(relay):
    now = in_the_third_lap(relay)
    lines = [
        "cpus",
        "cpu 1",
        f"words {WINDOW:x} 1 4",
        "rs 2",
        "cpu 2",
        "s",
        "b add 1",
        "c",
        "cpu 7",
    ]
    done = run_backwalk(
        "shell", relay.run.path, relay.run.kernel, "--at", now, typed="\n".join(lines)
    )
    assert re.findall(r"^(.) (\d) +(\w+)", done.stdout, re.M) == [
        *zip("*  ", map(str, CPUS), ["running", "parked", "parked"], strict=True)
    ]
    assert "0x00000011" in done.stdout
    back = relay.before(1, now, 2).time
    expected = [(now, 1), (back, 1), (back, 2), (relay.after(2, back).time, 2)]
    found = re.findall(r"^time (\d+)  CPU (\d)", done.stdout, re.M)
    assert [tuple(map(int, one)) for one in found] == expected + places_of(relay.hits("add", 1)[2:])
    assert "there is no CPU 7 now" in done.stderr


@pytest.mark.long
def test_linux_has_a_stack_and_a_current_task_on_each_cpu(linux_smp):
    task = "((struct task_struct *)*(long *)($gs_base + (long)&current_task))"
    _, _, stacks, cpus, *lines, when = backwalk_gdb(
        linux_smp,
        *("tbreak schedule_tail thread 2", "reverse-continue", "thread apply all bt 3"),
        *(f"print {task}->thread_info.cpu", "next", "next", "reverse-next", "when"),
        at="end",
    )
    assert len(re.findall(r"^#0 ", stacks, re.M)) == 2
    assert value_in(cpus) == 1
    first, second, back = (re.findall(r"^\d+", answer, re.M)[-1] for answer in lines)
    assert first == back != second
    assert "CPU 1" in when


@pytest.mark.long
def test_linux_steps_come_back_and_shortcuts_change_no_stop(linux_smp):
    with (
        backwalk.open(linux_smp.path, linux_smp.kernel) as recording,
        recording.replay() as machine,
    ):
        started = machine.run_to("start_secondary").time
        chance = random.Random(1)
        for _ in range(20):
            machine.seek(chance.randrange(started, (started + recording.end) // 2))
            cpu = chance.randrange(2)
            origin = machine.stride(cpu=cpu, enter_handlers=True)
            path = [machine.stride(cpu=cpu, enter_handlers=True) for _ in range(5)]
            back = [machine.stride(True, cpu=cpu, enter_handlers=True) for _ in range(5)]
            assert back == [*path[-2::-1], origin]
            assert {stop.cpu for stop in path} == {cpu}
        triggers = [
            Trigger(StopReason.BREAKPOINT, machine.symbol("schedule_tail").address),
            Trigger(StopReason.BREAKPOINT, machine.symbol("do_exit").address, cpu=1),
            Trigger(StopReason.WRITE, machine.symbol("total_forks").address, 8),
        ]
        found = []
        for take in (True, False):
            machine.take_shortcuts(take)
            machine.seek(started)
            found.append([machine.run(recording.end, triggers)])
            while found[-1][-1].reason is not StopReason.LIMIT:
                found[-1].append(machine.run(recording.end, triggers))
    assert found[0] == found[1]
    assert {stop.cpu for stop in found[0]} == {0, 1}
