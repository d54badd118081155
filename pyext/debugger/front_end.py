"""What the scripts for gdb and lldb share: from a typed command to a request of the stub.

Those debuggers run this file in their own Python, which has only the standard library.
gdbstub/handlers/front_end.py is the other end.
"""

import json
import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

# What an oops or QEMU's log has around an address: a register's name, a selector, brackets, and
# the size that follows a function's offset.
_LABEL = re.compile(r"^(?:[A-Z][A-Z0-9]{1,2}(?::| ?=(?!=)) *)?(?:[0-9a-fA-F]{4}:(?=\w{16}|\w+\+))?")
_BRACKETED = re.compile(r"\[?<?((?:0[xX])?[0-9a-fA-F]+)>?\]?[:,]?")
_IN_FUNCTION = re.compile(r"([\w.]+)\+0x([0-9a-f]+)/0x[0-9a-f]+(?: \[\w+\])?")
_HEX = re.compile(r"[0-9a-fA-F]+")
_REGISTER = re.compile(r"\$[a-z][a-z0-9_]*")
_ADDRESS_AND_SIZE = re.compile(r"0x[0-9a-f]+ +[0-9]+")
_VARIABLE = re.compile(r"([A-Za-z_]\w*)((?:(?:\.|->)\w+|\[\w+\])*)")
# These commands take the variable that an expression names, and not its value.
LOOK_AT_VARIABLES = ("last", "dataflow")

# Why the stub refuses to run with breakpoints that were placed before a live guest's kernel was.
KERNEL_MOVED = "the kernel has started, and its symbols must move before the replay can go on"
# Why the stub pauses a run of LLDB's, which its stop hook then takes up again.
FILES_CHANGED = "other files are loaded now"


class CommandError(Exception):
    """Its message is for the user."""


class Value(NamedTuple):
    """An evaluated expression."""

    # What it stands for as an address: a number's or pointer's value, or else where it lies.
    number: int
    # Where it lies in memory, if it does.
    address: int | None
    size: int
    in_register: bool = False


class Kernel:
    """Where a debugger has the kernel's symbols. In a live recording they move after the boot."""

    def __init__(self) -> None:
        # The stub's description of it.
        self.placed: dict[str, Any] | None = None
        self.may_move = True

    def relocate(self, front_end: "FrontEnd") -> bool:
        """Have the debugger move the symbols if they are in the wrong place. Say if they were."""
        if not self.may_move:
            return False
        answer = front_end.ask(f"kernel {self.placed['offset'] if self.placed else ''}")
        if kernel := answer["kernel"]:
            front_end.place_kernel(kernel)
            self.placed = kernel
        self.may_move = answer["may_move"]
        return bool(kernel)


class FrontEnd(ABC):
    @abstractmethod
    def monitor(self, line: str) -> str:
        """Send a monitor command, and return its output."""

    @abstractmethod
    def evaluate(self, expression: str) -> Value:
        """Raise CommandError if that fails."""

    @abstractmethod
    def evaluate_copy(self, name: str, accessors: str, linked: int, address: int) -> Value | None:
        """Evaluate a variable as if it lay at `address`. None unless it is the one at `linked`."""

    @abstractmethod
    def register_of(self, variable: str) -> str | None:
        """The name of the register that holds all of a variable, if one does."""

    @abstractmethod
    def is_in_innermost_frame(self) -> bool:
        """Whether the selected frame's registers are the CPU's."""

    @abstractmethod
    def show(self, text: str) -> None:
        """Print a line."""

    @abstractmethod
    def place_kernel(self, kernel: dict[str, Any]) -> None:
        """Put the symbols at the kernel's offset, and the breakpoints with them."""

    @abstractmethod
    def selected_thread(self) -> int:
        """Its id at the stub."""

    def tell_selected_thread(self) -> None:
        """Neither debugger tells the stub by itself."""
        self.ask(f"select {self.selected_thread()}")

    def ask(self, request: str) -> Any:
        output = self.monitor(f"front-end {request}")
        try:
            answer = json.loads(output[output.index("{") : output.rindex("}") + 1])
        except ValueError:
            raise CommandError(output.removeprefix("error: ").strip() or "no reply") from None
        if "error" in answer:
            raise CommandError(answer["error"])
        return answer

    def _function(self, name: str) -> int:
        try:
            return self.evaluate(name).number
        except CommandError:
            # No expression can name the likes of vfs_write.cold.
            return int(self.ask(f"symbol {name}")["address"])

    def _value(self, text: str) -> Value:
        """An expression, or an address as it was copied. No guess about digits is silent."""
        text = _LABEL.sub("", text)
        if in_function := _IN_FUNCTION.fullmatch(text):
            return Value(self._function(in_function[1]) + int(in_function[2], 16), None, 1)
        if wrapped := _BRACKETED.fullmatch(text):
            text = wrapped[1]
        digits = re.sub("[_`]", "", text) if text[:1].isdigit() or "`" in text else text
        if re.fullmatch("0[xX][0-9a-fA-F]+", digits):
            return Value(int(digits, 16), None, 1)
        if not _HEX.fullmatch(digits):
            return self.evaluate(text)
        as_hex = Value(int(digits, 16), None, 1)
        if digits.isdigit() and len(digits) > 1:
            # Nobody pads a decimal number with zeros, and a debugger would read it as octal.
            if digits.startswith("0"):
                self.show(f"note: {text} is read as hex, {as_hex.number:#x}")
                return as_hex
            self.show(f"note: {text} is decimal here, {int(digits):#x}; for hex write 0x{digits}")
            return Value(int(digits), None, 1)
        if digits[0].isalpha() and len(digits) < 16:
            try:
                variable = self.evaluate(text)
            except CommandError:
                self.show(f"note: {text} is no symbol, and is read as hex")
            else:
                self.show(f"note: {text} is the symbol of that name; for hex write 0x{text}")
                return variable
        return as_hex

    def _per_cpu(self, text: str) -> str | None:
        """The address and size of the selected CPU's copy, if this is (in) a per-CPU variable."""
        if not (found := _VARIABLE.fullmatch(text)):
            return None
        name, accessors = found.groups()
        copy = self.ask(f"per-cpu {name}")
        value = copy and self.evaluate_copy(name, accessors, copy["offset"], copy["address"])
        if not value:
            return None
        self.show(
            f"note: {name} is a per-CPU variable, and this CPU's lies at {copy['address']:#x}"
        )
        return self._lvalue(text, value)

    def _followed(self, text: str) -> str:
        """What `dataflow` starts from, which may also be a register."""
        if _ADDRESS_AND_SIZE.fullmatch(text):
            return text
        if not _REGISTER.fullmatch(text):
            value = self._value(text)
            if not value.in_register:
                if value.address is None and not text.startswith(("0x", "&")):
                    self.show(f"note: this follows the memory at the address {value.number:#x}")
                return self._lvalue(text, value)
            if not (register := self.register_of(text)):
                raise CommandError(f"{text} is neither in memory nor in one register here")
            text = f"${register} {value.size}"
        if not self.is_in_innermost_frame():
            raise CommandError(
                "a register may have changed since this frame's call; "
                "go back to the call with reverse-finish first"
            )
        return text

    def _lvalue(self, text: str, value: Value) -> str:
        if value.in_register:
            raise CommandError(
                f"{text} is in a register, and last looks at memory; "
                f"for the 8 bytes that it points to, write *(long *){text}"
            )
        if value.address is None:
            return hex(value.number)
        if not value.size:
            self.show(f"note: the size of {text} is not known here, so this is its first byte")
        return f"{value.address:#x} {value.size or 1}"

    def _arguments(self, command: dict[str, str], text: str) -> str:
        if command["name"] in LOOK_AT_VARIABLES and (copy := self._per_cpu(text)):
            return copy
        if command["name"] == "last" and text:
            return self._lvalue(text, self._value(text))
        if command["name"] == "dataflow" and text:
            return self._followed(text)
        kinds = command["parameters"].split()
        # An expression may have blanks, so those that must follow it are counted from the end.
        optional = any(kind.startswith("[") for kind in kinds[1:])
        words = text.split() if optional else text.rsplit(maxsplit=max(len(kinds) - 1, 0))
        if len(words) < sum(not kind.startswith("[") for kind in kinds):
            raise CommandError(f"usage: {usage(command)}")
        for index, kind in enumerate(kinds[: len(words)]):
            if kind.strip("[]") == "ADDR":
                words[index] = hex(self._value(words[index]).number)
        return " ".join(words)

    def run(self, command: dict[str, str], text: str) -> bool:
        """Carry out a command of the stub's, and return whether the time or the CPU changed."""
        try:
            answer = self.ask(f"run {command['name']} {self._arguments(command, text.strip())}")
        except CommandError as refusal:
            # With a sign it is a distance, which as an expression would turn into a time.
            if command["parameters"] != "TIME" or text.strip()[:1] in ("", "+", "-"):
                raise
            try:
                time = self.evaluate(text).number
            except CommandError:
                raise refusal from None
            if not 0 <= time < 2**63:
                raise refusal from None
            answer = self.ask(f"run {command['name']} {time}")
        self.show(answer["output"])
        return bool(answer["moved"])


def usage(command: dict[str, str]) -> str:
    parameters = "EXPR" if command["name"] in LOOK_AT_VARIABLES else command["parameters"]
    return f"{command['name']} {parameters}".strip()


def help_text(command: dict[str, str]) -> str:
    example = f"{command['name']} {command['example']}".strip()
    return f"{command['description']}\nUsage: {usage(command)}\nExample: {example}"


def families(commands: list[dict[str, str]]) -> dict[str, list[dict[str, str]]]:
    """The commands by their first words."""
    found: dict[str, list[dict[str, str]]] = {}
    for command in commands:
        found.setdefault(command["name"].split()[0], []).append(command)
    return found


def family_help(members: list[dict[str, str]]) -> str:
    forms = [member["name"].split()[-1] for member in members]
    summary = f"Ask about the recording: {members[0]['name'].split()[0]} {'|'.join(forms)}."
    return "\n\n".join([summary, *map(help_text, members)])
