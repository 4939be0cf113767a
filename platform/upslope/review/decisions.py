"""Approving and rejecting. An approval makes a branch or a patch file; nothing is merged, pushed or checked out."""

import getpass
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from upslope.review.words import verdict_in_words
from upslope_evidence.errors import InputError
from upslope_evidence.events import Reviewed
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Revision
from upslope_evidence.settings import Settings
from upslope_evidence.state import RunState, Trial
from upslope_workers.scratch import scratch
from upslope_workers.workspace.git import GitError, git
from upslope_workers.workspace.repository import ISOLATED, Repository
from upslope_workers.workspace.scope import Scope


def diff(journal: Journal, settings: Settings, trial: Trial) -> bytes:
    """From the seed to the trial, with paths from the top of the user's repository, as `git apply` wants them."""
    start = journal.state.start
    with _repository(journal, settings) as repository:
        return repository.diff(start.seed, _revision(trial), start.origin.prefix)


def approve(
    journal: Journal, settings: Settings, trial: Trial, *, comment: str, override: bool, patch: Path | None
) -> Reviewed:
    state = journal.state
    if trial.id == SEED:
        raise InputError(f"Nothing beat the seed in run {state.run}, so there is nothing to approve.")
    gain = state.verdict.gains.get(trial.id) if state.verdict else None
    is_shown = bool(gain and gain.is_shown and not trial.splits["test"].unmet)
    if not is_shown and not override:
        raise InputError(
            f"No gain on held-out data has been shown for {trial.id}. "
            f"To approve it all the same: upslope approve {state.run} {trial.id} --override"
        )
    if patch or state.start.origin.head is None:
        file = (patch or settings.home / "patches" / f"{state.run}-{trial.id}.patch").absolute()
        try:
            if file.exists() and not file.read_bytes().startswith(b"diff --git"):
                raise InputError(f"{file} exists and is not a patch, so it was left alone. Name another file.")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(diff(journal, settings, trial))
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}. Name another file with --patch.") from None
        result = str(file)
    else:
        result = _make_branch(journal, settings, trial)
    event = _review(trial, comment).model_copy(
        update={"decision": "approved", "override": not is_shown, "result": result}
    )
    journal.append(event)
    return event


def reject(journal: Journal, trial: Trial, comment: str) -> Reviewed:
    journal.append(event := _review(trial, comment))
    return event


def _review(trial: Trial, comment: str) -> Reviewed:
    commit = _revision(trial).commit
    return Reviewed(trial=trial.id, decision="rejected", reviewer=getpass.getuser(), comment=comment, commit=commit)


def _revision(trial: Trial) -> Revision:
    if trial.revision is None:
        raise InputError(
            f"Trial {trial.id} has no patch: {trial.reason or 'it is still being edited'}. Choose another."
        )
    return trial.revision


@contextmanager
def _repository(journal: Journal, settings: Settings) -> Iterator[Repository]:
    with scratch(settings.cache) as folder:
        yield Repository(folder / "git", journal.store.blobs, journal.state.start.seed)


def _make_branch(journal: Journal, settings: Settings, trial: Trial) -> str:
    """It starts where the run began. Uncommitted changes that were scored get a commit of their own."""
    state, start = journal.state, journal.state.start
    name, commit = f"upslope/{state.run}-{trial.id}", start.origin.head
    assert commit
    if any(review.result == name for review in state.reviews) and _UserGit.has_branch(state.experiment.repo, name):
        return name
    try:
        with _repository(journal, settings) as repository, tempfile.TemporaryDirectory() as temporary:
            user = _UserGit(state.experiment.repo, start.origin.prefix, Path(temporary, "index"), commit)
            if uncommitted := _uncommitted(state, repository, user):
                message = f"Add the uncommitted changes that run {state.run} began with"
                commit = user.commit(commit, repository, start.grader, uncommitted, message)
            changes = repository.changes(start.seed, _revision(trial))
            commit = user.commit(commit, repository, _revision(trial), changes, _message(state, trial))
            user.git("update-ref", f"refs/heads/{name}", commit, "")
    except (GitError, OSError) as error:
        advice = f"Write a patch file instead: upslope approve {state.run} {trial.id} --patch FILE"
        raise InputError(f"The branch {name} could not be made in {state.experiment.repo}: {error}\n{advice}") from None
    return name


def _uncommitted(state: RunState, repository: Repository, user: "_UserGit") -> dict[str, str | None]:
    """Untracked files outside the scope stay untracked."""
    scope, modes, tracked = Scope(state.experiment.scope), repository.modes(state.start.grader), user.tracked()
    return {path: modes.get(path) for path in state.start.origin.uncommitted if path in tracked or path in scope}


def _message(state: RunState, trial: Trial) -> str:
    steps = []
    ancestor = trial
    while ancestor.parent:
        steps.append(f"- {ancestor.hypothesis.title}")
        ancestor = state.trials[ancestor.parent]
    subject = (
        trial.hypothesis.title[:72]
        if len(steps) == 1
        else f"Improve {state.experiment.objective.metric} in {len(steps)} steps"
    )
    parts = [subject, "\n".join(steps[::-1]), verdict_in_words(state, trial), f"Upslope-Run: {state.run}"]
    return "\n\n".join(parts).replace("\0", "") + "\n"


class _UserGit:
    """Works on a temporary index, so that the user's own index and files are untouched."""

    def __init__(self, repo: Path, prefix: str, index: Path, commit: str) -> None:
        self._repo = repo
        self._prefix = prefix
        self._env = {"GIT_INDEX_FILE": str(index)}
        self.git("read-tree", commit)
        try:
            self.git("var", "GIT_COMMITTER_IDENT")
        except GitError:
            self._env |= {key: value for key, value in ISOLATED.items() if key.endswith(("_NAME", "_EMAIL"))}

    @staticmethod
    def has_branch(repo: Path, name: str) -> bool:
        return repo.is_dir() and bool(git("branch", "--list", name, cwd=repo))

    def git(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(git(*arguments, cwd=self._repo, stdin=stdin, env=self._env)).removesuffix("\n")

    def tracked(self) -> set[str]:
        return set(self.git("ls-files", "-z").split("\0"))

    def commit(
        self, parent: str, source: Repository, revision: Revision, modes: Mapping[str, str | None], message: str
    ) -> str:
        for path, mode in modes.items():
            if mode is None:
                self.git("update-index", "--force-remove", "--", path)
            else:
                # --path applies the user's own line-ending and filter rules, as `git add` would.
                blob = self.git("hash-object", "-w", "--stdin", "--path", path, stdin=source.read(revision, path))
                self.git("update-index", "--add", "--cacheinfo", f"{mode},{blob},{self._prefix}{path}")
        return self.git("commit-tree", self.git("write-tree"), "-p", parent, stdin=message.encode())
