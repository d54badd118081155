"""Linux's modules and a process's files, which a debugger takes for shared libraries.

A run pauses wherever they change. The debugger then loads and unloads symbols, places its
breakpoints anew, and resumes by itself, so its user never sees the pause.
"""

from dataclasses import dataclass, field
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

from backwalk.debugger import loaded_files
from backwalk.debugger.commands import Session
from backwalk.symbols.loaded import LoadedFile


def _quoted(file: LoadedFile) -> str:
    return quoteattr(str(file.path.absolute())).encode("ascii", "xmlcharrefreplace").decode()


class HeldStop(NamedTuple):
    """A stop reply that waits until gdb has been told of new libraries, and has resumed."""

    time: int
    backwards: bool
    thread: int
    reply: str


@dataclass
class Libraries:
    # Those that the debugger has. None if it has never asked, and then no run pauses.
    known: list[LoadedFile] | None = None
    held: HeldStop | None = None
    # While no process is being debugged: the files of the one at the last stop that was shown.
    _of_bystander: list[LoadedFile] = field(default_factory=list)
    # Each file that was ever listed. Its place in here stands for its link map.
    _numbers: dict[LoadedFile, int] = field(default_factory=dict)

    def wanted(self, session: Session) -> list[LoadedFile]:
        user, machine = session.user_files, session.machine
        of_process = user.files_at(machine.time) if user else self._of_bystander
        return [*loaded_files.of_modules(machine), *of_process]

    def note_shown_stop(self, session: Session) -> None:
        """A backtrace from here may lead into whichever process is running."""
        if not session.user_files:
            self._of_bystander = loaded_files.of_process_on(session.machine, session.cpu.number)

    def are_stale(self, session: Session) -> bool:
        return self.known is not None and self.known != self.wanted(session)

    def pause_before(self, session: Session, origin: int, limit: int) -> int:
        """How far a run may go."""
        if self.known is None:
            return limit
        return loaded_files.next_change(session.machine, session.user_files, origin, limit)

    def link_map_of(self, file: LoadedFile) -> int:
        return self._numbers.setdefault(file, len(self._numbers) + 1)

    def file_with(self, link_map: int) -> LoadedFile | None:
        return next((file for file, number in self._numbers.items() if number == link_map), None)

    def as_xml(self) -> str:
        """The known ones (GDB manual, "Library List Format"). An "address" is an offset."""
        rows = "".join(
            f"<library name={_quoted(file)}>"
            + f'<section address="{file.offset % 2**64:#x}"/>'
            * len(file.symbols.section_addresses())
            + "</library>"
            for file in self.known or ()
        )
        return f'<library-list version="1.0">{rows}</library-list>'

    def as_svr4_xml(self) -> str:
        """What gdb asks for instead if the target's description has Linux's registers."""
        rows = "".join(
            f'<library name={_quoted(file)} lmid="0" lm="{self.link_map_of(file):#x}" '
            f'l_addr="{file.offset % 2**64:#x}" '
            f'l_ld="{sum(file.symbols.section_addresses(".dynamic")):#x}"/>'
            for file in self.known or ()
        )
        return f'<library-list-svr4 version="1.0">{rows}</library-list-svr4>'
