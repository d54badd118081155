"""Runs jobs on intervals in parallel. An interval replays by itself, so any engine can take it.

The caller never waits on a lock that Ctrl-C can upset (see threads.py), nor for a thread that such
a lock may have stopped.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ..errors import ArgumentError, EngineError
from .client import Engine
from .threads import Latch, start_thread

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Job(Future[Result]):
    def __init__(self, work: Callable[[Engine], Result]) -> None:
        super().__init__()
        self.work = work
        self.ended = ended = Latch()
        self.add_done_callback(lambda _job: ended.set())

    def result(self, timeout: float | None = None) -> Result:
        if timeout is None:
            self.ended.wait()
        return super().result(timeout)


class _Worker:
    """A thread's engine. The thread holds `busy` while it uses it."""

    def __init__(self) -> None:
        self.busy = threading.RLock()
        self.engine: Engine | None = None

    def close(self) -> None:
        with self.busy:
            if self.engine:
                self.engine.close()


class EnginePool:
    """Up to `jobs` engine processes, each driven by a thread. By default, one for each core."""

    batch_size = 1

    def __init__(self, path: Path, jobs: int | None = None, niceness: int = 0) -> None:
        self.jobs = len(os.sched_getaffinity(0)) if jobs is None else jobs
        if self.jobs < 1:
            raise ArgumentError(f"the number of jobs must be at least 1, not {jobs}")
        self._path = path
        self._niceness = niceness
        # None comes last, and ends the threads.
        self._waiting: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._unfinished: set[Job[Any]] = set()
        self._workers: list[_Worker] = []
        self._threads = 0
        self._closed = False

    def _run(self, worker: _Worker, job: Job[Result]) -> Result:
        with worker.busy:
            if not self._closed:
                worker.engine = worker.engine or Engine(self._path)
            # Again, since `close` cannot kill an engine that is still starting.
            if self._closed or not worker.engine:
                raise EngineError("the replay is closed")
            try:
                return job.work(worker.engine)
            except EngineError:
                worker.engine.close()
                worker.engine = None
                raise

    def _settle(self, worker: _Worker, job: Job[Result]) -> None:
        try:
            result = self._run(worker, job)
        except BaseException as error:
            job.set_exception(error)
        else:
            # First, so that a job that comes after this one starts no further thread.
            self._unfinished.discard(job)
            job.set_result(result)

    def _serve(self) -> None:
        # On Linux a thread has its own niceness, which its engine inherits.
        os.nice(self._niceness)
        self._workers.append(worker := _Worker())
        while job := self._waiting.get():
            if self._closed:
                job.cancel()
            if job.set_running_or_notify_cancel():
                self._settle(worker, job)
            self._unfinished.discard(job)
            del job  # its result may be megabytes, and the next job may be long in coming
        self._waiting.put(None)
        worker.close()

    def submit(
        self,
        job: Callable[Concatenate[Engine, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Job[Result]:
        future = Job(lambda engine: job(engine, *args, **kwargs))
        self._unfinished.add(future)
        self._waiting.put(future)
        if self._threads < min(len(self._unfinished), self.jobs):
            start_thread(self._serve)
            self._threads += 1
        # Last, since no thread takes a job that comes after the end of the queue.
        if self._closed:
            raise EngineError("the replay is closed")
        return future

    def submit_on(
        self,
        intervals: range,
        job: Callable[Concatenate[Engine, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        """Only a cluster needs to know the intervals. Here every engine has the whole file."""
        return self.submit(job, *args, **kwargs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Any thread may call this. Jobs that are not done fail, or are cancelled."""
        self._closed = True
        self._waiting.put(None)
        for worker in self._workers:
            if engine := worker.engine:
                engine.kill()
        for worker in self._workers:
            worker.close()
