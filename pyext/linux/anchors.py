"""Triggers on the symbols of modules, which move each time that Linux loads the module."""

from contextlib import suppress
from dataclasses import replace

from ..engine.protocol import StopReason
from ..errors import AddressError
from ..navigation.cursor import Placements, fixed_placement
from ..triggers import Trigger
from .kernel import Kernel
from .views import KernelReplay


def placements(kernel: Kernel, trigger: Trigger) -> Placements:
    if not (anchor := trigger.anchor):
        return fixed_placement(trigger)
    offset = trigger.address - anchor.address
    return [
        (
            replace(trigger, address=load.symbol.address + offset, anchor=load.symbol),
            load.times,
        )
        for load in kernel.loads_of(anchor.name)
    ]


def placed_at(kernel: Kernel, trigger: Trigger, time: int, pc: int) -> Trigger | None:
    """Several files may have its symbol. Then it is the one nearest to the running code."""
    found = [one for one, times in placements(kernel, trigger) if time in times]
    return min(found, key=lambda one: abs(one.address - pc), default=None)


def anchored(kernel: Kernel, machine: KernelReplay, trigger: Trigger, name: str) -> Trigger:
    if kernel.loads_of(name):
        linked = kernel.linked(machine.time, name)
        # Each CPU's copy of a per-CPU variable keeps its distance from the linked address.
        for cpu in machine.cpus:
            with suppress(AddressError):  # the kernel is not running on it
                symbol = kernel.on_cpu(machine, cpu.number, linked).symbol
                if trigger.address - symbol.address in range(symbol.size or 1):
                    return replace(trigger, anchor=linked.symbol)
    return trigger


def trigger_at(
    kernel: Kernel, machine: KernelReplay, reason: StopReason, place: int | str, size: int = 1
) -> Trigger:
    """`place` is an address or the name of a symbol."""
    if not isinstance(place, str):
        return Trigger(reason, place, size)
    trigger = Trigger(reason, kernel.symbol(machine, place).address, size)
    return anchored(kernel, machine, trigger, place)
