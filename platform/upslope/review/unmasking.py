"""Putting keys back into a change, from the user's own files and on their own machine."""

import os
from pathlib import Path

from upslope.review.change import Change, File
from upslope.review.masked import can_avoid_keys, quotes_a_mask, with_new_hunks
from upslope_evidence.errors import InputError
from upslope_workers.workspace.masking import MASK, MissingKeyError, unmask


def has_masks(file: File) -> bool:
    return any(MASK.encode() in content for content in (file.content, file.before or b""))


def with_keys(file: File, real: bytes) -> File:
    """The file with the keys that `real`, the user's version of it, has. Raises MissingKeyError if one is not there."""
    path = os.fsdecode(file.path)
    before = file.before and unmask(path, file.before, real)
    return file.model_copy(update={"content": unmask(path, file.content, real), "before": before})


def applicable_patch(change: Change, repo: Path) -> bytes:
    """A patch that applies to the user's files. It quotes a key, from `repo`, only where git could not do without.

    Raises InputError if such a key cannot be found.
    """
    if not quotes_a_mask(change.patch):
        return change.patch
    files = {}
    for file in change.files:
        if has_masks(file) and not can_avoid_keys(file.before or b"", file.content):
            try:
                real = with_keys(file, _on_disk(repo, change.prefix, os.fsdecode(file.path)))
            except MissingKeyError as error:
                advice = f"Read the change with `upslope show {change.run} {change.trial}`, and make it by hand."
                raise InputError(f"No patch can be made from the files in {repo}: {error} {advice}") from None
            files[os.fsdecode(file.path)] = real.before or b"", real.content
    return with_new_hunks(change.patch, [os.fsdecode(file.path) for file in change.files], files)


def _on_disk(repo: Path, prefix: str, path: str) -> bytes:
    """`repo` is the experiment's folder, or git's top folder, which is `prefix` above that."""
    return next((file.read_bytes() for file in (repo / path, repo / prefix / path) if file.is_file()), b"")
