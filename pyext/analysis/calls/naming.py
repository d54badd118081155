"""Names the many code addresses of a list of calls, without a seek for each."""

from collections.abc import Callable, Sequence
from functools import cache

from ...linux.files import LoadedFiles
from ...symbols.loaded import LoadedFile, Location


class Names:
    """`user_files` gives those of one process. It is asked once, and only for a user's address."""

    def __init__(
        self, files: LoadedFiles, user_files: Callable[[], Sequence[LoadedFile]] = tuple
    ) -> None:
        self._files, self._user_files = files, cache(user_files)
        self._last: dict[tuple[int, bool], Location] = {}

    def locate(self, address: int, time: int, is_return: bool = False) -> Location:
        found = self._last.get((address, is_return))
        if not (found and found.file and time in found.file.times):
            found = self._files.locate(time, address, is_return=is_return)
            if not found.file and not address >> 63:
                loaded = (file for file in self._user_files() if time in file.times)
                found = Location.among(loaded, address, is_return)
            self._last[address, is_return] = found
        return found
