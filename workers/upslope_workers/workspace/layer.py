"""A folder that a program may write in, and that is put back afterwards for the cost of what it changed."""

import os
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from upslope_evidence.errors import TrialError

MAX_PATH_CHARACTERS = 1000
# An inode and its change time. The kernel sets that on any change of content, mode, owner, links, times or
# attributes, and no program can set it back.
Stamp = tuple[int, int]


class Layer:
    """`owner` is the user and group that its files are given to. A folder's name ends in a slash, or is empty."""

    def __init__(self, path: Path, owner: tuple[int, int] | None = None) -> None:
        self.path = path
        self._owner = owner
        self._stamps: dict[str, Stamp] = {}
        path.mkdir(mode=0o755)

    def touched(self, *, enters_git: bool = False) -> dict[str, os.stat_result | None]:
        """All that has been made, changed or removed (None) since it was last put in order."""
        found: dict[str, os.stat_result | None] = {}
        missing = dict(self._stamps)
        for name, info in walk(self.path, enters_git):
            if missing.pop(name, None) != (info.st_ino, info.st_ctime_ns):
                found[name] = info
        return found | dict.fromkeys(missing)

    def reset(self) -> None:
        """Undoes all that has been touched. No program may be running in it."""
        self._renew(set(self.touched(enters_git=True)))

    def _write(self, files: set[str], folders: set[str]) -> Collection[str]:
        """Writes those of these that belong here, and returns the files among them."""
        raise NotImplementedError

    def _renew(self, stale: set[str]) -> None:
        if not stale and self._stamps:
            return
        folders = folders_of(stale) | {name for name in stale if is_folder(name)}
        for name in stale | folders:
            self._stamps.pop(name, None)
        self._clear(stale - folders, folders)
        written = self._write(stale - folders, folders)
        self._stamp((*written, *(name for name in folders if self._is_real_folder(name))))

    def _stamp(self, names: Iterable[str]) -> None:
        for name in names:
            path = f"{self.path}/{name}"
            if self._owner:
                os.lchown(path, *self._owner)
            info = os.lstat(path)
            self._stamps[name] = info.st_ino, info.st_ctime_ns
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


def copy_entries(names: Collection[str], source: Path, target: Path) -> None:
    """Copies files and links with their modes and times, and makes folders with their times."""
    folders = folders_of(names) | set(filter(is_folder, names))
    for name in sorted(folders):
        (target / name).mkdir(exist_ok=True)
    for name in set(names) - folders:
        shutil.copy2(source / name, target / name, follow_symlinks=False)
    for name in folders:
        info = (source / name).stat()
        os.utime(target / name, ns=(info.st_atime_ns, info.st_mtime_ns))


def can_be_copied(info: os.stat_result) -> bool:
    return stat.S_IFMT(info.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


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


def walk(root: Path, enters_git: bool) -> Iterator[tuple[str, os.stat_result]]:
    """Follows no link. A `.git` folder that it does not enter is one entry, like a file."""
    pending = [("", root.lstat())]
    while pending:
        yield (entered := pending.pop())
        if len(folder := entered[0]) > MAX_PATH_CHARACTERS:
            raise TrialError(f"it made a path of more than {MAX_PATH_CHARACTERS} characters")
        opened = os.open(f"{root}/{folder}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(opened):  # noqa: PTH208 - by descriptor, the kernel looks up one name, not the path
                info = os.lstat(name, dir_fd=opened)
                if stat.S_ISDIR(info.st_mode) and (enters_git or name.lower() != ".git"):
                    pending.append((f"{folder}{name}/", info))
                else:
                    yield folder + name, info
        finally:
            os.close(opened)
