"""The engine's decoders, under AddressSanitizer and UBSan, on forged recordings."""

import os
import shutil
from contextlib import closing

import pytest

import backwalk as api
from backwalk.engine import process
from rig.fuzzer import Fuzzer, sanitized_engine
from rig.kept import unpacked

SEED = int(os.environ.get("BACKWALK_FUZZ_SEED", 0)) << 32


@pytest.fixture(scope="module")
def decoders(tmp_path_factory):
    return sanitized_engine(tmp_path_factory.mktemp("decoders"))


@pytest.fixture(scope="module")
def whole_engine(tmp_path_factory):
    return sanitized_engine(tmp_path_factory.mktemp("engine"), ["**/*.c"])


@pytest.fixture(params=["tcg", "kvm", "busy", "smp"])
def victim(request, tmp_path):
    if request.param == "busy":
        return shutil.copyfile(request.getfixturevalue("busy").path, tmp_path / "busy.db")
    if request.param == "smp":
        smp = request.getfixturevalue("smp")
        with api.open(smp.path) as recording, recording.replay() as machine:
            # From before the other CPUs are started, in intervals that are quick to replay.
            start = smp.run_to(recording, machine, "guest_main")
            recording.trim(tmp_path / "smp.db", start, min(start + 400_000, recording.end))
        return tmp_path / "smp.db"
    path = unpacked(request.param, tmp_path)
    api.open(path).close()
    return path


def fuzz(path, engine, rounds, monkeypatch):
    monkeypatch.setattr(process, "ENGINE", engine)
    monkeypatch.setenv("G_SLICE", "always-malloc")
    monkeypatch.setenv("BACKWALK_INTERVAL_SECONDS", "1" if path.stem == "kvm" else "60")
    with closing(Fuzzer(path)) as fuzzer:
        for seed in range(SEED, SEED + rounds):
            fuzzer.run(seed)
    assert min(fuzzer.outcomes[name] for name in ("replayed", "DamageError", "DivergenceError")) > 9


def test_the_decoders_survive_forgeries(victim, decoders, monkeypatch):
    fuzz(victim, decoders, 300, monkeypatch)


@pytest.mark.long
def test_the_whole_engine_survives_many(victim, whole_engine, monkeypatch):
    fuzz(victim, whole_engine, 20_000, monkeypatch)
