"""Each shape, verifier and ceiling, in whole runs against a scripted model."""

import json
import re
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import upslope
from support.ideas import PLAIN, proposing, steps_of
from support.project import MAIN, solver
from support.scripted import Reply, ScriptedServer
from support.team import Team, served
from upslope.cli.commands import app
from upslope_evidence import events as ev
from upslope_evidence.editing import Facts, Step
from upslope_workers.editors.selector import select
from upslope_workers.editors.verifiers import trajectory

ORDINARY = Facts(
    **PLAIN,
    scope_files=2,
    has_checks=True,
    has_tools=True,
    is_small=False,
    can_converse=True,
    repairs=2,
    needs_approval=False,
)


def command(*words):
    return CliRunner().invoke(app, list(words), catch_exceptions=False).stdout


def writes(code, *before):
    return Reply(tool_calls=[*before, ("write", {"path": MAIN, "content": code}), ("finish", {"summary": "It works."})])


def crash(mark):
    return writes(f"def answer(item):\n    return 1 / 0  # {mark}\n")


class Script:
    """Gives each hypothesis its replies in turn."""

    def __init__(self, replies):
        self.replies = replies
        self.asked = defaultdict(list)

    def __call__(self, request):
        title = re.search(r"Hypothesis to implement: (.*)", request.text)[1]
        self.asked[title].append(request)
        return self.replies[title][len(self.asked[title]) - 1]

    def is_used_up(self):
        return {title: len(each) for title, each in self.asked.items()} == {t: len(r) for t, r in self.replies.items()}


@pytest.mark.parametrize(
    ("facts", "shape"),
    [
        ({}, "loop"),
        ({"kind": "tuning"}, "loop"),
        ({"kind": "tuning", "has_tools": False}, "hybrid"),
        ({"kind": "diagnosis"}, "hybrid"),
        ({"kind": "diagnosis", "risk": "high"}, "graph"),
        ({"breadth": "files"}, "loop"),
        ({"breadth": "files", "scope_files": 11}, "graph"),
        ({"breadth": "files", "has_checks": False}, "graph"),
        ({"breadth": "files", "has_checks": False, "is_small": True}, "loop"),
        ({"risk": None}, "fallback"),
        ({"risk": None, "repairs": 0}, "direct"),
        ({"risk": "high", "can_converse": False}, "direct"),
    ],
)
def test_the_selector_goes_by_the_facts(facts, shape):
    assert select(ORDINARY.model_copy(update=facts)).shape == shape


@settings(derandomize=True, database=None, max_examples=60)
@given(st.builds(Facts))
def test_any_facts_get_a_shape_and_an_approval_is_never_passed_over(facts):
    choice, overridden = select(facts), select(facts, "direct")
    assert choice.shape == choice.matches[0].shape and (choice.shape == "graph" or not facts.needs_approval)
    assert (overridden.shape, overridden.override, overridden.matches) == ("direct", "direct", choice.matches)


@pytest.mark.parametrize(
    ("line", "answer"),
    [("cd x &&  pip  install y", "fail"), ("echo $(pip install y)", "fail"), ("grep 'pip install y' README", "pass")],
)
def test_the_policy_reads_each_part_of_a_command(line, answer):
    assert trajectory(["pip install *"], [Step(action="run", text=line)])[0] == answer


def test_each_shape_runs_its_stages_and_what_is_not_verified_is_queued(project):
    look = ("read", {"path": MAIN})
    cases = {
        "ordinary": (PLAIN, [writes(solver(2))]),
        "risky": (PLAIN | {"risk": "high"}, ["THE PLAN", writes(solver(2) + "# 2\n")]),
        "unclear": (PLAIN | {"kind": "diagnosis"}, ["THE CAUSE", writes(solver(0)), writes(solver(4))]),
        "puzzling": (
            PLAIN | {"kind": "diagnosis"},
            ["THE CAUSE", writes(solver(1) + "# Best\n"), writes(solver(0) + "# 4\n"), crash(4)],
        ),
        "bare": ({}, [crash(1), crash(2), crash(3), "THE NEW PLAN", writes(solver(3))]),
        "hopeless": ({}, [crash(1), crash(2), crash(3), "THE NEW PLAN", crash(4), crash(5), crash(6)]),
        "stuck": (PLAIN, ["Bananas."] * 3),
        "cheats": (PLAIN, [writes(solver(4), ("run", {"command": "ls; true --secret"})), "Done.", writes(solver(0))]),
        "sprawls": (PLAIN, [writes(solver(4) + "#\n" * 20), writes(solver(2) + "# BAD\n"), writes(solver(2) + "#\n")]),
        "busy": (PLAIN, [Reply(tool_calls=[look] * 13)]),
        "slow": (PLAIN, [Reply(tool_calls=[("write", {"path": MAIN, "content": solver(3) + "#\n"})])] * 3),
    }
    script = Script({title: replies for title, (_, replies) in cases.items()})
    with ScriptedServer(script) as server:
        run = project.improve(
            **proposing({title: facts for title, (facts, _) in cases.items()}),
            models={"editor": served(server)},
            editor={"forbid": ["true --secret"], "diff_lines": 10, "turns": 3, "tool_calls": 12},
            checks=[{"command": f"! grep BAD {MAIN}"}],
        )
        trials = {trial.hypothesis.title: trial for trial in run.journal.state.candidates}
        work = {title: trial.edit.work for title, trial in trials.items()}
        assert {n: (work[n].choice.shape, work[n].hold, t.scores.get("train")) for n, t in trials.items()} == {
            "ordinary": ("loop", None, 0.5),
            "risky": ("graph", None, 0.5),
            "unclear": ("hybrid", None, 1),
            "puzzling": ("hybrid", None, 0.25),
            "bare": ("fallback", None, 0.75),
            "hopeless": ("fallback", "iterations", None),
            "stuck": ("loop", "no_progress", None),
            "cheats": ("loop", None, 0),
            "sprawls": ("loop", None, 0.5),
            "busy": ("loop", "tool_calls", None),
            "slow": ("loop", None, 0.75),
        }
        assert script.is_used_up() and (run.status, run.best.trial) == ("finished", "t3")
        assert [entry.title for entry in run.queue()] == ["hopeless", "stuck", "busy"]

    planning, implementing = script.asked["risky"]
    assert planning.tools == ["read", "search"] and "THE PLAN" in implementing.text
    assert "0 train items better and 3 worse" in script.asked["unclear"][2].text
    assert "# Best" in run.journal.patch(trials["puzzling"].id)
    assert "ZeroDivisionError" in script.asked["bare"][3].text and "THE NEW PLAN" in script.asked["bare"][4].text
    assert [(each.verifier, each.number) for each in work["cheats"].requests] == [("trajectory", 1), ("diff", 2)]
    assert [each.verifier for each in work["sprawls"].requests] == ["diff", "command"]
    assert [(step["stage"], step["action"], step["text"]) for step in steps_of(run, "t2")] == [
        ("plan", "say", "THE PLAN"),
        ("implement", "edit", MAIN),
        ("implement", "say", "It works."),
    ]
    shown = command("show", run.id, "t2")
    assert "Shape: graph, version 1" in shown and "by rule risky (rules version 1): the change is risky" in shown
    assert "risk high, scope_files 2, has_checks yes" in shown and "Alternatives: loop (rule ordinary)" in shown
    assert "trajectory pass, diff pass, command pass, contract pass" in shown
    scored = [
        item for e in run.journal.store.find(ev.ItemsScored, run.id, "t1") if e.split == "train" for item in e.items
    ]
    assert sorted(scored) == list(range(12)) and trials["ordinary"].edit.items_tried == 0


def test_a_person_approves_the_plan_and_the_outcome_while_the_run_goes_on(project):
    script = Script({"wanted": ["PLAN A", writes(solver(4))], "unwanted": ["PLAN B"]})

    def release_at_once(record):
        if isinstance(record.event, ev.TrialEnded) and record.event.trial == "t1":
            upslope.open_run("last").release("t1", note="KEEP IT SHORT", reviewer="ada")

    overlay = proposing({"wanted": PLAIN, "unwanted": PLAIN}) | {"editor": {"approve": ["plan", "outcome"]}}
    overlay["budget"]["concurrency"] = 1
    with ScriptedServer(script) as server:
        run = project.improve(release_at_once, **overlay, models={"editor": served(server)})
        assert (run.status, run.best.trial) == ("finished", "seed")
        assert [(t.status, t.scores) for t in run.trials] == [("dropped", {})] * 3
        held = json.loads(command("queue", run.id, "--json"))
        assert [(e["trial"], e["cause"], e["plan"]) for e in held] == [
            ("t2", "plan", "PLAN B"),
            ("t3", "outcome", "PLAN A"),
        ]
        assert "KEEP IT SHORT" in script.asked["wanted"][1].text and "PLAN B" in command("queue", run.id)
        assert "The queue holds 2 trials" in command("show", run.id)
        command("dismiss", run.id, "t2")
        assert "upslope resume" in command("release", run.id, "t3", "-m", "Looks right.")
        for name, why in (("t1", "ada has already released it"), ("t2", "already dismissed"), ("seed", "not held")):
            with pytest.raises(upslope.InputError, match=why):
                run.release(name)
        run = upslope.resume(run.id)
    assert (run.best.trial, run.best.commit, run.best.scores["dev"]) == ("t4", held[1]["commit"], 1)
    assert script.is_used_up() and run.queue() == [] and len(run.trials) == 4


def test_a_graph_takes_up_from_its_checkpoint_and_a_command_gets_its_repair_request(project, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    program = f"""
    case $UPSLOPE_STAGE in
        plan) touch {MAIN} 2>/dev/null && exit 9; cat /proc/sys/kernel/random/uuid 2>/dev/null || date +%N ;;
        implement) test -e {tools}/go || sleep 600; sed -i 's|< 1|< 4/0|' {MAIN} ;;
        repair) grep -q '"verifier":"contract"' "$UPSLOPE_REPAIR" && sed -i 's|4/0|4|' {MAIN} ;;
    esac"""

    def stop_after_the_plan(record):
        if isinstance(record.event, ev.EditCheckpointed):
            upslope.open_run("last").journal.append(ev.StopRequested())

    editor = {"command": program, "mounts": [str(tools)], "shape": "graph"}
    run = project.improve(stop_after_the_plan, **proposing({"idea": PLAIN}), editor=editor)
    [checkpoint] = run.journal.store.find(ev.EditCheckpointed, run.id)
    (tools / "go").touch()
    trial = upslope.resume(run.id).trial("t1")
    assert (trial.status, trial.edit.repairs, trial.edit.work.plan) == ("promoted", 1, checkpoint.work.plan)
    assert "by editor.shape. The rules would have chosen direct" in command("show", run.id, "t1")


def test_what_a_verifier_cannot_decide_fails_closed(project):
    checks = [{"command": "test ! -e app/slow || sleep 600", "timeout_seconds": 5}]
    editor = {"command": f"sed -i 's/< 1/< 4/' {MAIN}; touch app/slow", "forbid": "curl *", "shape": "loop"}
    run = project.improve(**proposing({"idea": PLAIN}), editor=editor, checks=checks)
    run.release("t1")  # That vouches for what the command did, but not for the check.
    run = upslope.resume(run.id)
    last = [(t.status, t.edit.repairs, t.edit.work.findings[-1]) for t in run.journal.state.candidates]
    assert [(status, repairs, finding.verifier, finding.answer) for status, repairs, finding in last] == [
        ("failed", 0, "trajectory", "inconclusive"),
        ("failed", 0, "command", "inconclusive"),
    ]
    assert [(entry.trial, entry.cause) for entry in run.queue()] == [("t2", "inconclusive")]


def test_a_small_model_that_writes_rubbish_gets_its_brief_three_times_and_nothing_more(project):
    def respond(request):
        return (
            json.dumps({"problem": "It gives zeros.", "change": "Double them all."}) if request.schema else "Bananas."
        )

    with ScriptedServer(respond) as server:
        run = project.improve(
            models={"default": served(server, context_tokens=8192)},
            budget={"trials": 1},
            search={"hypotheses": 1, "rank": False, "analyse": False},
        )
    brief = run.journal.store.blobs.get(run.trial("t1").start.brief).decode()
    again = f"{brief}\nAn earlier attempt failed: the patch is empty: nothing in scope was changed"
    assert [request.text for request in server.requests[1:]] == [brief, again, again]
    assert (run.status, run.best.trial, run.trials[0].status) == ("finished", "seed", "failed")


@pytest.mark.parametrize(
    ("name", "mark"),
    [("anthropic:claude-sonnet-5-6", "cache_control"), ("openai:gpt-6.2-sol", "prompt_cache_breakpoint")],
)
def test_the_part_that_a_rounds_briefs_share_is_marked_for_the_vendors_cache(project, monkeypatch, name, mark):
    with ScriptedServer(Team([])) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        project.improve(**proposing({"quarters 0": PLAIN, "quarters 1": PLAIN}), models={"editor": name})
    turns = [request.body.get("messages") or request.body["input"] for request in server.requests]
    (shared, own), (also_shared, other) = (each[-1]["content"] for each in turns)
    assert shared == also_shared and mark in shared and "# Code" in shared["text"] and own != other


def test_an_agent_applies_what_fits_of_a_trial_that_its_hypothesis_cites(project):
    extra = ("write", {"path": "app/extra.py", "content": "KEPT = 1\n"})
    tools = [
        ("write", {"path": MAIN, "content": solver(2)}),
        ("apply_trial", {"trial": "t1"}),
        ("try_items", {"ids": []}),
    ]
    script = Script({"first": [writes(solver(0), extra)], "second": [Reply(tool_calls=tools), "Done."]})
    overlay = proposing({"first": PLAIN, "second": PLAIN | {"design": "Take the helper from t1."}})
    overlay["search"] |= {"dispatch": 2, "overlap": True}
    overlay["budget"]["concurrency"] = 1
    with ScriptedServer(script) as server:
        run = project.improve(**overlay, models={"editor": served(server)})
    _, applied, tried = script.asked["second"][1].tool_results
    assert applied == f"app/extra.py: applied\n{MAIN}: does not fit, and is as it was" and b"+KEPT = 1" in run.diff(
        "t2"
    )
    assert "3 got better and 0 worse" in tried and "the mean went from 0.25 to 0.5." in tried
    assert sorted(re.findall(r"Item (\w+)", tried)[:3]) == ["train101", "train105", "train109"]
    assert "apply_trial" not in script.asked["first"][0].tools
