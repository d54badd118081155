"""`MachineCopy`, on which Python calls the guest's functions."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, cast

from ...errors import AddressError, ArgumentError, CallError
from ...linux.kernel import Kernel
from ...linux.program import import_drgn, plain_program, variable_in
from ...linux.user import tls
from ...linux.user.programs import UserFile
from ...linux.views import KernelReplay
from ...store import Store
from ...symbols import isolation
from ...symbols.efi.convention import check_callable
from ...symbols.loaded import Definition, LoadedFile, Location
from ...symbols.views import NumberedCpu
from ...text.notation import code_address
from ...text.ranges import checked_address, whole_number
from ...triggers import checked_cpu
from . import convention
from .arguments import arguments_for
from .convention import UntypedResult
from .diversion import Diversion, check_mode
from .indirect import is_indirect, stored_pick, unknown_pick
from .scratch import Scratch

if TYPE_CHECKING:
    import drgn

_SPARE_STACK = 32 << 10


class MachineCopy:
    """A throwaway copy of a machine, on which you can call functions and write to memory.

    Get one from `Machine.copy`, and use it in a `with` block or call `close`. Each call sees what
    the earlier ones wrote. Nothing of that reaches the machine or the recording.

    >>> with machine.copy() as copy:
    ...     text = copy.allocate(64)
    ...     copy.call("snprintf", text, 64, "%pS", machine.regs.rip)
    ...     copy.read(text, 15)
    (int)24
    b'vfs_write+0x0/0'
    """

    def __init__(self, store: Store, kernel: Kernel, machine: KernelReplay) -> None:
        self._kernel = kernel
        self._machine = machine
        self._diversion = Diversion(store, self._name_of)
        self._files: list[LoadedFile] = []
        self._programs: dict[LoadedFile, drgn.Program] = {}

    def close(self) -> None:
        """End the process that holds the copy."""
        self._diversion.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def renew(self, cpu: int | NumberedCpu | None = None) -> None:
        """Drop all changes, and copy the machine as it is now. `cpu` is as in `Machine.copy`."""
        machine = self._machine
        if not isinstance(cpu, int) and cpu is not None:
            caller = cpu
        else:
            caller = machine.cpus[
                machine.cpu if cpu is None else checked_cpu(cpu, len(machine.cpus))
            ]
        self._caller = regs = caller.regs
        # A process's thread need not be on a CPU, and so has its own.
        self._files = self._kernel.files.at(machine, caller.number)
        if hasattr(caller, "_process"):
            of_kernel = [file for file in self._files if not isinstance(file, UserFile)]
            self._files = [*caller._process.files, *of_kernel]
        self._diversion.begin(machine.time, caller.number, regs, Scratch(caller, regs.code_bits))

    def _name_of(self, address: int) -> str:
        return code_address(address, Location.among(self._files, address).name)

    def read(self, vaddr: int, size: int) -> bytes:
        """Read virtual memory, or raise `AddressError` if a byte is not mapped to RAM or ROM."""
        found = isolation.peek(self._diversion, vaddr, size)
        return found if len(found) == size else self._diversion.read(vaddr, size)

    def write(self, vaddr: int, data: bytes) -> None:
        """Write to virtual memory, even where that is mapped read-only."""
        self._diversion.write(checked_address(vaddr), bytes(data))

    def allocate(self, size: int) -> int:
        """Return the address of `size` zero bytes, which lie outside the guest's own memory."""
        return self._diversion.scratch.allocate(whole_number(size, "a size"))

    def _definitions_in(self, file: LoadedFile, name: str) -> list[Definition]:
        """A per-CPU or thread-local variable is the caller's own."""
        if not isinstance(file, UserFile):
            cpu = self._diversion.cpu
            return [self._kernel.on_cpu(self._machine, cpu, one) for one in file.definitions(name)]
        if not (symbol := tls.variables_of(file).get(name)):
            return file.definitions(name)
        loaded = [one for one in self._files if isinstance(one, UserFile)]
        block = tls.block_of(file, loaded, self._caller.fs_base, self.read)
        return [Definition(file, symbol._replace(address=block + symbol.address), file.times)]

    def _definition(self, name: str) -> Definition:
        """In user mode, the process's strlen comes before the kernel's."""
        found = [one for file in self._files for one in self._definitions_in(file, name)]
        if not found:
            self._kernel.needed_symbols("a name")
            raise ArgumentError(f"there is no symbol {name!r} at time {self._diversion.time}")
        return min(found, key=lambda one: one.symbol.address >> 63 != self._caller.pc >> 63)

    def variable(self, name: str) -> "drgn.Object":
        """Return a global variable as a `drgn.Object` that reads the copy's memory.

        Of a per-CPU or thread-local variable, it is the one that a call would use.
        """
        found = self._definition(name)
        return variable_in(self._program_of(found.file), found)

    def _enumerator(self, name: str, function: int | str) -> "drgn.Object | None":
        """The file of the function that it is passed to comes first."""
        is_named = isinstance(function, str)
        address = self._definition(str(function)).symbol.address if is_named else int(function)
        for file in sorted(self._files, key=lambda file: not file.holds(address)):
            with suppress(Exception):  # drgn's errors have no base class
                return self._program_of(file).constant(name)
        return None

    def _program_of(self, file: LoadedFile) -> "drgn.Program":
        if file not in self._programs and file == self._kernel.files.kernel:
            self._programs[file] = self._kernel.program_for(cast(KernelReplay, self._diversion))
        elif file not in self._programs:
            self._programs[file] = plain_program(self._diversion, file.symbols)
        return self._programs[file]

    def _signature(self, place: Location, name: str | None) -> "drgn.Type | None":
        if place.file and place.symbol and place.symbol.address == place.address:
            # There may be no drgn, no DWARF, or only an assembler's. drgn's errors have no base.
            with suppress(Exception):
                return self._program_of(place.file).function(name or place.symbol.name).type_
        return None

    def _pick_of(self, resolver: Definition) -> int:
        try:
            if not (address := stored_pick(self._diversion, resolver)):
                self._run(resolver.symbol.address, [], None)
            return address or self._diversion.regs.rax
        except CallError as error:
            raise unknown_pick(resolver, error) from None

    def _function(self, function: int | str) -> "tuple[Location, drgn.Type | None]":
        address, name = function, None
        if isinstance(function, str) and is_indirect(found := self._definition(function)):
            address = self._pick_of(found)
        elif isinstance(function, str):
            address, name = found.symbol.address, function
        place = Location.among(self._files, checked_address(cast(int, address)))
        return place, self._signature(place, name)

    def _type(self, returns: object, place: Location) -> "drgn.Type":
        """A name is looked up in the function's own file first."""
        if isinstance(returns, import_drgn().Type):
            return cast("drgn.Type", returns)
        for file in filter(None, [place.file, *self._files]):
            with suppress(Exception):  # drgn's errors have no base class
                return self._program_of(file).type(cast(str, returns))
        raise ArgumentError(f"there is no type {returns!r}")

    def call(
        self,
        function: int | str,
        *arguments: object,
        steps: int | None = None,
        returns: "str | type[int] | type[float] | drgn.Type | None" = None,
    ) -> Any:
        """Call the function with this name or address, and return its result.

        An argument is a number, a `drgn.Object`, or a `str` or `bytes`, which is passed by its
        address. For a struct or a pointer to one, you can give a dict of its members. The result is
        a `drgn.Object` in the copy's memory, or None for `void`.

        If drgn is not installed or the function has no debug information, give the result's type
        as `returns`: `int` for RAX, `float` for a double, or with drgn any C type, such as
        "char *". Without that, the result is RAX as an `int`, and a floating-point argument is
        refused. Such a function gets a `float` as a double, and a `ctypes.c_float` as a float.

        `CallError` is raised if the call faults, touches a device, waits, or has not returned after
        `steps` steps. By default, the limit is 200 million steps or ten seconds.
        """
        result = self._call(function, arguments, steps, returns, may_be_double=False)
        return result.integer if isinstance(result, UntypedResult) else result

    def _call(
        self,
        function: int | str,
        arguments: tuple[object, ...],
        steps: int | None,
        returns: object,
        may_be_double: bool,
    ) -> Any:
        """`may_be_double` says that the caller heeds both halves of an `UntypedResult`."""
        check_mode(self._caller)
        target, signature = self._function(function)
        check_callable(target)
        name = function if isinstance(function, str) else hex(function)
        diversion, bits = self._diversion, self._caller.code_bits
        scratch, word = diversion.scratch, bits // 8
        passed = arguments_for(name, signature, arguments, scratch, word)
        kind, place = signature.type if signature else None, None
        is_plain = returns is int or returns is float
        if returns is not None:
            kind = self._type(returns, target) if not is_plain else None
        elif not (kind or may_be_double) and any(
            convention.VECTOR in one.classes for one in passed
        ):
            raise ArgumentError(
                f"the return type of {name} is unknown, and it may be a floating-point one; "
                "give it, as in returns=float or returns=int"
            )
        if kind and convention.returns_in_memory(kind, bits):
            place = self.allocate(convention.size_of(kind))
            passed[:0] = arguments_for("", None, (place,), scratch, word)
        most_steps = None if steps is None else whole_number(steps, "a number of steps")
        self._run(target.address, passed, most_steps)
        if not kind:
            both = UntypedResult.of(diversion.regs)
            return both if not is_plain else both.integer if returns is int else both.double
        if convention.bare(kind).kind.name == "VOID":
            return None
        if place is not None:
            return import_drgn().Object(kind.prog, kind, address=place).read_()
        data = convention.result_in(diversion.regs, kind)
        return import_drgn().Object.from_bytes_(kind.prog, kind, data)

    def _run(self, function: int, arguments: list[convention.Argument], steps: int | None) -> None:
        diversion, back = self._diversion, self._diversion.return_address
        regs, stack = convention.frame_for(self._caller, function, arguments, back)
        diversion.load(self._caller)
        try:
            diversion.write(regs.rsp, stack)
        except AddressError:  # the CPU has no stack yet
            top = self.allocate(_SPARE_STACK + len(stack)) + _SPARE_STACK
            moved = self._caller._replace(rsp=top + len(stack))
            regs, stack = convention.frame_for(moved, function, arguments, back)
            diversion.write(regs.rsp, stack)
        diversion.enter(regs, steps)
        while not diversion.go_on():
            pass
