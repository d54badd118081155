import os
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

import backwalk
import linux_guest
from rig.crew import recorded_crew
from rig.kernels import NO_PIT, Run, compiled, recorded, recorded_linux
from rig.lldb import OLD_LLDB, Lldb
from rig.log_format import alter
from rig.relay import Relay
from rig.standin import StandIn
from rig.tenants import recorded_tenants, recorded_tenants_on

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would all that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
# No guest may open a window on the tester's desktop.
for name in ("DISPLAY", "WAYLAND_DISPLAY"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("guests")


@pytest.fixture(scope="session")
def calls(folder):
    return recorded("calls", 4, folder)


@pytest.fixture(scope="session")
def busy(folder):
    # A prime, so that checkpoints fall on every kind of step.
    return recorded("busy", 4, folder, "-device", "edu,addr=5", checkpoint_steps=4999)


@pytest.fixture(scope="session")
def moments(folder):
    return recorded("moments", 4, folder)


@pytest.fixture(scope="session")
def smp(folder):
    return recorded("smp", 4, folder, "-smp", "3", checkpoint_steps=100003)


@pytest.fixture(scope="session")
def journeys(folder):
    return recorded("journeys", 4, folder, "-smp", "2", checkpoint_steps=400009)


@pytest.fixture(scope="session")
def relay(folder):
    return Relay(recorded("relay", 4, folder, "-smp", "3", *NO_PIT))


@pytest.fixture(scope="session", params=[OLD_LLDB, 19], ids="lldb-{}".format)
def lldb(request):
    return Lldb(request.param)


@pytest.fixture(scope="session")
def endings(folder):
    return compiled("endings", 2, folder)


@pytest.fixture(scope="session")
def endless(folder):
    return compiled("endless", 4, folder)


@pytest.fixture(scope="session")
def debian():
    return linux_guest.prepare()


@pytest.fixture(scope="session")
def linux(debian, folder):
    return recorded_linux(debian, folder / "kaslr.db")


@pytest.fixture(scope="session")
def linux_smp(debian, folder):
    return recorded_linux(debian, folder / "smp.db", "", "-smp", "2")


@pytest.fixture(scope="session")
def crew(debian, folder):
    return recorded_crew(debian, folder / "crew", "pti=on", "-smp", "2")


@pytest.fixture(scope="session")
def linux_at_fixed_address(debian, folder):
    return recorded_linux(debian, folder / "nokaslr.db", "nokaslr")


@pytest.fixture(scope="session", params=["6.1", pytest.param("6.12", marks=pytest.mark.long)])
def tenants(request, debian, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    if request.param == "6.1":
        return recorded_tenants(debian, folder)
    return recorded_tenants_on(request.param, debian, folder)


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """The recordings' part of a cache folder that is the test's own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BACKWALK_CACHE", str(folder))
    return folder / "recordings"


@pytest.fixture
def stand_in(tmp_path):
    return StandIn(tmp_path)


@pytest.fixture
def recording(calls):
    with backwalk.open(calls.path) as opened:
        yield opened


@pytest.fixture
def copy(calls, tmp_path):
    """A recording that the test may change."""
    return shutil.copyfile(calls.path, tmp_path / "copy.db")


@pytest.fixture
def forged(calls, copy):
    """A recording in which the firmware's first port read gave another value, and that event."""
    altered = alter(copy, "port", 0, lambda event: setattr(event, "value", event.value ^ 0x40))
    return Run(copy, calls.kernel, calls.console), altered
