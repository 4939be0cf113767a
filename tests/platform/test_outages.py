"""A run goes on through a vendor's outage, and no trial is blamed for one."""

import pytest

import upslope
from support.project import MAIN, rows
from support.scripted import Reply, ScriptedServer
from support.team import Team, asker, served
from upslope.search import outages, trials
from upslope_evidence import events as ev
from upslope_evidence.errors import UpstreamError
from upslope_workers.gateway import Gateway

ONE_ROUND = {"budget": {"trials": 1}, "search": {"analyse": False, "worth": False}}


@pytest.fixture
def small(project, unconfined, monkeypatch):
    monkeypatch.setattr(trials, "OUTAGE_PAUSES_SECONDS", ())
    monkeypatch.setattr("upslope.search.driver.RETRY_SECONDS", 0)
    monkeypatch.setitem(Gateway.__init__.__kwdefaults__, "patience_seconds", 0.2)
    project.write({MAIN: asker(1)})
    for split in ("train", "dev"):
        project.write_split(split, rows(split, 4))
    return project


def test_a_run_waits_out_an_outage_at_any_stage_and_gets_its_time_back(small, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_MULTIPLE", 10_000)
    team = Team(["all"], code={"all": asker(4)})
    stages = ["best trial so far", "Hypothesis to implement", "WORKFLOW 30"]
    down_at = []

    def respond(request):
        if stages and stages[0] in request.text:
            down_at.append(stages.pop(0))
        return Reply("Down.", status=503) if down_at else team(request)

    def come_back(record):
        if isinstance(record.event, ev.Waiting):
            down_at.clear()

    with ScriptedServer(respond) as server:
        models = {"default": served(server), "workflow": [served(server, "worker")]}
        run = small.improve(come_back, models=models, **ONE_ROUND)
    assert (run.status, run.verdict, run.best.scores["test"]) == ("finished", "improved", 1)
    waits = list(run.journal.store.find(ev.Waiting, run.id))
    assert [("is failing" in wait.reason, wait.lost_seconds > 0) for wait in waits] == [(True, True)] * 3
    records = list(run.journal.store.read(run.id))
    assert (
        run.spend.seconds < (records[-1].at - records[0].at).total_seconds() - sum(w.lost_seconds for w in waits) + 0.1
    )


def test_an_outage_that_never_ends_stops_the_run_resumably(small, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_MULTIPLE", 2)
    team = Team([])
    is_down = []

    def respond(request):
        is_down.extend([True] * ("for 3" in request.text))
        return Reply("Down.", status=500) if is_down else team(request)

    with ScriptedServer(respond) as server:
        with pytest.raises(UpstreamError, match=r"is failing .* upslope resume"):
            small.attempt(asker(3), models={"workflow": [served(server, "worker")]})
        server.respond = team
        assert upslope.resume("last").best.scores["test"] == 0.75


def test_a_trial_whose_own_model_is_down_is_set_aside_and_a_resume_takes_it_up(small):
    team = Team([])
    with ScriptedServer(team) as server, ScriptedServer(lambda _: Reply("Down.", status=503)) as other:
        models = {"workflow": [served(server, "worker"), served(other, "larger")]}
        run = small.attempt(asker(4).replace('"worker"', '"larger"'), asker(3), models=models)
        assert (run.status, [trial.status for trial in run.trials]) == ("finished", ["dropped", "promoted"])
        assert "outage" in run.trials[0].reason
        other.respond = team
        assert upslope.resume("last").best.scores["test"] == 1
