"""A trial's whole change from the seed."""

from collections.abc import Iterator
from contextlib import contextmanager

from upslope.review.masked import without_masked_lines
from upslope_evidence.base import Section
from upslope_evidence.errors import InputError
from upslope_evidence.journal import Journal
from upslope_evidence.records import Revision
from upslope_evidence.settings import Settings
from upslope_evidence.trial import Trial
from upslope_workers.scratch import scratch
from upslope_workers.text import clip
from upslope_workers.workspace.git import split_paths
from upslope_workers.workspace.repository import Repository

SHOWN_BYTES = 100_000
MOST_FILES = 100


class ChangedFile(Section):
    """A binary file counts no lines."""

    path: str
    added: int
    removed: int


class Patch(Section):
    """A diff for reading. If it `is_cut`, `text` and `files` hold only its beginning; the counts are of all of it."""

    text: str
    is_cut: bool
    files: tuple[ChangedFile, ...]
    file_count: int
    added: int
    removed: int


@contextmanager
def open_repository(journal: Journal, settings: Settings) -> Iterator[Repository]:
    with scratch(settings.cache) as folder:
        yield Repository(folder / "git", journal.store.blobs, journal.state.start.seed)


def revision_of(trial: Trial) -> Revision:
    if trial.revision is None:
        raise InputError(
            f"Trial {trial.id} has no patch: {trial.reason or 'it is still being edited'}. Choose another."
        )
    return trial.revision


def diff(journal: Journal, repository: Repository, trial: Trial) -> bytes:
    """With paths from the top of the user's repository, as `git apply` wants them."""
    start = journal.state.start
    patch = repository.diff(start.seed, revision_of(trial), start.origin.prefix)
    return without_masked_lines(repository, revision_of(trial), patch)


def patch_of(journal: Journal, repository: Repository, trial: Trial) -> Patch:
    start, whole = journal.state.start, diff(journal, repository, trial)
    counts = repository.git(
        "diff-tree", "-r", "-z", "--numstat", "--no-renames", start.seed.commit, revision_of(trial).commit
    )
    files = [
        ChangedFile(path=clip(start.origin.prefix + path, 1000), added=_lines(added), removed=_lines(removed))
        for added, removed, path in (line.split("\t", 2) for line in split_paths(counts))
    ]
    return Patch(
        text=whole[:SHOWN_BYTES].decode(errors="replace"),
        is_cut=len(whole) > SHOWN_BYTES or len(files) > MOST_FILES,
        files=tuple(files[:MOST_FILES]),
        file_count=len(files),
        added=sum(file.added for file in files),
        removed=sum(file.removed for file in files),
    )


def _lines(count: str) -> int:
    return 0 if count == "-" else int(count)
