"""Data flow in Debian's kernel and in programs, where the guests' sources say what to expect."""

import random
import subprocess

import pytest

import backwalk
from rig import debian_guests
from rig.crew import BAD_POINTER, line_of
from rig.kernels import SOURCES, recorded_linux, symbols_of


@pytest.fixture(scope="module")
def process(crew):
    with backwalk.open(crew.path, crew.kernel) as recording:
        found = recording.process("crew")
        with found.machine:
            yield found


def functions(hops):
    return [hop.function or "" for hop in hops]


def check_against_replay(machine, hops):
    for hop in hops:
        machine.seek(hop.time)
        assert (machine.cpu, machine.regs.rip) == (hop.cpu, hop.rip)
        for operand in filter(None, (hop.source, hop.target)):
            machine.seek(operand.time)
            if operand.paddr is not None:
                held = machine.read_phys(operand.paddr, operand.size)
                assert int.from_bytes(held, "little") == operand.value
            elif operand.register in dir(machine.regs) and not operand.offset:
                held = getattr(machine.cpus[operand.cpu].regs, operand.register)
                assert held % 256**operand.size == operand.value


def test_a_bad_pointer_is_followed_from_its_fault_through_a_pipe(crew, process):
    process.machine.seek(process.start)
    process.run(process.end)
    thread = process.thread(crew.reports["worker0"])
    assert thread.regs.rax == BAD_POINTER
    hops = thread.dataflow("rax")
    assert {hop.target.value for hop in hops if len(hop.offsets) == 8} == {BAD_POINTER}
    assert hops[-1].kind == "computed"
    assert (hops[-1].function, hops[-1].line) == ("spoil_pointer", line_of("bad = 0xbad0"))
    assert line_of("mine = *pointer") in [hop.line for hop in hops if hop.function == "work"]
    copies = [hop for hop in hops if "copy_user" in hop.function and hop.target.vaddr]
    # The pipe's page has another address in the kernel than both variables have in the program.
    assert [copies[0].target.vaddr >> 63, copies[-1].target.vaddr >> 63] == [0, 1]
    check_against_replay(process.machine, hops)


def test_a_vector_register_is_followed_through_context_switches(crew, process):
    process.machine.seek(process.start)
    process.run_to("all_asleep")
    asleep = process.thread(crew.reports["worker1"]).dataflow("xmm7", 2)
    while process.run_to("tally") and process.thread().regs.rdi != 1:
        pass
    awake = process.thread().dataflow("xmm7", 2)
    assert awake[-len(asleep) :] == asleep
    assert "fxrstor" in awake[0].instruction
    assert "fxsave" in asleep[0].instruction
    assert {hop.target.value for hop in awake} == {0x7701}
    assert (asleep[-1].function, asleep[-1].kind) == ("await_gate", "computed")
    check_against_replay(process.machine, awake)


def test_a_string_of_the_shell_is_followed_to_the_dma_of_the_initrd(linux_smp):
    with backwalk.open(linux_smp.path, linux_smp.kernel) as rec, rec.replay() as machine:
        machine.seek(rec.end)
        machine.run_to("write_sysrq_trigger", backwards=True)
        assert machine.read(machine.regs.rsi, 1) == b"c"
        hops = machine.dataflow(machine.regs.rsi, 1)
        assert hops[-1].kind == "dma"
        assert any("copy_user" in name for name in functions(hops))
        machine.seek(hops[-1].time + 1)
        assert machine.read_phys(hops[-1].target.paddr - 5, 16) == b"echo c >/proc/sy"


@pytest.mark.long
def test_disk_data_is_followed_from_one_cpu_to_the_other(tmp_path):
    linux, program, disk = debian_guests.kernel(), tmp_path / "piped", tmp_path / "disk"
    sources = SOURCES / "piped"
    subprocess.run(["cc", "-static", sources / "piped.c", "-o", program], check=True)
    disk.write_bytes(data := random.Random(0).randbytes(1 << 20))
    debian_guests.quick_image(linux, tmp_path / "bzImage")
    drivers = ["virtio_pci", "virtio_blk"]
    debian_guests.initrd(linux, tmp_path / "initrd.cpio", drivers, sources / "init.sh", [program])
    more = "-smp", "2", "-cpu", "max", "-drive", f"file={disk},format=raw,if=virtio"
    run = recorded_linux(tmp_path, tmp_path / "run.db", "quiet cryptomgr.notests", *more)
    symbols = symbols_of(program)
    with backwalk.open(run.path) as recording:
        process = recording.process(run.reports["pid"])
        with process.machine as machine:
            process.run_to(symbols["has_received"])
            hops = machine.dataflow(symbols["received"], 200)
            [origin] = [hop for hop in hops if not hop.source]
            assert origin.kind == "dma"
            assert origin.target.value.to_bytes(200, "little") == data[1 << 19 :][:200]
            assert "ymm" in hops[0].instruction
            assert [hops[0].cpu, hops[-2].cpu] == [1, 0]
            check_against_replay(machine, hops)
