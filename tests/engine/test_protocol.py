"""The engine refuses a request that it cannot answer, and answers the next one."""

from contextlib import closing

import pytest

from backwalk import ArgumentError
from backwalk.engine.client import Engine
from backwalk.engine.process import EngineProcess
from backwalk.engine.protocol import HEADER, Request


def test_the_engine_needs_all_arguments_of_each_request(busy):
    with closing(EngineProcess(busy.path)) as process:
        for request in (request for request in Request if request.arguments):
            size = 8 * len(request.arguments) - 1
            process.begin(HEADER.pack(request.value, size) + bytes(size))
            with pytest.raises(ArgumentError, match="too short"):
                process.finish()
        process.begin(HEADER.pack(len(Request), 0))
        with pytest.raises(ArgumentError, match="is unknown"):
            process.finish()


def test_a_time_or_an_interval_past_the_end_is_refused(busy):
    with closing(Engine(busy.path)) as engine:
        expected = engine.digest(5)
        for request in (Engine.seek, Engine.verify, lambda engine, at: engine.survey(at, [])):
            with pytest.raises(ArgumentError, match="past the end"):
                request(engine, 2**60)
            assert engine.digest(5) == expected
