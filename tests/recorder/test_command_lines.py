"""QEMU command lines in the forms that kernel how-tos and courses give."""

import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest

from rig.command import backwalk, output_of

EXIT = "-device isa-debug-exit,iobase=0xf4"
QUIET = "-nic user,restrict=on"
TUNING = (
    "-singlestep -icount shift=auto -accel tcg,thread=multi -tb-size 64 -overcommit mem-lock=on "
    "-mem-prealloc -only-migratable -perfmap -enable-sync-profile -run-with async-teardown=on "
    "-machine kernel-irqchip=split,mem-merge=off -global kvm-pit.lost_tick_policy=delay "
    "-object iothread,id=t -drive file=disk.img,format=raw,if=none,id=d,aio=io_uring "
    "-device virtio-blk-pci,drive=d,iothread=t,ioeventfd=on -soundhw ac97,pcspk "
    "-object memory-backend-ram,id=m,size=128M,host-nodes=0,policy=bind -numa node,memdev=m "
    "-nographic -nic none"
)
LIBVIRT = """
    -name guest=g,debug-threads=on -machine pc-q35-7.2,usb=off,dump-guest-core=off,hpet=off
    -machine memory-backend=pc.ram,acpi=on -accel tcg -m size=131072k -overcommit mem-lock=off
    -object '{"qom-type":"memory-backend-ram","id":"pc.ram","size":134217728}'
    -object '{"qom-type":"iothread","id":"iothread1"}' -smp 1,sockets=1,cores=1,threads=1
    -uuid 0b9c1f4e-53a7-4c0e-9d5c-6e1f2a3b4c5d -display none -no-user-config -nodefaults
    -rtc base=utc,driftfix=slew -global ICH9-LPC.disable_s3=1 -boot strict=on
    -device '{"driver":"pcie-root-port","port":8,"chassis":1,"id":"pci.1","bus":"pcie.0"}'
    -device '{"driver":"qemu-xhci","p2":15,"p3":15,"id":"usb"}'
    -device '{"driver":"virtio-scsi-pci","iothread":"iothread1","id":"scsi0","bus":"pci.1"}'
    -blockdev '{"driver":"file","filename":"d.qcow2","aio":"native","node-name":"storage"}'
    -blockdev '{"node-name":"format","read-only":false,"driver":"qcow2","file":"storage"}'
    -device '{"driver":"scsi-hd","bus":"scsi0.0","drive":"format"}'
    -chardev stdio,id=charserial0 -device '{"driver":"isa-serial","chardev":"charserial0"}'
    -device '{"driver":"usb-tablet","bus":"usb.0","port":"1"}'
    -audiodev '{"id":"audio1","driver":"spice"}' -device '{"driver":"ich9-intel-hda"}'
    -device '{"driver":"hda-duplex","audiodev":"audio1"}' -device '{"driver":"cirrus-vga"}'
    -global ICH9-LPC.noreboot=off -watchdog-action reset -device '{"driver":"vmgenid"}'
    -device '{"driver":"virtio-balloon-pci"}' -device '{"driver":"vmcoreinfo"}'
    -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny
    -msg timestamp=on
"""
SYZKALLER = (
    "-m 2048 -smp 2 -chardev socket,id=SOCKSYZ,server=on,wait=off,path=qmp "
    "-mon chardev=SOCKSYZ,mode=control -display none -serial stdio -no-reboot -name VM-0 "
    "-device virtio-rng-pci -cpu host,migratable=off -device e1000,netdev=net0 "
    "-netdev user,id=net0,restrict=on -hda disk.img -snapshot"
)
BUILDROOT = (
    "-M pc -drive file=disk.img,if=virtio,format=raw -append 'rootwait root=/dev/vda' "
    "-net nic,model=virtio -net user,restrict=on -nographic -serial mon:stdio"
)
PINTOS = "-hda disk.img -m 32 -net none -nographic -monitor null"
HOBBY = (
    "-M smm=off -d int,cpu_reset,guest_errors -D log -debugcon file:debug -serial stdio -localtime "
    "-audiodev pa,id=speaker -machine pcspk-audiodev=speaker -audio sdl,model=sb16 -usb "
    "-usbdevice tablet -device ahci,id=ahci -net nic,model=rtl8139 -net user,restrict=on "
    "-object filter-dump,id=f,netdev=n,file=dump -netdev user,id=n,restrict=on "
    "-device ne2k_pci,netdev=n -vga cirrus -display none -trace pci_cfg_write"
)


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
        pytest.param(TUNING, id="tuning"),
        pytest.param(LIBVIRT, id="libvirt"),
        pytest.param(HOBBY, id="hobby"),
        pytest.param(SYZKALLER, id="syzkaller", marks=pytest.mark.long),
        pytest.param(BUILDROOT, id="buildroot", marks=pytest.mark.long),
        pytest.param(PINTOS, id="pintos", marks=pytest.mark.long),
    ],
)
def test_a_line_that_records(record, tmp_path, options):
    done = record(f"/usr/bin/qemu-system-x86_64 -kernel kernel -cpu max {EXIT} {options}")
    assert done.returncode == 1, done.stderr
    assert "finished" in done.stdout
    assert output_of("verify", tmp_path / "run.db").startswith("ok")
    with closing(sqlite3.connect(tmp_path / "run.db")) as db:
        [(accel,)] = db.execute("SELECT value FROM facts WHERE name = 'accel'")
    assert ("recording in software" in done.stderr) == ("accel=kvm" in options and accel == "tcg")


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
        ("-device acpi-erst,memdev=m", "leave it out"),
        ("-device pci-ohci", "qemu-xhci"),
        ("-run-with user=nobody", "start Backwalk as that user"),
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


def test_a_device_in_json_is_checked_too(record):
    [message] = record("""-kernel kernel -device '{"driver":"qxl-vga"}'""").stderr.splitlines()
    assert "use -vga std" in message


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
