"""A command imports only what it needs, and the package still offers all that it did."""

import subprocess
import sys

import backwalk


def test_verify_imports_nothing_of_symbols_or_debuggers():
    script = "import sys, backwalk.cli.verify; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "backwalk.analysis.verify" in modules
    assert not modules & {"elftools", "capstone", "backwalk.recording", "backwalk.debugger"}


def test_the_public_names_can_be_listed_and_imported():
    script = "from backwalk import *; print(Recording.__name__, open.__doc__)"
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.startswith("Recording Open a recording.")
    assert {"open", "Machine", "TimeError"} < set(dir(backwalk))
    assert not hasattr(backwalk, "Nothing")
