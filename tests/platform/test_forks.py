"""Forks, and the notes that steer a search."""

import json
from collections import Counter

import pytest
from typer.testing import CliRunner

import upslope
from support.checks import checked_items
from support.project import rows, solver
from support.rules import code, with_rules
from support.scripted import Reply, ScriptedServer
from support.team import Team, role_of, served
from upslope.cli.commands import app
from upslope.launch import begin
from upslope.steering.forks import branch
from upslope.steering.notes import add_note
from upslope_evidence import events as ev
from upslope_evidence.forks import check_fork

RULES = {"good": "[1, 2]", "better": "[1, 2, 3]", "same": "[0]", "other": "[4, 5, 6, 7]"}
CODE = {title: code(asks=True, A=rule) for title, rule in RULES.items()} | {"broken": "def answer(item):\n    1 / 0\n"}


def texts(requests, role):
    return [request.text for request in requests if role_of(request) == role]


def test_a_fork_builds_on_a_dropped_trial_and_pays_only_for_what_is_new(project, monkeypatch):
    monkeypatch.setattr("upslope_evidence.race.FEWEST_UNCHANGED_ITEMS", 0)
    with_rules(project, asks=True)
    project.write_split("train", rows("train", 24))
    project.write_split("test", rows("test", 16))
    with ScriptedServer(Team(["good", "same", "broken"], ["better"], ["other"], code=CODE)) as server:
        models = {"default": served(server), "workflow": [served(server, "worker")]}
        search = {"rank": False, "analyse": False, "finalists": 1, "worth": False, "race": "eager"}
        parent = project.improve(models=models, budget={"trials": 4}, search=search, editor={"repairs": 0})
        assert [trial.status for trial in parent.trials] == ["promoted", "dropped", "failed", "promoted"]
        before, calls, tokens = parent.summary(), len(server.requests), server.tokens
        arguments = [
            "fork",
            parent.id,
            "--at",
            "t2",
            "--note",
            "Try the top half.",
            "--set",
            "budget.trials=1",
            "--json",
        ]
        printed = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    fork, requests = upslope.open_run(printed["run"]), server.requests[calls:]
    store = fork.journal.store

    assert parent.summary() == before
    assert (printed["fork"]["parent"], printed["fork"]["trial"], list(store.forks(parent.id))) == (
        parent.id,
        "t2",
        [fork.id],
    )
    assert [(row["id"], row["status"]) for row in printed["inherited"]] == [
        ("t1", "scored"),
        ("t2", "promoted"),
        ("t3", "failed"),
    ]
    assert [(trial.id, trial.parent, trial.status) for trial in fork.trials] == [("t4", "t2", "promoted")]
    assert (fork.verdict, fork.best.scores["test"], fork.journal.state.verdict.candidates) == ("improved", 5 / 8, 2)
    assert fork.summary().worth is None

    # Only the verdict's calls are fresh, and it is all the fork's own spend.
    checked = checked_items(fork)
    assert Counter(texts(requests, "workflow")) == Counter(f"WORKFLOW {i['n']}" for i in 2 * rows("test", 16) + checked)
    assert fork.spend.tokens == server.tokens - tokens
    done = sum(len(event.items) for event in store.find(ev.ItemsScored, parent.id, "t2"))
    assert fork.spend.items == (40 - done) + 40 + 2 * 16 + len(checked)
    [proposal] = texts(requests, "proposer")
    assert "best trial so far, t2" in proposal and '"good"' in proposal and '"better"' not in proposal
    assert all("Try the top half." in text for text in (proposal, *texts(requests, "editor")))

    # A fork of the fork, from its last trial and from one that it inherited.
    for at, inherited, notes in [("t4", ["t1", "t2", "t3", "t4"], 1), ("t1", ["t1", "t2", "t3"], 0), ("seed", [], 0)]:
        child = branch(fork, at, owner="ada", here=False).submit()
        state = child.journal.state
        assert ([trial.id for trial in state.inherited], len(state.notes), state.frontier.id) == (inherited, notes, at)
        assert (state.start.fork.root, state.start.owner, child.spend.items, child.status) == (
            parent.id,
            "ada",
            0,
            "running",
        )
        assert not any(getattr(record.event, "split", None) == "test" for record in store.read(child.id))
        assert (state.finalists, state.verdict, check_fork(store, child.id)) == (None, None, None)

    # A copy that the parent does not have, or a tie to another record, is named.
    events = [record.event for record in store.read(fork.id)]
    place = next(n for n, event in enumerate(events) if isinstance(event, ev.SplitScored))
    store.append("forged", *events[:place], events[place].model_copy(update={"score": 1}), *events[place + 1 :])
    store.append("untied", events[0].model_copy(update={"fork": events[0].fork.model_copy(update={"number": 2})}))
    assert check_fork(store, "forged").startswith(f"Record {place + 1} of run forged is not a copy")
    assert check_fork(store, "untied").startswith(f"Record 2 of run {parent.id} is not the one")

    count = len(store.runs())
    for keys, message in [
        ({"at": "t3"}, "cannot start at t3: it failed"),
        ({"at": "t9"}, "has no trial 't9'"),
        ({"note": "x" * 2001}, "Shorten it"),
        ({"settings": ["grade.python=other:score"]}, "A fork can change only"),
        ({"settings": ["models.workflow=[]"]}, "cannot change its workflow models"),
    ]:
        with pytest.raises(upslope.InputError, match=message):
            upslope.fork(parent.id, **keys)
    with pytest.raises(upslope.InputError, match="has ended its search"):
        upslope.note(parent.id, "Too late.")
    assert len(store.runs()) == count


def test_a_small_model_is_steered_and_a_fork_that_stays_below_the_seed_reports_the_seed(project):
    ideas = iter(["Double one more kind.", "Handle the odd numbers too."])

    def respond(request):
        if "Which of these changes" in request.text:
            return json.dumps({"order": ["h2"]})
        if "What does it fail" in request.text:
            return json.dumps({"problem": "It often returns zero.", "change": next(ideas)})
        return f"```python\n{solver(2)}```"

    project.write({"app/main.py": solver(3)})
    tried = project.attempt(solver(1), data={"test": None})
    with ScriptedServer(respond) as server:
        model = json.dumps(served(server, tools=False, context_tokens=4096))
        settings = [f"models.default={model}", "budget.trials=1", "search.analyse=false", "search.hypotheses=2"]
        fork = upslope.fork(tried.id, at="t1", note="Mind the odd ones. " * 100, settings=settings)
    assert (fork.trial("t1").scores, fork.trial("t2").status) == ({"train": 0.25, "dev": 0.25}, "promoted")
    assert (fork.best.trial, fork.gain.mean, fork.status) == ("seed", 0, "finished")
    assert [("Advice: Mind the odd" in each.text, len(each.text) < 1200) for each in server.requests] == [
        (True, True)
    ] * 4


def test_notes_reach_the_next_prompts_and_a_resumed_run_repeats_its_own(project):
    team, notes = (
        Team(["quarters 2", "quarters 3"], ["quarters 4", "quarters 0"]),
        iter(["First.", "Second.", "Third."]),
    )

    def respond(request):
        """A note arrives during each of the first calls, and the first ranking stops the run."""
        if text := next(notes, None):
            add_note(upslope.open_run("last").journal, f"NOTE {text}", "ada")
        return Reply("No credit.", status=401) if text == "Second." else team(request)

    with ScriptedServer(respond) as server:
        keys = {"models": {"default": served(server)}, "budget": {"trials": 2}, "data": {"test": None}}
        launch = begin([project.file, keys, {"search": {"dispatch": 1, "analyse": False}}], [])
        for number in range(20):
            upslope.note("last", f"OLD {number} " + "x" * 1000)
        with pytest.raises(upslope.UpslopeError):
            launch.drive()
        run = upslope.resume("last")

    def heard(role):
        return [
            [n for n in ("First", "Second", "Third") if f"NOTE {n}" in text] for text in texts(server.requests, role)
        ]

    every = ["First", "Second", "Third"]
    assert (heard("proposer"), heard("ranker"), heard("editor")) == (
        [[], every],
        [["First"], ["First"], every],
        [every] * 2,
    )
    assert texts(server.requests, "ranker")[0] == texts(server.requests, "ranker")[1]
    assert [f"OLD {n} " in texts(server.requests, "proposer")[0] for n in (16, 17, 18, 19)] == [False, True, True, True]
    assert [note.author for note in run.journal.state.notes.values()][-3:] == ["ada"] * 3
