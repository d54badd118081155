"""EFI programs under Debian's OVMF. Each is wiped when it ends, and some are loaded twice."""

import re
import shutil
import subprocess

import pytest

import backwalk
from backwalk.errors import ArgumentError, SymbolWarning
from backwalk.symbols.efi.image import image_of
from rig import uefi
from rig.command import backwalk as run_backwalk
from rig.command import output_of
from rig.debugger import backwalk_gdb, value_in
from rig.kernels import Run

CALLERS = ["enter", "settle", "efi_main"]
TOOLCHAINS = {
    "clang.efi": (uefi.by_clang, []),
    "clang-O2.efi": (uefi.by_clang, ["-O2"]),
    "mingw.efi": (uefi.by_mingw, ["-g"]),
    "coff-only.efi": (uefi.by_mingw, ["-O2"]),
}


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uefi")
    uefi.by_gnu_efi(folder / "gnu.efi", "sums.c", "-DSEED=1")
    uefi.by_binutils(folder / "ld.efi", "sums.c", "-DSEED=2")
    uefi.prepare_disk(folder, ["ld.efi", "gnu.efi", "ld.efi"])
    return uefi.booted(folder, uefi.ovmf_machine(folder))


@pytest.fixture(scope="module")
def windows_compilers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compilers")
    for name, (build, flags) in TOOLCHAINS.items():
        build(folder / name, "sums.c", "-DSEED=3", *flags)
    uefi.prepare_disk(folder, list(TOOLCHAINS))
    return uefi.booted(folder, [*uefi.ovmf_machine(folder, "fat:"), "-snapshot", "-M", "q35"])


def run_of(boot, name):
    return Run(boot.path, boot.folder / name, boot.console)


def functions_in(backtrace):
    return re.findall(r"#\d+:? +(?:0x\w+ (?:in |\S+`))?(\w+)", backtrace)[:3]


def test_the_guest_writes_to_its_folder_and_its_variable_store(boot):
    assert (boot.folder / "disk/boots.txt").read_text() == "1"
    store = (boot.folder / "vars.fd").read_bytes()
    at = store.index("Boots\0".encode("utf-16-le") + b"\1")
    with backwalk.open(boot.path) as recording, recording.replay() as machine:
        assert machine.peek(0xFFC00000 + at, 10, physical=True) == b"\xff" * 10
        machine.seek(recording.end)
        assert machine.peek(0xFFC00000, len(store), physical=True) == store


@pytest.mark.long
def test_a_variable_lasts_to_the_next_boot_and_both_boots_verify(boot, tmp_path):
    shutil.copytree(boot.folder / "disk", tmp_path / "disk")
    shutil.copy(boot.folder / "vars.fd", tmp_path)
    second = uefi.booted(tmp_path, [*uefi.ovmf_machine(tmp_path), "-smp", "2"])
    assert "boots=2" in second.console
    assert all(output_of("verify", one.path).startswith("ok") for one in (boot, second))


def test_gdb_follows_a_pe_file_from_one_load_to_the_next(boot):
    first, second = boot.loads("ld.efi")
    assert first.base != second.base
    answers = backwalk_gdb(
        run_of(boot, "ld.efi"),
        *("break enter if amount == 3", "reverse-continue", "print &ledger", "backtrace"),
        *("reverse-continue", "print &ledger", "last ledger.total", "print ledger.total"),
        at="end",
    )
    assert [value_in(answers[n]) for n in (2, 5)] == [second.ledger, first.ledger]
    assert functions_in(answers[3]) == CALLERS
    assert "the write" in answers[6]
    assert value_in(answers[7]) == 2 + 10


def check_every_instruction(machine):
    """The stack is right at each instruction of a call, with its prologue and its epilogue."""
    machine.run_to("settle")
    stacks = []
    while (names := [place.function for place in machine.backtrace()])[0] != "efi_main":
        stacks.append(names[: names.index("efi_main") + 1])
        machine.stride()
    assert {tuple(one) for one in stacks} == {tuple(CALLERS), tuple(CALLERS[1:])}


def check_in_python(boot, name, symbols):
    loads = boot.loads(name)
    with backwalk.open(boot.path, symbols=symbols) as recording, recording.replay() as machine:
        assert recording.symbols.address_of("enter") == loads[0].enter
        for load in loads:
            check_every_instruction(machine)
            assert machine.symbol("ledger").address == load.ledger
            assert machine.name_at(machine.last_write(load.ledger + 8, 8).rip).startswith("enter+")
        calls = [(*list(one.args.values())[:2], one.result) for one in recording.calls("enter")]
        assert calls == [(1, 10, 1), (2, 10, 2), (3, 10, 3)] * len(loads)


@pytest.mark.parametrize(
    "name",
    ["gnu.efi", *(pytest.param(one, marks=pytest.mark.long) for one in ("gnu.so", "ld.efi"))],
)
def test_python_places_the_symbols(boot, name):
    check_in_python(boot, name.replace(".so", ".efi"), boot.folder / name)


@pytest.mark.long
@pytest.mark.parametrize("name", ["gnu.efi", "gnu.so"])
def test_either_file_of_gnu_efi_serves_alone(boot, tmp_path, name):
    check_in_python(boot, "gnu.efi", shutil.copy(boot.folder / name, tmp_path))


@pytest.mark.long
@pytest.mark.parametrize("name", TOOLCHAINS)
def test_programs_of_clang_and_mingw(windows_compilers, name):
    check_in_python(windows_compilers, name, windows_compilers.folder / name)
    _, _, backtrace, _, back = backwalk_gdb(
        run_of(windows_compilers, name), "break enter", "continue", "backtrace", "delete", "finish"
    )
    assert functions_in(backtrace) == CALLERS
    assert "settle" in back


@pytest.mark.long
@pytest.mark.parametrize("name", ["ld.efi", "gnu.efi", "clang.efi"])
def test_lldb_places_the_symbols(lldb, request, name):
    boot = request.getfixturevalue("windows_compilers" if name in TOOLCHAINS else "boot")
    _, _, backtrace, address, write = lldb(
        run_of(boot, name),
        *("b enter", "reverse-continue", "bt", "p &ledger", "last ledger.total"),
        at="end",
    )
    assert functions_in(backtrace) == CALLERS
    assert int(re.search(r"0x\w+", address)[0], 16) == boot.loads(name)[-1].ledger
    assert "the write" in write


@pytest.mark.long
def test_the_shell_has_the_other_programs_of_a_folder_too(boot):
    lines = [
        "break enter",
        "continue",
        "backtrace",
        "continue",
        "continue",
        "continue",
        "backtrace",
    ]
    files = [boot.path, boot.folder / "launcher.efi", "--modules", boot.folder]
    said = run_backwalk("shell", *files, "--at", "start", typed="\n".join(lines)).stdout
    assert re.findall(r"#0 +enter in (\S+)", said) == ["ld.efi", "gnu.efi"]


@pytest.mark.long
def test_a_program_that_was_loaded_before_a_trimmed_recording(boot, tmp_path):
    with backwalk.open(boot.path, symbols=boot.folder / "gnu.efi") as recording:
        start = next(iter(recording.calls("enter"))).time
    output_of("trim", boot.path, "--from", start, "-o", tmp_path / "end.db")
    with backwalk.open(tmp_path / "end.db", symbols=boot.folder / "gnu.efi") as recording:
        assert recording.symbols.address_of("enter") == boot.loads("gnu.efi")[0].enter


@pytest.mark.long
def test_a_call_by_the_wrong_abi_is_refused(boot):
    session = ("break settle", "continue", "print enter(2, 3)")
    assert "Microsoft's ABI" in backwalk_gdb(run_of(boot, "ld.efi"), *session)[-1]
    assert value_in(backwalk_gdb(run_of(boot, "gnu.efi"), *session)[-1]) == 1


@pytest.mark.long
def test_lldb_is_refused_a_call_by_the_wrong_abi_too(lldb, boot):
    session = ("breakpoint set -n settle", "continue", "expression enter(2, 3)")
    assert "Microsoft's ABI" in lldb(run_of(boot, "ld.efi"), *session)[-1]
    assert "= 1" in lldb(run_of(boot, "gnu.efi"), *session)[-1]


@pytest.mark.long
def test_another_build_gets_a_warning(boot, tmp_path):
    uefi.by_binutils(tmp_path / "ld.efi", "sums.c", "-DSEED=2", "-O1")
    with (
        backwalk.open(boot.path, symbols=tmp_path / "ld.efi") as recording,
        pytest.warns(SymbolWarning, match="never starts"),
    ):
        assert recording.symbols.offset == 0


def test_an_elf_file_of_another_build_is_not_used(tmp_path):
    uefi.by_gnu_efi(tmp_path / "one.efi", "sums.c", "-DSEED=1")
    uefi.by_gnu_efi(tmp_path / "other.efi", "sums.c", "-DSEED=1", "-O1")
    (tmp_path / "one.so").rename(tmp_path / "one.debug")
    assert image_of(tmp_path / "one.efi").elf_path == tmp_path / "one.debug"
    (tmp_path / "other.so").rename(tmp_path / "one.debug")
    with pytest.warns(SymbolWarning, match="another build"):
        assert image_of(tmp_path / "one.efi").elf_path != tmp_path / "one.debug"


@pytest.mark.usefixtures("cache")
def test_a_pe_file_without_symbols_or_cut_short_is_refused(tmp_path):
    uefi.by_binutils(whole := tmp_path / "whole.efi", "sums.c", "-DSEED=1")
    subprocess.run(["strip", whole, "-o", tmp_path / "stripped.efi"], check=True)
    with pytest.raises(ArgumentError, match="has no symbols"):
        backwalk.open("none.db", symbols=tmp_path / "stripped.efi")
    for size in range(2, whole.stat().st_size, 211):
        (tmp_path / "cut.efi").write_bytes(whole.read_bytes()[:size])
        with pytest.raises(ArgumentError, match="truncated"):
            backwalk.open("none.db", symbols=tmp_path / "cut.efi")
