"""The recordings that are kept of each format, and what they must go on saying.

`make kept-recording` runs this to write those of the current format, until that is released.
"""

import json
import lzma
import sys
import tempfile
from pathlib import Path

import backwalk as api
from backwalk.store import FORMAT_VERSION
from builder.kept_answers import answers_of

from .command import ROOT, backwalk
from .kernels import firmware_machine
from .kvm import record_line
from .lab import lab_output

FOLDER = ROOT / "tests" / "recordings"
_TWO_CPUS = ["-smp", "2", "-cpu", "max"]


def unpacked(accel, folder, version=FORMAT_VERSION):
    """A copy of a kept recording. That made under KVM has no times yet."""
    path = folder / f"{accel}.db"
    packed = FOLDER / f"format-{version}-{accel}.db.xz"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    return path


def record_firmware(folder, accel="tcg"):
    """Its command line, which the file stores, has no path of this host. "smp" has two CPUs."""
    source, cpus = ("firmware_smp.S", _TWO_CPUS) if accel == "smp" else ("firmware.S", [])
    machine = [getattr(word, "name", word) for word in (*firmware_machine(folder, source), *cpus)]
    if accel == "kvm":
        lab_output(record_line("new", machine, "--no-follow"), folder)
        return folder / "new.db"
    options = ["-o", "new.db", "--timeout", 60, "--checkpoint-steps", 20]
    done = backwalk("record", *options, "--", *machine, cwd=folder)
    assert done.returncode == 1, done.stderr
    return folder / "new.db"


def check_firmware_run(path):
    with api.open(path) as recording, recording.replay() as machine:
        assert recording.verify() == []
        assert recording.console() == b"tp"
        assert {e.kind for e in recording.events()} >= {"interrupt", "tsc", "cpuid", "mmu"}
        machine.seek(recording.when_set(0x5000, "dirty").time)
        assert machine.read(0x5000, 1) == b"\0"
        machine.step()
        assert machine.read(0x5000, 1) == b"\1"


def main():
    for accel in sys.argv[1:] or ("tcg", "smp", "kvm"):
        stem = FOLDER / f"format-{FORMAT_VERSION}-{accel}"
        with tempfile.TemporaryDirectory() as folder:
            path = record_firmware(Path(folder), accel)
            # Before an open adds the times, and a question the index.
            Path(f"{stem}.db.xz").write_bytes(lzma.compress(path.read_bytes()))
            Path(f"{stem}.json").write_text(json.dumps(answers_of(path), indent=2) + "\n")


if __name__ == "__main__":
    main()
