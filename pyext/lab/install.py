"""Installs the module on this host through DKMS, in place of any earlier one, and loads it."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..errors import LabError
from ..host.distribution import install_command
from ..host.installed import MODULE_DEVICE
from . import module, tools

_RULES = Path("/etc/udev/rules.d")
_LOADED = Path("/sys/module/backwalk")
# A user's PATH often lacks these, although sudo finds the programs there.
_ROOTS_PATH = "/usr/sbin:/sbin"


def headers_of(release: str) -> Path:
    return Path("/lib/modules", release, "build")


def find_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=_ROOTS_PATH)


def _as_root(purpose: str, *command: str | Path) -> str:
    return tools.run(purpose, *(["sudo"] if os.geteuid() else []), *command)


def _check(source: Path, release: str, headers: Path) -> None:
    """Find every obstacle that can be found before the old module is removed."""
    packages = [] if find_program("dkms") else ["dkms"]
    packages += [] if (headers / "Makefile").exists() else [f"linux-headers-{release}"]
    if packages:
        raise LabError(f"first run: {install_command(packages)}")
    if cause := module.obstacle(source, headers):
        raise LabError(f"Linux {release}: {cause}")
    # DKMS would hide a failure, by building the stub.
    with tempfile.TemporaryDirectory() as work:
        module.compile_copy(source, headers, Path(work))


def register(source: Path, release: str, headers: Path, notify: Callable[[str], None]) -> None:
    """Give DKMS the source, and install it for `release` and each kernel that had the old one."""
    notify(f"checking that the module builds for Linux {release}")
    _check(source, release, headers)
    status = _as_root("ask DKMS what is installed", "dkms", "status", "backwalk")
    rows = re.findall(r"^backwalk(?:/|, )([^,:\s]+)(?:, ([^,:\s]+))?", status, re.MULTILINE)
    for version in sorted({version for version, _ in rows}):
        notify(f"removing version {version} from DKMS")
        _as_root("remove the old module", "dkms", "remove", f"backwalk/{version}", "--all")
    notify(f"installing the module for Linux {release}")
    _as_root("install the module", "dkms", "install", source, "-k", release)
    version = re.findall(r'PACKAGE_VERSION="(.*)"', (source / "dkms.conf").read_text())[0]
    for other in sorted({kernel for _, kernel in rows} - {"", release}):
        notify(f"installing the module for Linux {other}")
        try:
            _as_root("install it", "dkms", "install", f"backwalk/{version}", "-k", other)
        except LabError as error:
            notify(f"warning: Linux {other} is left with no module: {error}")


def install(source: Path, notify: Callable[[str], None]) -> None:
    if _LOADED.exists() and int((_LOADED / "refcnt").read_text()):
        raise LabError("the module is in use; end the recordings under KVM first")
    release = os.uname().release
    register(source, release, headers_of(release), notify)
    _as_root("install the udev rule", "mkdir", "-p", _RULES)
    _as_root("install the udev rule", "cp", source / "60-backwalk.rules", _RULES)
    if Path("/run/udev/control").exists():
        _as_root("reload udev's rules", "udevadm", "control", "--reload")
    if _LOADED.exists():
        _as_root("unload the old module", "rmmod", "backwalk")
    try:
        _as_root("load the module", "modprobe", "backwalk")
    except LabError as error:
        raise LabError(
            "the module is installed, but it does not load; "
            "`sudo dmesg` has the cause, and `backwalk doctor` checks Secure Boot",
            error.log,
        ) from error
    notify(f"the module is loaded as {MODULE_DEVICE}; `backwalk doctor` now tests it")
