"""Finding every blob that a run depends on, and checking each against the hash that names it."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from upslope_evidence import events as ev
from upslope_evidence.database import Database
from upslope_evidence.ledger_tables import calls
from upslope_evidence.tables import blobs

BATCH_BLOBS = 500
NAMING_BLOBS = {
    kind.__name__: kind
    for kind in (ev.RunStarted, ev.TrialStarted, ev.EditCheckpointed, ev.TrialEdited, ev.ItemsScored)
}


class Reference(NamedTuple):
    """`holds` says what the blob lists, if it names further blobs."""

    digest: str | None
    words: str
    holds: Literal["items", "files", "traces", "calls"] | None = None


def references_of(event: ev.Event) -> list[Reference]:
    match event:
        case ev.RunStarted():
            return [
                Reference(event.seed.pack, "the seed's code"),
                Reference(event.grader.pack, "the grader's code"),
                Reference(event.origin.times, "the files' times"),
                *(Reference(data.items, f"the {split} split", "items") for split, data in event.splits.items()),
                *(Reference(mount.manifest, f"the mount {name}", "files") for name, mount in event.mounts.items()),
                *(Reference(patch, f"the patch {name}") for name, patch in event.patches),
            ]
        case ev.TrialStarted():
            return [Reference(event.brief, "the brief"), Reference(event.patch, "the patch")]
        case ev.TrialEdited():
            return [
                Reference(event.revision.pack, "the code"),
                Reference(event.patch, "the patch"),
                Reference(event.calls, "the editor's calls", "calls"),
                Reference(event.work.steps if event.work else None, "the editor's steps"),
            ]
        case ev.EditCheckpointed():
            return [Reference(event.revision.pack, "the code"), Reference(event.work.steps, "the editor's steps")]
        case ev.ItemsScored():
            return [
                Reference(event.traces, f"the {event.split} traces", "traces"),
                Reference(event.unattributed, "the calls of no item", "calls"),
                *(Reference(startup.calls, "the calls of a start-up", "calls") for startup in event.startups),
            ]
    return []


def ledger_references(database: Database, run: str) -> list[Reference]:
    """The calls of the proposer, the ranker and the analyst are named only by the ledger."""
    query = sa.select(calls.c.role, calls.c.request, calls.c.response).where(calls.c.run == run)
    with database.read() as connection:
        rows = connection.execute(query).mappings()
        return [reference for row in rows for reference in _of_call(row, f"a call of the {row['role']}")]


class BlobCheck:
    """Reads each blob once, from the database itself and never from a cache."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._query = sa.select(blobs).where(blobs.c.hash.in_(sa.bindparam("digests", expanding=True)))
        self._followed: set[tuple[str | None, str | None]] = set()
        self.sound: set[str] = set()

    def fault(self, references: Iterable[Reference]) -> str | None:
        """What is wrong with one of these blobs, or of those that they name, if anything is."""
        followed: set[tuple[str | None, str | None]] = set()
        while wanted := {(r.digest, r.holds): r for r in references if not self._is_done(r, followed)}:
            followed |= {key for key in wanted if key[1]}
            level, references = list(wanted.values()), []
            for first in range(0, len(level), BATCH_BLOBS):
                if fault := self._check(level[first : first + BATCH_BLOBS], references):
                    return fault
        self._followed |= followed
        return None

    def _is_done(self, reference: Reference, followed: set[tuple[str | None, Any]]) -> bool:
        key = reference.digest, reference.holds
        if not reference.digest:
            return True
        return key in followed or key in self._followed if reference.holds else reference.digest in self.sound

    def _check(self, batch: Sequence[Reference], named: list[Reference]) -> str | None:
        """Adds to `named` the blobs that those of the batch name."""
        missing: dict[str | None, list[Reference]] = {}
        for reference in batch:
            missing.setdefault(reference.digest, []).append(reference)
        with self._database.read() as connection:
            # A few rows at a time, since a blob can be large.
            rows = connection.execution_options(yield_per=50).execute(self._query, {"digests": list(missing)})
            with rows:
                for digest, deflated in rows:
                    same = missing.pop(digest)
                    if (content := _content(digest, deflated)) is None:
                        return f"blob {digest} ({same[0].words}) has been altered"
                    self.sound.add(digest)
                    named += [inner for each in same if each.holds for inner in _inside(each, json.loads(content))]
        return next((f"blob {digest} ({same[0].words}) is missing" for digest, same in missing.items()), None)


def _content(digest: str, deflated: bytes) -> bytes | None:
    try:
        content = zlib.decompress(deflated)
    except (zlib.error, TypeError):  # SQLite lets a column hold any type.
        return None
    return content if hashlib.sha256(content).hexdigest() == digest else None


def _inside(outer: Reference, value: Any) -> Iterator[Reference]:
    match outer.holds:
        case "items":
            manifests = (each for item in value for field in item.get("files", {}).values() for each in field)
            yield from (Reference(manifest, f"an item's files in {outer.words}", "files") for manifest in manifests)
        case "files":
            yield from (Reference(digest, f"{path}, of {outer.words}") for path, digest in value["files"].items())
        case "calls":
            yield from (reference for call in value for reference in _of_call(call, f"one of {outer.words}"))
        case "traces":
            yield from (Reference(t["files"], f"an output in {outer.words}", "files") for t in value if t.get("files"))
            made = (call for trace in value for call in trace.get("calls", ()))
            yield from (reference for call in made for reference in _of_call(call, f"a call in {outer.words}"))


def _of_call(call: Any, words: str) -> tuple[Reference, Reference]:
    return Reference(call["request"], f"the request of {words}"), Reference(call["response"], f"the reply to {words}")
