"""Running the seed on a few train items, and working out from them what the run will cost."""

import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from upslope.doctor.findings import Chart, Estimate
from upslope.reference.bench import MOST_ITEMS
from upslope.reference.check import SAMPLE_SECONDS, can_compare, compare_with_reference
from upslope.review.words import count_of, dollars, duration, some
from upslope.search.forecast import our_cost
from upslope.search.purse import Purse
from upslope.search.trials import SEED_ADVICE
from upslope_evidence.errors import InputError, TrialError
from upslope_evidence.events import SeedDiffered, SeedNotCompared, SeedReadFiles
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Cost, Trace
from upslope_workers.evaluation.checks import run_checks
from upslope_workers.evaluation.describe import describe
from upslope_workers.evaluation.launches import concurrency_of
from upslope_workers.jobs import EvaluateJob
from upslope_workers.local_pool import LocalPool
from upslope_workers.site import Site

ITEMS = 3
SHOWN_CHARACTERS = 160
SLOW_START_SECONDS = 2


async def check_seed(chart: Chart, journal: Journal, site: Site) -> None:
    with chart.checking("seed"):
        try:
            traces, seconds = await _score(journal, site, ITEMS)
        finally:
            chart.spent_usd = journal.store.ledger.spend(journal.run).charged_usd
        _report(chart, site, traces)
        _estimate_cost(chart, journal)
        _estimate_time(chart, site, traces, seconds)
        if can_compare(site):
            await _compare(chart, journal, site, traces)
    # As in a run, the checks come later, and so have the withheld files that the seed has turned out to read.
    if checks := site.experiment.checks:
        with chart.checking("checks"):
            if failed := await run_checks(site, site.start.seed):
                raise InputError(f"On the seed, {failed.problem}\n{_advice(failed.problem)}", key="checks")
            chart.note("checks", f"The seed passes {count_of(len(checks), 'check')}.")


async def _score(journal: Journal, site: Site, count: int) -> tuple[list[Trace], float]:
    job = EvaluateJob(
        run=journal.run,
        resumes=0,
        trial=SEED,
        allowance=Purse(journal).for_search(journal.state.seed),
        revision=site.start.seed,
        split="train",
        items=tuple(range(min(count, site.start.splits["train"].size))),
        repeat=0,
        reuse=False,
    )
    try:
        seconds = await LocalPool(site, None).run(job)
    except TrialError as error:
        raise InputError(f"The seed cannot be scored: {error}\n{_advice(str(error))}", key="run") from None
    journal.refresh()
    return journal.traces(SEED, "train"), seconds


async def _compare(chart: Chart, journal: Journal, site: Site, traces: Sequence[Trace]) -> None:
    """More items are scored for this only if that is free."""
    if not (site.experiment.models.workflow or site.experiment.services or any(trace.calls for trace in traces)):
        item_seconds = fmean(trace.metrics["seconds"] for trace in traces)
        await _score(journal, site, int(min(MOST_ITEMS, SAMPLE_SECONDS / max(item_seconds, 1e-3))))
    match await compare_with_reference(journal, site):
        case SeedDiffered(reason=reason, adapted=None):
            chart.note("seed", reason, "problem")
        case SeedDiffered(reason=reason):
            chart.note("seed", f"{reason} Set that, or a run will find it out and start again.", "warning")
        case SeedNotCompared(reason=reason):
            chart.note("seed", reason, "warning")


def _report(chart: Chart, site: Site, traces: Sequence[Trace]) -> None:
    errors = [trace.error for trace in traces if trace.error is not None]
    if len(errors) == len(traces):
        key = "grade" if "could not be graded" in errors[0] else "run"
        shown = describe(site, traces[0], 10 * SHOWN_CHARACTERS)
        raise InputError(f"The seed fails on each of {len(errors)} items.\n{shown}\n{_advice(errors[0])}", key=key)
    for trace in traces:
        chart.note("seed", describe(site, trace, SHOWN_CHARACTERS), "ok" if trace.error is None else "warning")
    if read := tuple(path for event in site.store.find(SeedReadFiles, site.run) for path in event.paths):
        chart.note("seed", f"It also reads {some(read)}, which candidates will therefore get.")
    if site.experiment.models.workflow and not any(trace.metrics.get("tokens") for trace in traces):
        advice = "If it should have, it may be hiding an error, or using an address of its own instead of the SDK's."
        chart.note("seed", f"It got no reply from any of models.workflow. {advice}", "warning")


def _estimate_cost(chart: Chart, journal: Journal) -> None:
    state, purse, ours = journal.state, Purse(journal), our_cost(journal)
    experiment, budget = state.experiment, state.experiment.budget
    seed, trial = purse.trial_cost(Cost()), purse.trial_cost(ours)
    verdict = purse.verdict_cost([state.seed] * (1 + experiment.search.finalists))
    # The purse has yet to pay for the seed.
    left = {
        unit: count - getattr(seed, unit) / (getattr(trial, unit) or 1)
        for unit, count in purse.trials_left(ours).items()
    }
    unit = min(("usd", "tokens"), key=left.__getitem__)
    chart.estimate = estimate = Estimate(
        item_usd=journal.scores.cost_per_item(SEED).usd,
        seed_usd=seed.usd,
        trial_usd=trial.usd,
        verdict_usd=verdict.usd,
        total_usd=(seed + trial * budget.trials + verdict).usd,
        trials_in_budget=max(0, math.floor(min(budget.trials, left[unit]))),
    )
    chart.note(
        "cost",
        f"About {dollars(estimate.total_usd)} for {count_of(budget.trials, 'trial')}, or less if some end early: "
        f"{dollars(seed.usd)} for the seed, {dollars(trial.usd)} a trial and {dollars(verdict.usd)} for the verdict. "
        f"It cannot pass {dollars(budget.usd)}.",
    )
    if estimate.trials_in_budget < budget.trials:
        has_a_round = left[unit] >= min(budget.trials, experiment.search.dispatch, experiment.search.hypotheses)
        buys = count_of(estimate.trials_in_budget, "whole trial") + ("" if has_a_round else ", which is not one round")
        advice = "Raise it, or use fewer items (data.split.most)."
        chart.note("cost", f"budget.{unit} pays for {buys}. {advice}", "warning" if has_a_round else "problem")


def _estimate_time(chart: Chart, site: Site, traces: Sequence[Trace], worked_seconds: float) -> None:
    experiment, splits = site.experiment, site.start.splits
    lanes, item_seconds = concurrency_of(experiment.run, experiment), fmean(t.metrics["seconds"] for t in traces)
    starting = max(0, worked_seconds - item_seconds * math.ceil(len(traces) / lanes))
    rounds = math.ceil((splits["train"].size + splits["dev"].size) * experiment.repeats_per_item / lanes)
    seconds = 2 * starting + rounds * item_seconds
    words = f"Scoring a trial takes about {duration(seconds)}, or more with a slow grader."
    if seconds > experiment.budget.trial.seconds:
        chart.note("time", f"{words} That is over budget.trial.seconds. Raise it, or run.concurrency.", "warning")
    else:
        chart.note("time", words)
    # uv compiles nothing on installing, and a sandbox cannot keep what it compiles.
    folder = experiment.environment.python
    if starting > SLOW_START_SECONDS and folder and _lacks_bytecode(folder):
        command = shlex.join([str(folder / "bin/python"), "-m", "compileall", "-q", "-j0", str(folder / "lib")])
        cause = f"Each start takes {starting:.0f} s, and most of your packages are not compiled."
        chart.note("time", f"{cause} Compile them once: {command}", "warning")


def _lacks_bytecode(environment: Path) -> bool:
    packages = list(environment.glob("lib/*/site-packages/*/__init__.py"))
    return sum(package.with_name("__pycache__").exists() for package in packages) < len(packages) / 4


def _advice(problem: str) -> str:
    return next((words for sign, words in SEED_ADVICE.items() if re.search(sign, problem)), "Fix that and check again.")
