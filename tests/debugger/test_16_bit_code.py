"""Instructions, calls and frames in a boot sector, with its symbols and without."""

import re
import subprocess
from dataclasses import replace

import pytest

from rig.command import backwalk
from rig.debugger import backwalk_gdb, value_in
from rig.kernels import MACHINE, SOURCES, Run

# Each call, and where it returns to.
CALLS = {
    "near_call": "far_call",
    "far_call": "own_int",
    "own_int": ("own_int", 2),
    "bios_int": ("bios_int", 2),
    "based_call": "after_based",
    "deeper": "recursed",
    "inline_call": "after_inline",
    "indirect_call": "switching_call",
    "switching_call": "wide",
    "wide_call": "returning_call",
    "returning_call": "narrow_again",
}


@pytest.fixture(scope="module")
def sector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("legacy")
    elf, image, path = folder / "sector.elf", folder / "sector.img", folder / "run.db"
    link = "cc -g -m32 -nostdlib -static -Wl,--build-id=none,-Ttext=0x7c00,-estart".split()
    subprocess.run([*link, SOURCES / "legacy_calls.S", "-o", elf], check=True)
    subprocess.run(["objcopy", "-Obinary", "-j.text", "--pad-to=0x107c00", elf, image], check=True)
    machine = ["-drive", f"file={image},format=raw", "-no-reboot", *MACHINE]
    done = backwalk("record", "-o", path, "--timeout", 200, "--", *machine)
    assert done.returncode == 1, done.stdout + done.stderr
    return Run(path, elf, done.stdout)


@pytest.fixture(params=["bare", pytest.param("symbols", marks=pytest.mark.long)])
def run(request, sector):
    """Without symbols gdb has 64-bit registers, and with them 32-bit ones."""
    return sector if request.param == "symbols" else replace(sector, kernel=None)


def address_of(sector, place):
    name, offset = (place, 0) if isinstance(place, str) else place
    return sector.symbols[name] + offset


def go_to(sector, place):
    return f"tbreak *{address_of(sector, place)}", "continue"


def answers_to(run, groups, **options):
    """The answers to each group of commands."""
    answers = iter(backwalk_gdb(run, *(line for group in groups for line in group), **options))
    return [[next(answers) for _ in group] for group in groups]


def instructions_in(listing):
    rows = re.findall(r"(?m)^(?:=>)? *(?:0x)?([0-9a-f]+)(?: <.*?>)?:\t(.*)", listing)
    return [(int(at, 16), " ".join(re.sub(r"<.*>|0x", "", text).split())) for at, text in rows]


def by_objdump(sector, first, end, machine):
    span = [f"--start-address={sector.symbols[first]}", f"--stop-address={sector.symbols[end]}"]
    command = ["objdump", "-d", "--no-show-raw-insn", f"-m{machine}", *span, sector.kernel]
    return instructions_in(subprocess.check_output(command, text=True))


def test_gdb_decodes_each_address_in_the_mode_that_runs_it(sector, run):
    stretches = [
        ("plain", "inline_call", "i8086"),
        ("wide", "narrow_again", "i386"),
        ("narrow_again", "print_inline", "i8086"),
        ("far_segment", "after_handler_call", "i8086"),
    ]
    listings = [f"disassemble {sector.symbols[a]},{sector.symbols[b]}" for a, b, _ in stretches]
    places = [go_to(sector, "plain"), go_to(sector, "wide"), ("seek end",)]
    for answers in answers_to(run, [(*place, *listings) for place in places]):
        for stretch, listing in zip(stretches, answers[-len(stretches) :], strict=True):
            assert instructions_in(listing) == by_objdump(sector, *stretch)


@pytest.mark.long
def test_display_follows_a_switch_of_modes_in_both_directions(sector, run):
    *_, wide, _, _, narrow, back, _, further_back = backwalk_gdb(
        run,
        *go_to(sector, "switching_call"),
        *("display/i $pc", "nexti", "nexti", "nexti", "nexti"),
        *("reverse-nexti 3", f"tbreak *{sector.symbols['plain']}", "reverse-continue"),
    )
    assert "mov    $0x12345678,%ebx" in wide
    assert "mov    $0x1234,%bx" in narrow
    assert "mov    $0x12345678,%ebx" in back
    assert "mov    $0x1234,%bx" in further_back


def test_nexti_passes_over_each_call_in_both_directions(sector, run):
    steps = ("when", "nexti", "print $pc", "reverse-nexti", "when", "seek start")
    groups = [(*go_to(sector, call), *steps) for call in CALLS]
    for call, (*_, before, _, pc, _, after, _) in zip(CALLS, answers_to(run, groups), strict=True):
        assert value_in(pc) == address_of(sector, CALLS[call]), call
        assert after == before, call


@pytest.mark.long
def test_finish_leaves_each_call_in_both_directions(sector, run):
    # `stepi` passes over an INT. With 32-bit registers, gdb unwinds flat 32-bit code by itself.
    left_out = ["own_int", "bios_int", *["wide_call", "returning_call"] * bool(run.kernel)]
    calls = [call for call in CALLS if call not in left_out]
    steps = ("when", "stepi", "reverse-finish", "when", "stepi", "finish", "print $pc")
    groups = [(*go_to(sector, call), *steps, "seek start") for call in calls]
    for call, (*_, before, _, _, after, _, _, pc, _) in zip(
        calls, answers_to(run, groups), strict=True
    ):
        assert after == before, call
        assert value_in(pc) == address_of(sector, CALLS[call]), call


def frames_in(backtrace):
    return [int(at, 16) for at in re.findall(r"(?m)^#[1-9]\d* .*?(0x[0-9a-f]+)", backtrace)]


def test_a_backtrace_has_the_open_calls_and_no_stale_return_address(sector, run):
    near, far, interrupt = answers_to(
        run,
        [
            (*go_to(sector, "second_call"), "stepi", "backtrace"),
            (*go_to(sector, "based_function"), "backtrace", "up 2", "print $cs"),
            (*go_to(sector, "handler"), "stepi", "backtrace", "finish", "finish", "print $pc"),
        ],
    )
    at = sector.symbols
    assert frames_in(near[-1]) == [at["after_second"], at["far_call"]]
    assert frames_in(far[2]) == [at["after_based"], at["own_int"]]
    assert value_in(far[-1]) == 0
    assert frames_in(interrupt[3]) == [at["after_handler_call"], at["own_int"] + 2]
    assert "Program stopped" not in "".join(interrupt)
    assert value_in(interrupt[-1]) == at["own_int"] + 2


@pytest.mark.long
def test_a_breakpoint_in_a_call_stops_nexti(sector, run):
    inner = sector.symbols["inner"]
    *_, forwards, _, _, _, _, backwards = backwalk_gdb(
        run,
        *(*go_to(sector, "near_call"), f"break *{inner}", "nexti"),
        *("disable", *go_to(sector, "far_call")),
        *("enable", "reverse-nexti"),
    )
    assert "Breakpoint 2, " in forwards
    assert "Breakpoint 2, " in backwards


def test_the_shell_passes_over_calls_and_lists_them(sector):
    at = sector.symbols
    lines = ["break based_function", "continue", "backtrace", "delete", "break far_call"]
    lines += ["reverse-continue", "delete", "next", "print $pc", "reverse-next", "print $pc"]
    said = backwalk(
        "shell", sector.path, sector.kernel, "--at", "start", typed="\n".join(lines)
    ).stdout
    assert frames_in(said) == [at["after_based"], at["own_int"]]
    assert re.findall(r"<(\w+)> = ", said) == ["own_int", "far_call"]


@pytest.mark.long
def test_lldb_passes_over_calls_and_lists_them(lldb, sector, run):
    at = sector.symbols
    answers = lldb(
        run,
        *(f"breakpoint set -o true -a {at['based_function']}", "continue", "bt"),
        *("finish", "reverse-finish", "ni", "reverse-nexti", "ni", "ni", "ni"),
        f"disassemble -A i386-unknown-unknown-code16 -s {at['plain']} -c 2",
    )
    assert frames_in(answers[2]) == [at["after_based"], at["own_int"]]
    stops = [int(re.search(r"\w{4}:\w{4} = (0x\w+)", one)[1], 16) for one in answers[3:-1]]
    names = "after_based far_call own_int far_call own_int".split()
    assert stops == [*(at[name] for name in names), at["own_int"] + 2, at["bios_int"]]
    assert re.search(r"mov\w* +\$0x1234, %bx", answers[-1])
