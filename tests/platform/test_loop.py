"""The whole loop, against a scripted model server."""

import json
import shutil
from collections import Counter

import pytest

import upslope
from support.project import MAIN, solver
from support.scripted import Reply, ScriptedServer
from support.team import Team, asker, role_of, served, structured
from upslope_evidence import events as ev
from upslope_evidence.store import link
from upslope_evidence.tables import events

EIGHT = [f"quarters {quarters} {letter}" for quarters, letter in zip((4, 4, 4, 4, 0, 1, 2, 3), "abcdefgh", strict=True)]
QUICK = {"analyse": False, "rank": False}


@pytest.mark.parametrize(
    ("name", "route"),
    [("openai:gpt-6.2-sol", "responses"), ("anthropic:claude-sonnet-5-6", "messages"), ("vllm:qwen", "chat")],
)
def test_two_rounds_reach_a_verdict_in_each_wire_format(project, monkeypatch, name, route):
    with ScriptedServer(Team(EIGHT, ["quarters 4", "quarters 2 again"])) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        model = served(server) if route == "chat" else name
        summary = project.improve(models={"default": model}, budget={"trials": 6}).summary()

    assert [(t.title, t.parent, t.status, t.scores.get("train")) for t in summary.trials] == [
        ("quarters 3 h", "seed", "promoted", 0.75),  # The ranker reverses the proposer's order.
        ("quarters 2 g", "seed", "scored", 0.5),
        ("quarters 1 f", "seed", "scored", 0.25),
        ("quarters 0 e", "seed", "scored", 0),
        ("quarters 4", "t1", "promoted", 1),
        ("quarters 2 again", "t1", "scored", 0.5),
    ]
    assert (summary.status, summary.verdict, summary.best.trial) == ("finished", "improved", "t5")
    assert summary.best.scores == {"train": 1, "dev": 1, "test": 1}
    assert summary.seed.scores == {"train": 0.25, "dev": 0.25, "test": 0.25}
    assert 0 < summary.gain.low < summary.gain.mean == 0.75 < summary.gain.high
    assert {request.route for request in server.requests} == {route}
    assert Counter(map(role_of, server.requests)) == {"proposer": 2, "ranker": 1, "editor": 6, "analyst": 6}
    assert (summary.spend.tokens, summary.spend.usd > 0) == (server.tokens, True)
    first, second = (request.text for request in server.requests if role_of(request) == "proposer")
    assert "Explore:" in first and "Refine:" in second and '"quarters 2 g": scored: train 0.5, dev 0.5' in second


def test_the_proposer_searches_raw_traces_and_an_agent_uses_its_tools(project):
    team = Team(["quarters 4"])

    def proposer(request):
        if not request.tool_results:
            calls = [("search_traces", {"trial": "seed", "text": "WANTED 202"}), ("read_diff", {"trial": "t9"})]
            return Reply(tool_calls=[*calls, ("read_trace", {"trial": "seed", "item": "dev201"})])
        found, unknown, held_out = request.tool_results
        assert found.startswith("1 of 12 traces match.\n\nItem train101: score 0") and "output: 0" in found
        assert "no finished trial 't9'" in unknown and held_out == "seed has no trace of a train item 'dev201'."
        return Team.proposer(team, request)

    def editor(request):
        if not request.tool_results:
            return Reply(
                tool_calls=[
                    ("search", {"pattern": "% [0-9]"}),
                    ("edit_file", {"path": MAIN, "old": '    return 2 * item["n"] if nonsense', "new": "x"}),
                    ("edit_file", {"path": MAIN, "old": "< 1", "new": "< 4"}),
                    ("write", {"path": "notes.txt", "content": "Mine."}),
                    ("run", {"command": "ls . data; exit 3"}),
                    ("read", {"path": "../../../etc/passwd"}),
                    ("try_items", {"ids": ["train101"]}),
                ]
            )
        found, missed, edited, refused, ran, escaped, tried = request.tool_results
        assert found.startswith("./app/main.py:2:") and '2\t    return 2 * item["n"] if item["n"] % 4 < 1' in missed
        assert "% 4 < 4" in edited and "outside the scope" in refused and "outside the repository" in escaped
        assert "app" in ran.split() and "grader.py" not in ran and "train.jsonl" not in ran and "status 3" in ran
        assert "Item train101: score 1" in tried and "before your change: 0" in tried
        return Reply(tool_calls=[("finish", {"summary": "Done."})])

    team.proposer, team.editor = proposer, editor
    with ScriptedServer(team) as server:
        run = project.improve(models={"default": served(server)}, budget={"trials": 1}, search=QUICK)
    assert [(trial.status, trial.flags) for trial in run.trials] == [("promoted", ["out_of_scope"])]


@pytest.mark.parametrize("editor", ["agent", "rewrite"])
def test_a_crash_gets_a_bounded_number_of_repairs(project, editor):
    team, turns = Team(["mends", "never mends"]), Counter()

    def respond(request):
        title = "never mends" if "implement: never" in request.text else "mends"
        turns[title] += 1
        mended = title == "mends" and "ZeroDivisionError" in request.text
        team.code[title] = solver(4) if mended else f"def answer(item):\n    return {turns[title]} / 0  # {title}\n"
        return Team.editor(team, request)

    team.editor, editor = respond, {"kind": editor, "shape": "loop"}
    with ScriptedServer(team) as server:
        run = project.improve(models={"default": served(server)}, budget={"trials": 2}, search=QUICK, editor=editor)
    assert [(trial.status, trial.scores.get("train")) for trial in run.trials] == [("promoted", 1), ("failed", None)]
    assert "ZeroDivisionError" in run.trials[1].reason
    assert turns == {"mends": 2, "never mends": 3}


def test_a_model_without_tools_gets_a_sample_and_rewrites_in_one_reply(project):
    with ScriptedServer(Team(["quarters 4"])) as server:
        run = project.improve(models={"default": served(server, tools=False)}, budget={"trials": 1})
    assert run.verdict == "improved"
    assert not any(request.tools for request in server.requests)
    assert "feedback: wanted" in server.requests[0].text and server.requests[0].schema


def test_any_program_can_be_the_editor(project, tmp_path):
    script = tmp_path / "editor.sh"
    script.write_text('grep -q "implement: quarters 4" "$1" && grep -q wanted "$UPSLOPE_TRACES" || exit 7\n')
    script.write_text(script.read_text() + "sed -i 's/< 1/< 4/' app/main.py; echo Mine >> notes.txt; echo Edited.\n")
    with ScriptedServer(Team(["quarters 4", "something else"])) as server:
        editor = {"command": f"sh {script} $UPSLOPE_BRIEF"}
        run = project.improve(models={"proposer": served(server)}, budget={"trials": 2}, editor=editor)
    assert [(trial.status, trial.flags) for trial in run.trials] == [("promoted", ["out_of_scope"]), ("failed", [])]
    assert "status 7" in run.trials[1].reason
    assert b"notes.txt" not in run.diff()


@pytest.mark.parametrize("reply", ["Rubbish.", {"order": ["h9", "h1"]}, {"order": ["h3", "h3"]}])
def test_a_bad_ranking_falls_back_on_the_record(project, reply):
    def ranker(request):
        return reply if isinstance(reply, str) else structured(request, reply)

    with ScriptedServer(Team(["quarters 2", "quarters 0", "quarters 3"], ranker=ranker)) as server:
        run = project.improve(models={"default": served(server)}, budget={"trials": 2}, search={"analyse": False})
    [ranking] = run.journal.store.find(ev.HypothesesRanked, run.id)
    assert ranking.fallback
    assert ranking.order == ((2, 0, 1) if reply == {"order": ["h3", "h3"]} else (0, 1, 2))
    assert '"enum": ["h1", "h2", "h3"]' in json.dumps(server.requests[1].body)


def test_a_model_that_returns_rubbish_ends_the_run_and_another_can_take_over(project):
    with ScriptedServer(lambda _: "Bananas.") as server, pytest.raises(upslope.InputError, match="No hypotheses came"):
        project.improve(models={"default": served(server)}, budget={"trials": 1})
    assert len(server.requests) <= 6
    with ScriptedServer(Team(["quarters 4"])) as server:
        assert upslope.resume("last", settings=[f"models.default={json.dumps(served(server))}"]).verdict == "improved"


def test_the_prompt_stays_bounded_however_long_the_run(project):
    rounds = [[f"idea {round_:02} {n}" for n in range(8)] for round_ in range(8)]
    with ScriptedServer(Team(*rounds)) as server:
        search = {"dispatch": 8, "rank": False}
        project.improve(
            models={"proposer": served(server)}, budget={"trials": 64}, search=search, editor={"command": "true"}
        )
    sizes = [len(request.text) for request in server.requests]
    assert len(sizes) == 8 and sizes[3] > 1.3 * sizes[0] and max(sizes[3:]) < 1.1 * sizes[3]


def test_the_workflow_calls_models_through_the_official_sdks_and_each_call_lands_in_its_trace(project, monkeypatch):
    project.write(
        {
            MAIN: """
            import anthropic, asyncio, openai

            gpt, claude = openai.AsyncOpenAI(), anthropic.Anthropic()

            async def answer(item):
                asked = [{"role": "user", "content": f"WORKFLOW {item['n']}"}]
                await asyncio.to_thread(claude.messages.create, model="claude-haiku-5-5", max_tokens=9, messages=asked)
                return int((await gpt.responses.create(model="gpt-6-luna", input=asked)).output_text)
            """
        }
    )
    with ScriptedServer(Team([])) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        models = {"workflow": ["openai:gpt-6-luna", "anthropic:claude-haiku-5-5"]}
        run = project.attempt(solver(2), models=models, data={"test": None})
    assert run.seed.scores == {"train": 1, "dev": 1}
    assert run.spend.tokens == server.tokens
    for trace in run.journal.traces("seed", "train"):
        assert [call["route"] for call in trace.calls] == ["messages", "responses"]
        asked = run.journal.store.blobs.get(trace.calls[1]["request"]).decode()
        assert f"WORKFLOW {run.journal.items('train')[trace.item].fields['n']}" in asked
        assert trace.metrics["tokens"] == sum(call["input_tokens"] + call["output_tokens"] for call in trace.calls)


def test_views_follow_each_trial_and_come_back_the_same_after_deletion(project):
    seen = []

    def watch(record):
        if isinstance(record.event, ev.TrialsJudged):
            [folder] = (upslope.open_run("last").settings.home / "runs").iterdir()
            seen.append([row["id"] for row in json.loads((folder / "leaderboard.json").read_text())])

    with ScriptedServer(Team(["quarters 4", "crash"], code={"crash": "import nothing_here\n"})) as server:
        run = project.improve(watch, models={"default": served(server)}, budget={"trials": 2})
    folder = run.folder()
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert sorted(seen[0]) == ["seed", "t1"]
    assert [row["id"] for row in json.loads(files[folder / "failures.json"])] == ["t2"]
    assert [row["id"] for row in json.loads(files[folder / "frontier.json"])] == ["seed", "t1"]
    assert set(json.loads(files[folder / "trials/t1/trial.json"])["analysis"]) == {
        "trace",
        "errors",
        "cost",
        "reflection",
    }
    shutil.rmtree(folder)
    assert {path: path.read_bytes() for path in run.folder().rglob("*") if path.is_file()} == files


def test_an_outage_is_not_held_against_a_trial(project):
    team, refusals = Team(["asks"], code={"asks": asker()}), Counter()

    def respond(request):
        refusals[role_of(request)] += 1
        status = {1: 500, 2: 429}.get(refusals[role_of(request)])
        return Reply("Later.", status=status, headers={"retry-after": "0"}) if status else team(request)

    with ScriptedServer(respond) as server:
        models = {"default": served(server), "workflow": [served(server, "worker")]}
        run = project.improve(models=models, budget={"trials": 1}, search=QUICK)
    assert run.best.scores == {"train": 1, "dev": 1, "test": 1}


def test_a_run_that_was_stored_with_closed_rounds_opens_whole(project):
    run = project.attempt(solver(2), solver(4))
    store, previous = run.journal.store, ""
    for row in [dict(each) | {"run": "old"} for each in store.rows(run.id)]:
        if row["type"] == "TrialsJudged":
            row |= {"type": "RoundClosed", "body": '{"promoted":"t2"}'}
        row["body"] = row["body"].replace('"race":true', '"race":null')
        with store.database.write("old") as connection:
            connection.execute(events.insert(), row | {"hash": (previous := link(previous, row))})
    old = upslope.open_run("old")
    assert (old.trials, old.best, old.gain, old.verify().fault) == (run.trials, run.best, run.gain, None)
