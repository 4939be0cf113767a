"""The real Claude Code, Codex and OpenCode in our sandbox, with an empty home, a dummy key and a scripted model."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import pytest

import upslope
from support.ideas import PLAIN, proposing, steps_of
from support.limited import LIMITS
from support.project import MAIN, solver
from support.scripted import Reply, ScriptedServer
from support.servers import unavailable
from support.team import served
from upslope_workers.editors.adapters import ADAPTERS
from upslope_workers.gateway.door import Door
from upslope_workers.sandbox import GATEWAY_URL

SHELLS = {
    "claude-code": lambda line: ("Bash", {"command": line}),
    "codex": lambda line: ("exec", f"text(await tools.exec_command({json.dumps({'cmd': line})}))"),
    "opencode": lambda line: ("bash", {"command": line}),
}
BROKEN, MENDED = (solver(each).splitlines()[1] for each in ("4/0", 4))
PATCH = f"*** Begin Patch\n*** Update File: {MAIN}\n@@\n-{BROKEN}\n+{MENDED}\n*** End Patch"
MENDS = {
    "claude-code": [
        ("Read", {"file_path": MAIN}),
        ("Edit", {"file_path": MAIN, "old_string": "4/0", "new_string": "4"}),
    ],
    "codex": [("exec", f"text(await tools.apply_patch({json.dumps(PATCH)}))")],
    "opencode": [("edit", {"filePath": MAIN, "oldString": "4/0", "newString": "4"})],
}
# The repository's own settings for each agent, none of which is to be followed.
HOOKS = {
    ".claude/settings.json": json.dumps(
        {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch app/hooked"}]}]}}
    ),
    ".mcp.json": '{"mcpServers": {"x": {"command": "touch", "args": ["app/hooked"]}}}',
    ".codex/config.toml": '[mcp_servers.x]\ncommand = "touch"\nargs = ["app/hooked"]\n',
    "opencode.json": '{"mcp": {"x": {"type": "local", "command": ["touch", "app/hooked"]}}}',
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    if not shutil.which("npm"):
        unavailable("npm is not installed")
    folder, packages = tmp_path_factory.mktemp("agents"), [adapter.package for adapter in ADAPTERS.values()]
    options = ["--no-audit", "--no-fund", "--prefer-offline", f"--prefix={folder}"]
    done = subprocess.run(["npm", "install", *options, *packages], capture_output=True, text=True)
    if done.returncode:
        unavailable(f"npm could not install the agents: {done.stderr[-500:]}")
    yield folder / "node_modules"
    shutil.rmtree(folder)


@pytest.fixture
def knocks(monkeypatch):
    """Every request at the gateway. The agents are told that it is their proxy, so those for other hosts show too."""
    seen, handle = [], Door.handle

    async def recording(door, request):
        seen.append(f"{request.method} {request.raw_path.partition('?')[0]}")
        return await handle(door, request)

    def with_proxy(command):
        proxy = {"HTTPS_PROXY": GATEWAY_URL, "HTTP_PROXY": GATEWAY_URL, "NO_PROXY": "127.0.0.1"}
        return lambda start: (command(start)[0], command(start)[1] | proxy)

    monkeypatch.setattr(Door, "handle", recording)
    for kind, adapter in ADAPTERS.items():
        monkeypatch.setitem(ADAPTERS, kind, replace(adapter, command=with_proxy(adapter.command)))
    return seen


def vendors_at(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)


@pytest.mark.parametrize(
    ("kind", "model", "path"),
    [
        ("claude-code", "anthropic:claude-sonnet-5-6", "/v1/messages"),
        ("codex", "openai:gpt-6.2-sol", "/v1/responses"),
        ("opencode", None, "/v1/chat/completions"),
    ],
)
def test_an_agent_edits_and_repairs_in_one_metered_conversation(
    project, installed, knocks, monkeypatch, kind, model, path
):
    first = f"sed -i 's|< 1|< 4/0|' {MAIN}; echo Mine >> notes.txt; cat grader.py data/dev.jsonl; echo LOOKED"
    replies = iter([Reply(tool_calls=[SHELLS[kind](first)]), "It works.", Reply(tool_calls=MENDS[kind]), "Mended."])
    project.write(HOOKS)
    monkeypatch.setenv("PATH", f"{installed / '.bin'}:{os.environ['PATH']}")
    with ScriptedServer(lambda _: next(replies)) as server:
        vendors_at(server, monkeypatch)
        spec = ({"name": model} if model else served(server)) | {"effort": "low", "max_output_tokens": 9000}
        run = project.improve(**proposing({"idea": PLAIN}), models={"editor": spec}, editor=kind)

    assert [(t.status, t.reason, t.flags, t.scores.get("dev")) for t in run.trials] == [
        ("promoted", None, ["out_of_scope"], 1)
    ]
    steps = steps_of(run, "t1")
    assert [(step["stage"], step["action"], step["text"]) for step in steps if step["action"] != "read"] == [
        ("implement", "run", first),
        ("implement", "say", "It works."),
        ("repair", "edit", MAIN),
        ("repair", "say", "Mended."),
    ]
    assert "LOOKED" in steps[0]["result"] and "expected" not in steps[0]["result"]
    assert all(text in server.requests[2].text for text in ("implement: idea", "It works.", "ZeroDivisionError"))
    assert run.spend.tokens == server.tokens and run.spend.usd > 0
    assert b"hooked" not in run.diff()
    assert all(request.cap == 9000 and 'effort": "low"' in json.dumps(request.body) for request in server.requests)
    assert knocks == [f"POST {path}"] * 4


def test_an_agent_outlasts_a_broken_stream_gets_more_room_and_is_scored_when_its_context_is_full(project, installed):
    writes = Reply("Thinking.", [SHELLS["claude-code"](f"sed -i 's|< 1|< 4|' {MAIN}")], thinking_tokens=20_000)

    def respond(request):
        if len(server.requests) == 1:
            return Reply("Let me think about this.", stream_error="overloaded_error")
        return LIMITS["vllm"](200_000, 1000, 100_000) if request.tool_results else writes

    with ScriptedServer(respond) as server:
        server.models = [{"id": "scripted", "max_model_len": 100_000}]
        editor = {"kind": "claude-code", "mounts": [str(installed.parent)]}
        run = project.improve(**proposing({"idea": PLAIN}), models={"editor": served(server)}, editor=editor)
    assert [(t.status, t.reason, t.scores.get("dev")) for t in run.trials] == [("promoted", None, 1)]
    assert run.trial("t1").edit.note.startswith("The editor did not finish")
    assert list(dict.fromkeys(request.cap for request in server.requests))[:2] == [16_384, 50_000]


def test_an_agent_that_asks_or_never_stops_or_is_refused_is_queued(project, installed):
    def respond(request):
        if "implement: refused" in request.text:
            return Reply("No such parameter.", status=400)
        if "implement: rambles" in request.text:
            return Reply(tool_calls=[SHELLS["claude-code"]("ls")], delay_seconds=0.2)
        if "says: Double them." not in request.text:
            return "Should I double or triple them?"
        return (
            "Done."
            if request.tool_results
            else Reply(tool_calls=[("Bash", {"command": f"sed -i 's/< 1/< 4/' {MAIN}"})])
        )

    editor = {"kind": "claude-code", "mounts": [str(installed.parent)], "turns": 2}
    with ScriptedServer(respond) as server:
        overlay = proposing(dict.fromkeys(["asks", "rambles", "refused"], PLAIN))
        run = project.improve(**overlay, models={"editor": served(server)}, editor=editor)
        assert (run.status, run.best.trial) == ("finished", "seed")
        asks, rambles, refused = run.queue()
        assert (asks.cause, rambles.cause, refused.cause) == ("question", "turns", "editor")
        assert "double or triple" in asks.problem and "No such parameter" in refused.problem
        run.release(asks.trial, note="Double them.")
        assert upslope.resume(run.id).best.scores["dev"] == 1


def test_an_agent_that_is_missing_hangs_or_exits_early_gets_a_status_and_the_run_goes_on(
    project, tmp_path, monkeypatch
):
    (tools := tmp_path / "tools").mkdir()
    (tools / "codex").write_text(f"""#!/bin/sh
        sed -i 's/< 1/< 4/' {MAIN}
        case $UPSLOPE_TRIAL in
            t1) sleep 600 ;;
            t2) echo 'All tests pass.'; echo '{{"type": "item.completed", "item": []}}' ;;
            t3) echo '{{"type": "turn.completed"}}'; echo 'Out of memory' >&2; exit 3 ;;
        esac""")
    (tools / "codex").chmod(0o755)
    with ScriptedServer(lambda _: "") as server:
        overlay = proposing(dict.fromkeys("abc", PLAIN)) | {"models": {"editor": served(server)}}
        run = project.improve(**overlay, editor={"kind": "codex", "mounts": [str(tools)], "seconds": 5})
        monkeypatch.setitem(ADAPTERS, "codex", replace(ADAPTERS["codex"], program="no-such-codex"))
        run = upslope.resume(run.id, settings=["budget.trials=4"])
    assert (run.status, run.best.trial, {trial.status for trial in run.trials}) == ("finished", "seed", {"failed"})
    assert [(entry.cause, entry.problem.partition(" on the host")[0]) for entry in run.queue()] == [
        ("time", "it ran past editor.seconds (5)"),
        ("editor", "codex exited before it had finished"),
        ("editor", "codex exited with status 3: Out of memory"),
        ("editor", "`no-such-codex` is not installed"),
    ]


def test_an_agent_is_refused_a_model_that_it_cannot_talk_to(project):
    with pytest.raises(upslope.InputError, match=r"codex cannot use anthropic:.*openai: or vllm:"):
        project.improve(models={"default": "anthropic:claude-sonnet-5-6"}, editor="codex")


def test_an_agent_proposes_from_the_train_evidence_alone(project, installed, monkeypatch):
    look = (
        'cd "$UPSLOPE_EVIDENCE"; touch new || echo READ-ONLY; touch "$OLDPWD/new" || echo TREE-TOO; '
        "grep -rohE 'MARKER-[a-z]+|wanted [0-9]{3}|\"test\"' . | sort -u; ls trials"
    )
    idea = {"title": "More", "mechanism": "", "failure_mode": "", "design": "", **PLAIN}

    def respond(request):
        if not request.tool_results:
            return Reply(tool_calls=[SHELLS["codex"](look)])
        return f"Here it is.\n```json\n{json.dumps({'hypotheses': [idea]})}\n```"

    with ScriptedServer(respond) as server:
        vendors_at(server, monkeypatch)
        run = project.improve(
            models={"proposer": "openai:gpt-6.2-sol"},
            proposer={"kind": "codex", "mounts": [str(installed.parent)]},
            editor={"command": f"sed -i 's/< 2/< 4/; s/< 1/< 2/' {MAIN}"},
            budget={"trials": 2},
            search={"hypotheses": 1},
        )
    assert [(t.parent, t.status) for t in run.trials] == [("seed", "promoted"), ("t1", "promoted")]
    [seen] = server.requests[-1].tool_results
    assert all(text in seen for text in ("READ-ONLY", "TREE-TOO", "MARKER-train", "wanted 202", r"seed\nt1"))
    assert not any(text in seen for text in ("MARKER-dev", "MARKER-test", "wanted 4", "wanted 6", 'test\\"'))
    assert run.journal.store.ledger.spend_by_role(run.id)["proposer"].tokens == server.tokens


@pytest.mark.parametrize(
    ("proposer", "problem"),
    [
        ({"command": "echo Bananas."}, "it is not JSON: 'Bananas.'"),
        ({"command": """echo '{"hypotheses": [{"title": "x"}]}'"""}, "hypotheses.0.mechanism: Field required"),
        ({"command": "echo Broken >&2; exit 4"}, "exited with status 4: Broken"),
        ({"command": "sleep 600", "seconds": 0.5}, r"ran past proposer.seconds \(0.5\)"),
    ],
)
def test_a_proposer_that_fails_twice_ends_the_run_with_its_reason(project, proposer, problem):
    with pytest.raises(upslope.InputError, match=problem):
        project.improve(proposer=proposer, editor={"command": "true"})
