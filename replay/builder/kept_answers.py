"""What a kept recording must go on saying. As a program, it checks the packed ones that are named.

Unlike the rest of the builder, it needs a built package.
"""

import json
import lzma
import sys
import tempfile
from pathlib import Path
from typing import Any

import backwalk

# Each page that the firmware maps, and the directory's entry above them.
_ENTRIES = [(0x5000, 1), (0xF0000, 1), (0x5000, 2)]


def answers_of(path: Path) -> dict[str, Any]:
    with backwalk.open(path) as recording, recording.replay() as machine:
        digests = {}
        for time in range(recording.end + 1):
            machine.seek(time)
            digests[str(time)] = machine.digest().hex()
        history = {
            f"{vaddr:#x}, level {level}": [
                f"time {c.time}: {c.by} at {c.rip:#x} changes {c.entry:#x} "
                f"from {c.old:#x} to {c.new:#x}, with CR3 {c.cr3:#x}"
                for c in recording.pte_history(vaddr, level=level)
            ]
            for vaddr, level in _ENTRIES
        }
        return {"pte_history": history, "digests": digests}


def _fault(packed: Path) -> str | None:
    expected = json.loads(packed.with_name(packed.stem).with_suffix(".json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, packed.stem)).write_bytes(lzma.decompress(packed.read_bytes()))
        try:
            with backwalk.open(path) as recording:
                if failures := recording.verify():
                    return str(failures[0])
            answers = answers_of(path)
        except backwalk.Error as error:
            return str(error)
    for time, digest in expected["digests"].items():
        if answers["digests"].get(time) != digest:
            return f"the machine's state at time {time} is not the kept one"
    return None if answers == expected else "its answers are not the kept ones"


if __name__ == "__main__":
    faults = {packed.stem: _fault(packed) for packed in map(Path, sys.argv[1:])}
    sys.exit("\n".join(f"{name}: {fault}" for name, fault in faults.items() if fault) or None)
