"""Telling a failure that the sandbox caused from one that the user's real application would have had too."""

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path

from upslope_workers.evaluation.answer import Answer, Cause
from upslope_workers.workspace.trees import TREE_NAME

# Another item of the same process may have used up what this one lacked.
_EXHAUSTED = ("ENOMEM", "ENOSPC", "EDQUOT", "EFBIG", "EMFILE", "EAGAIN")
_DENIED = ("EROFS", "EACCES", "EPERM", "ENETUNREACH", "EHOSTUNREACH", "EADDRNOTAVAIL", "ECONNREFUSED")
# A command reports its failure only as text, in the words of the C library or of its runtime.
_WORDS = {os.strerror(getattr(errno, code)).lower(): code for code in (*_EXHAUSTED, *_DENIED, "ENOENT")} | {
    "can't start new thread": "EAGAIN",
    "memoryerror": "ENOMEM",
    "heap out of memory": "ENOMEM",
    "readonly database": "EROFS",
    "unable to open database file": "EACCES",
    "temporary failure in name resolution": "EAI",
    "name or service not known": "EAI",
    "could not resolve host": "EAI",
    "getaddrinfo e": "EAI",
    "modulenotfounderror": "MODULE",
    "cannot find module": "MODULE",
    "cannot find package": "MODULE",
    ": command not found": "MODULE",
}
_CODE = re.compile(rf"\b(?:{'|'.join((*_EXHAUSTED, *_DENIED))})\b")
_QUOTED = re.compile(r"'([^']+)'")
_SANDBOX_CODES = {*_EXHAUSTED, *_DENIED, "EAI", "MODULE"}


def ran_out(answer: Answer) -> bool:
    """Whether it failed for want of memory, disk, files or threads."""
    return any(cause.code in _EXHAUSTED for cause in _causes(answer))


def sandbox_caused(answer: Answer, trees: Path, files: Path) -> bool:
    """`trees` is the folder that holds the program's tree, and `files` the one that holds its items' files."""
    return answer.ending in ("limit", "long line") or any(
        _may_exist_outside(cause.path, trees, files) if cause.code == "ENOENT" else cause.code in _SANDBOX_CODES
        for cause in _causes(answer)
    )


def _causes(answer: Answer) -> Iterator[Cause]:
    yield from answer.causes
    if answer.causes or answer.error is None or answer.ending == "stall":
        return
    for line in answer.error.splitlines():
        quoted = _QUOTED.findall(line)
        yield from (Cause(code) for code in _CODE.findall(line))
        yield from (Cause(code, next(iter(quoted), None)) for words, code in _WORDS.items() if words in line.lower())


def _may_exist_outside(missing: str | None, trees: Path, files: Path) -> bool:
    """A bare word may name a program. The seed has all of the repository's files, so a missing one is a mistake."""
    if missing is None or not ("/" in missing or "." in missing):
        return True
    path = Path(os.path.normpath(missing))
    if not path.is_absolute():
        return path.parts[:1] == ("..",)
    is_in_a_tree = path.is_relative_to(trees) and TREE_NAME.match(str(path.relative_to(trees)))
    return not (is_in_a_tree or path.is_relative_to(files))
