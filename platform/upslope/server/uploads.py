"""Turning an upload, of which nothing is trusted, into the start of a run.

The server hashes each blob itself, and a hash counts only if the upload has its content, so a submission cannot name
another run's blobs. Git is given plain files, never the sender's objects. Nothing is stored until all has passed.
"""

import os
import re
import tarfile
from collections.abc import Callable, Collection
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from upslope.intake.data import MAX_ITEMS, Row, SplitRows, fingerprint_of, read_splits, store_split
from upslope.intake.roles import MAX_STORED_MOUNT_BYTES
from upslope.intake.text import MAX_DATA_BYTES
from upslope.intake.visibility import MAX_SNAPSHOT_BYTES
from upslope.launch import check_models
from upslope.remote.staging import Staging
from upslope.remote.wire import LINK, Submission, Tree
from upslope.server.policy import Policy
from upslope.server.vetting import check_mounts, vet
from upslope_evidence.base import Section
from upslope_evidence.blobs import Blobs
from upslope_evidence.errors import InputError
from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import Experiment, Split
from upslope_evidence.records import Hash, Item, Origin, Revision
from upslope_workers.evaluation.builtin import grader_of
from upslope_workers.workspace.file_times import FileTimes
from upslope_workers.workspace.git import GitError
from upslope_workers.workspace.repository import Repository
from upslope_workers.workspace.worktree import MAX_PATCH_BYTES

T = TypeVar("T")
MAX_FILES = 500_000
MAX_DESCRIPTION_BYTES = 64_000_000
MAX_PATH_BYTES = 2000
MAX_PATH_DEPTH = 100
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class _Manifest(Section):
    name: str
    files: dict[str, Hash]


def receive(upload: IO[bytes], owner: str, policy: Policy, blobs: Blobs, folder: Path) -> RunStarted:
    """`folder` is empty, and the caller's to remove."""
    inbox = _Inbox(folder / "blobs", policy.upload_mb * 10**6)
    sent = _parse(Submission, inbox.unpack(upload), "its description")
    experiment = vet(sent.experiment, policy)
    check_models(experiment, None, searching=not sent.patches)
    grader_of(experiment)
    _check_origin(sent.origin)
    _check_mounts(sent, policy, inbox)
    if any(inbox.size(digest) > MAX_PATCH_BYTES for _, digest in sent.patches):
        _refuse(f"a patch is over {MAX_PATCH_BYTES // 10**6} MB")
    splits = {split: store_split(rows, inbox) for split, rows in _rows(sent, experiment, inbox).items()}
    seed, grader = _commits(sent, inbox, folder)
    inbox.kept |= {
        seed.pack,
        grader.pack,
        *(each.items for each in splits.values()),
    }
    inbox.kept |= {digest for _, digest in sent.patches}
    if sent.origin.times:
        inbox.parse(FileTimes, sent.origin.times, "its files' times")
        inbox.kept.add(sent.origin.times)
    for digest in inbox.kept:
        blobs.put(inbox.get(digest))
    return RunStarted(
        experiment=experiment,
        owner=owner,
        seed=seed,
        grader=grader,
        splits=splits,
        mounts=sent.mounts,
        origin=sent.origin,
        private=(),
        patches=sent.patches,
    )


class _Inbox(Staging):
    def __init__(self, folder: Path, max_bytes: int) -> None:
        super().__init__(folder)
        self.max_bytes = max_bytes
        self.kept: set[Hash] = set()
        self._sizes: dict[Hash, int] = {}
        self._folder_sizes: dict[Hash, int] = {}

    def unpack(self, upload: IO[bytes]) -> bytes:
        """Returns the first member, and takes in the others as blobs. Their names are not used."""
        description, room = b"", self.max_bytes
        try:
            with tarfile.open(fileobj=upload, mode="r:") as archive:
                for number, member in enumerate(archive):
                    room -= member.size
                    if room < 0 or number > MAX_FILES or (number == 0 and member.size > MAX_DESCRIPTION_BYTES):
                        _refuse(f"it has over {self.max_bytes // 10**6} MB or {MAX_FILES:,} files")
                    if not member.isreg() or member.size < 0 or not (file := archive.extractfile(member)):
                        _refuse("it holds something other than plain files")
                    if number:
                        self._sizes[self.put(file.read())] = member.size
                    else:
                        description = file.read()
        except (tarfile.TarError, ValueError, RecursionError) as error:
            _refuse(f"it is not a whole, uncompressed tar file ({error})")
        return description

    def size(self, digest: Hash) -> int:
        if digest not in self._sizes:
            _refuse(f"it names the blob {digest!a:.70}, and does not hold it")
        return self._sizes[digest]

    def parse(self, kind: type[T], digest: Hash, what: str) -> T:
        if self.size(digest) > MAX_DATA_BYTES:
            _refuse(f"{what} is over {MAX_DATA_BYTES // 10**6} MB")
        return _parse(kind, self.get(digest), what)

    def keep_folder(self, digest: Hash) -> int:
        """Returns the bytes that its files come to, each time that it is written out."""
        if digest not in self._folder_sizes:
            manifest = self.parse(_Manifest, digest, "a folder's manifest")
            _check_paths([manifest.name])
            _check_paths(manifest.files)
            if any(path.split("/")[0] != manifest.name for path in manifest.files):
                _refuse("a manifest names a file outside its folder")
            self._folder_sizes[digest] = sum(map(self.size, manifest.files.values()))
            self.kept |= {digest, *manifest.files.values()}
        return self._folder_sizes[digest]


def _check_origin(origin: Origin) -> None:
    """These reach git on a reviewer's machine."""
    if origin.head is not None and not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", origin.head):
        _refuse("the commit that it starts from is not a hash")
    for path in (*origin.uncommitted, *origin.withheld, *origin.hidden.barred, *origin.sources, f"{origin.prefix}file"):
        _check_paths([path], tracked=True)
    for folder in filter(None, (*origin.import_path, *origin.output_folders)):
        _check_paths([folder], tracked=True)
    if origin.prefix and not origin.prefix.endswith("/"):
        _refuse("its place in the repository is not a folder")


def _check_mounts(sent: Submission, policy: Policy, inbox: _Inbox) -> None:
    if sent.mounts.keys() != sent.experiment.all_mounts.keys():
        _refuse("its mounts are not those of its experiment")
    check_mounts(sent.mounts, policy)
    for name, mount in sent.mounts.items():
        if mount.manifest is not None and (mount.path or inbox.keep_folder(mount.manifest) > MAX_STORED_MOUNT_BYTES):
            _refuse(f"the mount {name} is over {MAX_STORED_MOUNT_BYTES // 10**6} MB, or also has a path")


def _rows(sent: Submission, experiment: Experiment, inbox: _Inbox) -> dict[Split, list[Row]]:
    """Fingerprints decide which other runs' verdicts allow for this one, so they are not the sender's to give."""
    if experiment.data is None:
        return read_splits(experiment, inbox)
    splits = {split: inbox.parse(list[Item], digest, f"its {split} split") for split, digest in sent.splits.items()}
    if not {"train", "dev"} <= splits.keys() or not all(0 < len(items) <= MAX_ITEMS for items in splits.values()):
        _refuse(f"it needs train and dev splits, each of 1 to {MAX_ITEMS:,} items")
    for item in (item for items in splits.values() for item in items):
        if sum(inbox.keep_folder(each) for manifests in item.files.values() for each in manifests) > inbox.max_bytes:
            _refuse(f"an item's files come to over {inbox.max_bytes // 10**6} MB")
    labels = experiment.data.labels
    return {
        split: SplitRows(
            (Row(item, "", fingerprint_of(item.fields | item.files, labels, item.id)) for item in items),
            sent.duplicates.get(split, 0),
        )
        for split, items in splits.items()
    }


def _commits(sent: Submission, inbox: _Inbox, folder: Path) -> tuple[Revision, Revision]:
    files, repository = sent.seed | sent.grader, Repository(folder / "git", inbox)
    if len(files) > MAX_FILES or sum(inbox.size(digest) for _, digest in files.values()) > MAX_SNAPSHOT_BYTES:
        _refuse(f"its repository has over {MAX_SNAPSHOT_BYTES // 10**6} MB or {MAX_FILES:,} files")
    _check_paths(files, tracked=True)
    _write_tree(files, inbox, folder / "tree")
    try:
        return repository.snapshot(folder / "tree", list(sent.seed)), repository.snapshot(folder / "tree", list(files))
    except GitError as error:
        _refuse(f"git does not take its files ({error})")


def _write_tree(files: Tree, inbox: _Inbox, folder: Path) -> None:
    folder.mkdir()
    for path, (mode, digest) in files.items():
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if mode == LINK:
            file.symlink_to(_inward(path, os.fsdecode(inbox.get(digest))))
        else:
            file.write_bytes(inbox.get(digest))
            file.chmod(int(mode[-3:], 8))


def _inward(link: str, target: str) -> str:
    """A link may go up only before it goes down. After a step through another link, `..` could lead anywhere.

    So could `//`, at which Python starts again from the root when it meets a loop of links.
    """
    steps = [step for step in target.split("/") if step not in ("", ".")]
    ups = steps.count("..")
    is_inside = ups <= link.count("/") and ".." not in steps[ups:] and not re.search("^/|//", target)
    if not is_inside or not 0 < len(target) < MAX_PATH_BYTES or "\0" in target:
        raise InputError(f"The link {link} may lead out of the repository. Remove it, or name it in `exclude`.")
    return target


def _check_paths(paths: Collection[str], *, tracked: bool = False) -> None:
    """Each leads straight down, and none through another, which might be a link."""
    for path in paths:
        steps = path.split("/")
        is_plain = "\0" not in path and not {"", ".", ".."} & set(steps)
        fits = len(path.encode()) < MAX_PATH_BYTES and len(steps) <= MAX_PATH_DEPTH
        if not (is_plain and fits and all(len(step.encode()) < 256 for step in steps)):
            _refuse(f"the path {path!a:.100} is not a plain, relative one")
        if tracked and ".git" in map(str.lower, steps):
            _refuse(f"the path {path!a:.100} is inside .git")
        if any(above in paths for above in accumulate(steps[:-1], "{}/{}".format)):
            _refuse(f"the path {path!a:.100} leads through a file or a link")


def _parse(kind: type[T], content: bytes, what: str) -> T:
    try:
        return cast(T, _adapter(kind).validate_json(content))
    except ValidationError as error:
        first = error.errors()[0]
        _refuse(f"{what} cannot be read ({'.'.join(map(str, first['loc']))[:100]}: {first['msg']})")


def _refuse(cause: str) -> NoReturn:
    raise InputError(f"The submission is refused: {cause}. Correct that, and use the server's version of Upslope.")
