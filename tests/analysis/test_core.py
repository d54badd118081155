"""Core files, as the real drgn, crash and gdb read them."""

import re
import resource
import subprocess

import drgn
import pytest
from drgn.helpers.linux import cpu_curr, for_each_task
from elftools.elf.elffile import ELFFile

import backwalk
from rig.command import PATIENCE, output_of
from rig.command import backwalk as command
from rig.debugger import backwalk_gdb
from rig.kernels import recorded, recorded_linux


def printed_by(*words, typed=""):
    done = subprocess.run(
        words, input=typed, capture_output=True, text=True, timeout=PATIENCE, check=True
    )
    return done.stdout


def in_drgn(core, vmlinux):
    program = drgn.Program()
    program.set_core_dump(core)
    program.main_module("kernel", create=True).try_file(vmlinux)
    return program


def tasks_in(program):
    return [(task.value_(), task.comm.string_()) for task in for_each_task(program)]


def check_linux_core(run, core):
    with backwalk.open(run.path, run.kernel) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        machine.run_to("sysrq_handle_crash", backwards=True)
        output_of("core", run.path, "--at", machine.time, "-o", core)  # with no symbols
        program, cpu = in_drgn(core, run.kernel), machine.cpu
        assert tasks_in(program) == tasks_in(machine.program)
        frames = [frame.name for frame in program.stack_trace(cpu_curr(program, cpu))]
        assert frames[0] == "sysrq_handle_crash"
        assert "write_sysrq_trigger" in frames
        for other in machine.cpus:
            if other.regs.pc >> 63:
                assert program.stack_trace(cpu_curr(program, other.number))[0].pc == other.regs.pc
        jiffies, count = program["jiffies_64"].value_(), len(machine.cpus)
        start = (
            f"-I {machine.regs.rip:x} -S {machine.regs.rsp:x} {cpu_curr(program, cpu).pid.value_()}"
        )
    typed = f"help -r\nbt {start}\nbt 2\nps\np jiffies_64\nlog\nquit\n"
    said = printed_by("crash", run.kernel, core, typed=typed)
    assert re.search(
        rf"CPUS: {count}\n.*RIP: {start.split()[1]}.*vfs_write.* kthreadd at ", said, re.S
    )
    assert re.search(rf"\[kthreadd\].*jiffies_64 = \$\d+ = {jiffies}\n.*Linux version", said, re.S)
    return program


@pytest.mark.long
def test_drgn_and_crash_open_linux_with_kaslr_and_two_cpus(linux_smp, tmp_path):
    check_linux_core(linux_smp, tmp_path / "vmcore")


@pytest.mark.long
def test_they_open_linux_with_five_levels_and_ram_above_4_gib(debian, tmp_path):
    run = recorded_linux(debian, tmp_path / "run.db", "pti=on", "-m", "5G", "-cpu", "max")
    program = check_linux_core(run, core := tmp_path / "vmcore")
    assert program["max_pfn"] > 1 << 20
    assert core.stat().st_blocks * 512 < 1 << 30


def test_drgn_opens_a_time_before_linux_has_its_vmcoreinfo(linux_smp, tmp_path):
    with backwalk.open(linux_smp.path, linux_smp.kernel) as rec, rec.replay() as machine:
        machine.run_to("rest_init")
        assert not machine.write_core(tmp_path / "early")
        program = in_drgn(tmp_path / "early", linux_smp.kernel)
        assert program["saved_command_line"].string_().startswith(b"console=ttyS0")
        assert program.stack_trace(program["init_task"].address_of_())[0].name == "rest_init"


@pytest.mark.parametrize("paging", [2, 4])
def test_gdb_opens_the_core_of_a_bare_guest(tmp_path, paging):
    run, core = recorded("mapped", paging, tmp_path), tmp_path / "the core"
    script = ["backtrace", "print greeting", "x/4wx 0x40002000", "print $sp"]
    _, _, written, again, *expected = backwalk_gdb(
        run, "break ready", "continue", f"core {core}", f"core {core}", *script
    )
    assert "no VMCOREINFO" in written
    assert "already exists" in again
    options = [word for line in script for word in ("-ex", line)]
    said = printed_by("gdb", "-nx", "-batch", run.kernel, "-c", core, *options)
    assert said.endswith("".join(expected).partition("[Inferior")[0])


def test_a_core_is_sparse_and_private_and_has_all_of_ram(tmp_path):
    run, core = recorded("mapped", 4, tmp_path, "-m", "4200"), tmp_path / "core"
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        machine.write_core(core)
        with core.open("rb") as file:
            loads = [one.header for one in ELFFile(file).iter_segments("PT_LOAD")]
            for load in loads:
                for at in (0, max(load.p_filesz - 65536, 0)):
                    file.seek(load.p_offset + at)
                    size = min(load.p_filesz, 65536)
                    assert file.read(size) == machine.read_phys(load.p_paddr + at, size)
    assert max(load.p_paddr + load.p_filesz for load in loads) == (4096 + 4200 - 3072) << 20
    assert core.stat().st_blocks * 512 < 64 << 20
    assert core.stat().st_mode & 0o777 == 0o600


def test_no_file_is_overwritten_unasked_or_left_half_written(calls, tmp_path):
    def on_small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    (core := tmp_path / "core").write_text("mine")
    for arguments, options, cause in (
        ([core], {}, "already exists"),
        ([calls.path, "--force"], {}, "it is the recording"),
        ([tmp_path, "--force"], {}, "not a regular file"),
        ([tmp_path / "no" / "core"], {}, "No such file"),
        ([core, "--force"], {"preexec_fn": on_small_disk}, "File too large"),
    ):
        done = command("core", calls.path, "-o", *arguments, **options)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
        assert ([*tmp_path.iterdir()], core.read_text()) == ([core], "mine")
    output_of("core", calls.path, "--at", "start", "-o", core, "--force")
    assert core.read_bytes()[:4] == b"\x7fELF"
