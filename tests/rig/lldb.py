"""Drives Debian's LLDB. Two versions cannot be installed together, so each is only unpacked."""

import os
import platform
import subprocess
import tempfile

from backwalk.lab import cache, tools
from backwalk.lab.debian import Archive

from .command import BACKWALK, PATIENCE

# Debian 13 lacks version 14.
OLD_LLDB = 14 if platform.freedesktop_os_release().get("VERSION_ID") == "12" else 18
_MARK = "# next"
_SETTINGS = (
    "stop-line-count-before 0",
    "stop-line-count-after 1",
)


class Lldb:
    def __init__(self, version):
        def unpack(target):
            library = f"liblldb-{version}"
            packages = [f"lldb-{version}", library, f"python3-lldb-{version}", "python3-six"]
            with cache.scratch() as scratch:
                Archive(scratch, print).unpack(packages, target, runnable=[library])
            # By itself, since the package's `lldb` beside it is a broken link in version 14.
            (target / "six").mkdir()
            (target / "usr/lib/python3/dist-packages/six.py").rename(target / "six/six.py")

        root = cache.entry("debuggers", f"lldb-{version}", unpack)
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": tools.environment(root)["LD_LIBRARY_PATH"],
            "PYTHONPATH": str(root / "six"),
            "BACKWALK_LLDB": str(root / f"usr/bin/lldb-{version}"),
        }

    def command(self, run, at, options=()):
        settings = [word for line in _SETTINGS for word in ("-O", f"settings set {line}")]
        files = [run.kernel] if run.kernel else []
        times = ["--at", at] if at else []
        return [BACKWALK, "lldb", run.path, *files, *times, *options, "--", "-x", *settings]

    def __call__(self, run, *commands, at="start", options=()):
        """Run the commands in batch mode, and return what each printed."""
        with tempfile.NamedTemporaryFile("w") as script:
            script.writelines(f"{_MARK}\n{line}\n" for line in commands)
            script.flush()
            source = f"command source --stop-on-error false --stop-on-continue false {script.name}"
            done = subprocess.run(
                [*map(str, self.command(run, at, options)), "--batch", "-o", source],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=self.environment,
                text=True,
                timeout=PATIENCE,
                check=False,
            )
        # Each answer follows the echo of its command.
        answers = [text.partition("\n")[2] for text in done.stdout.split(f"(lldb) {_MARK}\n")[1:]]
        assert len(answers) == len(commands), done.stdout
        return answers
