"""How much stricter a verdict is for the earlier looks at its test data, by any run in the same store."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from upslope.search.statistics import ALPHA
from upslope_evidence.events import CurveRequested, FinalistsChosen, VerdictReached
from upslope_evidence.journal import Journal
from upslope_evidence.records import Dataset

# The search never sees the test split, so each verdict on a new change is valid by itself. Allowing for the earlier
# ones only slows a hunt for a lucky one, and must not wear out a test split that a team uses for months.
MOST_CANDIDATES = 20
# All further tries of one change together get this share of the chance that its first try had to win by luck.
RETRY_SHARE = 0.2
COMMENT = re.compile(rb"(?:^|\s)(?:#|//).*")

Opening = FinalistsChosen | CurveRequested


@dataclass(frozen=True)
class Looks:
    """`candidates` counts the changes that the interval allows for, and `retries` this one's tests that it failed."""

    candidates: int = 1
    retries: int = 0

    @property
    def strictness(self) -> float:
        """What the level of 5% is divided by. The shares 1 / (n (n + 1)) add up to 1, however many tries there are."""
        return self.candidates * (self.retries * (self.retries + 1) / RETRY_SHARE or 1)


def fingerprint_of(patch: bytes) -> str:
    """Equal for patches that differ only in comments, spacing and the code around them."""
    net: Counter[bytes] = Counter()
    for line in patch.splitlines():
        if line.startswith((b"+", b"-")) and not line.startswith((b"+++ ", b"--- ")):
            net[b"".join(COMMENT.sub(b"", line[1:]).split())] += 1 if line.startswith(b"+") else -1
    changes = sorted((code, count) for code, count in net.items() if code and count)
    return hashlib.sha256(repr(changes or patch).encode()).hexdigest()[:20]


def openings_of(journal: Journal, test: Dataset) -> list[Opening]:
    """Every other time that this store has seen this test data opened."""
    every: list[Opening] = [*journal.store.find(FinalistsChosen), *journal.store.find(CurveRequested)]
    openings = [event for event in every if event.test and event.test.overlaps(test)]
    if journal.state.finalists in openings:
        openings.remove(journal.state.finalists)
    return openings


def candidates_before(journal: Journal, openings: Sequence[Opening], apart_from: Sequence[str] = ()) -> int:
    """The other commits that were tested on this data, as far as the interval allows for them.

    Without data every verdict takes fresh samples, so there are none. On a small split there are never so many that
    a gain on half of its items could not be shown.
    """
    state, test = journal.state, journal.state.start.splits["test"]
    commits = {commit for event in openings for commit in event.commits} - {state.seed.commit, *apart_from}
    most = min(MOST_CANDIDATES, int(2 ** min(test.groups / 2, 64) * ALPHA / 2))
    return min(len(commits), max(0, most - 1)) if state.experiment.data else 0


def looks_of(journal: Journal, openings: Sequence[Opening]) -> dict[str, Looks]:
    """For each finalist. The first is tested before the runners-up, so only theirs allow for all of the finalists."""
    chosen = journal.state.finalists
    assert chosen
    shown = {change for verdict in journal.store.find(VerdictReached) for change in verdict.shown}
    looks = {}
    for place, (trial, commit) in enumerate(zip(chosen.trials, chosen.commits, strict=True)):
        ours = chosen.commits if place else chosen.commits[:1]
        change = chosen.changes.get(trial)
        tests = sum(commit in event.commits or _has_change(event, change) for event in openings)
        candidates = len({*ours} - {journal.state.seed.commit}) + candidates_before(journal, openings, ours)
        looks[trial] = Looks(max(1, candidates), 0 if change in shown else tests)
    return looks


def _has_change(event: Opening, change: str | None) -> bool:
    return isinstance(event, FinalistsChosen) and change in event.changes.values()
