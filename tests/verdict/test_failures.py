"""Whole runs in which the vendor fails the seed, or a process has calls of its own."""

import pytest

import upslope
from support.project import MAIN, cli, rows, solver
from support.scoring import ASK
from support.scripted import Reply, ScriptedServer
from support.team import served
from upslope.search import trials
from upslope_evidence.errors import OutageError
from upslope_workers.evaluation import retries

pytestmark = pytest.mark.usefixtures("unconfined")


def test_a_seed_that_cannot_start_in_the_verdict_loses_nothing_and_is_resumed(project, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES_SECONDS", (0,))
    monkeypatch.setattr(trials, "OUTAGE_PAUSES_SECONDS", (0,))
    project.write({MAIN: ASK + 'ask("seed")\n' + solver(1)})
    starts = iter(range(2))  # For train and for dev.

    def respond(request):
        return Reply("Loading.", status=400) if request.text == "seed" and next(starts, None) is None else "ok"

    with ScriptedServer(respond) as server:
        with pytest.raises(OutageError, match="has started before"):
            project.attempt(ASK + solver(2), models={"workflow": [served(server, "worker")]})
        server.respond = lambda _: "ok"
        run = upslope.resume("last")
    assert (run.gain.mean, run.seed.failed_items["test"]) == (0.25, 0)


def test_a_saving_on_each_query_shows_beside_a_lazy_index_and_is_rescored_block_by_block(project):
    code = """
import functools, random
random.seed(0)
index = functools.cache(lambda: ask("word " * 2000))
def answer(item):
    index(), ask(f"{item['n']} " + "word " * (WORDS + random.randrange(9)))
    return 2 * item["n"]
"""
    project.write({MAIN: ASK + code.replace("WORDS", "100")})
    for split, size in (("train", 6), ("dev", 4), ("test", 7)):
        project.write_split(split, rows(split, size))
    with ScriptedServer(lambda _: "ok") as server:
        keys = {"models": {"workflow": [served(server, "worker")]}, "objective": {"metric": "tokens"}}
        keys |= {"run": {"concurrency": 1}, "grade": {"concurrency": 1}}
        run = project.attempt(ASK + code.replace("WORDS", "50"), **keys)
    assert run.verdict == "improved" and run.journal.state.blocks
    assert run.seed.scores["test"] < 250 < 2000 < run.seed.startup.tokens
    cli("verify", run.id, "--rescore")


def test_results_that_were_copied_are_rescored_without_being_run(project):
    experiment = "goal: More.\nscope: main.sh\nrun: {script: sh main.sh}\nsandbox: {kind: none}\n"
    project.write({"experiment.yaml": experiment, "main.sh": "echo score: 2\n"})
    run = project.attempt({"main.sh": "echo score: 3\n"})
    assert run.verdict == "in_sample"
    cli("verify", run.id, "--rescore")
