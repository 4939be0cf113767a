"""The tables and sentences that every form of report shares. Cells are raw text, which each form escapes."""

from collections.abc import Sequence
from typing import NamedTuple

from upslope.review.dossier import Candidate, Dossier, Point
from upslope.review.words import (
    count_of,
    dollars,
    duration,
    gain_in_words,
    number,
    startup_in_words,
    unconfirmed_in_words,
)
from upslope_evidence.events import NoteAdded, Reviewed
from upslope_evidence.experiment import SPLITS
from upslope_evidence.state import RunState
from upslope_evidence.trial import Trial
from upslope_workers.text import clip

TITLE_CHARACTERS = 200
ITEM_COSTS = {"usd": "dollars per item", "tokens": "tokens per item", "seconds": "seconds per item"}


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def ranking_table(dossier: Dossier) -> Table:
    rows = []
    for each in dossier.candidates:
        scores = {score.split: number(score.score) for score in each.scores}
        gain, lines = gain_in_words(each.gain) if each.gain else "", f"+{each.patch.added} -{each.patch.removed}"
        decision = each.decision.decision if each.decision else ""
        rows.append((each.trial, candidate_title(each), *(scores.get(s, "") for s in SPLITS), gain, lines, decision))
    seed = {score.split: number(score.score) for score in dossier.seed_scores}
    rows.append(("seed", "", *(seed.get(split, "") for split in SPLITS), "", "", ""))
    return Table(("Trial", "Change", "Train", "Dev", "Test", "Gain", "Lines", "Decision"), rows)


def score_table(dossier: Dossier, candidate: Candidate) -> Table:
    seed, changes = {each.split: each for each in dossier.seed_scores}, {each.split: each for each in candidate.items}
    rows = [
        (
            score.split,
            f"{score.items:,}",
            number(seed[score.split].score),
            number(score.score),
            *(f"{n:,}" for n in (changes[score.split].fixed, changes[score.split].broken)),
            *(f"{each.failed_items:,}" for each in (seed[score.split], score)),
        )
        for score in candidate.scores
        if score.split in changes
    ]
    return Table(
        ("Split", "Items", "Seed", candidate.trial, "Fixed", "Broken", "Seed failed", f"{candidate.trial} failed"), rows
    )


def metric_table(dossier: Dossier, candidate: Candidate) -> Table:
    """What else was measured, and what an item costs to run, on the last split that both were scored on."""
    seed = {each.split: each for each in dossier.seed_scores}
    after = next((each for each in reversed(candidate.scores) if each.split in seed), None)
    if after is None:
        return Table((), [])
    before = seed[after.split].metrics
    rows = [
        (ITEM_COSTS.get(name, name), number(before[name]) if name in before else "", number(mean))
        for name, mean in after.metrics.items()
        if name != dossier.objective.metric and (name not in ITEM_COSTS or mean or before.get(name))
    ]
    startups = [startup_in_words(each.startup) for each in (seed[after.split], after)]
    rows += [("start-up", startups[0], startups[1])] if any(startups) else []
    return Table((f"On {after.split}", "Seed", candidate.trial), list(rows))


def trial_table(state: RunState, most: int) -> Table:
    """The best first, and then those without scores. Test scores are left to the ranking."""
    ranked = state.ranked()
    trials = [*ranked, *(t for t in state.trials.values() if t.status not in ("promoted", "scored"))][:most]
    rows = [
        (
            trial.id,
            trial.parent or "",
            trial.status,
            *(number(trial.scores[split]) if split in trial.scores else "" for split in SPLITS[:2]),
            title_of(trial),
            _title(trial.reason or ""),
        )
        for trial in trials
    ]
    return Table(("Trial", "Parent", "Status", "Train", "Dev", "Hypothesis", "Reason"), list(rows))


def candidate_title(candidate: Candidate) -> str:
    """A trial's own title names only its last step."""
    earlier = len(candidate.steps) + candidate.steps_left_out - 1
    is_last_step = earlier > 0 and candidate.steps[-1].trial == candidate.trial
    return _title(candidate.title) + (f", on top of {count_of(earlier, 'earlier change')}" if is_last_step else "")


def front_table(front: Sequence[Point]) -> Table:
    names = list(front[0].dev) if front else []
    rows = [
        (
            point.trial,
            *(number(means[name]) if means else "" for means in (point.dev, point.test) for name in names),
            _title(point.title),
        )
        for point in front
    ]
    return Table(("Trial", *(f"{split} {name}" for split in ("Dev", "Test") for name in names), "Change"), list(rows))


def title_of(trial: Trial) -> str:
    carried = f" (carries {trial.start.carries})" if trial.start.carries else ""
    return _title(trial.hypothesis.title) + carried if trial.parent else ""


def worth_of(dossier: Dossier, candidate: Candidate) -> tuple[str, ...]:
    return dossier.worth_words if candidate.trial in (dossier.worth_of, dossier.smallest) else ()


def warnings_of(candidate: Candidate) -> list[str]:
    flags = [f"An {flag.in_words}." for flag in candidate.flags]
    return flags + [f"On {each.split} it misses {', '.join(each.unmet)}." for each in candidate.scores if each.unmet]


def size_in_words(candidate: Candidate) -> str:
    patch = candidate.patch
    return f"{count_of(patch.file_count, 'file')}, {count_of(patch.added, 'line')} added and {patch.removed:,} removed"


def spend_in_words(dossier: Dossier) -> str:
    spend, counts = dossier.spend, ", ".join(f"{count:,} {status}" for status, count in dossier.trial_counts.items())
    trials = count_of(sum(dossier.trial_counts.values()), "trial") + (f" ({counts})" if counts else "")
    roles = ", ".join(f"{role} {dollars(usd)}" for role, usd in dossier.usd_by_role.items() if usd)
    money = f"{dollars(spend.usd)} of {dollars(dossier.budget_usd)}" + (f" ({roles})" if roles else "")
    spent = f"The run spent {money}, {count_of(spend.tokens, 'token')} and {duration(spend.seconds)} on {trials}."
    return spent + unconfirmed_in_words(spend.unconfirmed_usd)


def note_in_words(note: NoteAdded) -> str:
    return f"Note from {note.author}: {note.text}"


def decision_in_words(review: Reviewed) -> str:
    how = " by override, with no gain shown" if review.override else ""
    return f"{review.reviewer} {review.decision} {review.trial}{how}." + (
        f" {review.comment}" if review.comment else ""
    )


def _title(text: str) -> str:
    return clip(text, TITLE_CHARACTERS)
