"""What dataflow takes each form of instruction to do, against what the engine's CPU does."""

import pytest

import backwalk
from backwalk.analysis.dataflow.cells import FOLLOWED, MEMORY, X87
from backwalk.analysis.dataflow.effects import of_instruction
from backwalk.analysis.dataflow.writers import Writers
from rig.differential.cases import CASES, LAYOUT
from rig.differential.comparison import recorded_cases, seeded_cases, write_cases
from rig.differential.forms import forms_of_host


def mistakes_about(step, writers):
    known = {}
    for effect in of_instruction(step):
        known |= dict(zip(effect.targets, effect.sources, strict=True))
    for target, source in known.items():
        if source and step.old_byte(source) != step.new_byte(target):
            yield f"{target[0] or 'memory'} is no copy"
    for name in FOLLOWED - {"rip", "rflags"}:
        change = getattr(step.before, name) ^ getattr(step.after, name)
        # On some CPUs, MMX sets the exponent of its register.
        change %= 2**64 if name in X87 and "mm" in step.text else 2**256
        changed = [(name, n) for n in range(32) if change >> 8 * n & 0xFF]
        if not known.keys() >= set(changed):
            yield f"{name} changes"
        if changed and writers.candidate(changed, 0, step.end) != step.time:
            yield f"the engine misses the write to {name}"
    for at, (access, n) in step.written.items():
        if access.old[n] != access.new[n] and (MEMORY, at) not in known:
            yield "memory changes"


@pytest.mark.long
@pytest.mark.parametrize("imitates_host", [False, True])
def test_every_write_is_known_and_every_copy_is_one(imitates_host, tmp_path, monkeypatch):
    if imitates_host:
        monkeypatch.setenv("BACKWALK_IMITATE_HOST", "1")
    cases = seeded_cases(forms_of_host(tmp_path), 0, 1, is_portable=True)
    path = recorded_cases(write_cases(cases, tmp_path))
    found = {}
    with backwalk.open(path) as recording, recording.replay() as machine:
        fetches = recording.trace(access="x", ranges=[(CASES, LAYOUT.size * len(cases))])
        times = sorted({time for batch in fetches for time in batch["time"].to_pylist()})
        writers = Writers(machine._cursor)
        for step in map(writers.step, times):
            if step.completed and not step.report.delivered:
                for mistake in mistakes_about(step, writers):
                    found.setdefault((step.instruction.name, mistake[:3]), (step.text, mistake))
    assert len(times) > len(cases) > 1000
    assert not found, "\n".join(map(str, found.values()))
