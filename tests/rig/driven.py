"""A guest that a test drives while it is recorded, through its console and through QMP."""

from contextlib import ExitStack

import backwalk as api

from .command import BACKWALK, PATIENCE, output_of, read_until, running
from .debian_guests import initrd, quick_image
from .qmp import Qmp, served_at

MIB = 1 << 20
LINUX_RAM = 256 * MIB
_PROMPT = "your turn"


def linux_with(linux, devices, drivers, parameters=""):
    """It uses the disks and the cards by itself, and then takes commands."""
    image = quick_image(linux, devices.folder / "linux")
    files = ["-kernel", image, "-initrd", initrd(linux, devices.folder / "initrd", drivers.split())]
    line = f"console=ttyS0 quiet panic=-1 cryptomgr.notests driven=1 disks={devices.disks}"
    machine = ["-m", LINUX_RAM // MIB, *files, "-append", f"{line} {parameters}", "-nodefaults"]
    return [*machine, "-display", "none", "-serial", "stdio", *devices.arguments]


class Driven(ExitStack):
    def __init__(self, folder, *machine):
        super().__init__()
        self.folder, self.path, self.console = folder, folder / "run.db", ""
        record = [BACKWALK, "record", "-o", self.path, "--timeout", 5 * PATIENCE, "--"]
        self.process = self.enter_context(running(*record, *machine, *served_at(folder / "qmp")))
        self.qmp = self.enter_context(Qmp(folder / "qmp", self.process))

    def wait_for(self, text=_PROMPT):
        said = read_until(self.process.stdout, text)
        self.console += said
        return said.removesuffix(text).strip()

    def start(self, command):
        self.process.stdin.write(f"{command}\n".encode())

    def run(self, command):
        self.start(command)
        return self.wait_for()

    def bar(self, vendor, device, number):
        [bus] = self.qmp("query-pci")
        [card] = (
            one
            for one in bus["devices"]
            if (one["id"]["vendor"], one["id"]["device"]) == (vendor, device)
        )
        return next(region["address"] for region in card["regions"] if region["bar"] == number)

    def memory(self, address, size):
        """As QEMU has it, past the recorder."""
        dump = self.folder / "memory"
        self.qmp("pmemsave", {"val": address, "size": size, "filename": str(dump)})
        content = dump.read_bytes()
        dump.unlink()
        return content

    def finish(self, ram_size, *more_memory):
        """End the recording, verify it, and hold its last memory against QEMU's own.

        Verifying alone would miss an unlogged write to a page that the guest left alone.
        """
        self.qmp("stop")
        ranges = [(0, 0xA0000), (MIB, ram_size - MIB), *more_memory]
        contents = [self.memory(*one) for one in ranges]
        self.qmp("quit")
        assert self.process.wait(PATIENCE) == 0, self.process.stderr.read()
        assert output_of("verify", self.path).startswith("ok")
        with api.open(self.path) as recording, recording.replay() as machine:
            machine.seek(recording.end)
            for (address, size), content in zip(ranges, contents, strict=True):
                for at in range(0, size, MIB):
                    expected = content[at : at + MIB]
                    is_same = machine.read_phys(address + at, len(expected)) == expected
                    assert is_same, f"the MiB at {address + at:#x} differs"
