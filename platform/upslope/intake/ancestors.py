"""Finding the earlier runs that a new run's change may descend from."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from upslope_evidence.errors import InputError
from upslope_evidence.events import LessonsRecalled, RunStarted, TrialEdited
from upslope_evidence.experiment import Experiment
from upslope_evidence.store import Store
from upslope_workers.scratch import scratch
from upslope_workers.workspace.repository import Repository
from upslope_workers.workspace.scope import Scope

MAX_COMPARED_FILE_BYTES = 10_000_000
# A line of this many characters is unlikely to be written twice by chance.
DISTINCTIVE_LINE = 40


def is_same_project(one: Experiment, other: Experiment) -> bool:
    """Goes by the goal, the data files or the name of the repository's folder, which is all that a server keeps."""
    if one.repo.name == other.repo.name or one.goal.casefold().split() == other.goal.casefold().split():
        return True
    return bool(one.data and other.data and set(one.data.on_disk) & set(other.data.on_disk))


class Ancestors:
    """An earlier run is an ancestor if its change is in the new seed or patches, or if an ancestor learnt from it.

    A patch does not say where it came from, and its author could read the traces of any run. So for a run that is
    given patches, every earlier run of the same project is an ancestor.

    The runs whose lessons the new run gets need no check here: memory withholds those that saw its held-out items.
    """

    def __init__(self, start: RunStarted, earlier: Mapping[str, RunStarted], store: Store, cache_folder: Path) -> None:
        self._start = start
        self._earlier = earlier
        self._store = store
        self._cache_folder = cache_folder
        self._is_parent = cache(self._check_parent)
        self._is_in_code = cache(self._check_patch)

    def __contains__(self, run: str) -> bool:
        reached = {run}
        pending = [run]
        while pending:
            name = pending.pop()
            if self._is_parent(name):
                return True
            heirs = self._heirs.get(name, set()) - reached
            reached |= heirs
            pending += heirs
        return False

    @cached_property
    def _heirs(self) -> dict[str, set[str]]:
        """For each run, those that were forked from it, were given its lessons, or found it to be their ancestor."""
        heirs: dict[str, set[str]] = {}
        for run, start in self._earlier.items():
            sources = [source for dataset in start.splits.values() for source in dataset.left_out.seen_by]
            sources += [start.fork.parent] if start.fork else []
            with suppress(InputError):
                sources += [lesson.run for event in self._store.find(LessonsRecalled, run) for lesson in event.lessons]
            for source in sources:
                heirs.setdefault(source, set()).add(run)
        return heirs

    def _check_parent(self, run: str) -> bool:
        theirs = self._earlier[run]
        has_same_seed = theirs.seed.commit == self._start.seed.commit
        if self._start.patches and (has_same_seed or is_same_project(theirs.experiment, self._start.experiment)):
            return True
        if has_same_seed:
            return False
        try:
            return any(self._is_in_code(edit.patch) for edit in self._store.find(TrialEdited, run))
        except InputError:
            return True  # Its records cannot be read, so nothing rules it out.

    def _check_patch(self, digest: str) -> bool:
        """Whether enough of a patch is in our code. It may have been merged, reformatted or edited since."""
        patch = self._store.blobs.get(digest)
        added = set(_lines(patch, b"+")) - set(_lines(patch, b"-"))
        removed = set(_lines(patch, b"-")) - set(_lines(patch, b"+"))
        if not added:
            return bool(removed) and removed.isdisjoint(self._our_lines)
        # Formatters break lines, so a line counts if it is anywhere in the code once spaces are taken out.
        longest = sorted(added, key=lambda line: (-len(line), line))[:50]
        found = [line for line in longest if line in self._our_lines or (len(line) > 12 and line in self._our_code)]
        found_size = sum(map(len, found))
        return found_size >= DISTINCTIVE_LINE or 2 * found_size >= sum(map(len, longest))

    @cached_property
    def _our_lines(self) -> dict[bytes, None]:
        """The lines of the seed's files in scope, and those that the patches add, in order."""
        start = self._start
        scope = Scope(start.experiment.scope)
        with scratch(self._cache_folder) as folder:
            repository = Repository(folder / "git", self._store.blobs, start.seed)
            sizes = repository.sizes(start.seed)
            paths = [path for path in sizes if path in scope and sizes[path] <= MAX_COMPARED_FILE_BYTES]
            tree = folder / "tree"
            tree.mkdir()
            files = repository.files(start.seed)
            repository.write({path: files[path] for path in paths}, tree)
            plain_files = (tree / path for path in paths if not (tree / path).is_symlink())
            lines = [line for file in plain_files for line in _lines(file.read_bytes())]
        for _, digest in start.patches:
            lines += _lines(self._store.blobs.get(digest), b"+")
        return dict.fromkeys(lines)

    @cached_property
    def _our_code(self) -> bytes:
        return b"".join(self._our_lines)


def _lines(content: bytes, sign: bytes = b"") -> Iterator[bytes]:
    """Yields the lines that start with a patch's `sign`, without what a formatter would change in them."""
    for line in content.splitlines():
        is_header = bool(sign) and line.startswith((b"+++ ", b"--- "))
        if line.startswith(sign) and not is_header and (bare := line[len(sign) :].translate(None, b" \t'\",;")):
            yield bare
