"""Reading and changing files in a work tree for a model, keeping line endings and final newlines."""

import difflib
import re
from pathlib import Path

from upslope_workers.workspace.worktree import MAX_PATCH_BYTES, Worktree

ECHO_LINES = 4


class FileError(Exception):
    """Its message is for the model."""


def read(worktree: Worktree, path: str) -> str:
    file = _locate(worktree, path)
    if not file.is_file():
        raise FileError(f"{path} is not a file.")
    if file.stat().st_size > MAX_PATCH_BYTES:
        raise FileError(f"{path} is too large to read.")
    try:
        return file.read_bytes().decode()
    except (UnicodeDecodeError, OSError) as error:
        raise FileError(f"{path} cannot be read as UTF-8 text: {error}") from None


def write(worktree: Worktree, path: str, content: str, like: str | None = None) -> None:
    """Replaces a whole file, in the style of `like` or else of the one that was there."""
    old = like or (read(worktree, path) if _locate(worktree, path).exists() else "")
    if content == old:
        return _save(worktree, path, old)
    if old:
        content = in_style_of(old, content)
        if not old.endswith("\n"):
            content = content.rstrip("\r\n")
        elif content and not content.endswith("\n"):
            content += in_style_of(old, "\n")
        if old.startswith("\ufeff"):
            content = "\ufeff" + content.removeprefix("\ufeff")
    return _save(worktree, path, content)


def replace(worktree: Worktree, path: str, old: str, new: str) -> str:
    """Replaces the one place where `old` stands, and returns the lines around it as they now read."""
    text = read(worktree, path)
    pattern = r"\r?\n".join(re.escape(line) for line in re.split(r"\r?\n", old))
    matches = list(re.finditer(pattern, text)) if old else []
    if not matches:
        raise FileError(f"That text is not in {path}. The nearest lines now read:\n{_nearest(text, old)}")
    lines = [text.count("\n", 0, match.start()) + 1 for match in matches[:5]]
    if len(matches) > 1:
        places = "\n...\n".join(numbered(text, line - 1, line + old.count("\n") + 1) for line in lines)
        raise FileError(f"That text is in {path} {len(matches)} times. Include more of its lines:\n{places}")
    changed = text[: matches[0].start()] + in_style_of(text, new) + text[matches[0].end() :]
    if changed and text.endswith("\n") != changed.endswith("\n"):
        changed = changed + in_style_of(text, "\n") if text.endswith("\n") else changed.rstrip("\r\n")
    _save(worktree, path, changed)
    return numbered(changed, lines[0] - 2, lines[0] + new.count("\n") + 2)


def numbered(text: str, first: int, last: int) -> str:
    lines = re.split(r"\r?\n", text.removesuffix("\n").removesuffix("\r"))
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1) if first <= number <= last)


def in_style_of(original: str, text: str) -> str:
    return re.sub(r"\r?\n", "\r\n" if 2 * original.count("\r\n") > original.count("\n") else "\n", text)


def _nearest(text: str, wanted: str) -> str:
    lines, wanted_lines = ([line.strip() for line in each.split("\n")] for each in (text, wanted))
    match = difflib.SequenceMatcher(None, lines, wanted_lines, autojunk=False).find_longest_match()
    if any(lines[match.a : match.a + match.size]):
        start = match.a - match.b
    else:
        close = difflib.get_close_matches(max(wanted_lines, key=len), lines[:5000], n=1, cutoff=0)
        start = lines.index(close[0])
    return numbered(text, start + 1 - ECHO_LINES, start + len(wanted_lines) + ECHO_LINES)


def _locate(worktree: Worktree, path: str) -> Path:
    """These run on the host, so a link that a sandboxed command has planted must not lead out of the tree."""
    try:
        file = (worktree.path / path).resolve()
        file.exists()
    except (OSError, RuntimeError, ValueError):
        raise FileError(f"{path!r} is not a usable path.") from None
    if not file.is_relative_to(worktree.path):
        raise FileError(f"{path} is outside the repository.")
    return file


def _save(worktree: Worktree, path: str, content: str) -> None:
    file = _locate(worktree, path)
    if flag := worktree.scope.objection(str(file.relative_to(worktree.path))):
        worktree.flag([flag])
        raise FileError(f"{path} is outside the scope, so it may not be changed.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode(errors="replace"))
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise FileError(f"{path} cannot be written: {error.strerror}") from None
