"""Finds and ends the processes below a given one."""

import os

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


def descendants(root: int) -> list[int]:
    """Parents come before their children."""
    found = [root]
    for pid in found:
        for thread in list_proc(f"{pid}/task"):
            found += map(int, read_proc(f"{pid}/task/{thread}/children").split())
    return found[1:]


def kill_descendants(root: int) -> None:
    for pid in descendants(root):
        try:
            os.kill(pid, _SIGKILL)
        except ProcessLookupError:
            continue
