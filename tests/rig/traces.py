"""Applies a trace's writes to RAM, with nothing of Backwalk's but the rows."""

import numpy as np

# Between these lie video memory and ROM, where a store changes no RAM.
LOW_END, HIGH_START = 0xA0000, 0x100000


def ram_of(machine, size):
    ram = np.zeros(size, np.uint8)
    ram[:LOW_END] = np.frombuffer(machine.read_phys(0, LOW_END), np.uint8)
    ram[HIGH_START:] = np.frombuffer(machine.read_phys(HIGH_START, size - HIGH_START), np.uint8)
    return ram


def apply_writes(ram, batch):
    paddr, size, value = (batch[name].to_numpy() for name in ("paddr", "size", "value"))
    in_ram = (paddr < LOW_END) | (paddr >= HIGH_START) & (paddr < len(ram))
    used = (np.arange(8) < size[:, None]) & in_ram[:, None]
    addresses = paddr.astype(np.int64)[:, None] + np.arange(8)
    # Of several values for one index, NumPy assigns the last.
    ram[addresses[used]] = value.view(np.uint8).reshape(-1, 8)[used]


def differing_bytes(recording, batches, start, end, size):
    with recording.replay() as machine:
        machine.seek(start)
        ram = ram_of(machine, size)
        for batch in batches:
            apply_writes(ram, batch)
        machine.seek(end)
        return np.flatnonzero(ram != ram_of(machine, size)).tolist()
