"""Symbols are where the recording has the kernel, and a wrong file gets a warning."""

import re
import subprocess

import pytest

import backwalk
from rig.command import backwalk as run_backwalk
from rig.command import output_of
from rig.kernels import compiled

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
