"""Checking that a run's evidence is as it was written. It reads the stored rows, since an altered one may not parse."""

import filecmp
import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

import sqlalchemy as sa
from pydantic import ValidationError

from upslope.review.references import NAMING_BLOBS, BlobCheck, Reference, ledger_references, references_of
from upslope_evidence import events as ev
from upslope_evidence.base import Section
from upslope_evidence.errors import InputError
from upslope_evidence.forks import check_fork
from upslope_evidence.journal import Journal
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store, link
from upslope_evidence.views import Views
from upslope_workers.scratch import scratch

PAGE_RECORDS = 1000
SHORTEST_HASH = 12
LOG = "events.jsonl"
FOLDER = "the run's folder"


class Fault(Section):
    """`number` is that of the first record of `run` that is not as written, if the fault lies in a record."""

    run: str
    number: int | None = None
    words: str


class Verification(Section):
    """The counts are of what was found sound. `head` is the last record's hash, which covers all before it.

    Records that were cut off the end leave a sound chain. Only `witnesses`, which are copies of a later hash kept
    elsewhere, can show that; `witnessed` is the last record that one of them vouches for.
    """

    run: str
    fault: Fault | None
    records: int
    blobs: int
    views: int
    head: str | None
    has_ending: bool
    ancestors: tuple[str, ...]
    witnesses: tuple[str, ...]
    witnessed: int

    @property
    def is_sound(self) -> bool:
        return self.fault is None


class _FaultError(Exception):
    def __init__(self, run: str, number: int | None, words: str) -> None:
        self.fault = Fault(run=run, number=number, words=words)


def verify(store: Store, settings: Settings, run: str, head: str | None = None) -> Verification:
    """`head` is a hash that was noted earlier, or its beginning. It must be that of one of the run's records."""
    if head is not None and (len(head) < SHORTEST_HASH or head.lower().strip("0123456789abcdef")):
        raise InputError(f"{head[:80]!r} is not a hash. Give at least its first {SHORTEST_HASH} hexadecimal digits.")
    audit, fault = _Audit(store, settings, run), None
    try:
        audit.check(head and head.lower())
    except _FaultError as error:
        fault = error.fault
    return Verification(
        run=run,
        fault=fault,
        records=len(audit.hashes),
        blobs=len(audit.blobs.sound),
        views=audit.views,
        head=None if fault else audit.hashes[-1],
        has_ending=audit.has_ending,
        ancestors=tuple(audit.ancestors),
        witnesses=tuple(audit.witnesses),
        witnessed=max(audit.witnesses.values(), default=0),
    )


class _Audit:
    """Raises _FaultError at the first fault, and keeps what it had learnt by then."""

    def __init__(self, store: Store, settings: Settings, run: str) -> None:
        self._store = store
        self._settings = settings
        self._run = run
        self._folder = settings.folder_of(run)
        self.blobs = BlobCheck(store.database)
        self.hashes: list[str] = []
        self.has_ending = False
        self.ancestors: list[str] = []
        self.witnesses: dict[str, int] = {}
        self.views = 0

    def check(self, head: str | None) -> None:
        # Witnesses are read first, or on a live run they could be ahead of the chain as it was read.
        copied, forked = _logged_hashes(self._folder / LOG), self._fork_points()
        try:
            self._check_chain(self._run, self.hashes)
        except _FaultError as error:
            # A record that was given a new hash to fit breaks only the link of the next. A witness knows better.
            self._check_witness(FOLDER, dict(enumerate(copied[: (error.fault.number or 1) - 1], 1)))
            raise
        self._check_ancestors()
        if fault := self.blobs.fault(ledger_references(self._store.database, self._run)):
            raise _FaultError(self._run, None, f"In the ledger of run {self._run}, {fault}.")
        for witness, hashes in {FOLDER: dict(enumerate(copied, 1)), **forked}.items():
            self._check_witness(witness, hashes)
        if head:
            self._check_head(head)
        # Until a run has ended, its folder may lag behind it.
        if self.has_ending and len(copied) == len(self.hashes) and not self._store.is_driven(self._run):
            self._check_views()

    def _check_chain(self, run: str, hashes: list[str], last: int | None = None) -> None:
        rows = islice(self._store.rows(run), last)
        while page := list(islice(rows, PAGE_RECORDS)):
            sound = []
            try:
                for row in page:
                    hashes.append(_checked_hash(row, len(hashes) + 1, hashes[-1] if hashes else ""))
                    sound.append(row)
                    if run == self._run and row["type"] in (ev.RunEnded.__name__, ev.RunResumed.__name__):
                        self.has_ending = row["type"] == ev.RunEnded.__name__
            finally:
                self._check_blobs(sound)  # A fault here is an earlier one than a broken link after them.
        if len(hashes) < (last or 1):
            raise _FaultError(run, len(hashes) + 1, f"Record {len(hashes) + 1} of run {run} is missing.")

    def _check_blobs(self, rows: list[sa.RowMapping]) -> None:
        """All at once, and one by one only to find the first that is at fault."""
        named = [(row, _references(row)) for row in rows if row["type"] in NAMING_BLOBS]
        if self.blobs.fault([reference for _, references in named for reference in references]):
            for row, references in named:
                if fault := self.blobs.fault(references):
                    raise _FaultError(row["run"], row["number"], f"{_name(row)} is intact, but its {fault}.")

    def _check_ancestors(self) -> None:
        run = self._run
        while (fork := self._store.find(ev.RunStarted, run)[0].fork) and fork.parent not in self.ancestors:
            self._check_chain(fork.parent, [], fork.number)
            if words := check_fork(self._store, run):
                raise _FaultError(run, None, words)
            self.ancestors.append(run := fork.parent)

    def _fork_points(self) -> dict[str, dict[int, str]]:
        with suppress(ValidationError, InputError):  # That is another run's fault.
            return {f"its fork {name}": {fork.number: fork.hash} for name, fork in self._store.forks(self._run).items()}
        return {}

    def _check_witness(self, witness: str, hashes: dict[int, str]) -> None:
        run, count = self._run, len(self.hashes)
        for number, theirs in hashes.items():
            if number > count:
                words = f"Run {run} ends at record {count}, but {witness} knows of record {max(hashes)}."
                raise _FaultError(run, count + 1, f"{words} Its end has been cut off, or the store is an older copy.")
            if theirs != self.hashes[number - 1]:
                words = f"Record {number} of run {run} does not have the hash that {witness} knows it by."
                raise _FaultError(run, number, f"{words} One of the two has been rewritten.")
        if hashes:
            self.witnesses[witness] = max(hashes)

    def _check_head(self, head: str) -> None:
        number = next((number for number, each in enumerate(self.hashes, 1) if each.startswith(head)), None)
        if number is None:
            causes = "Its end has been cut off, it has been rewritten, or the hash is another run's."
            raise _FaultError(self._run, None, f"No record of run {self._run} has the hash {head}. {causes}")
        self.witnesses["the hash that you gave"] = number

    def _check_views(self) -> None:
        """Those that have been deleted are not missed, since they can be made again."""
        with scratch(self._settings.cache) as fresh:
            comparison = _Comparison(Journal(self._store, self._run), fresh, self._folder)
            comparison.update()
            comparison.same[LOG] = filecmp.cmp(fresh / LOG, self._folder / LOG, shallow=False)
        if self._store.hash_at(self._run, len(self.hashes) + 1):  # It has gone on meanwhile.
            return
        for name in (name for name, is_same in comparison.same.items() if not is_same):
            words = f"The store is sound, but {self._folder / name} is not what it gives: the file has been edited"
            advice = f"Delete the folder, and it is made again by: upslope show {self._run}"
            raise _FaultError(self._run, None, f"{words}. {advice}")
        self.views = len(comparison.same)


class _Comparison(Views):
    """Compares each view with the one in `existing`, in place of writing it. Only the log goes to `folder`."""

    def __init__(self, journal: Journal, folder: Path, existing: Path) -> None:
        super().__init__(journal, folder)
        self._existing = existing
        self.same: dict[str, bool] = {}

    def _write(self, name: str, content: bytes) -> None:
        with suppress(OSError):
            existing = (self._existing / name).read_bytes()
            self.same[name] = existing == content or _is_earlier_form(name, existing, content)

    def _write_parts(self, name: str, parts: Iterable[bytes]) -> None:
        """Each part is a line."""
        with suppress(OSError), (self._existing / name).open("rb") as file:
            pairs = zip_longest(file, parts, fillvalue=b"")
            self.same[name] = all(old == new or _is_earlier_form(name, old, new) for old, new in pairs)


def _is_earlier_form(name: str, existing: bytes, content: bytes) -> bool:
    """Whether a JSON view differs only by keys that have been added since the release that wrote it."""
    with suppress(ValueError, RecursionError):
        if name.endswith(".json"):
            return _is_within(json.loads(existing), json.loads(content))
        if name.endswith(".jsonl"):
            return _is_within(*([*map(json.loads, each.splitlines())] for each in (existing, content)))
    return False


def _is_within(old: object, new: object) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and _is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_within, old, new))
    return old == new


def _checked_hash(row: sa.RowMapping, number: int, previous: str) -> str:
    if row["number"] != number:
        raise _FaultError(row["run"], number, f"Record {number} of run {row['run']} is missing.")
    with suppress(TypeError):  # SQLite lets a column hold any type.
        if (digest := link(previous, dict(row))) == row["hash"]:
            return digest
    raise _FaultError(row["run"], number, f"{_name(row)} has been altered: it does not fit its hash.")


def _references(row: sa.RowMapping) -> list[Reference]:
    try:
        return references_of(NAMING_BLOBS[row["type"]].model_validate_json(row["body"]))
    except ValidationError:
        words = f"{_name(row)} cannot be read: it has been rewritten, or a newer Upslope wrote it."
        raise _FaultError(row["run"], row["number"], words) from None


def _name(row: sa.RowMapping) -> str:
    about = f"{row['type']!s:.60}" + (f" of {row['trial']!s:.60}" if row["trial"] else "")
    return f"Record {row['number']} of run {row['run']} ({about})"


def _logged_hashes(log: Path) -> list[str]:
    """As far as the log can be read. Its last line may be half written."""
    hashes = []
    with suppress(OSError, ValueError, KeyError, TypeError), log.open("rb") as lines:
        for line in lines:
            hashes.append(json.loads(line)["hash"])
    return hashes
