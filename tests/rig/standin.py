"""Sets `backwalk-qemu` up as a user would, for tools that look for QEMU."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from .command import BACKWALK, PATIENCE, output_of, running, wait_until
from .kernels import SOURCES

BACKWALK_QEMU = BACKWALK.with_name("backwalk-qemu")
_HIDE_KVM = 'test ! -e /dev/kvm || mount --bind /dev/null /dev/kvm; exec "$@"'
_WITHOUT_KVM = ["unshare", "--map-root-user", "--mount", "sh", "-c", _HIDE_KVM, "sh"]


class StandIn:
    """Links with QEMU's names at the head of the PATH, and a folder for the recordings."""

    def __init__(self, folder):
        self.links, self.output = folder / "links", folder / "recordings"
        self.links.mkdir()
        for name in ("qemu-system-x86_64", "qemu-system-i386"):
            (self.links / name).symlink_to(BACKWALK_QEMU)
        path = os.pathsep.join(map(str, [self.links, BACKWALK.parent, os.environ["PATH"]]))
        self.environment = os.environ | {"PATH": path, "BACKWALK_OUTPUT": str(self.output)}

    def run(self, *command, settings=(), **options):
        return subprocess.run(
            [*map(str, command)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE * 2,
            env=self.environment | dict(settings),
            check=False,
            **options,
        )

    def running(self, *command, **options):
        return running(*command, env=self.environment, **options)

    @property
    def files(self):
        return sorted(self.output.iterdir()) if self.output.exists() else []

    def verified(self):
        """The only recording."""
        [path] = self.files
        assert output_of("verify", path).startswith("ok")
        return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def built_course(folder):
    course = shutil.copytree(SOURCES / "course", folder / "course")
    subprocess.run(["make", "-s", "os.img"], cwd=course, check=True)
    return course


@contextmanager
def libvirt(stand_in, home):
    """A session daemon with folders and sockets of its own. Yields a function that runs virsh."""
    # For root, libvirt would be the system's daemon.
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"]
    settings = {
        f"XDG_{kind}_HOME": str(home / kind.lower()) for kind in ("CONFIG", "CACHE", "DATA")
    }
    settings |= {
        "HOME": str(home),
        "XDG_RUNTIME_DIR": str(home),
        "LIBVIRT_AUTOSTART": "0",
        "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={home}/no-bus",
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={home}/no-bus",
    }
    (home / "config" / "libvirt").mkdir(parents=True)
    (home / "config" / "libvirt" / "qemu.conf").write_text('stdio_handler = "file"\nmax_core = 0\n')

    def virsh(*words):
        done = stand_in.run(
            *as_user, "virsh", "-q", "-c", "qemu:///session", *words, settings=settings
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    daemon = [*_WITHOUT_KVM, *as_user, "/usr/sbin/libvirtd"]
    with running(*daemon, env=stand_in.environment | settings, stderr=None):
        wait_until((home / "libvirt" / "libvirt-sock").exists)
        try:
            yield virsh
        finally:
            for name in virsh("list", "--name").split():
                virsh("destroy", name)
