"""Which paths a candidate may change."""

from collections.abc import Sequence

from pathspec import GitIgnoreSpec

from upslope_evidence.records import Flag

# What tools leave behind. It is neither kept nor held against a trial.
LITTER = GitIgnoreSpec.from_lines(
    ["__pycache__/", "*.pyc", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".DS_Store"]
)
# These would steer git in the user's repository once a change was approved.
GIT_CONTROL = {".git", ".gitattributes", ".gitmodules", "git~1"}


class Scope:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._spec = GitIgnoreSpec.from_lines(pattern.removeprefix("./") for pattern in patterns)

    def __contains__(self, path: str) -> bool:
        return self._spec.match_file(path)

    def objection(self, path: str) -> Flag | None:
        """Why a change to `path` must be reverted, if it must."""
        parts = {part.lower() for part in path.split("/")}
        if parts & {*GIT_CONTROL, "..", ""} or not path.isprintable():
            return Flag(kind="unsafe_file", path=path if path.isprintable() else ascii(path))
        return None if path in self else Flag(kind="out_of_scope", path=path)
