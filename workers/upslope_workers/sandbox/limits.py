"""Measures a sandbox against its limits.

Control groups need privileges that most users lack, and resource limits count one process or mere address space. So
the whole tree of processes and its folders are sampled.
"""

import asyncio
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from upslope_evidence.experiment import SandboxConfig
from upslope_workers.sandbox.programs.family import descendants, list_proc, read_proc

_GB = 1 << 30
_SAMPLE_SECONDS = 0.1
_MAX_DEPTH = 100
# An empty file still uses up an inode and a directory entry.
_MIN_FILE_BYTES = 4096
_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+) kB", re.MULTILINE)


class _TooDeepError(Exception):
    pass


class Limits:
    """The limits of one launch. Each check returns the words for the limit that was passed, or None."""

    def __init__(self, config: SandboxConfig, own: Path, writable: Sequence[Path]) -> None:
        self._config = config
        self._folders = [own, *(path.resolve() for path in writable)]
        # Only what changes from now on counts, by the file system's own clock.
        self._since_ns = own.stat().st_ctime_ns
        self.memory_bytes = int(config.memory_gb * _GB)
        self.memory_words = f"used more than {config.memory_gb:g} GB of memory"

    async def watch(self, root: int | None) -> str:
        """Returns once a limit is passed by the processes below `root`, or by the folders."""
        disk_due = 0.0
        while True:
            await asyncio.sleep(_SAMPLE_SECONDS)
            pids = descendants(root) if root else []
            if passed := self._check_processes(pids) or self._check_memory(pids):
                return passed
            if (began := time.monotonic()) >= disk_due:
                if passed := await asyncio.to_thread(self.check_disk, pids):
                    return passed
                # A large tree is walked less often, to keep to a small share of one core.
                disk_due = time.monotonic() + min(20 * (time.monotonic() - began), 2)

    def check_disk(self, pids: Sequence[int] = (), *, repair: bool = False) -> str | None:
        """With `repair`, it also makes what was written readable by its owner, and not set-user-id."""
        sizes = {(info.st_dev, info.st_ino): info.st_blocks * 512 for info in _deleted_but_open(pids)}
        try:
            for folder in self._folders:
                for info in self._changed(str(folder), None, 0, repair):
                    sizes[info.st_dev, info.st_ino] = max(info.st_blocks * 512, _MIN_FILE_BYTES)
        except _TooDeepError:
            return f"nested folders more than {_MAX_DEPTH} deep"
        if sum(sizes.values()) > self._config.disk_gb * _GB:
            return f"wrote more than {self._config.disk_gb:g} GB to disk"
        return None

    def _check_processes(self, pids: Sequence[int]) -> str | None:
        if sum(len(list_proc(f"{pid}/task")) for pid in pids) > self._config.processes:
            return f"ran more than {self._config.processes} processes and threads"
        return None

    def _check_memory(self, pids: Sequence[int]) -> str | None:
        resident = {pid: _memory_bytes(pid, "status", _RESIDENT) for pid in pids}
        if sum(resident.values()) <= self.memory_bytes:
            return None
        # Forked workers share pages. Counting each page once is slow, so it is done only to confirm.
        shares = (_memory_bytes(pid, "smaps_rollup", _PROPORTIONAL) or resident[pid] for pid in pids)
        return self.memory_words if sum(shares) > self.memory_bytes else None

    def _changed(self, name: str, parent: int | None, depth: int, repair: bool) -> Iterator[os.stat_result]:
        """Goes by descriptors, because the running program may swap any name for a link out of the sandbox."""
        if depth > _MAX_DEPTH:
            raise _TooDeepError
        with suppress(FileNotFoundError, PermissionError):
            handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
            try:
                info, pinned = os.fstat(handle), f"/proc/self/fd/{handle}"
                if info.st_ctime_ns >= self._since_ns:
                    yield info
                    _open_up(pinned, info.st_mode, repair)
                if stat.S_ISDIR(info.st_mode):
                    for child in os.listdir(pinned):  # noqa: PTH208
                        yield from self._changed(child, handle, depth + 1, repair)
            finally:
                os.close(handle)


def _open_up(path: str, mode: int, repair: bool) -> None:
    wanted = mode
    if stat.S_ISDIR(mode):
        wanted |= stat.S_IRWXU if repair else stat.S_IRUSR | stat.S_IXUSR
    elif stat.S_ISREG(mode) and repair:
        wanted = mode & ~(stat.S_ISUID | stat.S_ISGID) | stat.S_IRUSR
    if wanted != mode:
        Path(path).chmod(stat.S_IMODE(wanted))


def _memory_bytes(pid: int, file: str, fields: re.Pattern[bytes]) -> int:
    # A process whose first thread has ended shows its memory only under the others.
    for thread in list_proc(f"{pid}/task"):
        if kilobytes := fields.findall(read_proc(f"{pid}/task/{thread}/{file}")):
            return 1024 * sum(map(int, kilobytes))
    return 0


def _deleted_but_open(pids: Sequence[int]) -> Iterator[os.stat_result]:
    """Such files, which include those of memfd_create, take up space that no folder shows."""
    for pid in pids:
        for descriptor in list_proc(f"{pid}/fd"):
            with suppress(OSError):
                info = os.stat(f"/proc/{pid}/fd/{descriptor}")  # noqa: PTH116
                if stat.S_ISREG(info.st_mode) and info.st_nlink == 0:
                    yield info
