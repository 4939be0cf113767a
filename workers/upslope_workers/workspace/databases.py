"""Writable copies of the mounts that hold a SQLite database, which may need to write even to be read."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from upslope_evidence.errors import InputError, TrialError
from upslope_workers.scratch import remove
from upslope_workers.workspace.layer import Layer, can_be_copied, copy_entries, walk

SQLITE_HEADER = b"SQLite format 3\0"
SMALLEST_PAGE_BYTES = 512
# The header's byte that says how the database is written, and its value for a write-ahead log.
WRITE_VERSION, WAL = 18, 2


class _Copy(Layer):
    def __init__(self, path: Path, owner: tuple[int, int] | None, source: Path, names: set[str]) -> None:
        super().__init__(path, owner)
        self._source = source
        self._names = names
        self._renew(names)

    def _write(self, files: set[str], folders: set[str]) -> Collection[str]:
        copy_entries(self._names & (files | folders), self._source, self.path)
        return self._names & files


class MountCopies:
    """A mount's copies on this host. Each is lent to one process at a time, and holds nothing of the one before."""

    def __init__(self, mount: Path, names: set[str], folder: Path, owner: tuple[int, int] | None) -> None:
        self._file = "" if mount.is_dir() else mount.name
        self._source = mount.parent if self._file else mount
        self._names = names
        self._folder = folder
        self._owner = owner
        self._idle: list[_Copy] = []
        self._numbers = count(1)

    @contextmanager
    def lend(self) -> Iterator[tuple[Path, Path]]:
        """The folder to make writable, and the mount's path in it. Entering blocks while files are copied."""
        copy = self._take()
        try:
            yield copy.path, copy.path / self._file
        finally:
            self._idle.append(copy)

    def _take(self) -> _Copy:
        with suppress(IndexError):
            copy = self._idle.pop()
            with suppress(OSError, RecursionError, TrialError):
                copy.reset()
                return copy
            remove(copy.path)  # What was left in it is beyond tidying.
        folder = self._folder / str(next(self._numbers))
        folder.mkdir(parents=True)
        return _Copy(folder / self._source.name, self._owner, self._source, self._names)


def entries_to_copy(name: str, mount: Path, hidden: Iterable[Path], most_bytes: float) -> set[str]:
    """What a copy of the mount holds, or nothing if it stays read-only. Raises InputError if it is too large."""
    if mount.is_dir():
        source = mount
        inside = [str(path.relative_to(mount)) for path in map(Path.resolve, hidden) if path.is_relative_to(mount)]
        left_out = tuple(f"{path}/" for path in inside)
        try:
            entries = {each: info for each, info in walk(mount, True) if not f"{each}/".startswith(left_out)}
        except (PermissionError, TrialError):  # No whole copy could be made.
            return set()
    else:
        source = mount.parent
        entries = {path.name: path.stat() for path in (mount, Path(f"{mount}-wal")) if path.exists()}
    headers = {each: header for each, info in entries.items() if (header := _database_header(source / each, info))}
    if headers and sum(info.st_size for info in entries.values()) <= most_bytes:
        return {each for each, info in entries.items() if can_be_copied(info)}
    if logged := [each for each, header in headers.items() if header[WRITE_VERSION] == WAL]:
        raise InputError(
            f"{source / logged[0]} is a SQLite database in WAL mode, which needs a writable copy, but the mount {name} "
            "is larger than sandbox.disk_gb. Raise that, or give the database a mount of its own.",
            key="sandbox.disk_gb",
        )
    return set()


def _database_header(path: Path, info: os.stat_result) -> bytes | None:
    """A database is made of whole pages, so few other files need to be opened."""
    if not stat.S_ISREG(info.st_mode) or info.st_size % SMALLEST_PAGE_BYTES:
        return None
    with suppress(PermissionError), path.open("rb") as file:
        header = file.read(WRITE_VERSION + 1)
        return header if header.startswith(SQLITE_HEADER) else None
    return None
