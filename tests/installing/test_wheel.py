"""The self-contained wheel: what it holds, what it needs of a host, and its tag."""

import os
import pty
import re
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from backwalk.host.mirror import debian_mirror
from builder.requirements import FIRMWARE
from builder.wheel.libraries import glibc_needed, host_glibc
from rig.checkout import copy_of_checkout, run, succeed
from rig.command import PATIENCE
from rig.kernels import firmware_machine

FOUND = r"write_back\+0x\w+ cleared D and did not flush the TLB"
PIP = sys.executable, "-m", "pip"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = copy_of_checkout(folder / "source")
    succeed(*PIP, "wheel", "--no-deps", source, cwd=folder)
    [plain] = folder.glob("*.whl")
    made = succeed(sys.executable, "-m", "builder.wheel", plain, folder, cwd=source / "replay")
    shutil.rmtree(source)
    return Path(made.strip())


@pytest.fixture(scope="module")
def venv(wheel):
    succeed(sys.executable, "-m", "venv", "--without-pip", folder := wheel.with_name("venv"))
    succeed(*PIP, "--python", folder, "install", "--only-binary=:all:", "--no-compile", wheel)
    return folder


@pytest.fixture(scope="module")
def package(venv):
    return next(venv.glob("lib/*/site-packages/backwalk"))


def programs(package):
    return [*(package / "libexec").iterdir(), *(package / "lib").iterdir()]


def test_the_demo_runs_from_the_wheel(venv, tmp_path):
    bare = {"XDG_CACHE_HOME": str(tmp_path), "PATH": "/nowhere"}
    assert re.search(FOUND, succeed(venv / "bin/backwalk", "demo", cwd=tmp_path, env=bare))


def test_the_wheel_encrypts_with_its_own_cipher_library(venv, tmp_path):
    (key := tmp_path / "key").write_text("a few words\n")
    key.chmod(0o600)
    bare = {"XDG_CACHE_HOME": str(tmp_path), "PATH": "/nowhere", "BACKWALK_KEY_FILE": str(key)}
    record = ["record", "--encrypt", "-o", "run.db", "--", *firmware_machine(tmp_path)]
    run(venv / "bin/backwalk", *record, cwd=tmp_path, env=bare, timeout=PATIENCE)
    assert not (tmp_path / "run.db").read_bytes().startswith(b"SQLite")
    assert "ok" in succeed(venv / "bin/backwalk", "verify", "run.db", cwd=tmp_path, env=bare)


def test_only_the_c_library_comes_from_the_host(package):
    listing = succeed("ldd", "-r", *programs(package))
    assert not re.search("not found|undefined symbol", listing)
    loaded = re.findall(r"(\S+) => (\S+)", listing)
    outside = {name for name, path in loaded if not path.startswith(str(package))}
    assert outside == {"libc.so.6", "libm.so.6"}
    assert not list(package.rglob("*SDL*"))


def test_the_hosts_own_glib_can_share_the_process(package):
    """SDL's plug-ins load it. Half of one GLib and half of another would crash."""
    tracing = {"LD_PRELOAD": "libgobject-2.0.so.0", "LD_BIND_NOW": "1", "LD_DEBUG": "bindings"}
    engine = package / "libexec/backwalk-engine"
    trace = succeed("sh", "-c", '"$0" --version 2>&1', engine, env=tracing)
    bound = set(re.findall(r"binding file (\S+) \[0\] to (\S*glib\S*) ", trace))
    sides = {(str(package) in user, str(package) in library) for user, library in bound}
    assert sides == {(True, True), (False, False)}


def test_the_tag_names_the_newest_glibc_that_any_file_needs(wheel, package):
    needs = set()
    for path in programs(package):
        with path.open("rb") as file:
            section = ELFFile(file).get_section_by_name(".gnu.version_r")
            needs |= {one.name for _, versions in section.iter_versions() for one in versions}
    newest = max(int(found[1]) for name in needs if (found := re.match(r"GLIBC_2\.(\d+)", name)))
    assert wheel.name.endswith(f"-py3-none-manylinux_2_{newest}_x86_64.whl")
    assert newest <= 35 or host_glibc() != "2.36"


@pytest.mark.parametrize(
    ("call", "flags", "minor"),
    [("rand", [], 34), ("arc4random", [], 36), ("rand", ["-Wl,-z,pack-relative-relocs"], 36)],
)
def test_a_newer_symbol_or_relocation_raises_the_tag(tmp_path, call, flags, minor):
    source = f"#include <stdlib.h>\nint main(void) {{ return {call}(); }}"
    succeed("cc", "-xc", "-", *flags, "-o", tmp_path / "program", input=source)
    assert glibc_needed(tmp_path) == (2, minor)


def test_each_bundled_file_has_its_licence_and_its_source(package):
    [folder] = package.parent.glob("backwalk-*.dist-info/licenses/bundled")
    listing = (folder / "SOURCES.txt").read_text()
    owners = dict(re.findall(r"^(\S+): (\S+); source package \S+=\S+$", listing, re.MULTILINE))
    assert len(owners) == len(FIRMWARE) + len(list((package / "lib").iterdir()))
    assert owners["bios-256k.bin"] == "seabios"
    assert all("opyright" in (folder / name / "copyright").read_text() for name in owners.values())
    assert "GNU GENERAL PUBLIC LICENSE" in (folder / "qemu/COPYING").read_text()
    assert "GNU LESSER GENERAL" in (folder / "common-licenses/LGPL-2.1").read_text()


@pytest.mark.parametrize("terminal", ["vt100", "xterm-256color"])
def test_the_bundled_curses_finds_the_hosts_terminfo(package, terminal):
    clear = subprocess.check_output(["tput", "-T", terminal, "-x", "clear"])
    ours, theirs = pty.openpty()
    command = [package / "libexec/backwalk-engine", "-L", package / "firmware", "-S"]
    command += ["-nic", "none", "-display", "curses"]
    environment = {"TERM": terminal, "LANG": "C.UTF-8"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment) as engine:
        os.close(theirs)
        try:
            shown = b""
            while clear not in shown:
                assert select.select([ours], [], [], PATIENCE)[0], shown
                shown += os.read(ours, 4096)
        finally:
            engine.kill()
            os.close(ours)


@pytest.mark.long
@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_the_wheel_works_in_a_clean_root_with_no_compiler(wheel, tmp_path, suite):
    """The root gets only Python. It needs no network, since pip's downloads are put in it."""
    root = tmp_path / "root"
    as_root = [] if os.getuid() == 0 else ["unshare", "--map-root-user", "--map-auto"]
    system = ["--variant=minbase", "--include=python3-venv", suite, root, debian_mirror(suite)]
    succeed(*as_root, "/usr/sbin/debootstrap", *system)
    assert not list(root.glob("usr/bin/*cc")) + list(root.glob("usr/lib/*/libglib*"))
    python = (root / "usr/bin/python3").readlink().name.removeprefix("python")
    download = ["download", "--only-binary=:all:", "--python-version", python]
    succeed(*PIP, *download, "--dest", root / "wheels", wheel)
    script = "python3 -m venv /v && /v/bin/pip install --no-index /wheels/* && /v/bin/backwalk demo"
    mounted = 'mount --rbind /proc "$0/proc" && mount --rbind /dev "$0/dev"'
    enter = ["unshare", "--mount", "sh", "-c", f'{mounted} && chroot "$0" sh -c "$1"', root, script]
    told = succeed(*as_root, *enter, env={"PATH": "/usr/sbin:/usr/bin", "HOME": "/root"})
    assert re.search(FOUND, told)
