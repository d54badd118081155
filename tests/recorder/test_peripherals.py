"""Linux's own drivers move data through each device, and the replay ends with QEMU's memory."""

import hashlib
import socket
import struct

import pytest

from rig.command import PATIENCE, wait_until
from rig.debian_guests import kernel
from rig.devices import BLOCK, Devices
from rig.driven import LINUX_RAM, MIB, Driven, linux_with

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

USB = "usb-storage sd_mod usbhid hid-generic evdev"
OSS = "snd-pcm-oss"


@pytest.fixture
def devices(tmp_path):
    return Devices(tmp_path / "devices")


def md5(data):
    return hashlib.md5(data).hexdigest()


def devices_named(*names):
    return [word for name in names for word in ("-device", name)]


def ports(folder, controller):
    words = ["-device", controller]
    for name, device in ("port", "virtserialport,name=port"), ("hvc", "virtconsole"):
        words += ["-chardev", f"socket,id={name},path={folder / name},server=on,wait=off"]
        words += ["-device", f"{device},chardev={name}"]
    return words


def echo_through_ports(guest, data):
    for name, node in ("port", "/dev/vport*p1"), ("hvc", "/dev/hvc0"):
        with socket.socket(socket.AF_UNIX) as host:
            host.connect(str(guest.folder / name))
            host.settimeout(PATIENCE)
            guest.run(f"until [ -e {node} ]; do sleep 0.1; done; exec 4<>$(echo {node})")
            guest.run("stty raw -echo <&4")
            guest.start(f"head -c {len(data)} <&4 >/tmp/got; cat /tmp/got >&4")
            host.sendall(data)
            with host.makefile("rb") as reply:
                assert reply.read(len(data)) == data
            guest.wait_for()
            assert md5(data) in guest.run("md5sum /tmp/got")


def squeeze(guest, size):
    guest.qmp("balloon", {"value": size})
    wait_until(lambda: guest.qmp("query-balloon")["actual"] == size)


def use_balloon(guest):
    """The pages that it takes are full, so that it would show if they turned into zeros."""
    guest.run("yes | head -c 40000000 >/tmp/filler; rm /tmp/filler")
    before = int(guest.run("awk '/MemTotal/ { print $2 }' /proc/meminfo"))
    squeeze(guest, LINUX_RAM - 96 * MIB)
    assert int(guest.run("awk '/MemTotal/ { print $2 }' /proc/meminfo")) == before - 96 * 1024
    squeeze(guest, LINUX_RAM - 48 * MIB)
    guest.run("sleep 3")  # Linux reports free pages after two seconds


def test_virtio_scsi_ports_and_the_balloon(devices, tmp_path):
    devices.arguments += ["-object", "iothread,id=io", "-device", "virtio-scsi-pci,iothread=io"]
    image = devices.disk("scsi", "scsi-hd")
    devices.disk("qcow", "scsi-hd", "qcow2")
    balloon = "virtio-balloon,id=b,free-page-reporting=on,free-page-hint=on,iothread=io"
    machine = linux_with(
        kernel(), devices, "virtio_pci virtio_scsi sd_mod virtio_console virtio_balloon"
    )
    machine += ["-M", "q35", "-smp", 2, *ports(tmp_path, "virtio-serial"), "-device", balloon]
    with Driven(tmp_path, *machine) as guest:
        devices.check_reports(guest.wait_for() + "\r")
        echo_through_ports(guest, devices.data)
        features = guest.run("cat /sys/bus/virtio/drivers/virtio_balloon/virtio*/features")
        assert features[3] + features[5] == "11"  # hinting and reporting
        use_balloon(guest)
        statistics = {"path": "b", "property": "guest-stats"}
        guest.qmp("qom-set", {"path": "b", "property": "guest-stats-polling-interval", "value": 1})
        wait_until(
            lambda: 0 < guest.qmp("qom-get", statistics)["stats"]["stat-total-memory"] < 180 * MIB
        )
        guest.finish(LINUX_RAM)
    assert image.read_bytes()[BLOCK : 2 * BLOCK] == image.read_bytes()[:BLOCK]


def input_node(guest, name):
    lookup = f"grep -l '{name}' /sys/class/input/event*/device/name"
    return (
        "/dev/input/" + guest.run(f"until {lookup}; do sleep 0.1; done 2>/dev/null").split("/")[4]
    )


def input_events(guest, name, count, events):
    """The (type, code, value) that Linux's driver makes of them."""
    guest.run(f"exec 4<{input_node(guest, name)}")
    guest.qmp("input-send-event", {"events": events})
    got = guest.run(f"dd bs=24 count={count} <&4 2>/dev/null | xxd -p")
    return [one[2:] for one in struct.iter_unpack("qqHHi", bytes.fromhex(got))]


@pytest.mark.parametrize(
    ("controller", "driver"),
    [
        ("-device qemu-xhci", "xhci-pci"),
        ("-device usb-ehci", "ehci-pci"),
        ("-usb", "uhci-hcd"),
    ],
)
def test_usb(devices, tmp_path, controller, driver):
    devices.arguments += [*controller.split(), *devices_named("usb-kbd", "usb-tablet")]
    devices.disk("stick", "usb-storage,id=stick")
    with Driven(tmp_path, *linux_with(kernel(), devices, f"{driver} {USB}")) as guest:
        devices.check_reports(guest.wait_for() + "\r")
        q = {"type": "key", "data": {"down": True, "key": {"type": "qcode", "data": "q"}}}
        assert (1, 16, 1) in input_events(guest, "USB Keyboard", 2, [q])
        x = {"type": "abs", "data": {"axis": "x", "value": 12345}}
        assert (3, 0, 12345) in input_events(guest, "USB Tablet", 1, [x])
        guest.run("while dd if=/dev/sda of=/dev/null iflag=direct bs=64k; do :; done 2>/dev/null &")
        guest.qmp("device_del", {"id": "stick"})
        guest.run("wait; while [ -e /sys/block/sda ]; do sleep 0.1; done")
        guest.finish(LINUX_RAM)


def test_old_network_cards_and_hot_plugging(devices, tmp_path):
    devices.card("rtl8139,id=realtek", "8139cp", "")
    devices.card("ne2k_pci", "ne2k-pci", "")
    with Driven(tmp_path, *linux_with(kernel(), devices, "8139cp ne2k-pci e1000")) as guest:
        devices.check_reports(guest.wait_for() + "\r")
        guest.qmp("device_del", {"id": "realtek"})
        assert guest.qmp.await_event("DEVICE_DELETED")["device"] == "realtek"
        network = {"type": "user", "id": "late", "restrict": True, "tftp": str(devices.folder)}
        guest.qmp("netdev_add", network | {"guestfwd": [{"str": "tcp:10.0.2.100:7-cmd:cat"}]})
        guest.qmp("device_add", {"driver": "e1000", "netdev": "late"})
        card = "/sys/bus/pci/drivers/e1000/*/net/eth*"
        said = guest.run(f"until [ -e {card} ]; do sleep 0.1; done; use_card $(basename {card})")
        assert f"echoed_e1000={md5(devices.data)}" in said
        guest.qmp("system_reset")
        assert f"echoed_e1000={md5(devices.data)}" in guest.wait_for()
        guest.finish(LINUX_RAM)


@pytest.mark.parametrize(
    ("card", "driver", "ids"),
    [
        ("cirrus-vga", "cirrus", (0x1013, 0xB8)),
        ("cirrus-vga", "cirrusfb", (0x1013, 0xB8)),  # this one draws with the card's blitter
        ("bochs-display", "bochs", (0x1234, 0x1111)),
    ],
)
def test_displays(devices, tmp_path, card, driver, ids):
    with Driven(tmp_path, *linux_with(kernel(), devices, driver), "-device", card) as guest:
        guest.wait_for()
        assert driver in guest.run("readlink /sys/class/graphics/fb0/device/driver")
        guest.run("printf '\\033[41m\\033[2J' >/dev/tty1; seq 80 >/dev/tty1")

        def is_red():
            guest.qmp("screendump", {"filename": str(tmp_path / "screen.ppm")})
            pixels = (tmp_path / "screen.ppm").read_bytes().split(b"\n", 3)[3]
            red, green = pixels[::3], pixels[1::3]
            return min(red) > 100 and 0 < sum(value > 100 for value in green) < len(green) / 10

        wait_until(is_red)
        guest.finish(LINUX_RAM, (guest.bar(*ids, 0), 4 * MIB))


def check_sound(guest, number=0, records=True):
    """A square wave comes out of the card, and silence goes in."""
    node, wave = f"/dev/dsp{number or ''}", guest.folder / "sound.wav"
    guest.run(f"until [ -e {node} ]; do sleep 0.1; done")
    assert not guest.qmp.human(f"wavcapture {wave} silent 8000 16 1")
    guest.run(f"yes {'0' * 50}{'1' * 49} | tr 1 '\\320' | head -c 8000 >{node}")
    guest.qmp.human("stopcapture 0")
    samples = [sample for [sample] in struct.iter_unpack("<h", wave.read_bytes()[44:])]
    assert sum(sample > 4000 for sample in samples) > 2000
    assert sum(sample < -4000 for sample in samples) > 2000
    if records:
        assert guest.run(f"head -c 4000 {node} | tr -d '\\177\\200' | wc -c") == "0"


def test_sound(devices, tmp_path):
    drivers = "snd-intel8x0 snd-ens1370 snd-hda-codec-generic snd-hda-intel"
    machine = [*linux_with(kernel(), devices, f"{OSS} {drivers}"), "-audiodev", "pa,id=silent"]
    cards = ["AC97", "ES1370", "hda-duplex,mixer=off"]
    machine += devices_named("intel-hda", *(f"{card},audiodev=silent" for card in cards))
    with Driven(tmp_path, *machine) as guest:
        guest.wait_for()
        # Linux starts the AC97 muted, and busybox has no mixer.
        for volume, level in (0x02, 0), (0x18, 0x808):
            guest.qmp.human(f"o /h {guest.bar(0x8086, 0x2415, 0) + volume} {level}")
        for number in range(len(cards)):
            check_sound(guest, number)
        guest.finish(LINUX_RAM)


def test_watchdogs(devices, tmp_path):
    machine = linux_with(kernel(), devices, "ib700wdt i6300esb iTCO_wdt lpc_ich")
    with Driven(tmp_path, *machine, "-M", "q35", *devices_named("ib700", "i6300esb")) as guest:
        guest.wait_for()
        nodes = guest.run("echo /dev/watchdog*").split()
        for node, action in zip(nodes, ["pause", "inject-nmi", "reset"], strict=True):
            guest.qmp("watchdog-set-action", {"action": action})
            guest.start(f"watchdog -F -T 4 -t 3600 {node} & read -r _ </dev/console; kill $!; wait")
            assert guest.qmp.await_event("WATCHDOG") == {"action": action}
            if action == "pause":
                guest.qmp.await_event("STOP")
                guest.qmp("cont")
            if action != "reset":
                guest.run("")
        assert "drivers are loaded" in guest.wait_for()
        assert "NMI received" in guest.console
        guest.finish(LINUX_RAM)


@pytest.mark.parametrize("board", ["microvm", "microvm,pcie=on,rtc=on"])
def test_microvm(devices, tmp_path, board):
    devices.arguments += ["-M", board, "-smp", 2, "-device", "virtio-scsi-device"]
    devices.disk("block", "virtio-blk-device")
    devices.disk("scsi", "scsi-hd")
    devices.card("virtio-net-device", "virtio_net", "")
    drivers = "virtio_mmio virtio_blk virtio_scsi sd_mod virtio_net virtio_console virtio_balloon"
    if "pcie" in board:
        devices.disk("pci", "virtio-blk-pci")
        drivers += " virtio_pci"
    machine = [*linux_with(kernel(), devices, drivers), *ports(tmp_path, "virtio-serial-device")]
    with Driven(tmp_path, *machine, "-device", "virtio-balloon-device") as guest:
        devices.check_reports(guest.wait_for() + "\r")
        echo_through_ports(guest, devices.data)
        use_balloon(guest)
        guest.finish(LINUX_RAM)


def test_isapc(devices, tmp_path):
    devices.disk("ide", "ide-hd")
    devices.card("ne2k_isa", "ne", "")
    drivers = f"pata_legacy sd_mod {OSS} ne snd-sb16"
    # SeaBIOS tells of an I/O APIC, which this board lacks.
    machine = linux_with(kernel("6.1", "686-pae"), devices, drivers, "nolapic")
    machine += ["-M", "isapc", "-cpu", "qemu32", "-vga", "cirrus"]
    machine += ["-audiodev", "none,id=silent", "-device", "sb16,audiodev=silent"]
    with Driven(tmp_path, *machine) as guest:
        guest.wait_for()
        guest.run("insmod /modules/ne.ko io=0x300 irq=9")
        guest.run(
            "rmmod snd-sb16; insmod /modules/snd-sb16.ko isapnp=0 port=0x220 irq=5 dma8=1 dma16=5"
        )
        guest.run("use_card eth0")
        devices.check_reports(guest.console)
        check_sound(guest, records=False)
        guest.finish(LINUX_RAM)
