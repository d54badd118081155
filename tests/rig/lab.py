"""Runs shell scripts on a KVM host: the lab's, or with BACKWALK_TEST_ON_HARDWARE=1 this one."""

import os
import subprocess

from rig.command import BACKWALK

ON_HARDWARE = os.environ.get("BACKWALK_TEST_ON_HARDWARE") == "1"
LOAD_MODULE = "modprobe backwalk" if ON_HARDWARE else "insmod /lab/backwalk.ko"

# As in the lab, the script runs as root, and what it leaves in the folder is the user's.
AS_ROOT = """
PATH=$1:$PATH timeout -k 5 "$2" sh -ec "$3"
status=$?
chown -hR "$4" .
exit $status
"""


def run(command, folder):
    return subprocess.run(
        [*map(str, command)],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def in_emulated_lab(script, folder, *options, cpu="amd", timeout=600):
    """Like `in_lab`, but never on this host. It is for scripts that change or crash their host."""
    lab = ["lab", "--cpu", cpu, "--share", folder, "--timeout", timeout, *options]
    return run([BACKWALK, *lab, "--", "sh", "-ec", script], folder)


def in_lab(script, folder, *options, cpu="amd", timeout=600):
    """Run `sh -e` in `folder`, which is shared. The result has stdout, stderr and returncode.

    Each call boots a host: about 5 s for amd and 20 s for intel, so do much in one script.
    On hardware, this host stands in for every CPU and kernel. Any other option needs the lab.
    """
    if not ON_HARDWARE or options not in ((), ("--kernel", "6.1"), ("--kernel", "6.12")):
        return in_emulated_lab(script, folder, *options, cpu=cpu, timeout=timeout)
    sudo = ["sudo"] if os.getuid() else []
    owner = f"{os.getuid()}:{os.getgid()}"
    return run([*sudo, "sh", "-c", AS_ROOT, "sh", BACKWALK.parent, timeout, script, owner], folder)


def output_on_success(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def lab_output(script, folder, *options, **settings):
    """The standard output of a script that must succeed."""
    return output_on_success(in_lab(script, folder, *options, **settings))
