"""A real Dask scheduler and its workers, each a process on loopback."""

import json
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .command import BACKWALK, children_of, running, wait_until

DASK = BACKWALK.with_name("dask")
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack, self.workers = folder, stack, []
        details = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", 0, "--scheduler-file", details)
        wait_until(lambda: details.exists() and details.read_text().endswith("}"))
        self.address = json.loads(details.read_text())["address"]

    def _start(self, *arguments):
        with (self.folder / "log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = running(DASK, *arguments, *LOOPBACK, **streams, cwd=self.folder)
            return self._stack.enter_context(process)

    def _joined(self):
        return (self.folder / "log").read_text().count("Registered to:")

    def add_workers(self, count):
        """With no nanny, so that a killed one stays dead."""
        options = "--no-nanny", "--nthreads", 1, "--local-directory", self.folder / "scratch"
        expected = self._joined() + count
        self.workers += [self._start("worker", self.address, *options) for _ in range(count)]
        wait_until(lambda: self._joined() >= expected)


def file_replayed_by(worker):
    """The one that its engine has open now, if it has one."""
    with suppress(OSError):
        for engine in children_of(worker.pid, "backwalk"):
            arguments = Path(f"/proc/{engine}/cmdline").read_text().split("\0")
            if arguments[1:2] == ["play"]:
                return Path(arguments[2])
    return None


@contextmanager
def cluster_in(folder, workers):
    with ExitStack() as stack:
        cluster = Cluster(folder, stack)
        cluster.add_workers(workers)
        yield cluster
