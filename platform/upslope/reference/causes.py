"""Finding which of the owner's conditions the seed depends on, by taking them away."""

import os
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from upslope.reference.conditions import Aspect, Conditions, Owner
from upslope_workers.sandbox.host_view import host_folders
from upslope_workers.workspace.tree import folders_of

Part = TypeVar("Part", Path, str)
Persists = Callable[[Conditions], Awaitable[bool]]
# A mount hides each, and bubblewrap takes a few thousand arguments.
MOST_HIDDEN = 500


@dataclass(frozen=True)
class Cause:
    """`part` is the one path, or variable by name, that the seed cannot do without, if there is one."""

    aspect: Aspect
    part: Path | str | None = None


async def find_causes(owner: Owner, frozen: Collection[str], persists: Persists) -> list[Cause]:
    """`frozen` are the files that a sandbox has as they are. `persists` says whether a run still differs."""
    needed = owner.conditions()
    for aspect in Aspect:
        if aspect in needed and await persists(needed.less(aspect)):
            needed = needed.less(aspect)
    causes = []
    for aspect in (each for each in Aspect if each in needed):
        part: Path | str | None = None
        if aspect in (Aspect.SHELL, Aspect.SECRETS):
            names = sorted(owner.shell if aspect is Aspect.SHELL else owner.secrets)
            part = await _first_needed(names, needed, persists)
        elif aspect is Aspect.FOLDER:
            part = await _needed_path(list(_unfrozen(owner.folder, frozen)), needed, persists)
        elif aspect is Aspect.HOST_FILES:
            part = await _needed_path(host_folders(), needed, persists)
        causes.append(Cause(aspect, part))
    return causes


async def _first_needed(parts: Sequence[Part], conditions: Conditions, persists: Persists) -> Part | None:
    """Bisects for the shortest beginning of `parts` without which the difference is gone, and returns its last."""
    if not parts or await persists(conditions.lacking(parts)):
        return None
    spared, needed = 0, len(parts)
    while needed - spared > 1:
        middle = (spared + needed) // 2
        if await persists(conditions.lacking(parts[:middle])):
            spared = middle
        else:
            needed = middle
    return parts[needed - 1]


async def _needed_path(paths: Sequence[Path], conditions: Conditions, persists: Persists) -> Path | None:
    found = None
    while len(paths) <= MOST_HIDDEN and (path := await _first_needed(paths, conditions, persists)):
        found, paths = path, _entries(path)
    return found


def _unfrozen(repo: Path, frozen: Collection[str]) -> Iterator[Path]:
    """The outermost paths that a sandbox lacks. Hidden names are last, since a loader may fail on a masked .env."""
    folders = folders_of(frozen)
    paths = (path for folder in sorted(folders) for path in _entries(repo / folder))
    for path in sorted(paths, key=lambda path: path.name.startswith(".")):
        name = path.relative_to(repo).as_posix()
        if name not in frozen and f"{name}/" not in folders:
            yield path


def _entries(folder: Path) -> list[Path]:
    """Links are left out, since hiding one would hide what it leads to."""
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if not entry.is_symlink())
    return []
