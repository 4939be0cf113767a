"""Files and folders that travel by content hash: mounts, and the files of items and outputs.

A manifest maps each file's path, starting with the name of the file or folder itself, to its blob.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from upslope_evidence.blobs import Blobs
from upslope_evidence.errors import InputError, TrialError
from upslope_evidence.records import Hash, StoredMount
from upslope_workers.workspace.scope import SECRETS

MAX_OUTPUT_BYTES = 100_000_000
MAX_OUTPUT_FILES = 10_000
SAMPLED_BYTES = 65_536


def files_under(path: Path) -> list[Path]:
    """Less the secrets."""
    return [Path(file) for file, is_secret in _every_file(path) if not is_secret]


def secrets_under(path: Path) -> list[Path]:
    return [Path(file) for file, is_secret in _every_file(path) if is_secret]


def _every_file(root: Path) -> Iterator[tuple[str, bool]]:
    """In order, each with whether it is a secret. As text, since a corpus or a toolchain may have 100,000."""
    above = len(str(root)) - len(root.name)
    pending = [(str(root), root.is_dir(), root.is_file(), root.is_symlink())]
    while pending:
        path, is_folder, is_file, is_link = pending.pop()
        if is_file:
            yield path, bool(SECRETS.search(path[above:]) or (is_link and SECRETS.search(Path(path).resolve().name)))
        elif is_folder:
            with suppress(PermissionError), os.scandir(path) as entries:
                facts = ((e.path, e.is_dir(follow_symlinks=False), _is_file(e), e.is_symlink()) for e in entries)
                pending += sorted(facts, reverse=True)


def _is_file(entry: os.DirEntry[str]) -> bool:
    """A link may lead in a circle."""
    return Path(entry).is_file() if entry.is_symlink() else entry.is_file()


def store_folder(
    blobs: Blobs, path: Path, name: str, edit: Callable[[str, bytes], bytes] = lambda _, content: content
) -> Hash:
    """`edit` gets each file's path and content, and returns what is to be stored."""
    if path.is_file() and secrets_under(path):
        raise InputError(f"{path} is named like a file of keys, and those are never stored. If it is none, rename it.")
    files = {str(name / file.relative_to(path)): file for file in files_under(path)}
    entries = {place: blobs.put(edit(place, file.read_bytes())) for place, file in files.items()}
    return blobs.put_json({"name": name, "files": entries})


def store_output(blobs: Blobs, folder: Path) -> Hash:
    """The candidate is still running and owns `folder`, so only regular files are read and no link is followed."""
    entries: dict[str, Hash] = {}
    room = MAX_OUTPUT_BYTES
    for parent, _, names, descriptor in os.fwalk(folder):
        for name in sorted(names):
            try:
                opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            except OSError:
                continue
            if not stat.S_ISREG(os.fstat(opened).st_mode):
                os.close(opened)
                continue
            with os.fdopen(opened, "rb") as file:
                content = file.read(room + 1)
            room -= len(content)
            if room < 0 or len(entries) == MAX_OUTPUT_FILES:
                raise TrialError(f"its output passes {MAX_OUTPUT_BYTES // 10**6} MB or {MAX_OUTPUT_FILES} files")
            entries[str("output" / Path(parent, name).relative_to(folder))] = blobs.put(content)
    return blobs.put_json({"name": "output", "files": entries})


def restore_folder(blobs: Blobs, manifest: Hash, parent: Path) -> Path:
    listing = blobs.get_json(manifest)
    for name, digest in listing["files"].items():
        (parent / name).parent.mkdir(parents=True, exist_ok=True)
        (parent / name).write_bytes(blobs.get(digest))
    root: Path = parent / listing["name"]
    if not listing["files"]:
        root.mkdir(parents=True)
    return root


def fingerprint(path: Path) -> str:
    """Names, sizes and both ends of each file: enough to tell another corpus, without reading a large one whole."""
    digest = hashlib.sha256()
    for file in (file for file, is_secret in _every_file(path) if not is_secret):
        with open(file, "rb") as opened:  # noqa: PTH123
            size, name = os.fstat(opened.fileno()).st_size, Path(file[len(str(path)) + 1 :])
            digest.update(f"{name!a} {size}".encode() + opened.read(SAMPLED_BYTES))
            opened.seek(max(0, size - SAMPLED_BYTES))
            digest.update(opened.read())
    return digest.hexdigest()


def open_mount(blobs: Blobs, name: str, mount: StoredMount, folder: Path) -> Path:
    if mount.manifest:
        return restore_folder(blobs, mount.manifest, folder / name)
    assert mount.path
    if not mount.path.exists() or fingerprint(mount.path) != mount.fingerprint:
        raise InputError(f"Mount {name} at {mount.path} is missing or has changed since the run began. Put it back.")
    return mount.path
