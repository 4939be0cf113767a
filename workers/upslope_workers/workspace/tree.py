"""A folder of files that is moved from commit to commit, for the cost of what differs."""

import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from upslope_evidence.records import Revision
from upslope_workers.scratch import remove
from upslope_workers.workspace.layer import Layer, can_be_copied, copy_entries, folders_of, is_folder
from upslope_workers.workspace.repository import File, Repository

__all__ = ["Tree", "folders_of", "is_folder"]


class Tree(Layer):
    """It has no `.git`, so nothing in it can steer git."""

    def __init__(self, repository: Repository, path: Path, owner: tuple[int, int] | None = None) -> None:
        super().__init__(path, owner)
        self.repository = repository
        self.may_have_changed = False
        self.lock = threading.Lock()
        self.loans = 0
        self.built: str | None = None  # The commit whose build it holds.
        self.extras: Mapping[str, File] = {}  # Files that it holds besides the commit's, from the next `move_to` on.
        self._files: Mapping[str, File] = {}
        self._products: set[str] = set()
        self._saved_products = path.with_suffix(".build")

    def move_to(self, revision: Revision) -> None:
        """Leaves the commit's files, the extras and nothing else. No program may be running in the tree."""
        files = self.repository.files(revision)
        if self.extras:
            files = {**self.extras, **files}
        stale = set(self.touched(enters_git=True)) if self.may_have_changed else set()
        if files is not self._files and files != self._files:
            stale |= {path for path, _ in files.items() ^ self._files.items()}
        if self.built:
            stale |= self._products
            remove(self._saved_products)
        self.built, self._files, self._products = None, files, set()
        self._renew(stale)

    def keep_build(self, commit: str) -> None:
        """From now until the next `move_to`, `reset` brings back the tree as it is, without building again."""
        touched = self.touched(enters_git=True)
        products = {name for name, info in touched.items() if info and can_be_copied(info)}
        copy_entries(products, self.path, self._saved_products)
        self._files = {path: file for path, file in self._files.items() if path not in touched}
        for name in touched:
            self._stamps.pop(name, None)
        self._stamp(products)
        self.built, self._products = commit, products

    def remove(self) -> None:
        for folder in filter(Path.exists, (self.path, self._saved_products)):
            remove(folder)

    def _renew(self, stale: set[str]) -> None:
        is_in_order = not stale and self._stamps
        super()._renew(stale if is_in_order else stale | self.repository.output_folders)

    def _write(self, files: set[str], folders: set[str]) -> Collection[str]:
        wanted = {path: self._files[path] for path in files if path in self._files}
        self.repository.write(wanted, self.path)
        if products := self._products & (files | folders):
            copy_entries(products, self._saved_products, self.path)
        for name in sorted(self.repository.output_folders | folders_of(self.repository.output_folders))[1:]:
            if self._is_real_folder(name[: name.rfind("/", 0, -1) + 1]):
                with suppress(FileExistsError):
                    (self.path / name).mkdir()
        self.repository.set_times(self.path, wanted, filter(self._is_real_folder, folders - self._products))
        return wanted.keys() | (products & files)
