"""The host's files, as mounts for a container."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from docker.types import Mount

from upslope_workers.sandbox import layout
from upslope_workers.sandbox.base import Launch
from upslope_workers.sandbox.model_caches import ModelCaches
from upslope_workers.sandbox.variables import SYSTEM_PATH
from upslope_workers.sandbox.view import Access, View


def container_user() -> str:
    return ":".join(map(str, _container_ids()))


def _container_ids() -> tuple[int, int]:
    """The host's user, so that files need no handing over. But never root."""
    return (os.getuid(), os.getgid()) if os.getuid() else (layout.NOBODY, layout.NOBODY)


def can_read(path: Path) -> bool:
    """Whether the container's user can read all of `path` where it lies, so that it need not be copied."""
    return bool(os.getuid()) or _is_open_to_container(path)


@contextmanager
def mounts(view: View, caches: ModelCaches, launch: Launch, own: Path) -> Iterator[list[Mount]]:
    private = layout.own_folders(own)
    caches.link_into(private[layout.HOME])
    sources = {inside: (source, Access.WRITE) for inside, source in private.items()}
    fixed = {layout.SHIMS: _shims(own)} | layout.gateway_files(launch)
    fixed |= layout.user_files(own, *_container_ids())
    sources |= {inside: (source, Access.READ) for inside, source in fixed.items()}
    places = _places(view.of(launch), launch)
    for number, (inside, (real, access)) in enumerate(places.items()):
        sources[inside] = (_mask(own / f"mask-{number}", real) if access is Access.HIDDEN else real), access
    _make_mount_points({inside: source for inside, (source, _) in sources.items()}, launch.cwd.resolve(), own)
    with _usable_by_container(sources, own):
        yield [
            Mount(str(inside), str(source), type="bind", read_only=access is not Access.WRITE)
            for inside, (source, access) in sources.items()
        ]


def _places(view: View, launch: Launch) -> dict[Path, tuple[Path, Access]]:
    """A path that was named through a link is mounted under both its names."""
    places = {real: (real, access) for real, access in view.changes()}
    for given in (*launch.readable, *launch.writable):
        real = given.resolve()
        if real != given and view.access(given.parent.resolve()) is Access.HIDDEN:
            places[given] = real, view.access(real)
            places |= {given / p.relative_to(real): (p, access) for p, access in view.changes() if real in p.parents}
    return places


def _mask(mask: Path, hidden: Path) -> Path:
    mask.mkdir() if hidden.is_dir() else mask.touch(mode=0)
    return mask


def _make_mount_points(sources: dict[Path, Path], cwd: Path, own: Path) -> None:
    """Docker cannot make them inside a mask. Inside our other folders it would make ones that only root can remove."""
    for inside, source in ({cwd: cwd} | sources).items():
        outer = next((parent for parent in inside.parents if parent in sources), None)
        if outer is not None and own in sources[outer].parents:
            point = sources[outer] / inside.relative_to(outer)
            point.parent.mkdir(parents=True, exist_ok=True)
            point.mkdir(exist_ok=True) if source.is_dir() else point.touch()


def _shims(own: Path) -> Path:
    (own / "bin").mkdir()
    (own / "bin" / "python").write_text('#!/bin/sh\nexec python3 "$@"\n')
    (own / "bin" / "python").chmod(0o755)
    return own / "bin"


@contextmanager
def _usable_by_container(sources: dict[Path, tuple[Path, Access]], own: Path) -> Iterator[None]:
    """When the host's user is root, the container's user is another, who needs rights on what is mounted."""
    if os.getuid():
        yield
        return
    lent = {source: source.stat() for source, access in sources.values() if access is Access.WRITE}
    for number, (inside, (source, access)) in enumerate(list(sources.items())):
        if inside == layout.GATEWAY:
            os.chown(source, layout.NOBODY, -1)
        elif access is Access.READ and own not in source.parents and not _is_open_to_container(source):
            # The user's own files keep their modes. Such a one is shown as a copy.
            copy = own / f"copy-{number}"
            shutil.copytree(source, copy, symlinks=True) if source.is_dir() else shutil.copy(source, copy)
            sources[inside] = copy, access
    _chown([own, *lent], container_user())
    try:
        yield
    finally:
        for path, before in lent.items():
            if own not in path.parents:
                _chown([path], f"{before.st_uid}:{before.st_gid}")


def _is_open_to_container(path: Path) -> bool:
    closed = ["!", "-perm", "-o=r", "!", "(", "-uid", str(layout.NOBODY), "-perm", "-u=r", ")"]
    return not subprocess.run(["find", path, *closed, "-print", "-quit"], check=False, capture_output=True).stdout


def _chown(paths: Sequence[Path], owner: str) -> None:
    """Files that are the owner's already are left untouched."""
    user, group = owner.split(":")
    others = ["(", "!", "-uid", user, "-o", "!", "-gid", group, ")"]
    command = ["find", *map(str, paths), *others, "-execdir", "chown", "-h", owner, "--", "{}", "+"]
    subprocess.run(command, check=False, capture_output=True, env={"PATH": SYSTEM_PATH})
