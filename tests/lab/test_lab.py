"""`backwalk lab`: its hosts, its output and its shared folder. Tests share boots where they can."""

import os
import random
import re
import signal
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig.command import BACKWALK, backwalk, children_of, read_until, running, wait_until
from rig.lab import in_emulated_lab

NOISE = random.Random(0).randbytes(3_000_000)
SCRIPT = r"""
echo "$PWD|$1|$(id -u)"
echo complaint >&2
read -r _ || echo ready
head -c 20000 ../noise
sleep 1000 &
backwalk --version >version
cd ..

cp noise new
printf X | dd of=edited bs=1 seek=1 conv=notrunc 2>/dev/null
rm removed removed-here-edited-there
mv tree moved
rm -r was-folder && echo file >was-folder
rm was-file && mkdir -m 500 was-file
mkdir -p deep/er && echo odd >'deep/er/é
x'
mkdir many && for i in $(seq 300); do echo "$i" >"many/a-file-with-a-long-name-$i"; done
for i in $(seq 0 2 20); do printf x | dd of=holes bs=4096 seek="$i" 2>/dev/null; done
truncate -s 500M large && printf end >>large
ln -s "$(printf %0100d 0)" link
chmod 4755 program
mkfifo fifo
echo lab >both

mkdir -p "$(readlink way-out)" && echo escaped >way-out/kept
rm way-out && mkdir way-out && echo inside >way-out/kept
exit 42
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """One command that does much, while this machine changes the shared folder too."""
    top = tmp_path_factory.mktemp("lab")
    shared, outside = top / "shared folder", top / "outside"
    names = "untouched edited removed removed-here-edited-there was-file program both"
    for name in [*names.split(), "tree/leaf", "was-folder/leaf", "cwd/leaf", outside / "kept"]:
        (shared / name).parent.mkdir(parents=True, exist_ok=True)
        (shared / name).write_text("old")
    (shared / "noise").write_bytes(NOISE)
    (shared / "way-out").symlink_to(outside)
    untouched = (shared / "untouched").stat()
    lab = [BACKWALK, "lab", "--share", "..", "--timeout", 200, "--console-log", top / "console"]
    with running(*lab, "--", "sh", "-ec", SCRIPT, "sh", "it's $1", cwd=shared / "cwd") as process:
        early = read_until(process.stdout, "ready\n")
        # Were the output not live, these would come too late to be kept apart.
        for name in ("both", "removed-here-edited-there", "added"):
            (shared / name).write_text("here")
        stdout, stderr = process.communicate()
    return SimpleNamespace(
        shared=shared,
        outside=outside,
        untouched=untouched,
        early=early,
        stdout=stdout,
        stderr=stderr.decode(),
        status=process.returncode,
        console=(top / "console").read_text(),
    )


def test_the_command_runs_as_root_in_the_current_folder_with_its_arguments(ran):
    assert ran.early == f"{ran.shared}/cwd|it's $1|0\nready\n"


def test_output_errors_console_and_status_come_back_apart(ran):
    assert ran.stdout == NOISE[:20000]
    assert [line for line in ran.stderr.splitlines() if not line.startswith("backwalk: ")] == [
        "complaint"
    ]
    assert "with kvm-amd npt=1" in ran.console
    assert ran.status == 42


def test_the_command_finds_this_backwalk(ran):
    assert (ran.shared / "cwd/version").read_text() == backwalk("--version").stdout


def test_new_and_changed_files_come_back(ran):
    assert (ran.shared / "new").read_bytes() == NOISE
    assert (ran.shared / "edited").read_text() == "oXd"
    assert (ran.shared / "deep/er/é\nx").read_text() == "odd\n"
    assert sorted(int(path.read_text()) for path in ran.shared.glob("many/*")) == [*range(1, 301)]
    assert (ran.shared / "holes").read_bytes() == bytes(8191).join([b"x"] * 11)
    assert (ran.shared / "large").stat().st_size == (500 << 20) + 3
    assert (ran.shared / "link").readlink() == Path("0" * 100)


def test_removals_renames_and_changes_of_type_come_back(ran):
    assert not any((ran.shared / name).exists() for name in ("removed", "tree", "lost+found"))
    assert (ran.shared / "moved/leaf").read_text() == "old"
    assert (ran.shared / "was-folder").read_text() == "file\n"
    assert (ran.shared / "was-file").stat().st_mode == stat.S_IFDIR | 0o500


def test_an_untouched_file_is_not_written(ran):
    now = (ran.shared / "untouched").stat()
    assert (now.st_ino, now.st_ctime_ns) == (ran.untouched.st_ino, ran.untouched.st_ctime_ns)


def test_what_this_machine_wrote_meanwhile_is_kept(ran):
    for name in ("both", "removed-here-edited-there", "added"):
        assert (ran.shared / name).read_text() == "here"
    [theirs] = ran.shared.glob("both.lab-*")
    assert theirs.read_text() == "lab\n"
    assert theirs.name in ran.stderr


def test_links_privileges_and_special_files_do_not_get_out(ran):
    assert {path.name: path.read_text() for path in ran.outside.iterdir()} == {"kept": "old"}
    assert (ran.shared / "way-out/kept").read_text() == "inside\n"
    assert stat.S_IMODE((ran.shared / "program").stat().st_mode) == 0o755
    assert not (ran.shared / "fifo").exists()


def test_nothing_is_written_through_a_link_that_appears_meanwhile(tmp_path):
    shared, outside = tmp_path / "shared", tmp_path / "outside"
    (shared / "folder").mkdir(parents=True)
    outside.mkdir()
    (shared / "file").write_text("old")
    lab = [BACKWALK, "lab", "--share", shared, "--timeout", 200]
    with running(*lab, "--", "mv", "file", "folder") as process:
        wait_until(lambda: emulators_of(process))
        (shared / "folder").rmdir()
        (shared / "folder").symlink_to(outside)
        _, stderr = process.communicate()
    assert process.returncode == 2
    assert f"{shared}/folder/file: Not a directory" in stderr.decode()
    assert not list(outside.iterdir())
    assert (shared / "file").read_text() == "old"


@pytest.mark.long
def test_a_timeout_shows_the_console_and_leaves_the_folder_alone(tmp_path):
    (tmp_path / "file").write_text("old")
    script = r"rm file; touch new; sync; printf '<2>stuck \033[2J\n' >/dev/kmsg; sleep 1000"
    done = in_emulated_lab(script, tmp_path, timeout=25)
    assert done.returncode == 2
    assert "timed out after 25 s" in done.stderr
    assert r"stuck \x1b[2J" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_a_crash_of_a_stock_host_ends_the_lab_with_its_trace(tmp_path):
    script = "cat /sys/module/kvm_amd/parameters/npt; ls /lab/*.ko /dev/backwalk >&2 || sleep 1"
    script += "; echo c >/proc/sysrq-trigger"
    done = in_emulated_lab(script, tmp_path, "--no-nested-paging", "--no-module", timeout=60)
    assert (done.returncode, done.stdout) == (2, "N\n")
    assert done.stderr.count("No such file") == 2
    assert re.search("stopped before the command was done.*Kernel panic", done.stderr, re.DOTALL)


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def emulators_of(lab):
    assert lab.poll() is None
    return children_of(lab.pid, "backwalk-engine")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_emulator_ends_with_the_lab(ending):
    with running(BACKWALK, "lab", "--timeout", 600, "--", "sleep", 600) as lab:
        wait_until(lambda: emulators_of(lab))
        [emulator] = emulators_of(lab)
        images = Path(f"/proc/{emulator}/cwd").readlink()
        lab.send_signal(ending)
        lab.wait()
    wait_until(lambda: not is_running(emulator))
    assert ending == signal.SIGKILL or not images.exists()


def test_a_module_that_does_not_compile_is_refused_with_the_compilers_words(tmp_path):
    (tmp_path / "Kbuild").write_text("obj-m := backwalk.o\n")
    (tmp_path / "backwalk.c").write_text("#error not this one\n")
    done = backwalk("lab", "--module-source", tmp_path, "--", "true")
    assert done.returncode == 2
    assert re.search("cannot build backwalk.ko.*error: #error not this one", done.stderr, re.DOTALL)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Missing argument"),
        ("--cpu arm -- true", "'arm' is not one of"),
        ("--timeout 0 -- true", "--timeout"),
        ("--timeout nan -- true", "--timeout"),
        ("--share absent -- true", "cannot share absent: it does not exist"),
        ("--share file -- true", "is not a folder"),
        ("--share / -- true", "needs its own /bin"),
        ("--share . -- true", "it holds the lab's cache"),
        ("--module-source . -- true", "has no Kbuild"),
        ("--module-source . --no-module -- true", "exclude each other"),
        ("--console-log absent/log -- true", "absent/log: No such file"),
    ],
)
def test_bad_arguments_are_refused_before_any_download(tmp_path, line, words):
    (tmp_path / "file").touch()
    cache = {"BACKWALK_CACHE": str(tmp_path / "cache")}
    done = backwalk("lab", *line.split(), cwd=tmp_path, env=os.environ | cache)
    assert (done.returncode, done.stdout) == (2, "")
    [message] = done.stderr.splitlines()
    assert words in message
