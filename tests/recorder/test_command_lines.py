"""QEMU command lines in the forms that kernel how-tos and courses give."""

import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest

from rig.command import backwalk, output_of

EXIT = "-device isa-debug-exit,iobase=0xf4"
QUIET = "-nic user,restrict=on"


@pytest.fixture
def record(calls, tmp_path):
    (tmp_path / "kernel").write_bytes(calls.kernel.read_bytes())
    (tmp_path / "a,b.img").write_bytes(bytes(1 << 20))
    (tmp_path / "disk.img").write_bytes(bytes(1 << 20))
    subprocess.run(["qemu-img", "create", "-qf", "qcow2", tmp_path / "d.qcow2", "8M"], check=True)

    def run(line):
        words = ["-o", "run.db", "--timeout", 100, "--", *shlex.split(line)]
        return backwalk("record", *words, cwd=tmp_path)

    return run


@pytest.mark.parametrize(
    "options",
    [
        f"-hda disk.img -serial mon:stdio -smp 1 -boot c {QUIET}",
        f"d.qcow2 -snapshot -nographic -rtc base=localtime -no-hpet {QUIET}",
        "-drive file=a,,b.img,index=0,media=disk,format=raw -nographic -net none -D log",
        "-machine accel=kvm:tcg -nographic -nic none",
        "-cpu host,migratable=no -smp 1,maxcpus=2 -nographic -nic none "
        "-device host-x86_64-cpu,socket-id=0,core-id=1,thread-id=0",
        "-net nic,model=e1000 -net user,restrict=on -nographic -pidfile vm.pid -vga std",
        "-machine q35,accel=tcg,smm=on -nic user,restrict=on,model=virtio-net-pci -nographic",
        "-nodefaults -blockdev driver=file,filename=disk.img,node-name=d "
        "-device virtio-blk-pci,drive=d -object memory-backend-memfd,id=m,size=128M,share=on "
        "-machine memory-backend=m -chardev stdio,id=c,mux=on -serial chardev:c -mon c",
    ],
)
def test_a_line_that_records(record, tmp_path, options):
    done = record(f"/usr/bin/qemu-system-x86_64 -kernel kernel -cpu max {EXIT} {options}")
    assert done.returncode == 1, done.stderr
    assert "finished" in done.stdout
    assert output_of("verify", tmp_path / "run.db").startswith("ok")
    with closing(sqlite3.connect(tmp_path / "run.db")) as db:
        [(accel,)] = db.execute("SELECT value FROM facts WHERE name = 'accel'")
    assert ("recording in software" in done.stderr) == ("kvm" in options and accel == "tcg")


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("-s", "`backwalk gdb`"),
        ("-gdb tcp::26000", "`backwalk gdb`"),
        ("-smp 9", "use -smp 8"),
        ("-smp 0x10", "use -smp 8"),
        ("-smp sockets=3,cores=3", "use -smp 8"),
        ("-smp cpus=2,maxcpus=240", "use -smp 2"),
        ("-machine xenfv", "use -machine pc or -machine q35"),
        ("-display egl-headless", "-display sdl"),
        ("-spice port=5930", "-vnc :0"),
        ("-vga virtio", "use -vga std"),
        ("-pflash /usr/share/OVMF/OVMF_CODE.secboot.fd", "needs SMM"),
        ("-device lsi53c895a", "virtio-scsi-pci"),
        ("-net nic,model=pcnet", "e1000"),
        ("-netdev vhost-user,id=n,chardev=c", "-nic user"),
        ("-icount shift=auto,rr=record,rrfile=log", "leave it out"),
        ("-device intel-iommu", "leave it out"),
        ("-loadvm booted", "--from-console"),
        ("-timeout 2", "before the --"),
    ],
)
def test_a_refusal_names_the_option_and_what_to_write(record, tmp_path, option, advice):
    done = record(f"qemu-system-x86_64 -kernel kernel -nographic -nic none {option}")
    [message] = done.stderr.splitlines()
    assert done.returncode == 2
    assert f"{option}: " in message
    assert advice in message.partition(f"{option}: ")[2]
    assert not (tmp_path / "run.db").exists()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("-cpu 486 -m 4G", "lower -m, or use -cpu max"),
        ("-cpu pentium9", "use -cpu max"),
        ("-cpu max,+avx9", "leave it out of -cpu"),
        ("-m 4GB", "-m 4G"),
        ("-kernel /bin/true", "CONFIG_PVH"),
        ("-initrd absent", "check the path"),
        ("-append console=ttyS0 root=/dev/sda", "put quotes"),
        ("-hda disk.img -hdb disk.img", "a copy of it"),
        ("-drive file=disk.img,format=qcow2", "format=raw"),
        ("-drive file=disk.img,format=vmdk", "qemu-img convert"),
        ("-device e1000,netdev=n", "add -netdev user"),
        ("-device virtio-blk-device", "-pci"),
        ("-nographic -serial stdio", "mon:stdio"),
        ("-machine pc-q35-99", "use -machine pc or -machine q35"),
    ],
)
def test_an_error_of_qemus_gets_advice(record, options, advice):
    done = record(f"-kernel kernel -nic none {options}")
    [message] = done.stderr.splitlines()
    assert done.returncode == 2
    assert advice in message.partition("QEMU cannot start this machine: ")[2].partition("; ")[2]


def test_one_refusal_names_every_option(record):
    [message] = record("-kernel kernel -nic none -s -smp 64 -sd a").stderr.splitlines()
    assert all(f"with {option}: " in message for option in ("-s", "-smp 64", "-sd a"))


def test_a_warning_does_not_bury_the_cause(record):
    [message] = record("-hda disk.img -nic none -nographic -serial stdio").stderr.splitlines()
    assert "stdio" in message
    assert "raw" not in message


def test_the_timeout_ends_a_guest_that_must_not_shut_down(tmp_path):
    (tmp_path / "disk.img").write_bytes(bytes(1 << 20))
    machine = "-hda disk.img -nic none -display none -no-shutdown".split()
    done = backwalk("record", "-o", "run.db", "--timeout", 0.5, "--", *machine, cwd=tmp_path)
    assert done.returncode == 0
    assert output_of("verify", tmp_path / "run.db").startswith("ok")
