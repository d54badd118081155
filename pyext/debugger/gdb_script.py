"""Backwalk's commands inside gdb, and the kernel's symbols where KASLR put them.

Source it once gdb is connected to the stub. gdb runs it in its own Python, which has only the
standard library.
"""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gdb

if TYPE_CHECKING:
    from . import front_end
    from .gdb import segmented, stacks
else:
    import importlib.util

    def _beside(name: str) -> Any:
        path = Path(__file__).resolve().parent / name
        spec = importlib.util.spec_from_file_location(f"backwalk_{path.stem}", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    front_end, stacks = _beside("front_end.py"), _beside("gdb/stacks.py")
    segmented = _beside("gdb/segmented.py")

_SYSTEM_REGISTERS = (
    "cr0 cr2 cr3 cr4 efer fs_base gs_base k_gs_base cs_base ss_base ds_base es_base "
    "gdtr_base gdtr_limit idtr_base idtr_limit ldtr tr xcr0 dr0 dr1 dr2 dr3 dr6 dr7 cs_offset"
)
_ERRNO = "errno (*(int *)&errno)"
_IN_PLACE = (gdb.TYPE_CODE_ARRAY, gdb.TYPE_CODE_FUNC, gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)


def _quietly(line: str) -> str:
    return gdb.execute(line, to_string=True) or ""


def _id_of(thread: gdb.InferiorThread) -> int:
    """At the stub. gdb's own number for a thread differs once a CPU has come or gone."""
    return thread.ptid[1] or thread.ptid[2]


class BackwalkFrontEnd(front_end.FrontEnd):
    def monitor(self, line: str) -> str:
        try:
            return _quietly(f"monitor {line}")
        except gdb.error as error:
            raise front_end.CommandError(f"no replay is attached: {error}") from None

    def evaluate(self, expression: str) -> front_end.Value:
        try:
            value = gdb.parse_and_eval(expression)
            kind = value.type.strip_typedefs()
            address = None if value.address is None else int(value.address)
            if kind.code in _IN_PLACE or (kind.code == gdb.TYPE_CODE_FLT and address is not None):
                number = address
            else:
                number = None if kind.code == gdb.TYPE_CODE_FLT else int(value)
        except gdb.error as error:
            raise front_end.CommandError(f"{expression}: {error}") from None
        if number is None:
            raise front_end.CommandError(f"{expression} is neither an address nor in memory")
        # gdb's registers are signed.
        number %= 2 ** (8 * gdb.parse_and_eval("$pc").type.sizeof) if number < 0 else 2**64
        return front_end.Value(
            number, address, kind.sizeof, expression.isidentifier() and not address
        )

    def evaluate_copy(
        self, name: str, accessors: str, linked: int, address: int
    ) -> front_end.Value | None:
        try:
            if int(gdb.parse_and_eval(f"&{name}")) != linked:
                return None
        except gdb.error:
            return None
        return self.evaluate(f"(*(__typeof__(&{name})){address:#x}){accessors}")

    def register_of(self, variable: str) -> str | None:
        try:
            gdb.parse_and_eval(f"&{variable}")
        except gdb.error as error:  # only this message tells
            found = re.search(r"is in register \$(\w+)", str(error))
            return found[1] if found else None
        return None

    def is_in_innermost_frame(self) -> bool:
        frame = gdb.selected_frame().newer()
        while frame and frame.type() == gdb.INLINE_FRAME:
            frame = frame.newer()
        return frame is None

    def show(self, text: str) -> None:
        gdb.write(f"{text}\n")

    def selected_thread(self) -> int:
        if not (thread := gdb.selected_thread()):
            raise front_end.CommandError("no replay is attached")
        return _id_of(thread)

    def place_kernel(self, kernel: dict[str, Any]) -> None:
        has_moved = kernel["offset"] or (_kernel.placed and _kernel.placed["offset"])
        if not has_moved and not kernel["entry_frames"]:
            return
        _load_symbols(kernel)
        if has_moved:
            self.show(f"KASLR moved the kernel by {kernel['offset']:#x}.")
        if kernel["entry_frames"] and not _kernel.placed:
            stacks.add_for_linux()
        # The kernel's own lx-symbols loads the file anew, and knows nothing of the offset.
        for name in ("symbol-file", "file"):
            _hook(f"hookpost-{name}", "python backwalk_move_loaded_kernel()")


_backwalk = BackwalkFrontEnd()
_kernel = front_end.Kernel()
backwalk_finish = stacks.ReverseFinish(_backwalk.ask, front_end.CommandError)


def _hook(name: str, line: str) -> None:
    _quietly(f"define {name}\n{line}\nend")


def _have_main_symbol_file() -> None:
    if not gdb.current_progspace().filename:  # type: ignore[union-attr]
        path = shlex.quote(_backwalk.ask("empty-file")["path"])
        _quietly(f"with confirm off -- symbol-file {path}")


def _follow_process() -> int:
    """Set gdb up for a process, if one is being debugged. Return the selected thread's id."""
    now = _backwalk.ask("now")
    if now["pid"]:
        _have_main_symbol_file()
        _quietly("set breakpoint pending on")
        # Otherwise gdb warns that it cannot pass them on backwards.
        _quietly("handle SIGSEGV SIGBUS SIGILL SIGFPE SIGABRT SIGTERM SIGKILL nopass")
        # Without glibc's debug information, it has no type.
        _quietly(f"macro define {_ERRNO}")
    elif _ERRNO in _quietly("macro list"):
        _quietly("macro undef errno")
    return int(now["thread"])


def _catch_up() -> None:
    """The machine has moved without gdb's knowledge."""
    _quietly("maintenance flush register-cache")
    _quietly("maintenance flush dcache")
    if _may_have_threads:
        wanted = _follow_process()
        # It finds the threads that have come or gone, and lists none.
        _quietly("with print thread-events off -- info threads 999999")
        next(one for one in gdb.selected_inferior().threads() if _id_of(one) == wanted).switch()
    # Enabling a watchpoint makes gdb read its value anew.
    for point in gdb.breakpoints():
        if point.enabled and point.expression:
            try:
                point.enabled = False
            finally:
                point.enabled = True


class BackwalkCommand(gdb.Command):
    def __init__(self, command: dict[str, str], help_text: str, prefix: bool = False) -> None:
        self._command = command
        self.__doc__ = help_text
        super().__init__(command["name"], gdb.COMMAND_RUNNING, prefix=prefix)

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.dont_repeat()
        try:
            _kernel.relocate(_backwalk)
            _backwalk.tell_selected_thread()
            thread = _backwalk.selected_thread()
            has_moved = _backwalk.run(self._command, argument)
            if has_moved:
                _catch_up()
            backwalk_update_files()
            if has_moved:
                # `thread N` tells an IDE too, and shows the frame.
                is_same = _backwalk.selected_thread() == thread
                gdb.execute("frame" if is_same else f"thread {gdb.selected_thread().num}")
        except front_end.CommandError as error:
            raise gdb.GdbError(str(error)) from None
        except KeyboardInterrupt:
            _catch_up()  # it may have moved all the same
            backwalk_update_files()
            raise

    def complete(self, text: str, word: str | None) -> Any:
        kinds = self._command["parameters"].split() or [""]
        is_one_expression = self._command["name"] in front_end.LOOK_AT_VARIABLES
        kind = kinds[-1] if " " in text.lstrip() and not is_one_expression else kinds[0]
        if kind.strip("[]") == "ADDR":
            return gdb.COMPLETE_EXPRESSION
        choices = _backwalk.ask(f"choices {kind}")["choices"] if kind else []
        return [choice for choice in choices if choice.startswith(word or "")]


class BackwalkInfoRegisters(gdb.Command):
    """List the integer registers and their contents, or those that are named.
    Usage: info registers [REGISTER|GROUP]...
    The group "system" has the control, descriptor-table and debug registers."""

    def __init__(self) -> None:
        super().__init__("info registers", gdb.COMMAND_STATUS, gdb.COMPLETE_EXPRESSION)

    def invoke(self, argument: str, from_tty: bool) -> None:
        # On x86, gdb ignores the groups that a target gives its registers.
        words = [_SYSTEM_REGISTERS if word == "system" else word for word in argument.split()]
        try:
            gdb.execute(f"info all-registers {' '.join(words) or 'general'}")
        except gdb.error as error:
            raise gdb.GdbError(str(error)) from None


class BackwalkOverview(gdb.Command):
    """Makes `backwalk` and `help backwalk` list the added commands."""

    def __init__(self, commands: list[dict[str, str]]) -> None:
        usages = (f"{command['name']} {command['parameters']}".rstrip() for command in commands)
        self.__doc__ = "\n".join(["Backwalk adds these commands, each with its help.", *usages])
        super().__init__("backwalk", gdb.COMMAND_SUPPORT)

    def invoke(self, argument: str, from_tty: bool) -> None:
        gdb.write(f"{self.__doc__}\n")


def _add_commands(commands: list[dict[str, str]]) -> None:
    for name, members in front_end.families(commands).items():
        below = [member for member in members if member["name"] != name]
        own = [member for member in members if member["name"] == name]
        text = front_end.help_text(own[0]) if own else front_end.family_help(members)
        first = own[0] if own else {"name": name, "parameters": "[TEXT]"}
        BackwalkCommand(first, text, prefix=bool(below))
        for member in below:
            BackwalkCommand(member, front_end.help_text(member))


def _load_symbols(kernel: dict[str, Any]) -> None:
    """Load the kernel's symbols at its offset, in place of those that gdb has."""
    # While there are no symbols, gdb would complain of each breakpoint, and disable it.
    enabled = [point for point in gdb.breakpoints() if point.enabled]
    # `symbol-file -o` would move the per-CPU variables too.
    unmoved = "".join(f" -s {shlex.quote(name)} {at:#x}" for name, at in kernel["unmoved"].items())
    path, offset = shlex.quote(kernel["path"]), f"-o {kernel['offset']:#x}"
    try:
        for point in enabled:
            point.enabled = False
        _quietly("with confirm off -- symbol-file")
        _have_main_symbol_file()
        if frames := kernel["entry_frames"]:  # first, since some replace the kernel's own
            _quietly(f"with confirm off -- add-symbol-file -readnow {shlex.quote(frames)} {offset}")
        has_index = gdb.convenience_variable("_backwalk_has_index") is not None
        indexed = "with index-cache enabled on -- " * has_index
        _quietly(f"with confirm off -- {indexed}add-symbol-file {path} {offset}{unmoved}")
        _quietly("sharedlibrary")  # which went with the old symbols
    finally:
        for point in enabled:
            if point.is_valid():
                point.enabled = True


def backwalk_move_loaded_kernel() -> None:
    loaded = gdb.current_progspace().filename  # type: ignore[union-attr]
    if _kernel.placed and loaded and Path(loaded).samefile(_kernel.placed["path"]):
        _load_symbols(_kernel.placed)


class _CodeSource:
    """To skip a prologue gdb reads its code, which the guest may not have loaded yet."""

    def __init__(self) -> None:
        self._is_file = False
        # gdb disconnects a handler by its identity.
        self._on_resume = self.use_memory

    def use_file(self) -> None:
        if not gdb.parameter("trust-readonly-sections"):
            self._is_file = True
            _quietly("set trust-readonly-sections on")
            # Only for now, since a Ctrl-C that arrives during a handler does not stop the run.
            gdb.events.cont.connect(self._on_resume)

    def use_memory(self, _event: object = None) -> None:
        if self._is_file:
            _quietly("set trust-readonly-sections off")
            self._is_file = False
            gdb.events.cont.disconnect(self._on_resume)


backwalk_code = _CodeSource()


def backwalk_update_files(_event: object = None) -> None:
    """Modules, programs and libraries. During a run, the stub has gdb update them by itself."""
    try:
        with suppress(front_end.CommandError):  # the target is running, or gone
            if _backwalk.ask("files shown")["files"] is not None:
                _quietly("sharedlibrary")
    finally:
        backwalk_code.use_memory()


def _file_loaded(event: gdb.NewObjFileEvent) -> None:
    # gdb now places every breakpoint anew, and would disable those whose code it cannot read.
    backwalk_code.use_file()
    loaded = event.new_objfile
    if loaded.owner or not loaded.username or loaded.username.endswith((".ko", ".ko.symbols")):
        return
    with suppress(front_end.CommandError):
        for number, file in enumerate(_backwalk.ask("files all")["files"]):
            if file["path"] != loaded.username:
                continue
            stacks.described_code[file["path"]] = _backwalk.ask(f"described {number}")["spans"]
            is_split = file["path"] != file["debug_path"]
            if is_split and not any(other.owner == loaded for other in gdb.objfiles()):
                loaded.add_separate_debug_file(file["debug_path"])


def backwalk_relocate_kernel(_event: object = None) -> None:
    with suppress(front_end.CommandError):  # the target is running, or gone
        if _kernel.relocate(_backwalk) and _event:
            gdb.execute("frame")


def _has_hidden_breakpoints_for_all() -> bool:
    """Whether gdb may have a breakpoint that Python cannot see, and that any thread may hit."""
    if not hasattr(gdb, "BreakpointLocation"):  # before gdb 13
        return True
    is_watching = any(point.expression for point in gdb.breakpoints())
    return is_watching and "watchpoint scope" in _quietly("maintenance info breakpoints")


def backwalk_limit_breakpoints(stepping: bool = False) -> None:
    """Tell the stub which threads the breakpoints are for, so that it passes over the others.

    A stepping command adds hidden ones, which are for the selected thread and may be anywhere.
    """
    with suppress(front_end.CommandError):  # the target is running, or gone
        ids = {one.global_num: str(_id_of(one)) for one in gdb.selected_inferior().threads()}
        threads: dict[str, set[str]] = {}
        for point in gdb.breakpoints():
            for location in getattr(point, "locations", ()):  # since gdb 13
                thread = ids.get(point.thread or 0, "*")
                threads.setdefault(hex(location.address), set()).add(thread)
        if stepping and _has_hidden_breakpoints_for_all():
            threads.clear()
        elif stepping:
            threads["*"] = set()
            for some in threads.values():
                some.add(str(_backwalk.selected_thread()))
        pairs = [
            f"{at}={one}"
            for at, some in threads.items()
            for one in (["*"] if "*" in some else some)
            if stepping or one != "*"
        ]
        _backwalk.ask(f"breakpoint-threads {' '.join(pairs)}")


def _lift_limits(_point: object) -> None:
    """A breakpoint is new since the stub was told, perhaps by a command that then failed."""
    with suppress(front_end.CommandError):  # the target is running, or gone
        _backwalk.ask("breakpoint-threads")


def _forget_registers(_event: object) -> None:
    """gdb keeps those of the threads that it did not resume, but all CPUs have moved."""
    _quietly("maintenance flush register-cache")


try:
    _stub = _backwalk.ask("describe")
except front_end.CommandError as _error:
    raise gdb.GdbError(f"connect to Backwalk's stub before you source this: {_error}") from None
_commands, _may_have_threads = _stub["commands"], _stub["may_have_threads"]
_add_commands(_commands)
BackwalkOverview(_commands)
BackwalkInfoRegisters()
with suppress(ImportError):  # before gdb 13
    segmented.add_disassembler(_backwalk.selected_thread, front_end.CommandError)
# Otherwise gdb would report a refused write as memory that it cannot access.
_quietly("set may-write-memory off")
# The stub names files of this machine.
_quietly("set sysroot")
if _stub["may_load_modules"]:
    _quietly("set breakpoint pending on")
_quietly(f"source {Path(__file__).resolve().parent / 'gdb' / 'calls_script.py'}")
_kernel.relocate(_backwalk)
_follow_process()
gdb.events.new_objfile.connect(_file_loaded)
gdb.events.stop.connect(backwalk_update_files)
backwalk_update_files()
if _kernel.placed and (_kernel.placed["offset"] or _kernel.placed["entry_frames"]):
    gdb.execute("frame")
for _name in ("break", "tbreak", "hbreak", "thbreak", "dprintf"):
    _hook(f"hook-{_name}", "python backwalk_code.use_file()")
    _hook(f"hookpost-{_name}", "python backwalk_code.use_memory()")
_before_step = ["python backwalk_limit_breakpoints(stepping=True)"] if _may_have_threads else []
for _name in ("advance", "until"):
    _lines = ["python backwalk_relocate_kernel(); backwalk_code.use_file()", *_before_step]
    _hook(f"hook-{_name}", "\n".join(_lines))
# No hook follows a command that fails.
gdb.events.before_prompt.connect(backwalk_code.use_memory)
backwalk_frames = segmented.FrameCommands(_backwalk, front_end.CommandError)
_lines = ["python backwalk_finish.prepare(); backwalk_frames.before_finish()", *_before_step]
_hook("hook-finish", "\n".join(_lines))
for _name in ("next", "nexti"):
    _hook(f"hook-{_name}", "\n".join(["python backwalk_frames.before_next()", *_before_step]))
backwalk_thunks = stacks.ThunkPassing(_backwalk.ask, front_end.CommandError)
# The `reverse-` forms run these hooks too.
_hook("hook-stepi", "\n".join(["python backwalk_thunks.suspend()", *_before_step]))
_before_continue = []
if _kernel.may_move:
    gdb.events.stop.connect(backwalk_relocate_kernel)
    gdb.events.before_prompt.connect(backwalk_relocate_kernel)
    # Before any other way to run, the stub stops at once if the symbols have to move.
    _before_continue.append("python backwalk_relocate_kernel()")
if _may_have_threads:
    gdb.events.stop.connect(_forget_registers)
    gdb.events.breakpoint_created.connect(_lift_limits)
    _hook("hook-step", _before_step[0])
    _before_continue.append("python backwalk_limit_breakpoints()")
    _hook("hook-reverse-continue", _before_continue[-1])
if _before_continue:
    _hook("hook-continue", "\n".join(_before_continue))
