"""Limits hold for a whole run, and a run that meets one keeps its scores and gives its verdict."""

import itertools
import re
from collections import Counter

import pytest

import upslope
from support.checks import checked_items
from support.project import DEFAULT_SEARCH, MAIN, solver
from support.scripted import Reply, ScriptedServer
from support.team import PRICE, Team, asker, role_of, served
from upslope_evidence.errors import AccountError

pytestmark = pytest.mark.usefixtures("unconfined")

DEAR = {"input": 1000, "output": 1000}


def billed_usd(server, price):
    return sum(usage.input * price["input"] + usage.output * price["output"] for usage in server.billed) / 1e6


def asked_twice(server, run):
    """Apart from the items that the verdict checks."""
    checked = {str(item["n"]) for item in checked_items(run)}
    asked = Counter(request.text for request in server.requests if role_of(request) == "workflow")
    return [text for text, count in asked.items() if count > 1 and text.split()[1] not in checked]


@pytest.mark.parametrize(("unit", "limit", "search"), [("usd", 0.05, DEFAULT_SEARCH), ("tokens", 35_000, {})])
def test_the_ceiling_holds_over_every_role_and_the_verdict_is_still_given(project, unit, limit, search):
    project.write({MAIN: asker(1)})
    names = (f"idea {number}" for number in itertools.count())
    code = {next(names): asker(4, calls=3) + f"# {number}\n" for number in range(200)}
    rounds = [list(code)[first : first + 8] for first in range(0, 200, 8)]
    with ScriptedServer(Team(*rounds, code=code)) as server:
        models = {"default": served(server, max_output_tokens=2000), "workflow": [served(server, "worker")]}
        run = project.improve(
            models=models, budget={unit: limit, "trials": 100}, run={"concurrency": 16}, search=search | {"dispatch": 2}
        )
    summary = run.summary()
    assert (summary.status, summary.verdict, summary.best.scores["test"]) == ("budget", "improved", 1), summary
    assert limit / 2 < getattr(summary.spend, unit) <= limit
    assert (summary.spend.tokens, summary.spend.usd) == (server.tokens, pytest.approx(billed_usd(server, PRICE)))
    assert set(run.journal.store.ledger.spend_by_role(run.id)) == {
        "proposer",
        "ranker",
        "editor",
        "analyst",
        "workflow",
    }
    assert "running" not in {trial.status for trial in summary.trials}
    assert run.journal.state.forecast.limited_by == unit


def test_a_trial_that_the_budget_cut_short_is_not_scored_and_carries_on_with_more(project):
    project.write({MAIN: asker(1)})
    swallows = asker(4, calls=12) + "inner = answer\ndef answer(item):\n    try:\n        return inner(item)\n"
    swallows += "    except OSError:\n        return 0\n"
    with ScriptedServer(Team([])) as server:
        models = {"workflow": [served(server, "worker", price=DEAR)]}
        run = project.attempt(asker(2), swallows, models=models, budget={"usd": 3.5, "concurrency": 1})
        assert (run.status, run.verdict, run.best.trial) == ("budget", "improved", "t1")
        assert (run.trials[1].status, run.trials[1].scores) == ("dropped", {})
        assert run.spend.usd == pytest.approx(billed_usd(server, DEAR)) and run.spend.usd <= 3.5
        upslope.resume(run.id, settings=["budget.usd=50"])
    assert (run.status, run.best.trial, run.best.scores) == ("finished", "t2", {"train": 1, "dev": 1, "test": 1})
    assert run.summary().test_opened_before == 1
    assert all(
        re.match(r"WORKFLOW 3", text) for text in asked_twice(server, run)
    )  # Only the second verdict's fresh calls.


def test_a_budget_too_small_for_one_round_is_refused_with_one_that_is_enough(project):
    project.write({MAIN: asker(1)})
    with ScriptedServer(Team([])) as server:
        keys = {"models": {"workflow": [served(server, "worker", price=DEAR)]}, "budget": {"usd": 1.2}}
        with pytest.raises(upslope.InputError, match="cannot pay for one round of 2 trials") as refusal:
            project.attempt(asker(2), asker(3), **keys)
        assert len(server.requests) == 24
        run = upslope.resume("last", settings=[str(refusal.value).rpartition("--set ")[2]])
    assert (run.verdict, run.best.trial, asked_twice(server, run)) == ("improved", "t2", [])


def test_a_trial_that_passes_its_own_tokens_fails_alone(project):
    with ScriptedServer(Team([])) as server:
        keys = {"models": {"workflow": [served(server, "worker")]}, "budget": {"trial": {"tokens": 3000}}}
        run = project.attempt(asker(4, calls=500), asker(3), **keys)
    assert [trial.status for trial in run.trials] == ["failed", "promoted"]
    assert "budget.trial.tokens" in run.trials[0].reason
    assert run.journal.store.ledger.spend(run.id, "t1").tokens <= 3000


def test_the_time_budget_ends_the_search_and_keeps_what_had_finished(project):
    run = project.attempt(solver(4), "import time\ntime.sleep(600)\n", budget={"minutes": 0.1})
    assert (run.status, run.verdict) == ("budget", "improved")
    assert [trial.status for trial in run.trials] == ["promoted", "dropped"]


def test_an_exhausted_account_stops_the_run_at_once_and_resumably(project):
    team, has_credit = Team(["quarters 4"]), False

    def respond(request):
        refused = role_of(request) == "editor" and not has_credit
        return Reply("No credit.", status=429, error_code="insufficient_quota") if refused else team(request)

    with ScriptedServer(respond) as server:
        with pytest.raises(AccountError, match="No credit"):
            project.improve(models={"default": served(server)}, budget={"trials": 1}, search={"analyse": False})
        assert (len(server.requests), upslope.open_run("last").status) == (2, "failed")
        has_credit = True
        assert upslope.resume("last").verdict == "improved"
    assert [role_of(request) for request in server.requests] == ["proposer", "editor", "editor"]
