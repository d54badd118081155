import shutil

import pytest

from rig.kernels import Run, compiled
from rig.leaks import Tap, confided, use_key_file


@pytest.fixture(scope="session")
def confidant(folder):
    return compiled("confidant", 4, folder)


@pytest.fixture(scope="session")
def encrypted(confidant, folder):
    with pytest.MonkeyPatch.context() as patch:
        use_key_file(patch, folder)
        return Run(confided(confidant, folder / "encrypted.db", "--encrypt"), confidant, "")


@pytest.fixture
def own(encrypted, tmp_path, cache):
    """An encrypted recording that the test may change."""
    return shutil.copyfile(encrypted.path, tmp_path / "own.db")


@pytest.fixture(autouse=True)
def _no_key_file(monkeypatch):
    monkeypatch.delenv("BACKWALK_KEY_FILE", raising=False)


@pytest.fixture
def key_file(_no_key_file, monkeypatch, tmp_path):
    use_key_file(monkeypatch, tmp_path)


@pytest.fixture
def tap(tmp_path, key_file):
    made = Tap(tmp_path)
    with made.listening():
        yield made
