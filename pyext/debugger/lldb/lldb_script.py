"""Backwalk's commands inside lldb, with the reverse execution that it lacks.

Import it once lldb is connected to the stub. lldb runs it in its own Python, which has only the
standard library.

To go backwards, a command works out the time at which it should end, aims the stub at that time,
and has lldb continue. So lldb itself deals with breakpoints, their conditions and watchpoints.
"""

import importlib.util
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lldb

if TYPE_CHECKING:
    from .. import front_end
else:
    _spec = importlib.util.spec_from_file_location(
        "backwalk_front_end", Path(__file__).resolve().parents[1] / "front_end.py"
    )
    front_end = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(front_end)

_IN_PLACE = lldb.eTypeClassArray | lldb.eTypeClassFunction | lldb.eTypeClassStruct
_IN_PLACE |= lldb.eTypeClassUnion
_POLL_SECONDS = 0.1
# A file and a line, for the function and for each call that is inlined into it at an address.
Lines = list[tuple[str, int]]
Place = dict[str, Any]
_kernel = front_end.Kernel()
# The modules, programs and libraries that lldb has, by their paths and offsets.
_files: dict[tuple[str, int], lldb.SBModule] = {}
# Has the macros for a process's thread-local variables.
_prefix = os.fdopen(os.memfd_create("thread-locals"), "w")


class Lldb(front_end.FrontEnd):
    """lldb during one command."""

    def __init__(self, debugger: lldb.SBDebugger, result: lldb.SBCommandReturnObject) -> None:
        self._debugger, self._result = debugger, result
        self._interpreter = debugger.GetCommandInterpreter()
        self._target = debugger.GetSelectedTarget()
        self._process = self._target.GetProcess()

    @property
    def _frame(self) -> lldb.SBFrame:
        return self._process.GetSelectedThread().GetSelectedFrame()

    def _handle(self, line: str) -> str:
        result = lldb.SBCommandReturnObject()
        self._interpreter.HandleCommand(line, result)
        if not result.Succeeded():
            raise front_end.CommandError(result.GetError().removeprefix("error: ").strip())
        return str(result.GetOutput() or "")

    def monitor(self, line: str) -> str:
        if self._process.GetState() != lldb.eStateStopped:
            raise front_end.CommandError("no replay is attached and stopped")
        return self._handle(f"process plugin packet monitor {line}").partition("  packet: qRcmd")[0]

    def evaluate(self, expression: str) -> front_end.Value:
        value = self._frame.EvaluateExpression(expression)
        if not value.GetError().Success():
            why = (value.GetError().GetCString() or "").strip()
            raise front_end.CommandError(f"{expression}: {why}")
        kind = value.GetType().GetCanonicalType()
        # The result of an expression is a copy, so only the compiler knows where it came from.
        pointer = self._frame.EvaluateExpression(f"&({expression})")
        is_variable = pointer.GetError().Success() and not expression.startswith("$")
        address = pointer.GetValueAsUnsigned() if is_variable else None
        number = value.GetValueAsUnsigned() % 2**64
        if kind.GetTypeClass() & _IN_PLACE and address is not None:
            number = address
        named = self._frame.FindVariable(expression)
        # For a variable in a register, lldb gives the value as the address.
        has_no_address = named.IsValid() and named.GetLoadAddress() == lldb.LLDB_INVALID_ADDRESS
        in_register = has_no_address or bool(self.register_of(expression))
        return front_end.Value(number, address, kind.GetByteSize(), in_register)

    def evaluate_copy(
        self, name: str, accessors: str, linked: int, address: int
    ) -> front_end.Value | None:
        # No expression can name it, since LLDB first reads each variable that one has.
        target = self._process.GetTarget()
        variable = target.FindFirstGlobalVariable(name)
        local = self._frame.FindVariable(name)
        if not variable.IsValid() or (local.IsValid() and local.GetLoadAddress() != linked):
            return None
        value = variable.CreateValueFromAddress(name, address, variable.GetType())
        value = value.GetValueForExpressionPath(accessors) if accessors else value
        if (place := value.GetLoadAddress()) == lldb.LLDB_INVALID_ADDRESS:
            raise front_end.CommandError(f"{name}{accessors} is not in memory")
        return front_end.Value(place, place, value.GetByteSize())

    def register_of(self, variable: str) -> str | None:
        place = self._frame.FindVariable(variable).GetLocation() or ""
        return place if self._frame.FindRegister(place).IsValid() else None

    def is_in_innermost_frame(self) -> bool:
        thread = self._frame.GetThread()
        return all(thread.GetFrameAtIndex(n).IsInlined() for n in range(self._frame.GetFrameID()))

    def show(self, text: str) -> None:
        self._result.AppendMessage(text)

    def selected_thread(self) -> int:
        return int(self._process.GetSelectedThread().GetThreadID())

    def go_back_to(self, time: int) -> None:
        """Run backwards to a time or a hit. For the current time, this only makes lldb look."""
        self.run_to(str(time))

    def run_to(self, aim: str) -> None:
        """`aim` is a time, with a plus sign if it lies ahead."""
        was_asynchronous, status = self._debugger.GetAsync(), lldb.SBStream()

        def run() -> None:
            self._process.Continue()
            if self._process.GetNumThreads() > 1:
                # The stub had to put the stop on another thread if lldb was stepping that alone.
                with suppress(front_end.CommandError):  # after Ctrl-C
                    self._process.SetSelectedThreadByID(self.ask("now")["thread"])
            self._process.GetSelectedThread().GetStatus(status)

        if self._process.SendEventData(f"aim {aim}").Fail():
            raise front_end.CommandError("no replay is attached and stopped")
        try:
            self._debugger.SetAsync(False)
            # While a command runs, Ctrl-C only sets a flag.
            runner = threading.Thread(target=run)
            runner.start()
            while runner.is_alive():
                runner.join(_POLL_SECONDS)
                if runner.is_alive() and self._interpreter.WasInterrupted():
                    self._process.SendAsyncInterrupt()
        finally:
            self._debugger.SetAsync(was_asynchronous)
            self._process.SendEventData("aim")
        self.show((status.GetData() or "").rstrip())

    def _lines(self, pc: int) -> Lines:
        """Outermost first, and empty where there is no line."""
        address = self._target.ResolveLoadAddress(pc)
        entry = address.GetLineEntry()
        lines = [(str(entry.GetFileSpec()), entry.GetLine())]
        block = address.GetBlock().GetContainingInlinedBlock()
        while block.IsValid():
            lines.insert(0, (str(block.GetInlinedCallSiteFile()), block.GetInlinedCallSiteLine()))
            block = block.GetParent().GetContainingInlinedBlock()
        return lines if entry.GetLine() else []

    def _before(self, place: Place, over_calls: bool) -> Place:
        if self._interpreter.WasInterrupted():
            raise front_end.CommandError("interrupted")
        request = "previous-over-call" if over_calls else "previous"
        return dict(self.ask(f"{request} {place['time']}"))

    def _inline_depth(self) -> int:
        frames = self._process.GetSelectedThread()
        return next(
            i for i in range(frames.GetNumFrames()) if not frames.GetFrameAtIndex(i).IsInlined()
        )

    def previous_line(self, over_calls: bool) -> int:
        """The time at which the line that ran last began."""
        place = self.ask("now")
        depth = 1 + self._inline_depth() if over_calls else None
        if not self._lines(place["pc"]):
            return int(self._before(place, over_calls)["time"])
        line: Lines = []
        while not place["first"]:
            earlier = self._before(place, over_calls)
            lines = self._lines(earlier["pc"])[:depth]
            if earlier["returns"] and not over_calls:
                if lines:
                    line = []
                else:
                    earlier = self._before(place, over_calls=True)
                    lines = self._lines(earlier["pc"])
            if line and lines != line:
                break
            place, line = earlier, lines
            if not self._target.ResolveLoadAddress(place["pc"]).GetFunction().IsValid():
                break
        return int(place["time"])

    def call_of_frame(self) -> int:
        """The time at which the selected frame was called."""
        if known := self.ask("call-of-frame 0"):
            return int(known["time"])
        frame, thread = self._frame, self._process.GetSelectedThread()
        pointer = self._target.GetAddressByteSize()
        if not frame.IsInlined():
            return int(self.ask(f"caller {frame.GetCFA() - pointer:#x}")["time"])
        place = self.ask("now")
        for index in reversed(range(frame.GetFrameID())):
            if not thread.GetFrameAtIndex(index).IsInlined():
                place = self.ask(f"caller {thread.GetFrameAtIndex(index).GetCFA() - pointer:#x}")
                break
        block = frame.GetFrameBlock()
        while not place["first"] and self._is_in(block, place["pc"]):
            place = self._before(place, over_calls=True)
        return int(place["time"])

    def _is_in(self, block: lldb.SBBlock, pc: int) -> bool:
        index = block.GetRangeIndexForBlockAddress(self._target.ResolveLoadAddress(pc))
        return bool(index < block.GetNumRanges())

    def previous_instruction(self, over_calls: bool = False) -> int:
        return int(self._before(self.ask("now"), over_calls)["time"])

    def rename(self, commands: dict[str, str]) -> None:
        for name, meaning in commands.items():
            with suppress(front_end.CommandError):
                self._handle(f"command unalias {name}")
            self._handle(f"command alias {name} {meaning}")

    def place_kernel(self, kernel: dict[str, Any]) -> None:
        """Tell lldb where each section is. It takes none to be loaded until then."""
        module = self._target.GetModuleAtIndex(0)
        with self._moving_breakpoints():
            for segment in module.section_iter():
                if segment.GetPermissions() and segment.GetByteSize():
                    linked = segment.GetFileAddress()
                    offset = 0 if linked in kernel["unmoved"].values() else kernel["offset"]
                    self._target.SetSectionLoadAddress(segment, linked + offset)

    @contextmanager
    def _moving_breakpoints(self) -> Iterator[None]:
        """lldb gives the stub a breakpoint's new address only when it is enabled again."""
        enabled = [point for point in self._target.breakpoint_iter() if point.IsEnabled()]
        for point in enabled:
            point.SetEnabled(False)
        try:
            yield
        finally:
            for point in enabled:
                point.SetEnabled(True)

    def _place(self, module: lldb.SBModule, offset: int) -> None:
        """LLDB 14 takes a signed offset, and later ones an unsigned one."""
        if offset >= 0:
            self._target.SetModuleLoadAddress(module, offset)
            return
        for segment in module.section_iter():
            if segment.GetPermissions() and segment.GetByteSize():
                self._target.SetSectionLoadAddress(segment, segment.GetFileAddress() + offset)

    def _update_thread_locals(self) -> None:
        macros = self.ask("thread-locals")["macros"]
        if macros or _prefix.tell():
            _prefix.truncate(_prefix.seek(0))
            print(macros, file=_prefix, flush=True)
            self._handle(f"settings set target.expr-prefix /proc/self/fd/{_prefix.fileno()}")

    def update_files(self, is_shown: bool = True) -> None:
        """Give lldb the modules, programs and libraries that are loaded now."""
        if is_shown:
            self._update_thread_locals()
        if (listed := self.ask("files shown" if is_shown else "files")["files"]) is None:
            return
        wanted = {(file["path"], file["offset"]): file["debug_path"] for file in listed}
        with self._moving_breakpoints():
            for gone in _files.keys() - wanted.keys():
                self._target.ClearModuleLoadAddress(_files[gone])
                self._target.RemoveModule(_files.pop(gone))
            for (path, offset), debug_path in wanted.items():
                if (path, offset) not in _files:
                    split = None if debug_path == path else debug_path
                    # With the target's triple, which has no system, it refuses Linux's programs.
                    module = self._target.AddModule(path, "x86_64", None, split)
                    _files[path, offset] = module
                    self._place(module, offset)


_REVERSE: dict[str, tuple[str, Callable[[Lldb], int]]] = {
    "reverse-continue": (
        "Run backwards to a breakpoint, a watchpoint, or the start of the recording.",
        lambda _lldb: 0,
    ),
    "reverse-stepi": ("Go back one instruction.", Lldb.previous_instruction),
    "reverse-nexti": (
        "Go back one instruction, where a whole call counts as one.",
        lambda session: session.previous_instruction(over_calls=True),
    ),
    "reverse-step": (
        "Go back to the start of the line that ran last, into calls.",
        lambda session: session.previous_line(over_calls=False),
    ),
    "reverse-next": (
        "Go back to the start of the line that ran last, over calls.",
        lambda session: session.previous_line(over_calls=True),
    ),
    "reverse-finish": ("Go back to the call of the selected frame.", Lldb.call_of_frame),
}


def _add(debugger: lldb.SBDebugger, name: str, text: str, run: Callable[[Lldb, str], None]) -> None:
    class Command:
        def __init__(self, _debugger: lldb.SBDebugger, _globals: object) -> None:
            pass

        def __call__(
            self,
            debugger: lldb.SBDebugger,
            argument: str,
            _context: lldb.SBExecutionContext,
            result: lldb.SBCommandReturnObject,
        ) -> None:
            # lldb drops the collected output of a command that was interrupted.
            result.SetImmediateOutputFile(debugger.GetOutputFile())
            try:
                session = Lldb(debugger, result)
                _kernel.relocate(session)
                session.tell_selected_thread()
                run(session, argument.strip())
            except front_end.CommandError as error:
                result.SetError(str(error))

        def get_short_help(self) -> str:
            return text.partition("\n")[0]

        def get_long_help(self) -> str:
            return text.partition("\n")[2].strip()

    # lldb finds a command's class by its name in this module.
    class_name = f"Command_{name.replace('-', '_')}"
    globals()[class_name] = Command
    debugger.HandleCommand(f"command script add -c {__name__}.{class_name} {name}")


def _add_reverse(debugger: lldb.SBDebugger, name: str) -> None:
    description, destination = _REVERSE[name]

    def run(session: Lldb, argument: str) -> None:
        try:
            count = session.ask(f"count {argument}")["count"] if argument else 1
        except front_end.CommandError:
            count = 0
        if count < 1:
            raise front_end.CommandError(f"usage: {name} [COUNT]")
        for left in reversed(range(count)):
            goal = destination(session)
            session.go_back_to(goal)
            if not left or (goal and session.ask("now")["time"] != goal):
                break

    _add(debugger, name, f"{description}\nUsage: {name} [COUNT]\nExample: {name}", run)


def _nexti(session: Lldb, _argument: str) -> None:
    now = session.ask("now")["time"]
    session.run_to(f"+{session.ask(f'next-over-call {now}')['time']}")


def _finish(session: Lldb, _argument: str) -> None:
    if not (answer := session.ask("return-of-frame 0")):
        raise front_end.CommandError("this is flat code; use thread step-out")
    session.run_to(f"+{answer['time']}")


def _backtrace(session: Lldb, _argument: str) -> None:
    session.show(session.ask("backtrace")["output"])


# lldb misreads the stack of 16-bit code. So there, these aliases of its own stand for ours.
_SEGMENTED = {
    "segmented-nexti": ("Go on by one instruction, where a whole call counts as one.", _nexti),
    "segmented-finish": ("Run until the innermost call has returned.", _finish),
    "segmented-backtrace": ("Show the calls that are under way.", _backtrace),
}
_ALIASES = {
    "ni": ("thread step-inst-over", "segmented-nexti"),
    "nexti": ("thread step-inst-over", "segmented-nexti"),
    "finish": ("thread step-out", "segmented-finish"),
    "bt": ("_regexp-bt", "segmented-backtrace"),
}


class _Aliases:
    def __init__(self) -> None:
        self._are_ours = False

    def suit(self, session: Lldb, now: Place) -> None:
        if now["is_segmented"] != self._are_ours:
            self._are_ours = now["is_segmented"]
            session.rename({name: both[self._are_ours] for name, both in _ALIASES.items()})


_aliases = _Aliases()


def _add_family(debugger: lldb.SBDebugger, name: str, members: list[dict[str, str]]) -> None:
    def run(session: Lldb, argument: str) -> None:
        for member in sorted(members, key=lambda member: -len(member["name"])):
            rest = member["name"].split()[1:]
            words = argument.split(maxsplit=len(rest))
            if words[: len(rest)] == rest:
                has_moved = session.run(member, "".join(words[len(rest) :]))
                session.update_files()
                if has_moved:
                    session.go_back_to(session.ask("now")["time"])
                return
        raise front_end.CommandError(f"usage: {' | '.join(map(front_end.usage, members))}")

    text = front_end.family_help(members) if members[1:] else front_end.help_text(members[0])
    if name == "process":  # lldb has one of its own, and lets nobody replace or extend it
        name, text = "pid", re.sub("(`|: )process", r"\1pid", text)
    _add(debugger, name, text, run)


class StopHook:
    """Keeps the symbols where the guest has them, and shows 16-bit code as such."""

    def __init__(self, target: lldb.SBTarget, _arguments: object, _globals: object) -> None:
        self._debugger = target.GetDebugger()

    def handle_stop(self, context: lldb.SBExecutionContext, output: lldb.SBStream) -> bool:
        """Return whether to stay stopped."""
        session = Lldb(self._debugger, lldb.SBCommandReturnObject())
        why = context.GetThread().GetStopDescription(200)
        is_pause = why in (front_end.KERNEL_MOVED, front_end.FILES_CHANGED)
        try:
            if _kernel.relocate(session) and _kernel.placed:
                output.Print(f"KASLR moved the kernel by {_kernel.placed['offset']:#x}.\n")
            session.update_files(is_shown=not is_pause)
            if not is_pause:
                _aliases.suit(session, now := session.ask("now"))
            if not is_pause and now["is_narrow"]:
                output.Print(f"{session.ask('run where')['output']}\n")
        except front_end.CommandError:
            return True
        return not is_pause


def __lldb_init_module(debugger: lldb.SBDebugger, _globals: object) -> None:
    session = Lldb(debugger, lldb.SBCommandReturnObject())
    stub = session.ask("describe")
    for name, members in front_end.families(stub["commands"]).items():
        _add_family(debugger, name, members)
    for name in _REVERSE:
        _add_reverse(debugger, name)
    for name, (text, run) in _SEGMENTED.items():
        _add(
            debugger,
            name,
            f"{text}\nIt is for 16-bit code, and code whose segment has a base.",
            run,
        )
    _aliases.suit(session, session.ask("now"))
    # It would go on showing what a called function wrote into its copy of the machine.
    debugger.HandleCommand("settings set target.process.disable-memory-cache true")
    _kernel.relocate(session)
    session.update_files()
    debugger.HandleCommand(f"target stop-hook add -P {__name__}.StopHook")
