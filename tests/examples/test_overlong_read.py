"""From a threaded PIE program's segfault into the kernel's copy_to_user, and back."""

from functools import partial

import pytest

from rig.debugger import backwalk_gdb
from rig.kernels import Run
from rig.lldb import OLD_LLDB, Lldb
from rig.walkthrough import follow, follow_in_debugger


@pytest.fixture(scope="module")
def run(debian, tmp_path_factory):
    folder = tmp_path_factory.mktemp("greeter")
    _built, console = follow("overlong-read", folder)
    return Run(folder / "greeter.db", debian / "vmlinux", console)


@pytest.mark.parametrize(
    "version", ["gdb", *(pytest.param(one, marks=pytest.mark.long) for one in (19, OLD_LLDB))]
)
def test_the_segfault_leads_to_the_read(run, version):
    prompt, debugger = ("(gdb)", backwalk_gdb) if version == "gdb" else ("(lldb)", Lldb(version))
    in_process = partial(debugger, run, at=None, options=["--pid", "greeter"])
    follow_in_debugger("overlong-read", prompt, in_process)
