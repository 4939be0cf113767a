"""Runs and trials, laid out for people."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from upslope.cli.output import Output, one_line
from upslope.cli.solve_display import show_solution
from upslope.review.dossier import front_of, worth_lines
from upslope.review.edit_words import edit_in_words, queue_in_words
from upslope.review.escapes import single_line
from upslope.review.tables import decision_in_words, front_table, note_in_words, title_of
from upslope.review.words import (
    count_of,
    dollars,
    dollars_spent,
    duration,
    failures_in_words,
    gain_in_words,
    number,
    openings_in_words,
    origin_in_words,
    startup_in_words,
    unconfirmed_in_words,
    verdict_in_words,
)
from upslope.run import Run
from upslope_evidence.experiment import SPLITS
from upslope_evidence.records import SEED
from upslope_evidence.state import RunState
from upslope_evidence.trial import Trial

MOST_TRIALS = 200


def row_of_run(run: Run) -> Sequence[str]:
    summary = run.summary()
    return (
        summary.run,
        f"{run.journal.state.started_at.astimezone():%Y-%m-%d %H:%M}",
        summary.status,
        summary.verdict + " (self-reported)" * summary.self_reported if summary.verdict else "-",
        number(summary.gain.mean) if summary.gain else "-",
        str(len(summary.trials)),
        dollars_spent(summary.spend.usd, summary.spend.unconfirmed_usd),
    )


def list_workers(workers: Sequence[dict[str, Any]], waiting: int, output: Output) -> None:
    rows = [
        (
            each["name"],
            f"{len(each['jobs'])}/{each['slots']}",
            f"{each['cpus']:g}",
            f"{each['memory_gb']:g} GB",
            ", ".join(f"{n} x {name}" for name, n in Counter(map(_gpu, each["gpus"])).items()) or "-",
            ", ".join(f"{job['run']}/{job['trial']}" for job in each["jobs"]),
        )
        for each in workers
    ]
    if rows:
        output.table(("worker", "busy", "cpus", "memory", "gpus", "running"), rows)
    else:
        output.say("No worker is running. Start one with `upslope worker`.")
    if waiting:
        output.say(f"Jobs waiting: {waiting}")


def show_run(run: Run, output: Output) -> None:
    state = run.journal.state
    output.say(f"Run {run.id}", "bold")
    output.say(origin_in_words(state.start))
    output.say(f"Sandbox: {state.sandbox or 'none used yet'}. {run.place()}\n")
    words = {} if run.status == "running" else {"running": "unfinished"}
    listed = _listed(state)
    output.table(
        ("trial", "parent", "status", *SPLITS, "hypothesis"),
        [(t.id, t.parent or "", words.get(t.status, t.status), *_scores(t), _title(t)) for t in listed],
    )
    if len(listed) < len(state.trials):
        output.say(f"These are the best and the latest. For all: upslope report {run.id} --format csv -o -")
    for note in state.notes.values():
        output.say(single_line(note_in_words(note)))
    show_ending(run, output)


def show_ending(run: Run, output: Output) -> None:
    """Ends with the verdict in words and the next command."""
    state, summary = run.journal.state, run.summary()
    output.say()
    if summary.solve:
        show_solution(run, output)
        return
    if state.verdict and state.finalists and state.finalists.trials:
        gains = {name: gain_in_words(gain) for name, gain in state.verdict.gains.items()}
        rows = [
            (name, *_scores(state.trials[name]), gains.get(name, ""))
            for name in dict.fromkeys((SEED, *state.finalists.trials))
        ]
        output.table(("finalist", *SPLITS, "gain"), rows)
        output.say()
    if lines := worth_lines(state):
        output.say("\n".join(["What each change is worth:", *(f"  {single_line(line)}" for line in lines)]) + "\n")
    if front := front_of(state):
        header, points = front_table(front)
        output.table(("pareto front", *(name.lower() for name in header[1:])), points)
        output.say()
    for trial in {SEED: state.seed, state.best.id: state.best}.values():
        if failures := failures_in_words(run.journal, trial, "test"):
            output.say(f"For {trial.id}, {failures}", "yellow")
        if startup := startup_in_words(trial.startup):
            warms_up = state.experiment.objective.measures_cost
            which = "with one unscored warm-up item" if warms_up else "apart from its items"
            output.say(f"Start-up of {trial.id}, {which}: {startup}.")
    spend = summary.spend
    output.say(summary.reason or "It is running.")
    spent = f"{_spend(spend.usd, spend.tokens, spend.gpu_seconds)} and {duration(spend.seconds)}"
    work = f"{count_of(len(summary.trials), 'trial')} and {spend.items:,} item evaluations"
    unconfirmed = unconfirmed_in_words(spend.unconfirmed_usd)
    output.say(f"Spent {spent} on {work}.{unconfirmed} {openings_in_words(state)}".strip())
    if waiting := queue_in_words(state):
        output.say(waiting, "yellow")
    for review in state.reviews:
        output.say(single_line(decision_in_words(review) + (f" ({review.result})" if review.result else "")))
    output.say(verdict_in_words(state, state.best), "bold green" if summary.verdict == "improved" else "bold")
    output.say(f"Next: {_next_command(state, summary.status)}")


def show_trial(run: Run, trial: Trial, output: Output) -> None:
    hypothesis, spend = trial.hypothesis, run.journal.store.ledger.spend(run.id, trial.id)
    output.say(f"{trial.id} ({trial.status}): {single_line(hypothesis.title)}", "bold")
    facts = {
        "Parent": trial.parent,
        "Carries": trial.start.carries,
        "Failure mode": hypothesis.failure_mode,
        "Mechanism": hypothesis.mechanism,
        "Design": hypothesis.design,
        "Reason": trial.reason,
        "Detail": trial.end and trial.end.detail,
        "Flags": ", ".join(f"{flag.path} ({flag.kind})" for flag in trial.flags),
        **edit_in_words(run.journal, trial),
        "Editor's note": trial.edit and trial.edit.note,
        "Repairs": trial.edit and trial.edit.repairs,
        "Start-up": startup_in_words(trial.startup),
        "Spend": f"{_spend(spend.usd, spend.tokens, trial.gpu_seconds)}, {duration(trial.seconds)}",
    }
    for split in trial.scores:
        scored = trial.splits[split]
        means = ", ".join(f"{name} {number(value)}" for name, value in scored.metrics.items())
        facts[split.capitalize()] = "; ".join(filter(None, [means, failures_in_words(run.journal, trial, split)]))
    facts |= {f"Analysis, {name}": text for name, text in trial.analysis or ()}
    for name, value in facts.items():
        if value:
            output.say(f"{name}: {value}".replace("\n", "\n    "))  # Or a model's line could pass for one of ours.
    output.say(f"{run.place(trial.id)}\n")
    output.say(run.journal.patch(trial.id))


def _listed(state: RunState) -> list[Trial]:
    trials = list(state.trials.values())
    if len(trials) <= MOST_TRIALS:
        return trials
    share = MOST_TRIALS // 4
    chosen = {state.seed, *state.ranked()[:share], *state.frontiers[-share:], *trials[-2 * share :]}
    return [trial for trial in trials if trial in chosen]


def _gpu(gpu: dict[str, Any]) -> str:
    return f"{gpu['name']} ({gpu['memory_gb']:g} GB)"


def _spend(usd: float, tokens: int, gpu_seconds: float) -> str:
    return f"{dollars(usd)}, {tokens:,} tokens" + (f", {gpu_seconds:,.0f} GPU seconds" if gpu_seconds else "")


def _scores(trial: Trial) -> list[str]:
    return [number(trial.scores[split]) if split in trial.scores else "-" for split in SPLITS]


def _title(trial: Trial) -> str:
    notes = [*trial.flag_kinds, *([one_line(trial.reason, 80)] if trial.reason else [])]
    return single_line(title_of(trial) + (f" [{'; '.join(notes)}]" if notes else ""))


def _next_command(state: RunState, status: str) -> str:
    run, verdict = state.run, state.verdict
    if status == "running":
        return f"upslope stop {run} (if you want it to stop)"
    if verdict is None:
        return f"upslope resume {run} (add --finish to go straight to the verdict)"
    if verdict.problem:
        return f"upslope resume {run} (to try the test again)"
    if state.best.id not in verdict.gains:
        return f"upslope resume {run} --set budget.usd=MORE"
    if state.best.id == SEED:
        return f"upslope show {run} TRIAL"
    if any(review.trial == state.best.id for review in state.reviews):
        return f"upslope report {run}"
    return f"upslope diff {run}, then upslope approve {run}" + ("" if verdict.verdict == "improved" else " --override")
