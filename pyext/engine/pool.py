"""Runs jobs on intervals in parallel. An interval replays by itself, so any engine can take it."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

from ..errors import ArgumentError, EngineError
from .client import Engine

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class EnginePool:
    """Up to `jobs` engine processes, each driven by a thread. By default, one for each core."""

    batch_size = 1

    def __init__(self, path: Path, jobs: int | None = None, niceness: int = 0) -> None:
        self.jobs = len(os.sched_getaffinity(0)) if jobs is None else jobs
        if self.jobs < 1:
            raise ArgumentError(f"the number of jobs must be at least 1, not {jobs}")
        self._path = path
        # On Linux a thread has its own niceness, which its engine inherits.
        self._executor = ThreadPoolExecutor(self.jobs, initializer=os.nice, initargs=(niceness,))
        self._engines: dict[int, Engine] = {}
        self._lock = threading.Lock()
        self._closed = False

    def submit(
        self,
        job: Callable[Concatenate[Engine, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        def run() -> Result:
            worker = threading.get_ident()
            if worker not in self._engines:
                self._engines[worker] = Engine(self._path)
            try:
                return job(self._engines[worker], *args, **kwargs)
            except EngineError:
                self._engines.pop(worker).close()
                raise

        with self._lock:
            if self._closed:
                raise EngineError("the replay is closed")
            return self._executor.submit(run)

    def submit_on(
        self,
        intervals: range,
        job: Callable[Concatenate[Engine, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        """As a cluster needs it. Here every engine has the whole file."""
        return self.submit(job, *args, **kwargs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Any thread may call this. Jobs that are not done fail, or are cancelled."""
        with self._lock:
            self._closed = True
            self._executor.shutdown(wait=False, cancel_futures=True)
            for engine in list(self._engines.values()):
                engine.kill()
            self._executor.shutdown()
            for engine in self._engines.values():
                engine.close()
