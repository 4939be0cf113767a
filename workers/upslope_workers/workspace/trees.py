"""A run's trees on this host. Each is lent to one job at a time, and holds nothing of the job before."""

import asyncio
import re
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from pathlib import Path

from upslope_evidence.errors import UpslopeError
from upslope_evidence.records import Revision
from upslope_workers.sandbox.running import finish
from upslope_workers.workspace.repository import File, Repository
from upslope_workers.workspace.tree import Tree

# The verdict goes back and forth between the seed and the finalists.
KEPT_BUILDS = 4
# The folder of a tree, below that of its run.
TREE_NAME = re.compile(r"(?:grader/)?tree\d+")
NO_EXTRAS: Mapping[str, File] = {}


class Trees:
    """Without `confined` sandboxes, a tree that was only lent for reading may have been written to as well."""

    def __init__(
        self, repository: Repository, folder: Path, *, confined: bool = True, owner: tuple[int, int] | None = None
    ) -> None:
        self._repository = repository
        self._folder = folder
        self._confined = confined
        self._owner = owner
        self._idle: list[Tree] = []
        self._numbers = count(1)
        self._made = 0
        self._lock = threading.Lock()
        self._closed = False
        self._stocking: asyncio.Future[None] | None = None

    @asynccontextmanager
    async def lend(
        self,
        revision: Revision,
        extras: Mapping[str, File] = NO_EXTRAS,
        *,
        writable: bool = False,
        to_build: bool = False,
    ) -> AsyncIterator[Tree]:
        """Every sandbox that was given the tree must have ended when the block does.

        One that is `to_build` may come with `built` set. If not, the borrower builds in it and calls `keep_build`.
        """
        taking = asyncio.ensure_future(asyncio.to_thread(self._take, revision, extras, to_build))
        try:
            await finish(taking)
            tree = taking.result()
            tree.may_have_changed = writable or (to_build and not tree.built) or not self._confined
            yield tree
        finally:
            if not taking.exception():
                self._give_back(taking.result())

    @contextmanager
    def lend_blocking(self, revision: Revision) -> Iterator[Tree]:
        """For a thread that changes files itself."""
        tree = self._take(revision, NO_EXTRAS)
        tree.may_have_changed = True
        try:
            yield tree
        finally:
            self._give_back(tree)

    def stock(self, revision: Revision, number: int) -> "asyncio.Future[None]":
        """Starts making trees before they are asked for, until there are `number` in all."""

        def work() -> None:
            with suppress(OSError, UpslopeError):  # The job that needs a tree will say what is wrong.
                while self._made < number and not self._closed:
                    self._give_back(self._make(revision, NO_EXTRAS))

        self._stocking = asyncio.ensure_future(asyncio.to_thread(work))
        return self._stocking

    async def aclose(self) -> None:
        self._closed = True
        if self._stocking:
            await finish(self._stocking)

    def _take(self, revision: Revision, extras: Mapping[str, File], to_build: bool = False) -> Tree:
        with self._lock:
            builds = [tree for tree in self._idle if tree.built]
            ready = [tree for tree in builds if to_build and tree.built == revision.commit and tree.extras == extras]
            plain = [tree for tree in self._idle if not tree.built]
            plain.sort(key=lambda tree: (len(tree.extras) != len(extras), tree.may_have_changed))
            recent = list(dict.fromkeys(tree.built for tree in reversed(builds)))[: KEPT_BUILDS - 1]
            old = [tree for tree in builds if tree.built not in recent or (tree.built == revision.commit and to_build)]
            if tree := next(iter(ready or plain or old), None):
                self._idle.remove(tree)
        if tree is None:
            return self._make(revision, extras)
        try:
            with tree.lock:
                tree.loans += 1
                tree.extras = extras
                if not ready:
                    tree.move_to(revision)
                elif tree.may_have_changed:
                    tree.reset()
        except (OSError, RecursionError, UpslopeError):  # What was left in it is beyond tidying.
            tree.remove()
            return self._make(revision, extras)
        return tree

    def _make(self, revision: Revision, extras: Mapping[str, File]) -> Tree:
        number = next(self._numbers)
        self._made = max(self._made, number)
        tree = Tree(self._repository, self._folder / f"tree{number}", self._owner)
        tree.extras = extras
        tree.move_to(revision)
        return tree

    def _give_back(self, tree: Tree) -> None:
        with self._lock:
            self._idle.append(tree)
