"""The simulated model, the landscapes and the arithmetic of benchmarks/search. No peer is needed."""

import itertools
import json
import math
import runpy
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean

import pytest

sys.path.append(str(Path(__file__).parents[2]))

from benchmarks.search import figures, report, runs
from benchmarks.search.landscapes import LANDSCAPES, Edit
from benchmarks.search.model import NAMED_EDIT, Model, blur
from benchmarks.search.server import Meter, Server
from benchmarks.search.tasks import margin_grader

PIPELINE, DEAR, QUICKSTART = (LANDSCAPES[name] for name in ("pipeline", "dear-edits", "quickstart"))
SEED = DEAR.source(DEAR.seed)
FIELDS = {"title": {"type": "string"}, "design": {"type": "string"}, "parent": {"enum": ["t3", "seed"]}}


def request(text, fields=None, model="searcher"):
    schema = {"response_format": {"json_schema": {"schema": {"properties": fields}}}} if fields else {}
    return {"model": model, "messages": [{"role": "user", "content": text}], **schema}


def changes(text, parent=DEAR.seed):
    return [Edit(*each) for each in DEAR.read(text).items() - parent.items()]


def propose(model):
    reply = model.answer(request(SEED, {"hypotheses": {"items": {"properties": FIELDS}}}))
    return json.loads(reply.text)["hypotheses"]


def named(hypothesis):
    site, option = NAMED_EDIT.search(hypothesis["design"]).groups()
    return Edit(site, int(option))


def result(system, seed, *steps):
    steps = [runs.Step(usd=usd, items=usd * 100, seconds=usd, score=score) for usd, score in ((0, 0.2), *steps)]
    totals = {"usd_by_role": {}, "calls_by_role": {}, "items": 0, "cpu_seconds": 1, "wall_seconds": 1}
    return runs.Result(
        landscape="pipeline", system=system, seed=seed, pace=1, steps=steps, cut_at_target=False, **totals
    )


def test_every_kind_of_prompt_draws_the_same_edits():
    drawn = [[named(each) for each in propose(Model(DEAR, 1))]]
    for form in ("", "<<<<<<< SEARCH", "or just the top-level definitions"):
        model = Model(DEAR, 1)
        drawn.append([edit for _ in range(8) for edit in changes(model.answer(request(SEED + form)).text)])
    assert len(drawn[0]) == 8 and drawn == [drawn[0]] * 4
    assert drawn[0] != [named(each) for each in propose(Model(DEAR, 2))]


def test_the_editor_applies_the_named_edit_to_the_last_program_shown():
    model, parent = Model(DEAR, 1), {**DEAR.seed, "READ_ROLE": 6, "WRITE_RULES": 2}
    hypothesis = propose(model)[5]
    reply = model.answer(request(f"{SEED}\n{DEAR.source(parent)}\n{hypothesis['design']}"))
    assert hypothesis["parent"] == "t3"
    assert DEAR.source({**parent, **dict([named(hypothesis)])}) in reply.text


def test_a_longer_prompt_costs_its_tokens_more():
    short, long = (Model(DEAR, 1).answer(request(SEED + "x" * extra)) for extra in (0, 4000))
    assert long.usd - short.usd == pytest.approx(1000 * 3 / 1e6)


@pytest.mark.parametrize(("size", "accuracy"), [(8, 0.5), (8, 0.6), (5, 0.6)])
def test_a_ranking_gets_the_stated_share_of_pairs_right(size, accuracy):
    random = Random(0)
    orders = [blur("abcdefgh"[:size], accuracy, random) for _ in range(2000)]
    right = fmean(first < second for order in orders for first, second in itertools.combinations(order, 2))
    assert right == pytest.approx(accuracy, abs=0.012)


def test_a_perfect_ranker_puts_the_best_edit_first():
    model = Model(DEAR, 1, accuracy=1)
    hypotheses = {f"h{number}": each for number, each in enumerate(propose(model))}
    prompt = SEED + "\n".join(each["design"] for each in hypotheses.values())
    order = json.loads(model.answer(request(prompt, {"order": {"items": {"enum": list(hypotheses)}}})).text)["order"]
    scores = [DEAR.true_score({**DEAR.seed, **dict([named(hypotheses[name])])}) for name in order]
    assert len(scores) == 8 and scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("landscape", [PIPELINE, DEAR], ids=lambda each: each.name)
def test_the_true_score_is_what_many_items_average(landscape):
    model, program = Model(landscape, 0), {**landscape.seed, "READ_ROLE": 3, "REASON_RULES": 1, "WRITE_FORMAT": 5}

    def output(case):
        text = f"{case} 0"
        for stage in margin_grader.STAGES:
            settings = " ".join(f"{site}={option}" for site, option in program.items() if site.startswith(stage))
            text = model.answer(request(f"{settings}\n{text}", model="worker")).text
        return text

    cases = [f"c{number}" for number in range(4000)]
    grades = [margin_grader.score({"case": c}, output(c) if landscape.makes_calls else program) for c in cases]
    assert fmean(each["score"] for each in grades) == pytest.approx(landscape.true_score(program), abs=0.02)


def test_each_stage_has_the_same_to_gain_and_a_third_of_edits_help():
    stages = [
        sorted(PIPELINE.worth(edit) for edit in PIPELINE.edits if edit.option and edit.site.startswith(stage))
        for stage in margin_grader.STAGES
    ]
    assert stages[0] == stages[1] == stages[2] and fmean(worth > 0 for worth in stages[0]) == pytest.approx(1 / 3)


def test_quickstart_edits_compose_and_run(tmp_path, monkeypatch):
    QUICKSTART.write_task(tmp_path, 0)
    monkeypatch.setenv("UPSLOPE_MOUNT_CORPUS", str(tmp_path / "corpus"))
    for option in range(5):
        program = dict.fromkeys(QUICKSTART.sites, option)
        (tmp_path / "program.py").write_text(source := QUICKSTART.source(program))
        assert QUICKSTART.read(source) == program
        assert isinstance(runpy.run_path(str(tmp_path / "program.py"))["answer"]({"query": "Finds a path."}), list)
    better, worse = (QUICKSTART.true_score({**QUICKSTART.seed, "rarity": option}) for option in (1, 3))
    assert better > QUICKSTART.true_score(QUICKSTART.seed) > worse


@pytest.mark.parametrize(("cached", "calls"), [(False, 2), (True, 1)])
def test_a_repeated_call_is_fresh_and_paid_for_unless_cached(cached, calls):
    meter, replies = Meter(PIPELINE), set()
    body = json.dumps(request("READ_ROLE=0\ncase 0", model="worker")).encode()
    with Server(Model(PIPELINE, 0), meter, pace=0, cached=cached).running() as url:
        for _ in range(2):
            with urllib.request.urlopen(f"{url}/v1/chat/completions", body) as reply:
                replies.add(json.load(reply)["choices"][0]["message"]["content"])
    assert len(replies) == meter.calls_by_role["workflow"] == calls
    assert meter.reading().usd == pytest.approx(calls * (5 * 20 + 3 * 100) / 1e6)


def test_nothing_is_handed_over_past_the_budget():
    meter = Meter(replace(DEAR, item_usd=1, budget_usd=10))
    for candidate, items in (("first", 10), ("second", 1)):
        meter.count_items(items)
        meter.hand_over(candidate)
    assert [(at.usd, at.items, candidate) for at, candidate in meter.handovers] == [(10, 10, "first")]


def test_costs_and_scores_follow_the_steps():
    run = result("plain", 0, (1, 0.3), (2, 0.6), (3, 0.5))
    assert [figures.cost_to(run, target, "usd") for target in (0.3, 0.5, 0.7)] == [1, 2, math.inf]
    assert [figures.score_at(run, items, "items") for items in (99, 100, 999)] == [0.2, 0.3, 0.5]


def test_runs_that_never_get_there_count_in_medians_and_ratios():
    assert figures.median([1, 2, 3, math.inf, math.inf]) == figures.Estimate(3, 1, math.inf)
    assert figures.ratio([3, 6, 9], [1, 2, 3]) == figures.Estimate(3, 3, 3)
    assert figures.ratio([1, 2], [math.inf] * 2).value == 0
    unknown = figures.ratio([math.inf] * 2, [math.inf] * 2)
    assert math.isnan(unknown.value) and (unknown.low, unknown.high) == (0, math.inf)


def test_the_report_holds_the_default_against_the_best_peer():
    reached = {"default": (0.5, 0.6), "plain": (2, 0.6), "gepa": (0.75, 0.7), "openevolve": (1, 0.3)}
    text = report.tables([result(name, seed, step) for name, step in reached.items() for seed in range(3)])
    assert "| the plain loop (plain) | 3x less | 4.00 (4.00 to 4.00) | yes |" in text
    assert "| Spend ($) | pipeline | the best peer (gepa) | 2x less | 1.50 (1.50 to 1.50) | no |" in text
    assert "| the best peer (gepa) | not behind | -0.100 (-0.100 to -0.100) | no |" in text
    assert "never) | 3 of 3 | 0.300" in text


@pytest.mark.parametrize("system", ["keep-or-revert", "default"])
def test_a_whole_run_climbs_until_its_budget_is_spent(system, monkeypatch):
    """Five of the first eight edits in this seed's pool are large gains."""
    monkeypatch.setenv("UPSLOPE_HOME", "")  # The run sets its own, and this puts the old one back.
    monkeypatch.setitem(LANDSCAPES, DEAR.name, replace(DEAR, budget_usd=0.1))
    run = runs.run(runs.Order(DEAR.name, system, seed=2511, pace=0.02, until_target=False))
    assert run.steps[-1].score > run.steps[0].score
    assert run.steps[-1].usd <= 0.1 < sum(run.usd_by_role.values())
