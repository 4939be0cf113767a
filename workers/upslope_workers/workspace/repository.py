"""A private bare repository that holds a run's commits. It is a cache: the evidence store has every pack."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from upslope_evidence.blobs import Blobs
from upslope_evidence.records import Revision
from upslope_workers.workspace.file_times import set_time
from upslope_workers.workspace.git import GitError, git, join_paths, split_paths

# No configuration of the host's, and a fixed author and date, so that the same files always make the same commit.
ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_ATTR_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Upslope" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "upslope@localhost" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_DATE": "2000-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")},
}
# This outranks every .gitattributes in a tree: bytes go in and out as they are, and no diff is hidden.
ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !diff !merge !export-ignore\n"
# Fewer files than this are stored one by one. More go straight into one pack, which spares the disk a file for each.
MANY_FILES = 100
PACKED_BYTES = 64_000_000
WRITERS = min(4, os.cpu_count() or 1)
LINK = "120000"


class File(NamedTuple):
    mode: str
    blob: str
    size_bytes: int


class Repository:
    """Every trial's commit has the seed as its parent, so equal files mean equal commits. Lineage is in the events."""

    def __init__(self, folder: Path, blobs: Blobs, seed: Revision | None = None) -> None:
        self._folder = folder
        self._blobs = blobs
        self.seed = seed
        self._present: set[str] = set()
        self.output_folders: set[str] = set()  # Every tree has these too. Each ends in a slash.
        self._times: Mapping[str, int] = {}
        self._timed: Mapping[str, File] = {}
        self.files = lru_cache(maxsize=16)(self._files)
        git("init", "--quiet", "--bare", "--template=", "--object-format=sha1", folder, cwd=folder.parent, env=ISOLATED)
        (folder / "info").mkdir()
        (folder / "info" / "attributes").write_text(ATTRIBUTES)

    def git(
        self, *arguments: str | Path, stdin: bytes = b"", tree: Path | None = None, index: Path | None = None
    ) -> bytes:
        env = ISOLATED | {"GIT_DIR": str(self._folder)}
        env |= {"GIT_WORK_TREE": str(tree)} if tree else {}
        env |= {"GIT_INDEX_FILE": str(index)} if index else {}
        return git(*arguments, cwd=tree or self._folder, stdin=stdin, env=env)

    def snapshot(
        self,
        folder: Path,
        paths: Sequence[str],
        base: Revision | None = None,
        contents: Mapping[str, bytes] | None = None,
    ) -> Revision:
        """Commits these files of `folder`, which is only read, on top of `base`. The first snapshot is the seed.

        `contents` are added to them, or take the place of what is on disk.
        """
        revision = self.change(base, folder, [path for path in paths if path not in (contents or ())], (), contents)
        self.seed = self.seed or revision
        return revision

    def change(
        self,
        base: Revision | None,
        folder: Path,
        paths: Sequence[str],
        deleted: Iterable[str] = (),
        contents: Mapping[str, bytes] | None = None,
    ) -> Revision:
        with self._index() as index:
            if base:
                self.git("read-tree", self.fetch(base), index=index)
            if gone := join_paths(deleted):
                self.git("update-index", "--force-remove", "-z", "--stdin", stdin=gone, tree=folder, index=index)
            if len(paths) > MANY_FILES:
                self._pack(folder, paths)
            self.git(
                "update-index", "--add", "--replace", "-z", "--stdin", stdin=join_paths(paths), tree=folder, index=index
            )
            self.stage(index, folder, contents or {})
            return self.commit(index)

    def stage(self, index: Path, folder: Path, contents: Mapping[str, bytes]) -> None:
        """Puts files in an index with these contents, and with the modes that they have in `folder`."""
        for path, content in contents.items():
            blob = self.git("hash-object", "-w", "--stdin", stdin=content).decode().strip()
            mode = "100755" if (folder / path).is_file() and (folder / path).stat().st_mode & 0o100 else "100644"
            self.git("update-index", "--add", "--replace", "--cacheinfo", mode, blob, path, tree=folder, index=index)

    def _pack(self, folder: Path, paths: Sequence[str]) -> None:
        """Only saves time: git reads the files again when they are added, and reports any that it cannot."""
        stream = bytearray()
        for number, path in enumerate(paths, 1):
            with suppress(OSError), open(f"{folder}/{path}", "rb", opener=_without_following) as file:
                content = file.read()
                stream += b"blob\ndata %d\n%b\n" % (len(content), content)
            if len(stream) > PACKED_BYTES or number == len(paths):
                self.git("-c", "pack.compression=1", "fast-import", "--quiet", "--depth=0", stdin=bytes(stream))
                stream.clear()

    def commit(self, index: Path) -> Revision:
        return self._commit_tree(self.git("write-tree", index=index).decode().strip())

    def merge(self, base: Revision, ours: Revision, theirs: Revision) -> Revision | None:
        """`ours`, with the change from `base` to `theirs` made to it as well; or None if the two conflict.

        With a trial as `base` and its parent as `theirs`, this takes the trial's change out of `ours`.
        """
        # Git finds the base in the history, so both sides are given one in which `base` is their parent.
        parent = self.fetch(base)
        trees = (f"{self.fetch(side)}^{{tree}}" for side in (ours, theirs))
        sides = b" ".join(self.git("commit-tree", tree, "-p", parent, "-m", "Side").strip() for tree in trees)
        is_clean, tree, *_ = self.git("merge-tree", "--stdin", "--no-messages", stdin=sides + b"\n").split(b"\0")
        return self._commit_tree(tree.decode()) if is_clean == b"1" else None

    def _commit_tree(self, tree: str) -> Revision:
        parent = ["-p", self.seed.commit] if self.seed else []
        if self.seed and tree == self.git("rev-parse", f"{self.seed.commit}^{{tree}}").decode().strip():
            return self.seed
        commit = self.git("commit-tree", tree, *parent, "-m", "Snapshot").decode().strip()
        wanted = f"{commit}\n" + (f"^{self.seed.commit}\n" if self.seed else "")
        pack = self.git("pack-objects", "--revs", "--stdout", "--window=0", "--quiet", stdin=wanted.encode())
        self._present.add(commit)
        return Revision(commit=commit, pack=self._blobs.put(pack))

    def fetch(self, revision: Revision) -> str:
        for needed in (self.seed, revision):
            if needed and needed.commit not in self._present:
                pack = self._blobs.get(needed.pack)
                is_large = int.from_bytes(pack[8:12]) > MANY_FILES  # A pack's header counts its objects.
                self.git(*["index-pack", "--stdin"] if is_large else ["unpack-objects", "-q"], stdin=pack)
                self._present.add(needed.commit)
        return revision.commit

    def add_file(self, content: bytes) -> File:
        """A file that trees can hold, though no commit does."""
        return File("100644", self.git("hash-object", "-w", "--stdin", stdin=content).decode().strip(), len(content))

    def keep_times(self, revision: Revision, times: Mapping[str, int]) -> None:
        """From now on, trees have these modification times on their folders, and on files that are as in `revision`."""
        self._times, self._timed = times, self.files(revision)

    def set_times(self, tree: Path, files: Mapping[str, File], folders: Iterable[str]) -> None:
        """None of the `folders` may be a link."""
        for name in (*(path for path, file in files.items() if self._timed.get(path) == file), *folders):
            if name in self._times:
                set_time(f"{tree}/{name}", self._times[name])

    def check_out(self, revision: Revision, tree: Path) -> None:
        tree.mkdir()
        self.write(self.files(revision), tree)

    def write(self, files: Mapping[str, File], tree: Path) -> None:
        """Git follows no link that it finds on a file's way."""
        if not files:
            return
        entries = join_paths(f"{file.mode} {file.blob}\t{path}" for path, file in sorted(files.items()))
        with self._index() as index:
            self.git("update-index", "-z", "--index-info", stdin=entries, tree=tree, index=index)
            self.git("-c", f"checkout.workers={WRITERS}", "checkout-index", "--all", "--force", tree=tree, index=index)

    def diff(self, old: Revision, new: Revision, prefix: str = "") -> bytes:
        sides = [f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"]
        return self.git("diff-tree", "-p", "--binary", "--no-renames", *sides, self.fetch(old), self.fetch(new))

    def changes(self, old: Revision, new: Revision) -> dict[str, str | None]:
        """The new mode of each path that differs, or None if it was deleted."""
        raw = split_paths(self.git("diff-tree", "-r", "-z", "--no-renames", self.fetch(old), self.fetch(new)))
        modes = (line.split()[1] for line in raw[::2])
        return {path: None if mode == "000000" else mode for path, mode in zip(raw[1::2], modes, strict=True)}

    def sizes(self, revision: Revision) -> dict[str, int]:
        """The size in bytes of each regular file."""
        return {path: file.size_bytes for path, file in self.files(revision).items() if file.mode != LINK}

    def modes(self, revision: Revision) -> dict[str, str]:
        return {path: file.mode for path, file in self.files(revision).items()}

    def read(self, revision: Revision, path: str) -> bytes:
        return self.git("cat-file", "blob", f"{self.fetch(revision)}:{path}")

    def holding(self, revision: Revision, text: str) -> list[str]:
        """The files in which `text` stands."""
        try:
            found = self.git("grep", "-lzF", "-e", text, self.fetch(revision))
        except GitError as error:
            if str(error):
                raise
            return []  # Finding none is a silent failure.
        return [line.partition(":")[2] for line in split_paths(found)]

    def _files(self, revision: Revision) -> Mapping[str, File]:
        """By path, in order. Only the seed's are listed whole."""
        if self.seed is None or revision.commit == self.seed.commit:
            return self._listing(revision)
        changes = self.changes(self.seed, revision)
        if len(changes) > MANY_FILES:
            return self._listing(revision)
        files = dict(self.files(self.seed)) | self._listing(revision, *changes)
        for path in (path for path, mode in changes.items() if mode is None):
            del files[path]
        return {path: files[path] for path in sorted(files)}

    def _listing(self, revision: Revision, *paths: str) -> dict[str, File]:
        lines = split_paths(self.git("--literal-pathspecs", "ls-tree", "-rlz", self.fetch(revision), "--", *paths))
        entries = ((facts.split(), path) for facts, _, path in (line.partition("\t") for line in lines))
        return {path: File(mode, blob, int(size)) for (mode, _, blob, size), path in entries}

    @contextmanager
    def _index(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._folder) as temporary:
            yield Path(temporary, "index")


def _without_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW)
