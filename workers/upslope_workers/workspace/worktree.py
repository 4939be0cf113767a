"""A trial's work tree, and turning what an editor did in it into a commit."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from upslope_evidence.errors import TrialError
from upslope_evidence.records import Flag, Revision
from upslope_workers.workspace.git import GitError, join_paths, split_paths
from upslope_workers.workspace.repository import Repository
from upslope_workers.workspace.scope import LITTER, Scope

MAX_PATCH_BYTES = 10_000_000
MAX_PATCH_FILES = 1000
MAX_FLAGS = 50


class MisfitError(TrialError):
    """A patch cannot be read, or was made against other files."""


class Worktree:
    """`path` is all that a sandbox may be given. It changes when a capture has had to revert something."""

    def __init__(self, repository: Repository, revision: Revision, scope: Scope, folder: Path) -> None:
        self.scope = scope
        self.revision = revision
        self.flags: list[Flag] = []
        self._repository = repository
        self._folder = folder
        self._check_outs = 0
        self._check_out()

    def capture(self) -> Revision:
        """Commits the changes that are allowed, and reverts and flags the others. No sandbox may be running in it."""
        try:
            changed, deleted, flags = self._survey()
            if changed or deleted:
                self._git("update-index", "--force-remove", "-z", "--stdin", stdin=join_paths(deleted))
                self._git("update-index", "--add", "--replace", "-z", "--stdin", stdin=join_paths(changed))
                self.revision = self._repository.commit(self._index)
        except (GitError, PermissionError) as error:
            raise TrialError(f"the edited files could not be read: {error}") from error
        if flags:
            self.flag(flags)
            self._check_out()
        return self.revision

    def apply(self, patch: bytes, prefix: str) -> None:
        """Applies the part of a user's patch that is in scope. Its paths may start at git's top folder, `prefix` up."""
        if not patch.strip():
            return
        try:
            from_top = prefix and all(path.startswith(prefix) for path in self._paths_in(patch, 1))
            strip = 1 + prefix.count("/") if from_top else 1
            refused = {path: flag for path in self._paths_in(patch, strip) if (flag := self.scope.objection(path))}
            for move in re.findall(
                r"^(?:rename|copy) from (.*)\n(?:rename|copy) to (.*)", os.fsdecode(patch), re.MULTILINE
            ):
                source, target = (path.removeprefix(prefix if from_top else "") for path in move)
                refused |= {target: flag} if (flag := self.scope.objection(source)) else {}
            self.flag(list(refused.values()))
            skip = ["--exclude=" + re.sub(r"([\\*?[])", r"\\\1", path) for path in refused]
            self._git("apply", f"-p{strip}", "--whitespace=nowarn", *skip, stdin=patch)
        except GitError as error:
            raise MisfitError(f"the patch does not apply to the seed ({str(error).splitlines()[-1]})") from error

    def _paths_in(self, patch: bytes, strip: int) -> list[str]:
        counts = split_paths(self._git("apply", f"-p{strip}", "--numstat", "-z", stdin=patch))
        return [line.split("\t", 2)[2] for line in counts]

    def _survey(self) -> tuple[list[str], list[str], list[Flag]]:
        tracked = set(split_paths(self._git("ls-files", "-z")))
        modified = set(split_paths(self._git("ls-files", "-z", "--modified")))
        present = dict(_walk(self.path))
        changed, deleted, flags = [], [], []
        for path in sorted((present.keys() ^ tracked) | modified):
            if path not in tracked and LITTER.match_file(path):
                continue
            if flag := self.scope.objection(path):
                flags.append(flag)
            elif path not in present:
                deleted.append(path)
            elif stat.S_ISREG(present[path].st_mode):
                changed.append(path)
            else:
                flags.append(Flag(kind="unsafe_file", path=path))
        # A file that replaces a folder must not take files with it that it was not allowed to delete.
        kept = {str(parent) for flag in flags if flag.path in tracked for parent in Path(flag.path).parents}
        changed = [path for path in changed if path not in kept and not _under_a_file(path, tracked, deleted)]
        if len(changed) > MAX_PATCH_FILES or sum(present[path].st_size for path in changed) > MAX_PATCH_BYTES:
            raise TrialError(f"the patch passes the limit of {MAX_PATCH_FILES} files or {MAX_PATCH_BYTES // 10**6} MB")
        return changed, deleted, flags

    def flag(self, flags: list[Flag]) -> None:
        self.flags = list(dict.fromkeys(self.flags + flags))[:MAX_FLAGS]

    def _check_out(self) -> None:
        self._check_outs += 1
        self.path = self._folder / f"tree{self._check_outs}"
        self._index = self._folder / f"index{self._check_outs}"
        self._repository.check_out(self.revision, self.path, self._index)

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self._repository.git(*arguments, stdin=stdin, tree=self.path, index=self._index)


def _under_a_file(path: str, tracked: set[str], deleted: list[str]) -> bool:
    """Whether one of the folders of `path` is still a file in the commit."""
    return any(str(parent) in tracked and str(parent) not in deleted for parent in Path(path).parents)


def _walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders, without following links. A `.git` folder is one entry."""
    pending = [""]
    while pending:
        folder = pending.pop()
        if len(folder) > 1000:
            raise TrialError("the edit made a path of more than 1000 characters")
        with os.scandir(root / folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and entry.name.lower() != ".git":
                    pending.append(f"{folder}{entry.name}/")
                else:
                    yield folder + entry.name, entry.stat(follow_symlinks=False)
