"""An editor that is stopped before it has finished has what it wrote verified, and scored if that passes."""

import re

from support.ideas import PLAIN, proposing
from support.limited import LIMITS
from support.project import MAIN, solver
from support.scripted import Reply, ScriptedServer
from support.team import Team, asker, role_of, served

LOOKS = Reply(tool_calls=[("read", {"path": MAIN})])


def writes(code, *more):
    return Reply(tool_calls=[("write", {"path": MAIN, "content": code}), *more])


def playing(cases):
    """Each hypothesis gets its first reply once, and its second for ever after."""
    begun = set()

    def respond(request):
        if role_of(request) == "workflow":
            return Team([])(request)
        title = re.search(r"Hypothesis to implement: (.*)", request.text)[1]
        reply = cases[title][title in begun]
        begun.add(title)
        return reply

    return respond


def test_a_good_patch_is_scored_and_a_bad_one_is_queued_whatever_stopped_the_editor(project):
    endings = {
        "turns": LOOKS,
        "tool calls": Reply(tool_calls=LOOKS.tool_calls * 9),
        "cut off": Reply(thinking_tokens=10**6),
        "context": LIMITS["vllm"](200, 1000, 100),
        "refused": Reply(refuses=True),
    }
    cases = {title: (writes(f"{solver(4)}# {title}\n"), ending) for title, ending in endings.items()}
    cases |= {
        "broken": (writes("def answer(item):\n    return 1 / 0\n"), endings["cut off"]),
        "forbidden": (writes(solver(4), ("run", {"command": "true --secret"})), LOOKS),
        "nothing": (LOOKS, endings["context"]),
    }
    with ScriptedServer(playing(cases)) as server:
        editor = {"turns": 3, "tool_calls": 8, "forbid": ["true --secret"]}
        overlay = proposing(dict.fromkeys(cases, PLAIN)) | {"editor": editor, "sandbox": {"kind": "none"}}
        run = project.improve(**overlay, models={"editor": served(server)})
    scores = {trial.title: trial.scores.get("train") for trial in run.trials}
    assert scores == dict.fromkeys(cases) | dict.fromkeys(endings, 1)
    assert [(entry.title, entry.cause) for entry in run.queue()] == [
        ("broken", "tokens"),
        ("forbidden", "turns"),
        ("nothing", "context"),
    ]
    assert run.trial("t1").edit.note == "The editor did not finish: it used all of its 3 turns (editor.turns)"
    assert run.journal.patch("t7") == ""


def test_an_editor_that_would_use_all_of_a_trials_tokens_leaves_enough_to_score_it(project):
    project.write({MAIN: asker(1, calls=1).replace("call {call}", "call {call} {'word ' * 400}")})
    better = (project.root / MAIN).read_text().replace("% 4 < 1", "% 4 < 4").replace(" for 1", " for 4")
    with ScriptedServer(playing({"idea": (writes(better), LOOKS)})) as server:
        overlay = proposing({"idea": PLAIN}) | {"editor": {"turns": 100}}
        overlay["budget"]["trial"] = {"tokens": 40_000}
        run = project.improve(**overlay, models={"editor": served(server), "workflow": [served(server, "worker")]})
    assert [(trial.status, trial.scores.get("dev")) for trial in run.trials] == [("promoted", 1)]
    assert "budget.trial.tokens" in run.trial("t1").edit.note


def test_a_patch_that_was_written_before_the_runs_money_ran_out_is_scored(project):
    spends = Reply(tool_calls=LOOKS.tool_calls, thinking_tokens=3000)
    with ScriptedServer(playing({"idea": (writes(solver(4)), spends)})) as server:
        overlay = proposing({"idea": PLAIN})
        overlay["budget"]["usd"] = 0.08
        run = project.improve(**overlay, models={"editor": served(server)})
    assert (run.best.trial, run.best.scores["dev"]) == ("t1", 1) and run.spend.usd <= 0.08
    assert "budget.usd" in run.trial("t1").edit.note
