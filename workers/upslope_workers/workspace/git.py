"""Calling git."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from upslope_evidence.errors import OutageError, UpslopeError


class GitError(UpslopeError):
    pass


def git(*arguments: str | Path, cwd: Path, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    """Variables that point git at some other repository, as they do inside a hook, are not passed on."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith("GIT_CONFIG_")}
    environment = inherited | {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"} | dict(env or {})
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=cwd, input=stdin, env=environment, capture_output=True, start_new_session=True
        )
    except FileNotFoundError as error:
        raise UpslopeError(f"Git could not start: {error}. Install it: sudo apt-get install git") from None
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip()
        if "No space left on device" in message:
            raise OutageError(f"The disk is full ({message}). Free some space.")
        raise GitError(message)
    return done.stdout


def split_paths(output: bytes) -> list[str]:
    return [os.fsdecode(path) for path in output.split(b"\0") if path]


def join_paths(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
