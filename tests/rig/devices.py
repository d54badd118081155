"""Disks and networks for the guest in tests/guests/devices, and what it must report of them."""

import hashlib
import random
import re
import subprocess

BLOCK = 256 * 1024


def _block(name):
    return f"test disk {name}\n".encode().ljust(64) + random.Random(name).randbytes(BLOCK - 64)


class Devices:
    """Makes the files in `folder`, and gathers QEMU's arguments and the reports that are due."""

    def __init__(self, folder):
        self.folder, self.arguments, self.expected, self.disks = folder, [], {}, 0
        self.data = _block("data")
        folder.mkdir()
        (folder / "data").write_bytes(self.data)

    def _expect(self, data, *names):
        self.expected |= dict.fromkeys(names, hashlib.md5(data).hexdigest())

    def disk(self, name, device, image_format="raw", settings=""):
        image = self.folder / name
        image.write_bytes(_block(name) + bytes(3 * BLOCK))
        if image_format != "raw":
            image = image.with_suffix(f".{image_format}")
            convert = ["qemu-img", "convert", "-O", image_format, self.folder / name, image]
            subprocess.run(convert, check=True)
        drive = f"file={image},format={image_format},if=none,id={name}{settings}"
        self.arguments += ["-drive", drive, "-device", f"{device},drive={name}"]
        self._expect(_block(name), f"read_{name}", f"copied_{name}")
        self.disks += 1
        return image

    def card(self, device, driver, settings=",romfile="):
        echo = "guestfwd=tcp:10.0.2.100:7-cmd:cat"
        self.arguments += ["-netdev", f"user,id=net-{driver},restrict=on,tftp={self.folder},{echo}"]
        self.arguments += ["-device", f"{device},netdev=net-{driver}{settings}"]
        self._expect(self.data, f"fetched_{driver}", f"echoed_{driver}")

    def share(self):
        self.arguments += [
            "-virtfs",
            f"local,path={self.folder},mount_tag=share,security_model=none",
        ]
        self._expect(self.data, "shared")

    def randomness(self):
        self.arguments += ["-object", f"rng-random,id=dice,filename={self.folder}/data"]
        self.arguments += ["-device", "virtio-rng-pci,rng=dice"]

    def check_reports(self, console):
        reports = dict(re.findall(r"([\w-]+)=(\w+)\r", console))
        assert {name: reports.get(name) for name in self.expected} == self.expected, console
        return reports
