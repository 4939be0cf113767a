"""A solve, laid out for people."""

from upslope.cli.output import Output, one_line
from upslope.review.escapes import single_line
from upslope.review.words import (
    count_of,
    dollars,
    duration,
    failures_in_words,
    number,
    unconfirmed_in_words,
    verdict_in_words,
)
from upslope.run import Run
from upslope.solving.words import MATCHES
from upslope_evidence import events as ev
from upslope_evidence.records import SEED
from upslope_evidence.solution import match_of
from upslope_evidence.state import RunState
from upslope_evidence.summary import Summary

KEPT = {True: "kept", False: "dropped", None: "-"}


def solving_line(state: RunState, event: ev.Event) -> str | None:
    """The line of progress for an event that a solve words in its own way."""
    match event:
        case ev.RoundStarted():
            return "Proposing a general and a task-specific change for each attempt."
        case ev.ChangesProposed(problems=(first, *_)):
            return f"  Attempt {event.attempt} lost some edits: {one_line(first)}"
        case ev.TrialEnded(status="scored"):
            title = one_line(state.trials[event.trial].hypothesis.title, 100)
            return "The base has run." if event.trial == SEED else f"  {event.trial} has run | {title}"
        case ev.EditsComposed():
            kept = ", ".join(ruling.edit for ruling in event.rulings if ruling.is_kept)
            return f"  Attempt {event.attempt} keeps {kept or 'no edit'}, which gives {event.result}."
        case ev.ArtifactsCompared():
            return f"  Judge, {event.first} before {event.second}: {_preferred(event)}."
        case ev.FinalistsChosen() if event.test:
            return f"{event.trials[0]} is chosen. Now the hidden checks are run."
    return None


def show_solution(run: Run, output: Output) -> None:
    state, summary = run.journal.state, run.summary()
    assert summary.solve
    if edits := summary.solve.edits:
        rows = [(e.id, e.role, single_line(e.path), KEPT[e.is_kept], single_line(e.why or e.purpose)) for e in edits]
        output.table(("edit", "role", "path", "ruling", "why"), rows)
        output.say()
    for each in summary.solve.comparisons:
        output.say(single_line(f"Judge, {each.first} before {each.second}: {_preferred(each)}. {each.reason}"))
    if finalists := [state.trials[name] for name in summary.solve.finalists]:
        output.say()
        output.table(
            ("finalist", "against the base", "hidden checks"),
            [
                (
                    t.id,
                    MATCHES.get(match_of(state, t.id, SEED) or "", "-"),
                    number(t.scores["test"]) if t.scores else "-",
                )
                for t in finalists
            ],
        )
        output.say()
    if failures := failures_in_words(run.journal, state.best, "test"):
        output.say(f"For {state.best.id}, {failures}", "yellow")
    output.say(summary.reason or "It is running.")
    output.say(_cost(summary) + unconfirmed_in_words(summary.spend.unconfirmed_usd))
    output.say(verdict_in_words(state, state.best), "bold")
    output.say(f"Next: {_next_command(state, summary)}")


def _preferred(event: ev.ArtifactsCompared) -> str:
    return {"first": event.first, "second": event.second}.get(event.preferred, "a tie")


def _cost(summary: Summary) -> str:
    assert summary.solve
    spend, usd, tokens = summary.spend, summary.solve.usd_by_role, summary.solve.tokens_by_role
    roles = "; ".join(f"{role} {dollars(usd[role])}, {tokens[role]:,} tokens" for role in usd)
    whole = f"Full cost: {dollars(spend.usd)}, {count_of(spend.tokens, 'token')} and {duration(spend.seconds)}"
    return f"{whole} ({roles})." if roles else f"{whole}."


def _next_command(state: RunState, summary: Summary) -> str:
    if summary.status == "running":
        return f"upslope stop {state.run} (if you want it to stop)"
    if state.verdict is None:
        return f"upslope resume {state.run} (add --finish to choose among what has been made)"
    return f"upslope artifact {state.run}" + ("" if state.best.id == SEED else f", and upslope diff {state.run}")
