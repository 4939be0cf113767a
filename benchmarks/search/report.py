"""Markdown tables and the plot, from a folder of results."""

import json
import math
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from statistics import fmean

from benchmarks.search.environments import python_with
from benchmarks.search.figures import Estimate, Unit, cost_to, mean, median, ratio, score_at
from benchmarks.search.landscapes import LANDSCAPES, Landscape
from benchmarks.search.runs import Result
from benchmarks.search.systems import SYSTEMS, system_named

Runs = dict[str, dict[int, Result]]
UNITS: dict[Unit, str] = {"usd": "Spend ($)", "items": "Item evaluations", "seconds": "Wall time (s)"}
PEERS = ("openevolve", "gepa", "best-of-n", "keep-or-revert")
GROUPS = {
    "the plain loop": ("plain",),
    "the best peer": PEERS,
    "the best peer, caches allowed": (*PEERS, "openevolve+cache", "gepa+cache"),
}
# The unit, the landscape or None for all, whom the default is held against, and the factor wanted.
TARGETS: list[tuple[Unit, str | None, str, int]] = [
    ("usd", "pipeline", "the plain loop", 3),
    ("usd", "pipeline", "the best peer", 2),
    ("usd", "pipeline", "the best peer, caches allowed", 2),
    ("items", "quickstart", "the plain loop", 2),
    ("seconds", None, "the best peer", 2),
]
PLOTTED = (*GROUPS["the best peer, caches allowed"], "plain", "default")
POINTS = 50


def grouped(results: Sequence[Result]) -> dict[Landscape, Runs]:
    groups: dict[Landscape, Runs] = defaultdict(lambda: defaultdict(dict))
    for each in sorted(results, key=lambda each: list(SYSTEMS).index(each.system.partition(",")[0])):
        groups[LANDSCAPES[each.landscape]][each.system][each.seed] = each
    return {landscape: dict(groups[landscape]) for landscape in LANDSCAPES.values() if landscape in groups}


def tables(results: Sequence[Result]) -> str:
    lines, groups = [], grouped(results)
    for landscape, runs in groups.items():
        start = landscape.true_score(landscape.seed)
        lines += [f"### {landscape.name}: from {start:.3f} to {landscape.target}, within ${landscape.budget_usd:g}", ""]
        header = ["System", *UNITS.values(), "Never there", "Final true score", "Edits", "CPU, wall a run (s)"]
        lines += _table(header, [_row(landscape, name, list(seeds.values())) for name, seeds in runs.items()])
    rows = [row for landscape, runs in groups.items() if "default" in runs for row in _verdicts(landscape, runs)]
    lines += ["### The default against its targets", ""]
    lines += _table(["Measure", "Landscape", "Against", "Wanted", "Measured", "Met"], rows)
    return "\n".join([*lines, "Costs are medians and scores are means, with 95% bootstrap intervals over seeds."])


def plot(results: Sequence[Result], path: Path) -> None:
    panels = [
        [_panel(landscape, runs, "usd"), _panel(landscape, runs, "seconds")]
        for landscape, runs in grouped(results).items()
    ]
    command = [python_with("matplotlib"), Path(__file__).with_name("plot.py"), path]
    subprocess.run(command, input=json.dumps({"systems": PLOTTED, "panels": panels}), text=True, check=True)


def _row(landscape: Landscape, name: str, runs: list[Result]) -> list[str]:
    costs = [[cost_to(run, landscape.target, unit) for run in runs] for unit in UNITS]
    return [
        name,
        *(_shown(median(each)) for each in costs),
        f"{costs[0].count(math.inf)} of {len(runs)}",
        _shown(mean([run.steps[-1].score for run in runs]), ".3f") if _are_whole(runs) else "not run",
        f"{fmean(run.calls_by_role.get('editor', 0) for run in runs):.0f}",
        f"{fmean(run.cpu_seconds for run in runs):.1f}, {fmean(run.wall_seconds for run in runs):.0f}",
    ]


def _verdicts(landscape: Landscape, runs: Runs) -> Iterator[list[str]]:
    """Each comparison uses the seeds that both systems have."""
    pairs = {
        name: [(run, runs["default"][seed]) for seed, run in seeds.items() if seed in runs["default"]]
        for name, seeds in runs.items()
    }
    for unit, where, group, wanted in TARGETS:
        costs = {
            name: [[cost_to(pair[side], landscape.target, unit) for pair in pairs[name]] for side in (0, 1)]
            for name in GROUPS[group]
            if pairs.get(name) and where in (None, landscape.name)
        }
        if costs:
            best = min(costs, key=lambda name: median(costs[name][0]).value)
            factor = ratio(*costs[best])
            shown, met = _shown(factor, ".2f", "∞"), "yes" if factor.value >= wanted else "no"
            yield [UNITS[unit], landscape.name, f"{group} ({best})", f"{wanted}x less", shown, met]
    leads = {
        name: mean([ours.steps[-1].score - theirs.steps[-1].score for theirs, ours in both])
        for name, both in pairs.items()
        if system_named(name).kind != "upslope" and both and _are_whole([run for pair in both for run in pair])
    }
    if leads:
        best = min(leads, key=lambda name: leads[name].value)
        shown, met = _shown(leads[best], "+.3f"), "yes" if leads[best].value >= 0 else "no"
        yield ["Final true score", landscape.name, f"the best peer ({best})", "not behind", shown, met]


def _panel(landscape: Landscape, runs: Runs, unit: Unit) -> dict[str, object]:
    """A run that has spent its budget keeps its last score."""
    shown = {name: list(runs[name].values()) for name in PLOTTED if name in runs}
    shown = {name: each for name, each in shown.items() if _are_whole(each)}
    lengths = [fmean(run.wall_seconds for run in each) for name, each in shown.items() if not SYSTEMS[name].cached]
    longest = max(lengths, default=1)
    xs = [(landscape.budget_usd if unit == "usd" else longest) * point / POINTS for point in range(POINTS + 1)]
    curves = {
        name: [astuple(mean([score_at(run, x, unit) for run in each])) for x in xs] for name, each in shown.items()
    }
    return {"title": landscape.name, "label": UNITS[unit], "target": landscape.target, "xs": xs, "curves": curves}


def _are_whole(runs: Sequence[Result]) -> bool:
    return not any(run.cut_at_target for run in runs)


def _shown(estimate: Estimate, form: str | None = None, endless: str = "never") -> str:
    def number(value: float) -> str:
        if not math.isfinite(value):
            return endless if value > 0 else "neither gets there"
        return format(value, form or (",.0f" if value >= 100 else ".3g"))

    return f"{number(estimate.value)} ({number(estimate.low)} to {number(estimate.high)})"


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    return [*(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), ""]
