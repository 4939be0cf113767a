"""Learning from the kernel which files a program reads. It works for every language and every kind of sandbox."""

import ctypes
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from upslope_evidence.errors import OutageError

# From inotify(7).
IN_ACCESS = 0x1
IN_MODIFY = 0x2
IN_CLOSE_NOWRITE = 0x10
IN_DONT_FOLLOW = 0x02000000
IN_ONESHOT = 0x80000000
# A file that is mapped into memory is never read, so its use shows only when it is closed.
READ = IN_ACCESS | IN_CLOSE_NOWRITE
_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)


class ReadWatch:
    """Only the first use of a file counts, so a file that the program overwrites and then reads was not read."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._paths: dict[int, str] = {}
        self._read: set[str] = set()
        self._lock = threading.Lock()

    @contextmanager
    def watching(self, tree: Path, paths: Iterable[str]) -> Iterator[None]:
        with self._lock:
            watches = {watch: path for path in paths if (watch := self._add(tree, path))}
            self._paths |= watches
        try:
            yield
        finally:
            with self._lock:
                self._drain()
                for watch in watches:
                    del self._paths[watch]

    def files_read(self) -> set[str]:
        """The paths that have been read so far, in any tree."""
        with self._lock:
            self._drain()
            return set(self._read)

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None

    def _add(self, tree: Path, path: str) -> int | None:
        if not (tree / path).is_file():  # A build has removed it.
            return None
        if self._descriptor is None:
            self._descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        mask = ctypes.c_uint32(READ | IN_MODIFY | IN_ONESHOT | IN_DONT_FOLLOW)
        return _checked(_libc.inotify_add_watch(self._descriptor, os.fsencode(tree / path), mask))

    def _drain(self) -> None:
        """A watch on a file reports no name, so every event has the same size."""
        with suppress(BlockingIOError):
            while self._descriptor is not None:
                for watch, mask, _, _ in _EVENT.iter_unpack(os.read(self._descriptor, 4096 * _EVENT.size)):
                    if mask & READ and watch in self._paths:
                        self._read.add(self._paths[watch])


def _checked(result: int) -> int:
    if result < 0:
        advice = "Raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl, then resume the run."
        raise OutageError(f"The seed's files cannot be watched: {os.strerror(ctypes.get_errno())}. {advice}")
    return result
