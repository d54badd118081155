"""Modules load themselves as time moves. The addresses that they print are the oracle."""

import lzma
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

import backwalk
from rig.command import backwalk as command
from rig.debugger import NO_MORE, backwalk_gdb, value_in
from rig.kernels import SOURCES
from rig.tenants import DEBIAN_MODULE

ALPHA = SOURCES / "tenants" / "alpha.c"


def line_of(text):
    return next(n for n, line in enumerate(ALPHA.read_text().splitlines(), 1) if text in line)


def calls_in_order(tenants):
    """Of alpha_init and alpha_add. The first load ends with a second call of alpha_add."""
    inits, adds = tenants.printed("alpha_init"), tenants.printed("alpha_add")
    assert adds[0] == adds[1] != adds[2]
    names = "alpha_init alpha_add alpha_add alpha_init alpha_add".split()
    return list(zip(names, [inits[0], *adds[:2], inits[1], adds[2]], strict=True))


@pytest.fixture(scope="module")
def recording(tenants):
    with backwalk.open(tenants.path, tenants.kernel) as opened:
        yield opened


@pytest.fixture(scope="module")
def taken(tenants, recording):
    """When and where beta runs code in the page that had alpha's."""
    with recording.replay() as machine:
        first = machine.definitions("alpha_poke")[0].symbol
        machine.seek(recording.end)
        machine.run_to("beta_grow", backwards=True)
        assert machine.regs.pc // 4096 == first.address // 4096
        return machine.time, machine.regs.pc


def test_each_load_has_its_addresses_and_lines(tenants, recording, taken):
    with recording.replay() as machine:
        inits, adds = machine.definitions("alpha_init"), machine.definitions("alpha_add")
        assert [one.symbol.address for one in inits] == tenants.printed("alpha_init")
        assert [one.symbol.address for one in adds] == tenants.printed("alpha_add")[1:]
        for init, add in zip(inits, adds, strict=True):
            assert init.times.start == add.times.start
            assert init.times.stop < add.times.stop
            machine.seek(init.times.stop - 1)
            place = machine.locate(init.symbol.address)
            assert place.line == ("alpha_init", str(ALPHA), line_of("alpha_init(void)") + 1)
            machine.step()
            assert machine.locate(init.symbol.address).file is None
            assert machine.locate(add.symbol.address).line.function == "alpha_add"
            assert machine.symbol("alpha_visits").address in tenants.printed("own")
        time, address = taken
        assert recording.code_place(address, time).endswith("<beta_grow>")
        assert "<alpha_" in recording.code_place(address, adds[0].times.start)
        names = [file.name for file in machine.files()]
        assert names[:3] == [tenants.kernel.name, "beta", "alpha"]


def test_gdb_hits_breakpoints_in_each_load_both_ways(tenants, taken):
    calls = calls_in_order(tenants)
    stops = [word for _ in calls for word in ("continue", "print $pc")]
    back = [word for _ in calls for word in ("reverse-continue", "print $pc")]
    answers = backwalk_gdb(
        tenants,
        *("break alpha_init", "break alpha_add", *stops, "continue", *back, "reverse-continue"),
        *("delete", "seek end", "print &alpha_ledger", "print alpha_ledger"),
        *("print &alpha_visits", "last alpha_ledger.loads", f"seek {taken[0]}"),
        *("print beta_count", "print alpha_ledger", "delete", "seek start", "break alpha_poke"),
        *("continue", "print $pc", "delete", "seek start", "break alpha_add if amount < 0"),
        *("continue", "delete", "seek start", "tbreak do_init_module", "continue", "finish"),
        *("info line alpha_add", "seek end", "dataflow alpha_visits", "last alpha_visits"),
        "last runqueues.nr_switches",
    )
    forwards, backwards, rest = answers[2:12], answers[13:23], answers[25:]
    for found, expected in ((forwards, calls), (backwards, calls[::-1])):
        for stop, pc, (name, address) in zip(found[::2], found[1::2], expected, strict=True):
            assert re.search(rf"Breakpoint \d, {name} \(.*\) at .*alpha.c", stop)
            assert 0 <= int(re.search(r"0x\w+", pc)[0], 16) - address < 16
    assert NO_MORE in answers[12]
    assert NO_MORE in answers[23]
    assert value_in(rest[1]) == tenants.printed("ledger")[-1]
    assert "{loads = 1, total = 42}" in rest[2]
    assert value_in(rest[3]) == tenants.printed("visits")[-1]
    assert re.search(rf"alpha_init \(\) at .*alpha.c:{line_of('loads++')}\n", rest[4])
    assert "beta_grow (factor=" in rest[5]
    assert value_in(rest[6]) == 7
    assert 'No symbol "alpha_ledger"' in rest[7]
    # beta has run its own code where the first alpha_poke was.
    assert re.search(r"Breakpoint \d, alpha_poke \(text=.*\"1\"", rest[11])
    assert "alpha_add (amount=-2)" in rest[16].replace("amount@entry=", "")
    assert "Value returned is" in rest[21]
    assert "alpha.c" in rest[22]
    for answer in rest[24:26]:
        assert f"{tenants.printed('own')[-1]:#x}" in answer
        assert f"alpha.c:{line_of('this_cpu_inc')}" in answer
    assert "__schedule" in rest[26]


def test_lldb_hits_breakpoints_in_each_load_both_ways(lldb, tenants, taken):
    calls = calls_in_order(tenants)
    answers = lldb(
        tenants,
        *("b alpha_init", "b alpha_add", *["continue"] * 6, *["reverse-continue"] * 6),
        *("breakpoint delete -f", "seek end", "target variable alpha_ledger"),
        *("last alpha_ledger.loads", f"seek {taken[0]}", "target variable beta_count"),
        *(
            "target variable alpha_ledger",
            "seek start",
            "breakpoint set -n alpha_poke -K false",
            "continue",
            *("last alpha_visits", "last runqueues.nr_switches"),
        ),
    )
    for found, expected in ((answers[2:7], calls), (answers[8:13], calls[::-1])):
        for stop, (name, address) in zip(found, expected, strict=True):
            pc = re.search(rf"frame #0: (\w+) alpha.ko`{name}\b.* at alpha.c", stop)[1]
            assert 0 <= int(pc, 16) - address < 16
    assert "the end of the recording" in answers[7]
    assert "the start of the recording" in answers[13]
    ledger, last, beta, count, gone, _, _, poked, visits, switches = answers[16:]
    assert "(loads = 1, total = 42)" in ledger
    assert f"alpha.ko`alpha_init at alpha.c:{line_of('loads++')}" in last
    assert "beta.ko`beta_grow(factor=3)" in beta
    assert "beta_count = 7" in count
    assert "error" in gone
    assert f"the 8 bytes at {tenants.printed('own')[-1]:#x}: 0x0 -> 0x1" in visits
    assert "__schedule" in switches
    assert re.search(r"alpha.ko`alpha_poke\(text=\"1\"", poked)


def test_files_are_found_by_build_id_in_the_named_folders(tenants, tmp_path):
    built, deep = tenants.kernel.parent, tmp_path / "modules" / "kernel" / "drivers"
    deep.mkdir(parents=True)
    (alone := tmp_path / "alone").mkdir()
    (alone / "vmlinux").symlink_to(tenants.kernel.resolve())
    # As Debian ships them: a stripped module, and its debug information alone.
    split = ["objcopy", "--only-keep-debug", "--compress-debug-sections"]
    subprocess.run([*split, built / "alpha.ko", tmp_path / "debug"], check=True)
    (deep / "alpha.ko.xz").write_bytes(lzma.compress((tmp_path / "debug").read_bytes()))
    subprocess.run(["objcopy", "-g", built / "alpha.ko", deep.parent / "alpha.ko"], check=True)
    shutil.copy(built / "beta.ko", deep / "renamed.ko")
    shutil.copy(built / "alpha.ko", deep / "beta.ko").write_bytes(b"\x7fELF and no more")
    typed = "break alpha_add\ncontinue\nbacktrace\nbreak beta_grow\ndelete 1\ncontinue\nbt\n"
    typed += "delete\nwatch alpha_visits\ncontinue\nseek end\nprint alpha_visits\n"
    typed += "print alpha_ledger.total\nseek undo\ndelete\nbreak alpha_poke\ncontinue\n"
    typed += "call int_pow(alpha_ledger.total, alpha_visits)\n"
    options = ["--modules", tmp_path / "modules"]
    shown = command("shell", tenants.path, alone / "vmlinux", *options, typed=typed).stdout
    assert re.search(
        r"#0 +alpha_add in alpha at .*alpha.c:\d+.*\n#1 +alpha_init in alpha at", shown
    )
    assert re.search(r"#0 +beta_grow in beta at .*beta.c:\d+", shown)
    own, ledger = (tenants.printed(name)[-1] for name in ("own", "ledger"))
    assert re.search(r"watchpoint 3: .*\ntime .*<alpha_add\+", shown)
    assert f"0x1 = 1, in 8 bytes at {own:#x}\n0x2a = 42, in 8 bytes at {ledger + 8:#x}" in shown
    assert shown.endswith("(u64)42\n")

    # Without its file, a module still has its names and its callers.
    shutil.copy(built / "beta.ko", alone / "alpha.ko")
    with backwalk.open(tenants.path, alone / "vmlinux") as recording, recording.replay() as machine:
        machine.run_to("alpha_add")
        with pytest.warns(backwalk.SymbolWarning, match="another build of the module alpha"):
            stack = machine.backtrace()
        assert [place.function for place in stack[:3]] == [
            "alpha_add",
            "alpha_init",
            "do_one_initcall",
        ]
        assert stack[0].lines == ()
    with pytest.raises(backwalk.ArgumentError, match="is not a folder"):
        backwalk.open(tenants.path, tenants.kernel, modules=tmp_path / "debug")


@pytest.mark.long
def test_modules_from_before_a_recording_are_known(tenants, recording, tmp_path):
    loaded = recording.console_times()[recording.console().index(b"both are loaded")]
    with recording.replay() as machine:
        machine.seek(recording.end)
        machine.run_to("alpha_poke", backwards=True)
        start = next(time for time in (*recording.checkpoints, recording.end) if time > loaded)
        expected = machine.locate(tenants.printed("alpha_add")[-1] + 9).lines
    cut = replace(tenants, path=tmp_path / "cut.db")
    trimmed = command("trim", tenants.path, "-o", cut.path, "--from", min(start, recording.end - 1))
    assert trimmed.returncode == 0, trimmed.stderr
    with backwalk.open(cut.path, cut.kernel) as later, later.replay() as machine:
        assert later.start > loaded
        [add] = machine.definitions("alpha_add")
        assert (add.symbol.address, add.times.start) == (
            tenants.printed("alpha_add")[-1],
            later.start,
        )
        assert machine.locate(add.symbol.address + 9).lines == expected != ()
        assert add.file.symbols.address_of("alpha_ledger") == tenants.printed("ledger")[-1]
        assert machine.definitions("alpha_init") == []


@pytest.mark.long
@pytest.mark.parametrize("tenants", ["6.12"], indirect=True)
def test_debians_own_debug_files_are_found_beside_its_vmlinux(tenants):
    _, stop, listed = backwalk_gdb(
        tenants, f"break {DEBIAN_MODULE}_init_module", "continue", "print numdummies"
    )
    assert re.search(r"Breakpoint 1, dummy_init_module \(\) at drivers/net/dummy.c:\d+", stop)
    assert value_in(listed) == 1
