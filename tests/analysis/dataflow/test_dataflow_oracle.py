"""Every hop of every byte, against a forward oracle on random programs."""

import pytest

import backwalk
from backwalk import HopKind
from rig.taint import ARENA, DATA, DATA_SIZE, VECTORS, Program, spelled


def value_at(machine, operand):
    """Read the operand in the replay, by the plain API."""
    machine.seek(operand.time)
    if operand.vaddr is not None:
        return int.from_bytes(machine.cpus[operand.cpu].read(operand.vaddr, operand.size), "little")
    return None


def check(program, folder):
    run = program.recorded(folder)
    labels = {address: name for name, address in run.symbols.items() if name.startswith("at_")}
    labels |= {run.symbols[name]: name for name in ("saving", "restoring")}
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        machine.run_to(run.symbols["finished"], backwards=True)
        now = machine.time
        data = machine.cpus[0].dataflow(ARENA + DATA, DATA_SIZE)
        questions = [(data, program.memory(DATA, DATA_SIZE))]
        for program.cpu in 0, 1:
            cpu = machine.cpus[program.cpu]
            for name in program.general:
                hops = cpu.dataflow(spelled(name, program.word)[1:])
                questions.append((hops, program.register(name, program.word)))
            for n in range(VECTORS):
                questions.append((cpu.dataflow(f"ymm{n}"), program.register(f"v{n}", 32)))
        assert machine.time == now
        for hops, places in questions:
            assert [hop.time for hop in hops] == sorted((hop.time for hop in hops), reverse=True)
            assert not [hop for hop in hops if hop.kind is HopKind.UNKNOWN]
            for offset, place in enumerate(places):
                trail = [labels.get(hop.location.address) for hop in hops if offset in hop.offsets]
                assert tuple(reversed(trail)) == program.trails[place], place
        for hop in data[:: len(data) // 20 + 1]:
            machine.seek(hop.time)
            assert (machine.cpu, machine.regs.rip) == (hop.cpu, hop.rip)
            for operand in filter(None, (hop.source, hop.target, *hop.inputs)):
                assert value_at(machine, operand) in (None, operand.value), hop


@pytest.mark.parametrize("bits", [64, 32, 16])
def test_each_byte_has_the_trail_that_the_oracle_gave_it(bits, tmp_path):
    check(Program(0, bits, 300), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1, 9))
@pytest.mark.parametrize("bits", [64, 32, 16])
def test_more_programs(bits, seed, tmp_path):
    check(Program(seed, bits, 400), tmp_path)
