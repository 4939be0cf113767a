"""Racing and call reuse spend less, and change no score that is reported."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.checks import scored_items
from support.project import MAIN, rows, solver
from support.scripted import ScriptedServer
from support.team import Team, asker, served
from upslope.search import rescoring
from upslope.search.racing import course
from upslope_evidence.race import Bar, Race


def items_scored(run, trial):
    return scored_items(run.journal.store, run.id, trial).total()


@pytest.mark.parametrize(("scale", "direction"), [(1000, "maximize"), (-0.001, "minimize")])
def test_a_race_drops_what_looks_no_better_at_any_scale(project, scale, direction):
    project.write(
        {MAIN: solver(2), "grader.py": f'def score(item, out):\n    return {scale} * (out == item["expected"])\n'}
    )
    project.write_split("train", rows("train", 96))
    crashes = "def answer(item):\n    raise ValueError('Always.')\n"
    run = project.attempt(
        solver(0),
        solver(2) + "# The same.\n",
        solver(3),
        crashes,
        objective={"direction": direction},
        search={"race": "eager"},
    )
    assert [trial.status for trial in run.trials] == ["dropped", "dropped", "promoted", "failed"]
    assert [items_scored(run, trial.id) for trial in run.trials] == [6, 48, 96 + 12 + 24, 6]
    assert (run.trials[0].scores, run.best.scores["train"]) == ({}, pytest.approx(0.75 * scale))
    assert run.trials[1].reason == "after 48 train items it was better than seed on 0 and worse on 0"
    assert "Always." in run.trials[3].reason


def test_with_racing_off_every_item_is_scored(project):
    project.write_split("train", rows("train", 96))
    run = project.attempt(solver(0), search={"race": False})
    assert (run.trials[0].scores, items_scored(run, "t1")) == ({"train": 0, "dev": 0}, 96 + 12)


def test_items_that_have_told_trials_apart_go_first(project):
    project.write_split("train", rows("train", 96))
    with ScriptedServer(Team(["quarters 2"], ["quarters 1"])) as server:
        run = project.improve(models={"default": served(server)}, budget={"trials": 2}, search={"race": "eager"})
    items = run.journal.items("train")
    quarters = Counter(items[trace.item].fields["n"] % 4 for trace in run.journal.traces("t2", "train"))
    assert quarters[1] > quarters[0] and quarters.total() == 12
    assert run.trial("t2").analysed.analysis


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.integers(0, 2**32), st.floats(0, 1), st.sampled_from([1, 1000, -0.001]))
def test_any_start_of_a_course_has_the_rivals_hits_in_proportion_at_any_scale(seed, share, scale):
    hits = (np.random.default_rng(seed).random(100) < share).astype(float)
    order = course(hits, scale * hits, 1 if scale > 0 else -1, np.random.default_rng(0))
    assert sorted(order) == list(range(100))
    assert np.abs(hits[order].cumsum() - hits.mean() * np.arange(1, 101)).max() <= 1
    assert order == course(hits, hits, 1, np.random.default_rng(0))


@pytest.mark.parametrize(("size", "is_named"), [(24, False), (24, True), (80, False), (400, False)])
def test_a_race_sees_a_fix_for_failures_that_no_trial_has_moved(size, is_named):
    """The rival is right on one kind of item in four, two kinds have lately moved, and the trial mends the last."""
    kinds = np.arange(size) % 4
    for seed in range(50):
        rival = (kinds == 0) * 1.0
        order = course(np.isin(kinds, (1, 2)) * 1.0, rival, 1, np.random.default_rng(seed), [7] * is_named)
        race = Race(order=order, bar=Bar(metric="m", sign=1, values=rival[order], failure=0), is_eager=True)
        results = {item: {"m": float(kind in (0, 3))} for item, kind in enumerate(kinds)}
        assert not any(race.is_lost(results, count) for count in race.checkpoints())
        assert order[0] == 7 or not is_named


@pytest.mark.parametrize(("is_eager", "most_dropped"), [(False, 0.02), (True, 0.25)])
def test_a_race_seldom_drops_a_change_that_doubles_a_sparse_score(is_eager, most_dropped):
    random, dropped = np.random.default_rng(0), 0
    for _ in range(300):
        rival = random.random(300) < 0.04
        trial = np.where(rival, random.random(300) < 0.6, random.random(300) < 0.06)
        order = course(rival * 1.0, rival * 1.0, 1, random)
        race = Race(order=order, bar=Bar(metric="m", sign=1, values=rival[order] * 1.0, failure=0), is_eager=is_eager)
        results = {item: {"m": float(value)} for item, value in enumerate(trial)}
        dropped += any(race.is_lost(results, count) for count in race.checkpoints())
    assert dropped <= most_dropped * 300


@pytest.mark.parametrize("is_eager", [False, True])
@pytest.mark.parametrize("noise", ["every item", "one item in ten", "continuous"])
def test_a_race_drops_at_most_one_in_ten_gains_of_ten_points_on_100_noisy_items(noise, is_eager):
    def share_dropped(gain, races):
        random, dropped = np.random.default_rng(0), 0
        for _ in range(races):
            rival, trial = random.random((2, 100)) < [[0.5], [0.5 + gain]]
            if noise == "one item in ten":
                trial = rival ^ (random.random(100) < 0.1 + 2 * np.maximum(np.where(rival, -gain, gain), 0))
            elif noise == "continuous":
                rival, trial = random.normal([[0.5], [0.5 + gain]], 0.3, (2, 100))
            order = course(np.ones(100), rival * 1.0, 1, random)
            race = Race(
                order=order, bar=Bar(metric="m", sign=1, values=rival[order] * 1.0, failure=0), is_eager=is_eager
            )
            results = {item: {"m": float(value)} for item, value in enumerate(trial)}
            dropped += any(race.is_lost(results, count) for count in race.checkpoints())
        return dropped / races

    assert share_dropped(0.1, 1000) <= 0.1
    assert share_dropped(-0.1, 200) >= 0.55


@pytest.mark.parametrize("reuse", [True, False])
def test_a_change_to_the_last_stage_does_not_pay_for_the_first(project, reuse):
    def two_stages(quarters):
        first = "inner = answer\ndef answer(item):\n    [ask(f\"WORKFLOW {item['n']} sample\") for _ in 'ab']\n"
        return asker(quarters) + first + "    return inner(item)\n"

    project.write({MAIN: two_stages(1)})
    with ScriptedServer(Team([])) as server:
        keys = {"models": {"workflow": [served(server, "worker")]}, "repeats": 2, "search": {"reuse": reuse}}
        run = project.attempt(two_stages(4), **keys)
    asked = Counter(request.text for request in server.requests)
    samples_and_repeats = 2 * 2
    assert asked["WORKFLOW 100 sample"] == asked["WORKFLOW 200 sample"] == samples_and_repeats * (1 if reuse else 2)
    assert asked["WORKFLOW 300 sample"] == samples_and_repeats * 2  # The verdict's calls are fresh.
    assert run.trial("t1").splits["train"].metrics["tokens"] == run.trial("seed").splits["train"].metrics["tokens"]
    assert run.spend.tokens == server.tokens


def test_a_service_may_keep_state_so_its_calls_are_not_reused(project):
    code = "import os, urllib.request\nurllib.request.urlopen(os.environ['UPSLOPE_SERVICE_INDEX'] + '/reset').close()\n"
    project.write({MAIN: code + solver(1)})
    with ScriptedServer(lambda _: "Done.") as server:
        project.attempt(code + solver(4), services={"index": {"url": server.url}}, data={"test": None})
    assert len(server.requests) == 4


def test_a_search_races_eagerly_only_where_scoring_costs_something(project):
    project.write_split("train", rows("train", 96))
    for code, status in ((solver(2), "scored"), (asker(2), "dropped")):
        project.write({MAIN: code})
        with ScriptedServer(Team(["same"], code={"same": code + "# The same.\n"})) as server:
            run = project.improve(
                models={"default": served(server), "workflow": [served(server, "worker")]},
                budget={"trials": 1},
                data={"test": None},
            )
        assert run.trials[0].status == status


@pytest.mark.parametrize("is_noisy", [True, False])
def test_a_noisy_frontier_is_scored_again_after_a_stall(project, monkeypatch, is_noisy):
    """t1 is right only the first time that it asks. t4 is t1 again, and right on a quarter more than its bar."""
    monkeypatch.setattr(rescoring, "STALLED_TRIALS", 2)
    lucky, asked = asker(4), Counter()
    better = lucky + "inner = answer\nanswer = lambda item: inner(item) or 2 * item['n'] * (item['n'] % 4 == 0)\n"
    team = Team(["lucky"], ["quarters 0", "quarters 0 too"], ["better"], code={"lucky": lucky, "better": better})

    def workflow(request):
        asked[request.text] += 1
        return "0" if is_noisy and asked[request.text] > 1 else Team.workflow(team, request)

    team.workflow = workflow
    with ScriptedServer(team) as server:
        models = {"default": served(server), "workflow": [served(server, "worker")]}
        run = project.improve(models=models, budget={"trials": 4}, data={"test": None}, search={"worth": False})
    assert run.trial("t1").rescored.scores == ({"train": 0, "dev": 0} if is_noisy else {})
    assert run.trial("t1").scores == {"train": 1, "dev": 1}
    assert run.best.trial == ("t4" if is_noisy else "t1")
    # t4 shares the second draws, and a frontier that is not noisy is spared dev.
    assert (asked["WORKFLOW 100 for 4, call 0"], asked["WORKFLOW 200 for 4, call 0"]) == (2, 2 if is_noisy else 1)
