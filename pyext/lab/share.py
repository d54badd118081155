"""The shared folder: it goes in as a disk image, and what the command changed comes back."""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from ..errors import ArgumentError, LabError
from . import cache, ext4

_ROOM = 4 << 30  # the image is sparse, so room costs nothing
_HOST_FOLDERS = [Path("/", name) for name in "bin dev lab lib lib64 proc sys".split()]
_PERMISSIONS = 0o777  # set-user-ID and its like stay in the lab


def checked(folder: Path) -> Path:
    """The real path of a folder that can be shared."""
    real = Path(os.path.realpath(folder))
    if not real.is_dir():
        raise ArgumentError(f"cannot share {folder}: it does not exist, or is not a folder")
    for needed in _HOST_FOLDERS:
        # Of these, only /dev has a place for a user's files, in /dev/shm.
        if needed.is_relative_to(real) or (real.is_relative_to(needed) and needed.name != "dev"):
            raise ArgumentError(f"cannot share {folder}: the lab's host needs its own {needed}")
    if cache.folder().is_relative_to(real):
        raise ArgumentError(
            f"cannot share {folder}: it holds the lab's cache, {cache.folder()}; "
            "share a smaller folder, or set BACKWALK_CACHE"
        )
    return real


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns


class Share:
    def __init__(self, folder: Path, image: Path, e2fsprogs: Path) -> None:
        self.folder = folder
        self.image = image
        paths = (
            Path(at, name) for at, folders, files in os.walk(folder) for name in folders + files
        )
        self._stamps = {PurePosixPath(p.relative_to(folder)): _stamp(p.lstat()) for p in paths}
        ext4.make(folder, image, e2fsprogs, room=_ROOM)
        with image.open("rb") as file:
            listing = ext4.Reader(file).listing()
        self._sent = {path: inode for path, inode in listing.items() if path in self._stamps}

    @contextmanager
    def _parent(self, path: PurePosixPath) -> Iterator[int]:
        """Open the folder that holds `path` through no link, so that nothing lands outside."""
        descriptor = os.open(self.folder, os.O_PATH | os.O_DIRECTORY)
        try:
            for name in path.parts[:-1]:
                above = descriptor
                descriptor = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
                os.close(above)
            yield descriptor
        finally:
            os.close(descriptor)

    def _changed_here(self, path: PurePosixPath, parent: int) -> bool:
        """Whether something on this machine wrote the file while the lab ran."""
        try:
            return _stamp(os.lstat(path.name, dir_fd=parent)) != self._stamps.get(path)
        except FileNotFoundError:
            return False

    def _remove(self, path: PurePosixPath) -> None:
        with suppress(FileNotFoundError, NotADirectoryError), self._parent(path) as parent:
            if stat.S_ISDIR(self._sent[path].mode):
                try:
                    os.rmdir(path.name, dir_fd=parent)
                except OSError as error:
                    if error.errno != errno.ENOTEMPTY:
                        raise
            elif not self._changed_here(path, parent):
                os.unlink(path.name, dir_fd=parent)

    def _write(self, path: PurePosixPath, inode: ext4.Inode, reader: ext4.Reader) -> str:
        """Put a file or a link in place whole, and return the name that it got."""
        with self._parent(path) as parent:
            partial = f".backwalk-{secrets.token_hex(8)}"
            try:
                if stat.S_ISLNK(inode.mode):
                    os.symlink(reader.link_target(inode), partial, dir_fd=parent)
                else:
                    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                    with os.fdopen(os.open(partial, flags, 0o600, dir_fd=parent), "wb") as file:
                        for offset, data in reader.pieces(inode):
                            file.seek(offset)
                            file.write(data)
                        file.truncate(inode.size)
                        os.fchmod(file.fileno(), inode.mode & _PERMISSIONS)
                name = path.name
                if self._changed_here(path, parent):
                    name += f".lab-{secrets.token_hex(3)}"
                os.rename(partial, name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(partial, dir_fd=parent)
        return name

    def _set_folder_mode(self, path: PurePosixPath, mode: int) -> None:
        with self._parent(path / "inside") as folder:
            os.chmod(".", mode & _PERMISSIONS, dir_fd=folder)

    def _put(
        self,
        path: PurePosixPath,
        inode: ext4.Inode,
        reader: ext4.Reader,
        notify: Callable[[str], None],
    ) -> None:
        if stat.S_ISDIR(inode.mode):
            with self._parent(path) as parent, suppress(FileExistsError):
                os.mkdir(path.name, dir_fd=parent)
        elif not stat.S_ISREG(inode.mode) and not stat.S_ISLNK(inode.mode):
            notify(f"{self.folder / path} is a special file, and stays in the lab")
        elif (name := self._write(path, inode, reader)) != path.name:
            notify(f"{self.folder / path} changed on this machine too, so the lab's is {name}")

    def _each(
        self, paths: Iterable[PurePosixPath], action: Callable[[PurePosixPath], None]
    ) -> None:
        """Do as much as can be done, and then name all that could not."""
        failures = []
        for path in paths:
            try:
                action(path)
            except OSError as error:
                failures.append(f"{self.folder / path}: {error.strerror}")
        if failures:
            raise LabError("cannot bring back all of the command's changes:", "\n".join(failures))

    def bring_back(self, notify: Callable[[str], None]) -> None:
        """Apply the command's changes. A file that also changed on this machine is never lost."""
        sent = self._sent
        with self.image.open("rb") as file:
            reader = ext4.Reader(file)
            left = reader.listing()
            changed = [path for path in left if left[path] != sent.get(path)]
            retyped = {p for p in changed if p in sent and sent[p].kind != left[p].kind}
            in_the_way = [path for path in sent if retyped.intersection([path, *path.parents])]
            self._each(reversed(in_the_way), self._remove)
            self._each(changed, lambda path: self._put(path, left[path], reader, notify))
        # Only now, so that a full disk or a Ctrl-C cannot lose a file that was renamed.
        self._each((path for path in reversed(sent) if path not in left), self._remove)
        # A folder's mode comes last, since it may forbid writing.
        folders = [path for path in reversed(changed) if left[path].kind == stat.S_IFDIR]
        self._each(
            (path for path in folders if path not in sent or sent[path].mode != left[path].mode),
            lambda path: self._set_folder_mode(path, left[path].mode),
        )
