"""Holds a newly built package against the kept recordings, before anything else uses its engine."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from . import ROOT, BuildError

RECORDINGS = ROOT / "tests" / "recordings"


def check_package(package: Path, recordings: Path = RECORDINGS) -> None:
    """`package` is a folder named backwalk. This Python must have what it imports."""
    packed = sorted(recordings.glob("format-*.db.xz"))
    if not packed:
        raise BuildError(f"cannot check the engine, since {recordings} has no recordings")
    # pip's build isolation works through PYTHONPATH.
    path = [package.absolute().parent, ROOT / "replay", os.environ.get("PYTHONPATH")]
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [sys.executable, "-B", "-m", "builder.kept_answers", *packed],
            cwd=scratch,
            env=os.environ
            | {"PYTHONPATH": ":".join(map(str, filter(None, path))), "BACKWALK_CACHE": scratch},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode:
        raise BuildError(
            f"the kept recordings do not replay on this engine:\n{done.stderr.strip()}"
        )
