"""Racing and call reuse spend less, and change no score that is reported."""

from collections import Counter

import pytest

from support.project import MAIN, rows, solver
from support.scripted import ScriptedServer
from support.team import Team, asker, served
from upslope_evidence import events as ev


def items_scored(run, trial):
    return sum(len(event.items) for event in run.journal.store.find(ev.ItemsScored, run.id, trial))


@pytest.mark.parametrize(("scale", "direction"), [(1, "maximize"), (1000, "maximize"), (-0.001, "minimize")])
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
        search={"race": True},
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
        run = project.improve(models={"default": served(server)}, budget={"trials": 2}, search={"race": True})
    items = run.journal.items("train")
    assert [items[trace.item].fields["n"] % 4 for trace in run.journal.traces("t2", "train")] == [1] * 6
    assert run.trial("t2").analysed.analysis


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


def test_by_default_only_scoring_that_costs_something_is_raced(project):
    project.write_split("train", rows("train", 96))
    assert project.attempt(solver(0)).trials[0].scores == {"train": 0}
    project.write({MAIN: asker(2)})
    with ScriptedServer(Team([])) as server:
        run = project.attempt(asker(0), models={"workflow": [served(server, "worker")]})
    assert (run.trials[0].status, items_scored(run, "t1")) == ("dropped", 6)
