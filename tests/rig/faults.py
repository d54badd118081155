"""The exceptions that tests/guests/faults.c takes."""

import backwalk as api


def check_faults(run):
    expected = [
        ("divides", 0, None, None),
        ("breaks", 3, None, None),
        ("is_undefined", 6, None, None),
        ("loads_selector", 13, 0x1230, None),
        ("reads", 14, 0, 0x40000008),
        ("writes", 14, 2, 0x40001010),
        ("is_stepped_to", 1, None, None),
        ("faults_twice", 0, None, None),
        ("faults_twice", 13, 2, None),
        ("faults_twice", 8, 0, None),
    ]
    with api.open(run.path) as recording, recording.replay() as machine:
        found = list(recording.events("exception"))
        assert [(e.rip, e.vector, e.error_code, e.cr2) for e in found] == [
            (run.symbols[label], *rest) for label, *rest in expected
        ]
        for event in found:
            machine.seek(event.time + 1)
            assert machine.regs.rip == run.symbols["handler"]
