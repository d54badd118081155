"""The guest that tries every command of a flash chip, for both recorders."""

import backwalk
from builder.guests import build_firmware

from .command import output_of
from .kernels import MACHINE, SOURCES

STORE, STORE_SIZE = 0xFFFEC000, 0x4000


def flash_files(folder):
    code, store = folder / "flash-code.bin", folder / "flash-store.bin"
    build_firmware(SOURCES / "flash.S", code)
    store.write_bytes(bytes(STORE_SIZE))
    return code, store


def flash_machine(code, store):
    drives = [f"if=pflash,format=raw,readonly=on,file={code}", f"if=pflash,format=raw,file={store}"]
    return ["-drive", drives[0], "-drive", drives[1], "-vga", "none", *MACHINE]


def expected_console(boots):
    """0x80 is the status "ready", 0x90 adds "cannot program", and 0x51 is the Q of "QRY"."""
    return f"80 {boots:02x} 51 00 80 ff a3 80 10 11 22 90 a1 "


def check_flash_run(path, store, boots=1):
    assert output_of("verify", path).startswith("ok")
    with backwalk.open(path) as recording, recording.replay() as machine:
        assert recording.console().decode() == expected_console(boots)
        # Its last loop has 100,000 loads from flash, and they are no events.
        assert len(list(recording.events("mmio"))) == 5
        machine.seek(recording.end)
        assert machine.read(STORE, STORE_SIZE) == store.read_bytes()
        write = machine.last_write(STORE, 1)
        assert (write.old, write.new, write.by) == (boots - 1, boots, "dma")
        machine.seek(write.time)
        assert machine.disassemble(count=1)[0].text == f"mov byte ptr [{STORE:#x}], bl"
