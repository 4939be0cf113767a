"""Withheld files at run time: the seed has them, and a candidate gets those that the seed has been seen to read.

Intake works out from the source which files the seed needs, and can miss one. A seed that then fell back quietly would
not be the user's application, and any gain over it would be false. So the seed is scored in trees that have the
withheld files too, and the kernel reports which of them it reads. A file that no workflow may read has a placeholder
there, and reading that stops the run.
"""

import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path, PurePosixPath

from upslope_evidence.errors import InputError
from upslope_evidence.events import RunStarted, SeedReadFiles
from upslope_evidence.leases import Lease
from upslope_evidence.records import SEED, BarReason, Revision
from upslope_evidence.store import Store
from upslope_workers.workspace.read_watch import ReadWatch
from upslope_workers.workspace.repository import File, Repository
from upslope_workers.workspace.tree import Tree, folders_of
from upslope_workers.workspace.trees import Trees

PLACEHOLDER = b"This file is withheld.\n"
MOST_WATCHED_FILES = 1000
# Deeper folders may be named after items and their labels.
KEPT_FOLDER_DEPTH = 2
MOST_KEPT_FOLDERS = 200
# Of a folder with this many files of one type, of which the seed reads a few, a candidate may want others.
FEWEST_IN_A_CORPUS = 10
FEWEST_READ_OF_A_CORPUS = 3
WHY_BARRED: dict[BarReason, str] = {
    "answers": "holds dev or test items, so a score on those would mean nothing. Give the workflow a file without them",
    "train": "holds the train split. If the workflow takes examples from it, name it in `include`",
    "copy": "seems to hold dev or test items with their labels. Take them out or, if the workflow is meant to read "
    "them, name the file under `mounts` with allow_answers: true",
    "grader": "is part of the grader or the experiment. Move what the workflow needs to a file of its own",
    "ignored": "git ignores, so it was not frozen. Name it in `include`",
    "large": "is too large to freeze. Name it under `mounts`, and read it from $UPSLOPE_MOUNT_<NAME>",
}


class WithheldFiles:
    """`granted` is what a candidate's tree has besides its commit, and `for_seed` what the seed's has."""

    def __init__(self, run: str, start: RunStarted, store: Store, repository: Repository) -> None:
        self._run = run
        self._store = store
        self._hidden = start.origin.hidden
        self._watch = ReadWatch()
        self._recorded: set[str] = set()
        self._lock = threading.Lock()
        self._unread: list[str] = []
        self._spare: Mapping[str, File] = {}
        self._keepers: Mapping[str, File] = {}
        self.granted: Mapping[str, File] = {}
        self.for_seed: Mapping[str, File] = {}
        self._watched: list[str] = []
        if self._hidden.unread or self._hidden.grader_only or self._hidden.barred:
            self._load(start, repository)

    def _load(self, start: RunStarted, repository: Repository) -> None:
        seed, stored = repository.files(start.seed), repository.files(start.grader)
        self._unread = _among(stored.keys() - seed.keys(), self._hidden.unread)
        self._spare = {path: stored[path] for path in (*self._unread, *self._hidden.grader_only) if path in stored}
        self.for_seed = {**self._spare, **dict.fromkeys(self._hidden.barred, repository.add_file(PLACEHOLDER))}
        self._watched = [*self._hidden.barred, *sample_of(self._spare)]
        # A program may expect a folder to exist, as for its results, though it reads nothing there.
        emptied = sorted((folder.count("/"), folder) for folder in folders_of(self._unread) - folders_of(seed))
        if kept := [folder for depth, folder in emptied[:MOST_KEPT_FOLDERS] if depth <= KEPT_FOLDER_DEPTH]:
            self._keepers = dict.fromkeys((f"{folder}.gitkeep" for folder in kept), repository.add_file(b""))
        self.granted = self._keepers

    def watching(self, tree: Path) -> AbstractContextManager[None]:
        return self._watch.watching(tree, self._watched)

    def refresh(self) -> None:
        """Learns what the seed has read on other hosts, and before a resume."""
        if self._watched:
            events = self._store.find(SeedReadFiles, self._run, SEED)
            with self._lock:
                self._grant({path for event in events for path in event.paths})

    def record(self, fence: Lease | None) -> None:
        """Stores what the seed has read here. Raises InputError if it has read a placeholder."""
        read = self._watch.files_read()
        if barred := sorted(read & self._hidden.barred.keys()):
            others = f" ({len(barred) - 1} more such files were read too)" if len(barred) > 1 else ""
            raise InputError(
                f"The seed reads {barred[0]}, which {WHY_BARRED[self._hidden.barred[barred[0]]]}{others}. If the "
                "workflow works the same without the file, name it in `exclude`. Then start a new run.",
                key="run",
            )
        with self._lock:
            if new := read - self._recorded:
                self._store.append_patiently(self._run, SeedReadFiles(trial=SEED, paths=tuple(sorted(new))), fence)
                self._grant(new)

    def close(self) -> None:
        self._watch.close()

    def _grant(self, read: set[str]) -> None:
        if read <= self._recorded:
            return
        self._recorded |= read
        paths = self._recorded & self._spare.keys()
        for group in groups_of(self._unread):
            if len(group) >= FEWEST_IN_A_CORPUS and len(paths.intersection(group)) >= FEWEST_READ_OF_A_CORPUS:
                paths.update(group)
        filled = folders_of(paths)
        keepers = {path: file for path, file in self._keepers.items() if path.removesuffix(".gitkeep") not in filled}
        self.granted = keepers | {path: self._spare[path] for path in paths}


@dataclass(frozen=True)
class VisibleTrees:
    """Lends trees with the withheld files that their borrower may see."""

    pool: Trees
    withheld: WithheldFiles
    scores_the_seed: bool = False

    @asynccontextmanager
    async def lend(self, revision: Revision, *, writable: bool = False, to_build: bool = False) -> AsyncIterator[Tree]:
        extras = self.withheld.for_seed if self.scores_the_seed else self.withheld.granted
        async with self.pool.lend(revision, extras, writable=writable, to_build=to_build) as tree:
            with self.withheld.watching(tree.path) if self.scores_the_seed else nullcontext():
                yield tree

    def lend_blocking(self, revision: Revision) -> AbstractContextManager[Tree]:
        return self.pool.lend_blocking(revision)


def sample_of(paths: Iterable[str]) -> list[str]:
    """As many as can be watched, taken by turns from each folder and type of file."""
    by_turns = chain.from_iterable(zip_longest(*groups_of(paths)))
    return list(islice(filter(None, by_turns), MOST_WATCHED_FILES))


def groups_of(paths: Iterable[str]) -> list[list[str]]:
    """The paths by folder and type of file."""
    groups = defaultdict(list)
    for path in sorted(paths):
        groups[path.rpartition("/")[0], PurePosixPath(path).suffix].append(path)
    return list(groups.values())


def _among(paths: Iterable[str], files_and_folders: Iterable[str]) -> list[str]:
    chosen = set(files_and_folders)
    return [path for path in paths if path in chosen or not chosen.isdisjoint(folders_of([path]))]
