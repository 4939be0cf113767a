"""Finds and ends the processes below a given one."""

import os
from _collections_abc import Iterator

_SIGKILL = 9


def read_proc(path: str) -> bytes:
    """A file under /proc, or nothing if its process has gone or forbids it."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


def list_proc(path: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{path}")  # noqa: PTH208
    except OSError:
        return []


def descendants(root: int) -> Iterator[int]:
    """Parents first, and one by one, so that a caller need not wait for the end of a tree that keeps growing."""
    found = [root]
    for pid in found:
        for thread in list_proc(f"{pid}/task"):
            for child in map(int, read_proc(f"{pid}/task/{thread}/children").split()):
                found.append(child)
                yield child


def kill_descendants(root: int) -> None:
    """Whole groups die in one step, however fast they fork. `root` leads a session, so none holds a stranger."""
    for pid in descendants(root):
        group = group_of(pid)
        try:
            os.kill(pid if group in (0, root) else -group, _SIGKILL)
        except ProcessLookupError:
            continue


def group_of(pid: int) -> int:
    """0 if the process has gone."""
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return 0


def is_below(pid: int, root: int) -> bool:
    while fields := read_proc(f"{pid}/stat").rpartition(b")")[2].split():
        if (pid := int(fields[1])) == root:
            return True
    return False
