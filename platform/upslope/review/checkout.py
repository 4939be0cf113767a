"""What is done in the user's own repository. Nothing is merged, pushed or checked out, and no store is needed."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from upslope.review.change import Change, File
from upslope.review.unmasking import applicable_patch, has_masks, with_keys
from upslope.review.words import count_of, some
from upslope_evidence.base import Section
from upslope_evidence.errors import InputError
from upslope_workers.text import clip
from upslope_workers.workspace.git import GitError, git, split_paths
from upslope_workers.workspace.masking import MissingKeyError
from upslope_workers.workspace.repository import ISOLATED


class Movement(Section):
    """How the checked-out commit, `head`, differs from the one that the run began from."""

    head: str
    ahead: int
    behind: int
    overlap: tuple[str, ...]
    words: str
    command: str


def make_branch(change: Change, repo: Path) -> str:
    """It starts where the run began. Uncommitted changes that were scored get a commit of their own.

    A branch that has this change already is left as it is. Raises InputError if the branch cannot be made.
    """
    advice = f"Write a patch file instead: upslope approve {change.run} {change.trial} --patch FILE"
    if change.head is None:
        raise InputError(f"Run {change.run} began from a plain folder, so it can have no branch. {advice}")
    try:
        with tempfile.TemporaryDirectory() as temporary:
            user, commit = _UserGit(repo, change.prefix, Path(temporary, "index"), change.head), change.head
            tracked = user.tracked()
            # Untracked files outside the scope stay untracked.
            kept = (file for file in change.uncommitted if file.in_scope or file.path in tracked)
            uncommitted = [user.with_committed_keys(file) for file in kept]
            files = [user.with_committed_keys(file) for file in change.files]
            if uncommitted:
                commit = user.commit(
                    commit, uncommitted, f"Add the uncommitted changes that run {change.run} began with"
                )
            user.check_base(files)
            commit = user.commit(commit, files, change.message)
            if not user.has_tree(change.branch, commit, change.head):
                user.git("update-ref", f"refs/heads/{change.branch}", commit, "")
    except (GitError, OSError, MissingKeyError) as error:
        raise InputError(f"The branch {change.branch} could not be made in {repo}: {error}\n{advice}") from None
    return change.branch


def write_patch(change: Change, file: Path, repo: Path) -> str:
    patch = applicable_patch(change, repo)
    file = file.absolute()
    try:
        if file.exists() and not file.read_bytes().startswith(b"diff --git"):
            raise InputError(f"{file} exists and is not a patch, so it was left alone. Name another file.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(patch)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Name another file with --patch.") from None
    return str(file)


def movement_of(change: Change, repo: Path) -> Movement | None:
    """None if `repo` is where the run began, has merged this change, or is not the run's repository."""
    if change.head is None or not repo.is_dir():
        return None
    try:
        since = f"{_commit(repo, change.head)}...{(head := _commit(repo, 'HEAD'))}"
    except GitError:
        return None
    behind, ahead = map(int, git("rev-list", "--left-right", "--count", since, cwd=repo).split())
    is_merged = git("rev-list", "-1", "-F", f"--grep=Upslope-Run: {change.run}", "--right-only", since, cwd=repo)
    if not (ahead or behind) or is_merged:
        return None
    differing = set(split_paths(git("diff-tree", "-r", "-z", "--name-only", change.head, head, cwd=repo)))
    paths = (change.prefix + os.fsdecode(file.path) for file in change.files)
    overlap = tuple(clip(path, 1000) for path in paths if path in differing)
    counts = [f"{count_of(n, 'commit')} {side}" for n, side in ((ahead, "ahead of"), (behind, "behind")) if n]
    words = (
        f"Your branch has moved on: it is {' and '.join(counts)} {change.head[:8]}, where {change.trial} was scored."
    )
    words += f" Both have changed {some(overlap)}." if overlap else ""
    command = f"upslope rebase {change.run} {change.trial}"
    return Movement(head=head, ahead=ahead, behind=behind, overlap=overlap, words=words, command=command)


def _commit(repo: Path, name: str) -> str:
    return git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}", cwd=repo).decode().strip()


class _UserGit:
    """Works on a temporary index, so that the user's own index and files are untouched."""

    def __init__(self, repo: Path, prefix: str, index: Path, commit: str) -> None:
        if not repo.is_dir():
            raise GitError("there is no such folder.")
        self._repo = repo
        self._env = {"GIT_INDEX_FILE": str(index)}
        self._repo, self._prefix = Path(self.git("rev-parse", "--show-toplevel")), prefix
        try:
            self.git("read-tree", _commit(repo, commit))
        except GitError:
            raise GitError(f"it lacks commit {commit[:12]}, from which the run began. Fetch that.") from None
        try:
            self.git("var", "GIT_COMMITTER_IDENT")
        except GitError:
            self._env |= {key: value for key, value in ISOLATED.items() if key.endswith(("_NAME", "_EMAIL"))}

    def git(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(git(*arguments, cwd=self._repo, stdin=stdin, env=self._env)).removesuffix("\n")

    def tracked(self) -> set[bytes]:
        paths = self.git("ls-files", "-z").split("\0")
        return {os.fsencode(path.removeprefix(self._prefix)) for path in paths if path.startswith(self._prefix)}

    def with_committed_keys(self, file: File) -> File:
        """A branch gets only the keys that are committed already. Raises MissingKeyError if it would need another."""
        if not has_masks(file):
            return file
        name = f":0:{self._prefix}{os.fsdecode(file.path)}"
        is_tracked = file.path in self.tracked()
        return with_keys(file, git("cat-file", "--filters", name, cwd=self._repo, env=self._env) if is_tracked else b"")

    def has_tree(self, branch: str, commit: str, base: str) -> bool:
        """Whether some commit of the branch, since `base`, has the same files as `commit`."""
        if not self.git("for-each-ref", f"refs/heads/{branch}"):
            return False
        trees = self.git("rev-list", "--format=%T", f"{base}..refs/heads/{branch}").split()
        return self.git("rev-parse", f"{commit}^{{tree}}") in trees

    def check_base(self, files: Iterable[File]) -> None:
        """Files are written whole. One that the seed had otherwise would bring in lines that nobody has reviewed."""
        entries = (line.partition("\t") for line in self.git("ls-files", "--stage", "-z").split("\0") if line)
        blobs = {path: facts.split()[1] for facts, _, path in entries}
        for file in files:
            path = self._prefix + os.fsdecode(file.path)
            if file.before is None:
                is_same = path not in blobs
            else:
                ways = (["--no-filters"], ["--path", path])
                hashes = (self.git("hash-object", "--stdin", *way, stdin=file.before) for way in ways)
                is_same = blobs.get(path, "") in hashes
            if not is_same:
                raise GitError(f"the run's seed does not have {path} as its commit does.")

    def commit(self, parent: str, files: Iterable[File], message: str) -> str:
        # Deletions go first, since a file may take a folder's place.
        for file in sorted(files, key=lambda each: each.mode is not None):
            path = self._prefix + os.fsdecode(file.path)
            if file.mode is None:
                self.git("update-index", "--force-remove", "--", path)
            else:
                # --path applies the user's own line-ending and filter rules, as `git add` would.
                blob = self.git("hash-object", "-w", "--stdin", "--path", path, stdin=file.content)
                self.git("update-index", "--add", "--cacheinfo", f"{file.mode},{blob},{path}")
        return self.git("commit-tree", self.git("write-tree"), "-p", parent, stdin=message.encode())
