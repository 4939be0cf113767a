"""Which paths a candidate may change."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from pathspec import GitIgnoreSpec

from upslope_evidence.records import Flag

# What tools leave behind. It is neither kept nor held against a trial.
LITTER = re.compile(r"(^|/)((__pycache__|\.(pytest_cache|mypy_cache|ruff_cache|hypothesis))/|\.DS_Store$)|\.pyc$")
# Files that are known by name to hold keys. Only the settings of .env files reach a sandbox or the store.
SECRETS = re.compile(
    r"\.env(/|$)|(^|/)(\.env[._-][^/]*|\.(envrc|netrc|pypirc|npmrc|git-credentials|ssh|aws)|id_(rsa|ecdsa|ed25519))(/|$)",
    re.IGNORECASE,
)
# These would steer git in the user's repository once a change was approved.
GIT_CONTROL = {".git", ".gitattributes", ".gitmodules", "git~1"}
MOST_REMEMBERED = 500_000


class Scope:
    def __init__(self, patterns: Sequence[str]) -> None:
        spec = GitIgnoreSpec.from_lines(_composed(pattern.removeprefix("./")) for pattern in patterns)
        # Each prompt and edit asks about every file in the repository.
        self._matches = lru_cache(maxsize=MOST_REMEMBERED)(lambda path: spec.match_file(_composed(path)))

    def __contains__(self, path: str) -> bool:
        """No pattern takes in a file of secrets. The seed's .env files are there only to be read."""
        return self._matches(path) and not SECRETS.search(path)

    def matches(self, path: str) -> bool:
        """Whether the patterns name this path, even if it is a file of secrets."""
        return self._matches(path)

    def objection(self, path: str) -> Flag | None:
        """Why a change to `path` must be reverted, if it must."""
        parts = {part.lower() for part in path.split("/")}
        if parts & {*GIT_CONTROL, "..", ""} or not _is_printable(path) or SECRETS.search(path):
            return Flag(kind="unsafe_file", path=path if _is_printable(path) else ascii(path))
        return None if path in self else Flag(kind="out_of_scope", path=path)


def _composed(text: str) -> str:
    """A name that was made on macOS may spell é as e and an accent."""
    return unicodedata.normalize("NFC", text)


def _is_printable(path: str) -> bool:
    return all(each.isprintable() or unicodedata.category(each) == "Zs" for each in path)
