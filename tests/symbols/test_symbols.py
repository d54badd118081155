"""Symbols are where the recording has the kernel, and a wrong file gets a warning."""

import copy
import os
import re
import shutil
import subprocess

import pytest

import backwalk
from backwalk.symbols.unwinding import Unwinder
from builder import guests
from rig.command import backwalk as run_backwalk
from rig.command import output_of
from rig.debugger import backwalk_gdb, time_in
from rig.kernels import Run, compiled, recorded

pytestmark = pytest.mark.filterwarnings("error::backwalk.SymbolWarning")


def test_the_offset_is_the_one_that_the_kernel_prints(linux):
    printed = int(re.search(r"Kernel Offset: (0x\w+)", linux.console)[1], 16)
    with backwalk.open(linux.path, symbols=linux.kernel) as recording:
        symbols = recording.symbols
    assert symbols.offset == printed
    assert symbols.address_of("panic") == linux.symbols["panic"] + printed
    assert symbols.name_at(linux.symbols["panic"] + printed + 5) == "panic+0x5"
    assert symbols.address_of("current_task") == linux.symbols["current_task"] < 2**20


def test_without_kaslr_the_offset_is_0(linux_at_fixed_address):
    run = linux_at_fixed_address
    with backwalk.open(run.path, symbols=run.kernel) as recording:
        assert recording.symbols.offset == 0


def test_the_command_line_names_code_under_kaslr(linux):
    history = output_of("pte", linux.path, "200000000", "--symbols", linux.kernel)
    assert re.search(r"cpu +-A .* ptep_test_and_clear_young", history)


def test_the_symbol_file_is_taken_either_way_and_a_mark_is_a_time(calls, copy):
    with backwalk.open(copy) as recording:
        recording.bookmarks["here"] = recording.end
    by_hex = output_of("pte", copy, hex(calls.symbols["total"]), "--symbols", calls.kernel)
    assert output_of("pte", copy, "total", calls.kernel, "--to", "here") == by_hex != ""
    misplaced = run_backwalk("pte", copy, calls.kernel, "40000000")
    assert f"give it as --symbols {calls.kernel}" in misplaced.stderr


def test_a_kernel_that_patches_itself_matches_its_file(busy):
    with backwalk.open(busy.path, symbols=busy.kernel) as recording:
        assert recording.symbols.offset == 0


def test_another_kernels_file_gets_a_warning(calls, linux, tmp_path):
    other = compiled("calls", 5, tmp_path)
    for path, symbols in (
        (calls.path, other),
        (calls.path, linux.kernel),
        (linux.path, calls.kernel),
    ):
        with backwalk.open(path, symbols) as recording, pytest.warns(backwalk.SymbolWarning):
            assert recording.symbols.offset == 0
    done = run_backwalk("gdb", calls.path, other, "--", "-batch")
    assert done.returncode == 0
    assert f"backwalk: warning: {other} does not match the recorded kernel" in done.stderr


def test_another_build_of_linux_gets_a_warning(linux, tmp_path):
    notes = subprocess.check_output(["readelf", "-n", linux.kernel], text=True, errors="replace")
    with linux.kernel.open("rb") as original, (tmp_path / "vmlinux").open("wb") as rebuilt:
        # All but the image and the section headers stays a hole.
        image = original.read(32 << 20)
        build_id = image.index(bytes.fromhex(re.search(r"Build ID: (\w+)", notes)[1]))
        rebuilt.write(image[:build_id] + b"another kernel build" + image[build_id + 20 :])
        rebuilt.seek(original.seek(-1 << 20, 2))
        rebuilt.write(original.read())
    with (
        backwalk.open(linux.path, tmp_path / "vmlinux") as recording,
        pytest.warns(backwalk.SymbolWarning, match="build ID"),
    ):
        assert f"Kernel Offset: {recording.symbols.offset:#x} " in linux.console


def test_a_truncated_file_is_called_so(calls, tmp_path):
    whole = calls.kernel.read_bytes()
    for size in (20, 64, len(whole) // 2, len(whole) - 1):
        (tmp_path / "cut.elf").write_bytes(whole[:size])
        done = run_backwalk("shell", calls.path, tmp_path / "cut.elf")
        assert done.returncode == 2
        assert f"cut.elf is truncated: it has {size} bytes" in done.stderr


def split_off(run, folder):
    """The same run, with a stripped kernel whose debug information is in .debug beside it."""
    (folder / ".debug").mkdir()
    stripped, debug = folder / "kernel", folder / ".debug" / "kernel.debug"
    subprocess.run(["objcopy", "--only-keep-debug", run.kernel, debug], check=True)
    link = f"--add-gnu-debuglink={debug}"
    subprocess.run(["objcopy", "--strip-all", link, run.kernel, stripped], check=True)
    return Run(run.path, stripped, run.console), debug


def test_a_debug_link_is_followed(calls, tmp_path):
    split, debug = split_off(calls, tmp_path)
    with backwalk.open(split.path, symbols=split.kernel) as recording:
        assert recording.symbols.address_of("guest_main") == calls.symbols["guest_main"]
        with recording.replay() as machine:
            assert machine.program["guest_main"].address_ == calls.symbols["guest_main"]
    assert "calls.c:" in backwalk_gdb(split, "break guest_main", "continue")[1]
    debug.write_bytes(debug.read_bytes()[:-1])
    with (
        pytest.warns(backwalk.SymbolWarning, match="kernel.debug, which is truncated or of anoth"),
        backwalk.open(split.path, symbols=split.kernel) as recording,
    ):
        assert recording.symbols.find("guest_main") is None


def test_a_split_kernel_unwinds_by_the_eh_frame_of_its_stripped_file(tmp_path, monkeypatch):
    script = guests.LINKER_SCRIPT.read_text().replace(" *(.eh_frame)", "")
    (tmp_path / "kernel.ld").write_text(
        script.replace(".data :", ".eh_frame : { *(.eh_frame) } .data :")
    )
    monkeypatch.setattr(guests, "LINKER_SCRIPT", tmp_path / "kernel.ld")
    monkeypatch.setattr(guests, "_FLAGS", guests._FLAGS + " -fasynchronous-unwind-tables")
    run = recorded("calls", 4, tmp_path)
    split, _debug = split_off(run, tmp_path)
    with backwalk.open(run.path, symbols=split.kernel) as recording, recording.replay() as machine:
        machine.run_to("guest_main")
        pushed = int.from_bytes(machine.read(machine.regs.rsp, 8), "little")
        assert next(Unwinder(recording.symbols).return_addresses(machine), None) == pushed


@pytest.fixture
def awkward(calls, tmp_path, monkeypatch):
    """A run whose kernel and TMPDIR have all that a debugger's parser might trip over."""
    temporary = tmp_path / ("a b:c`d`" + "e" * 120)
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.chdir(temporary)
    kernel = shutil.copy(calls.kernel, temporary / "-k `1+1` \"'$x.elf")
    return Run(calls.path, f"./{kernel.name}", calls.console)


def test_gdb_takes_any_path(awkward):
    assert "calls.c:" in backwalk_gdb(awkward, "break guest_main", "continue")[1]


def test_lldb_takes_any_path_and_a_debug_link(lldb, awkward, calls, tmp_path):
    lldb = copy.copy(lldb)
    lldb.environment = lldb.environment | {"TMPDIR": os.environ["TMPDIR"]}
    for run in (awkward, split_off(calls, tmp_path)[0]):
        *_, frame, time = lldb(run, "b guest_main", "continue", "frame info", "when")
        assert "guest_main at calls.c:" in frame
        assert time_in(time) > 0
