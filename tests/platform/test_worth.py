"""What each change is worth, the smallest patch, and the held-out curve."""

import asyncio
import json
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

import upslope
from support.checks import checked_items
from support.project import MAIN
from support.rules import climbing, code, with_rules
from support.scripted import ScriptedServer
from support.team import served
from upslope.cli.commands import app
from upslope.search import controller
from upslope.search.driver import open_host
from upslope.search.purse import Purse
from upslope.search.worth_words import worth_in_words
from upslope.service import driving
from upslope.steering.curve import request_curve
from upslope_evidence import events as ev

pytestmark = pytest.mark.usefixtures("unconfined")

QUIET = {"rank": False, "analyse": False, "finalists": 1}


def worths(run):
    return {w.trial: {s: gain.mean for s, gain in w.gains.items()} or w.outcome for w in run.summary().worth.changes}


def both(worth):
    return {"dev": worth, "train": worth}


def test_the_smallest_patch_drops_what_later_changes_made_needless(project):
    with_rules(project)
    steps = [
        {"A": "[1]"},  # D and E each stand in for it.
        {"B": "[2]"},  # The next step rewrites its line.
        {"B": "[2, 3]; MORE = [4]"},  # The next step uses its name.
        {"C": "MORE"},
        {"D": "[1, 5]"},
    ]
    with ScriptedServer(climbing(*steps)) as server:
        run = project.improve(models={"default": served(server)}, budget={"trials": 5}, search=QUIET)
    state, worth = run.journal.state, run.summary().worth

    assert worths(run) == {"t1": both(0), "t2": "needed", "t3": "needed", "t4": both(1 / 8), "t5": both(1 / 8)}
    assert "NameError" in run.trial(worth.changes[2].without).end.detail
    assert worth.changes[4].without == "t4"  # It was scored already.
    assert (worth.changes[0].gains["dev"].low, worth.changes[0].gains["dev"].high) == (0, 0)
    assert (worth.removed, worth.ranks_first, state.finalists.trials) == (("t1",), True, (worth.smallest,))
    assert (run.verdict, run.best.trial, run.best.scores["test"]) == ("improved", worth.smallest, 6 / 8)
    assert (
        [trial.id for trial in run.trials]
        == [trial.id for trial in state.frontiers[1:]]
        == [f"t{n}" for n in range(1, 6)]
    )
    assert [trial.id for trial in state.changes(state.best)] == ["t2", "t3", "t4", "t5"]
    assert "ranks first" in worth_in_words(state)[-1]
    branch = run.approve().result
    assert project.git("show", f"{branch}:{MAIN}") == code(B="[2, 3]; MORE = [4]", C="MORE", D="[1, 5]")

    # The curve, through the controller service.
    verdict, items = state.verdict, run.spend.items
    request_curve(run, reviewer="ada", here=False).submit()
    assert (run.status, run.journal.store.submitted()) == ("running", [run.id])
    run.stop()
    assert (run.status, run.verdict) == ("stopped", "improved")
    request_curve(run, reviewer="ada", here=False).submit()

    async def serve():
        async with open_host(run.journal.store, run.settings) as host:
            await driving._take_up(run.id, run.journal.store, host)

    asyncio.run(serve())
    printed = json.loads(CliRunner().invoke(app, ["curve", run.id, "--json"]).stdout)
    assert [point["test"] * 8 for point in printed] == [1, 2, 3, 4, 5, 6, 6]
    assert (run.status, run.journal.state.verdict, run.spend.items) == ("finished", verdict, items + 5 * 32)
    assert [request.reviewer for request in run.journal.store.find(ev.CurveRequested)] == ["ada"]

    # A later verdict allows for all six commits that have seen the test data. A fork can build on the smallest patch.
    with ScriptedServer(climbing({"B": "[2, 3]; MORE = [4]", "C": "MORE", "D": "[1, 5]", "E": "[6]"})) as server:
        settings = [f"models.default={json.dumps(served(server))}", "budget.trials=1", "search.worth=false"]
        later = upslope.fork(run.id, settings=settings)
    assert (later.trials[0].parent, later.journal.state.verdict.candidates) == (worth.smallest, 7)
    assert [trial.id for trial in later.journal.state.changes(later.trial())] == ["t2", "t3", "t4", "t5", "t6"]
    assert later.summary().worth is None


def test_a_patch_that_loses_a_little_ranks_second_and_twins_are_not_both_removed(project):
    """A and B stand in for each other on remainder 1, and each adds a little of its own."""
    with_rules(project)
    grader = 'def score(item, out):\n    return (out == item["expected"]) * {2: 0.01, 3: 0.02}.get(item["n"] % 8, 1)\n'
    project.write({"grader.py": grader})
    with ScriptedServer(climbing({"A": "[1, 2]"}, {"B": "[1, 3]"}, {"C": "[4, 5, 6]"})) as server:
        run = project.improve(models={"default": served(server)}, budget={"trials": 3}, search=QUIET)
    worth = run.summary().worth

    assert worths(run)["t1"] == pytest.approx(both(0.01 / 8))
    assert (worth.removed, worth.ranks_first) == (("t2",), False)
    assert (run.best.trial, run.journal.state.finalists.trials) == ("t3", ("t3", worth.smallest))
    assert run.trial(worth.smallest).scores["test"] == pytest.approx(5.01 / 8)
    assert not run.approve(worth.smallest).override

    # A fork that finds nothing new scores nothing but its verdict.
    fork = upslope.resume(upslope.fork(run.id, submit=True).id, finish=True)
    assert (fork.summary().worth, fork.spend.items) == (worth, 3 * 32 + len(checked_items(fork)))
    assert [trial.id for trial in fork.summary().inherited] == ["t1", "t2", "t3"]


def test_worth_never_spends_the_verdicts_share_and_spares_train_where_dev_is_enough(project):
    with_rules(project, asks=True)
    with ScriptedServer(climbing({"A": "[1, 2, 3]"}, {"B": "[4, 5]"}, {"C": "[6]"}, asks=True)) as server:
        models = {"default": served(server), "workflow": [served(server, "worker")]}
        with patch.object(controller, "measure_worth", side_effect=OSError), pytest.raises(upslope.UpslopeError):
            project.improve(models=models, budget={"trials": 2}, search=QUIET)
        run = upslope.open_run("last")
        enough = run.spend.tokens + round(Purse(run.journal).set_aside().tokens) + 1
        run = upslope.resume(run.id, settings=[f"budget.tokens={enough}"])
        assert (run.verdict, worths(run)) == ("improved", {"t1": "unmeasured", "t2": both(2 / 8)})
        assert "t1 was not measured: the budget could not pay" in worth_in_words(run.journal.state)[0]
        with pytest.raises(upslope.InputError, match=r"testing t1. Raise it: upslope curve \S+ --set budget.tokens="):
            upslope.held_out_curve(run.id)
        assert not run.journal.state.ablations and not run.journal.store.find(ev.CurveRequested)

        run = upslope.resume(run.id, settings=["budget.tokens=1000000", "budget.trials=3"])
    assert worths(run) == {"t1": {"dev": 3 / 8}, "t2": {"dev": 2 / 8}, "t3": both(1 / 8)}
    assert (run.best.trial, len(run.trials), len(run.journal.state.ablations)) == ("t3", 3, 2)
    assert not {"w1", "w2"} & run.journal.store.ledger.spend_by_trial(run.id).keys()  # Their calls were on record.
