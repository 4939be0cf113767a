"""A folder of files that is moved from commit to commit, for the cost of what differs."""

import os
import shutil
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from upslope_evidence.errors import TrialError
from upslope_evidence.records import Revision
from upslope_workers.workspace.repository import File, Repository

MAX_PATH_CHARACTERS = 1000
# An inode and its change time. The kernel sets that on any change of content, mode, owner, links, times or
# attributes, and no program can set it back.
Stamp = tuple[int, int]


class Tree:
    """It has no `.git`, so nothing in it can steer git. `owner` is the user and group that its files are given to."""

    def __init__(self, repository: Repository, path: Path, owner: tuple[int, int] | None = None) -> None:
        self.repository = repository
        self.path = path
        self.may_have_changed = False
        self.lock = threading.Lock()
        self.loans = 0
        self.built: str | None = None  # The commit whose build it holds, and has only been read since.
        self.extras: Mapping[str, File] = {}  # Files that it holds besides the commit's, from the next `move_to` on.
        self._owner = owner
        self._files: Mapping[str, File] = {}
        self._stamps: dict[str, Stamp] = {}  # A folder's name ends in a slash, and the top folder's is empty.
        path.mkdir(mode=0o755)

    def touched(self) -> dict[str, os.stat_result | None]:
        """All that has been made, changed or removed (None) since the last `move_to`."""
        found: dict[str, os.stat_result | None] = {}
        missing = dict(self._stamps)
        for name, info in _walk(self.path):
            if missing.pop(name, None) != (info.st_ino, info.st_ctime_ns):
                found[name] = info
        return found | dict.fromkeys(missing)

    def move_to(self, revision: Revision) -> None:
        """Leaves the commit's files, the extras and nothing else. No program may be running in the tree."""
        self.built, files = None, self.repository.files(revision)
        if self.extras:
            files = {**self.extras, **files}
        stale = set(self.touched()) if self.may_have_changed else set()
        if files is not self._files and files != self._files:
            stale |= {path for path, _ in files.items() ^ self._files.items()}
        if not stale and self._stamps:
            return
        folders = folders_of(stale) | {name for name in stale if is_folder(name)}
        for name in stale | folders:
            self._stamps.pop(name, None)
        self._clear(stale - folders, folders)
        wanted = {path: files[path] for path in stale if path in files}
        self.repository.write(wanted, self.path)
        for name in (*wanted, *(name for name in folders if self._is_real_folder(name))):
            path = f"{self.path}/{name}"
            if self._owner:
                os.lchown(path, *self._owner)
            info = os.lstat(path)
            self._stamps[name] = info.st_ino, info.st_ctime_ns
        self._files = files
        self._let_the_clock_tick()

    def _clear(self, files: Iterable[str], folders: Iterable[str]) -> None:
        """A folder that still has files in it stays, without the modes, attributes and times that it was given."""
        real = [name for name in sorted(folders) if self._is_real_folder(name)]
        for name in real:
            folder = self.path / name
            folder.chmod(0o755)
            for attribute in os.listxattr(folder):
                if not attribute.startswith("security."):
                    os.removexattr(folder, attribute)
            os.utime(folder)
        holders = set(real)
        for name in files:
            if name[: name.rfind("/") + 1] in holders:
                path = self.path / name
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        for name in reversed(real[1:]):
            with suppress(OSError):
                (self.path / name).rmdir()

    def _is_real_folder(self, name: str) -> bool:
        """A link may have taken the place of a folder, or of one above it."""
        path = self.path / name
        return os.path.realpath(path) == str(path) and path.is_dir()

    def _let_the_clock_tick(self) -> None:
        """A change within the same tick of the file system's clock would leave a stamp as it was."""
        clock = self.path.with_suffix(".clock")
        clock.touch()
        began = clock.stat().st_ctime_ns
        clock.touch()
        while clock.stat().st_ctime_ns == began:
            time.sleep(0.001)
            clock.touch()


def is_folder(name: str) -> bool:
    return not name or name.endswith("/")


def folders_of(names: Iterable[str]) -> set[str]:
    """Every folder on the way to these."""
    folders = {""}
    for name in names:
        folder = name
        while (folder := folder[: folder.rfind("/", 0, -1) + 1]) not in folders:
            folders.add(folder)
    return folders


def _walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Follows no link. A `.git` folder is one entry, like a file."""
    pending = [("", root.lstat())]
    while pending:
        yield (entered := pending.pop())
        if len(folder := entered[0]) > MAX_PATH_CHARACTERS:
            raise TrialError(f"the edit made a path of more than {MAX_PATH_CHARACTERS} characters")
        opened = os.open(f"{root}/{folder}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(opened):  # noqa: PTH208 - by descriptor, the kernel looks up one name, not the path
                info = os.lstat(name, dir_fd=opened)
                if stat.S_ISDIR(info.st_mode) and name.lower() != ".git":
                    pending.append((f"{folder}{name}/", info))
                else:
                    yield folder + name, info
        finally:
            os.close(opened)
