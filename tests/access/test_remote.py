"""A team at work through the server, with no database of their own."""

import json
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import upslope
from support import team
from support.project import MAIN, solver
from support.scripted import ScriptedServer
from support.servers import eventually
from upslope.intake.freeze import freeze
from upslope.intake.loading import load, read_layers
from upslope.remote.client import Client
from upslope_evidence import events as ev
from upslope_evidence.errors import InputError, StoreError
from upslope_evidence.journal import Journal
from upslope_evidence.records import Cost
from upslope_evidence.settings import Settings


def test_submit_follow_review_and_approve_in_ones_own_clone(start_server, project, command, tmp_path, monkeypatch):
    server = start_server(driving=True, self_approval=False)
    project.write({"corpus/a/b.txt": "mounted", "requirements.txt": "# None.\n", ".env": "top_k=90"})
    (project.root / "app/alias.py").symlink_to("main.py")
    project.commit()
    overlay = project.overlay(
        data={"mounts": {"corpus": "project/corpus"}}, environment={"requirements": "project/requirements.txt"}
    )
    code = solver(4) + "import os\nassert open(os.environ['UPSLOPE_MOUNT_CORPUS'] + '/a/b.txt').read() == 'mounted'\n"
    code += "assert os.environ['top_k'] == '90'\n"
    server.act_as("rae")
    run = json.loads(command("submit", project.file, overlay, "--patch", project.patch(code), "--json"))["run"]

    server.act_as("vic")
    followed = command("follow", "last")
    assert "Seed: train 0.25" in followed and "t1 scored: train 1" in followed and "Improved" in followed
    theirs = upslope.Run(Journal(server.store, run), server.settings)
    assert json.loads(command("runs", "--json")) == [theirs.summary().model_dump(mode="json")]
    assert f"Page: {server.url}/runs/{run}" in command("show", run) and "+import os" in command("show", run, "t1")
    assert command("diff", run).encode() == theirs.diff()
    assert upslope.open_run(run).dossier().model_dump() == theirs.dossier().model_dump()

    assert command("report", run, "--held-out", "-o", "-") == theirs.report("html", held_out=True)
    for words in (["verify", run], ["workers"], ["token", "list"], ["rebase", run]):
        with pytest.raises(InputError, match=r"the database itself|started elsewhere"):
            command(*words)

    # The server has made the same commits and splits as a run on this machine would, and kept none of its paths.
    start, layers = theirs.journal.state.start, read_layers([project.file, overlay], [])
    local = freeze(load(layers), layers.files, [], server.store.blobs, server.settings)
    assert (start.seed, start.grader, start.splits, start.mounts) == (
        local.seed,
        local.grader,
        local.splits,
        local.mounts,
    )
    assert start.owner == "rae" and str(project.root) not in start.model_dump_json()

    subprocess.run(["git", "clone", "--quiet", project.root, clone := tmp_path / "clone"], check=True)
    monkeypatch.chdir(clone)
    for who, message in (("vic", "engineer role"), ("eve", "reviewer role"), ("rae", "had a hand")):
        server.act_as(who)
        with pytest.raises(InputError, match=message):
            command("approve", run)
    assert not (clone / ".git/refs/heads/upslope").exists()
    assert upslope.open_run(run).reject(comment="Mine, and too bold.", reviewer="someone else").reviewer == "rae"
    server.act_as("rob")
    command("approve", run, "-m", "Good.")
    assert subprocess.check_output(["git", "show", f"upslope/{run}-t1:{MAIN}"], text=True) == code
    assert "upslope/" not in project.git("branch")
    reviews = server.store.find(ev.Reviewed, run)
    assert [(r.reviewer, r.decision, r.result) for r in reviews] == [
        ("rae", "rejected", None),
        ("rob", "approved", f"upslope/{run}-t1"),
    ]

    def append(event):
        body = {"type": type(event).__name__, "body": event.model_dump_json()}
        return server.call("rob", "POST", f"/api/store/runs/{run}/rows", json=body)

    assert "not the one that you reviewed" in append(reviews[1].model_copy(update={"commit": "0" * 40})).text
    assert append(ev.RunEnded(status="failed", reason="")).status_code == 422
    assert not list(Path(os.environ["UPSLOPE_HOME"]).rglob("*.db"))


def test_steer_stop_resume_and_fork(start_server, project, command):
    asked, may_answer = threading.Event(), threading.Event()
    script = team.Team(["quarters 2"], ["quarters 4"])

    def model(request):
        asked.set()
        assert may_answer.wait(120)
        return script(request)

    with ScriptedServer(model) as models:
        entry = team.served(models)
        server = start_server(driving=True, self_approval=False, models=[entry])
        server.act_as("eve")
        keys = {"budget": {"trials": 1}, "search": {"analyse": False, "rank": False}}
        with pytest.raises(InputError, match=r"does not allow this sandbox\.kind"):
            upslope.submit(project.file, keys, settings=["sandbox.kind=none"])
        named = {"name": entry["name"], "base_url": entry["base_url"]}
        run = upslope.submit(project.file, keys, {"models": {"default": named}})
        assert asked.wait(120)

        server.act_as("ed")
        for words in (["stop", run.id], ["note", run.id, "Mine."], ["resume", run.id]):
            with pytest.raises(InputError, match="is eve's"):
                command(*words)
        server.act_as("rob")
        command("note", run.id, "Double more.")
        server.act_as("eve")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: eventually(lambda: server.store.find(ev.StopRequested)) and may_answer.set())
            run.stop()
        assert run.status == "stopped"
        for words in (["resume", run.id], ["fork", run.id, "--at", "seed"]):
            with pytest.raises(InputError, match=r"models\.default\.base_url"):
                command(*words, "--set", "models.default.base_url=http://127.0.0.1:1/v1")
        summary = json.loads(command("resume", run.id, "--set", "budget.usd=2", "--json"))
        assert summary["status"] == "finished" and summary["spend"]["usd"] > 0  # At the operator's price.

        server.act_as("rae")
        assert json.loads(command("curve", run.id, "--json"))[0]["test"] == 0.25
        fork = json.loads(command("fork", run.id, "--at", "seed", "--note", "Again.", "--json"))
        assert fork["verdict"] == "improved" and fork["fork"]["parent"] == run.id

    server.secrets |= {name: server.tokens.create(name, "reviewer") for name in ("eve", "ed")}
    for who in ("rae", "eve", "rob"):  # Who forked it, its parent's owner, and the author of its parent's note.
        server.act_as(who)
        with pytest.raises(InputError, match="had a hand"):
            command("approve", fork["run"], "--patch", project.root / "fork.patch")
    server.act_as("ed")
    command("approve", fork["run"], "--patch", project.root / "fork.patch")
    assert (project.root / "fork.patch").read_text().startswith("diff --git")


def test_a_reviewer_answers_the_queue(start_server, project, command):
    with ScriptedServer(team.Team(["quarters 4"])) as models:
        server = start_server(driving=True, models=[team.served(models)])
        server.act_as("eve")
        keys = {"budget": {"trials": 1}, "search": {"analyse": False, "rank": False}, "editor": {"approve": "outcome"}}
        run = upslope.improve(project.file, keys, {"models": {"default": team.served(models)}})
    with pytest.raises(InputError, match="reviewer role"):
        run.release("t1")
    server.act_as("rob")
    assert "Shape: graph" in command("show", run.id, "t1")
    assert upslope.open_run(run.id).release("t1", note="Go on.").reviewer == "rob" and not run.queue()


def test_a_run_and_its_follower_outlast_a_restart_of_the_server(start_server, project):
    server = start_server(driving=True)
    server.act_as("eve")
    run = upslope.submit(project.file, patches=[project.patch(solver(4))])
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.wait)
        eventually(lambda: server.store.find(ev.ControllerReady))
        server.restart()
        waiting.result()
    assert run.verdict == "improved" and [end.status for end in server.store.find(ev.RunEnded)] == ["finished"]


def test_the_test_split_stays_on_the_server_until_the_verdict(start_server, project):
    server = start_server()
    server.act_as("eve")
    other = server.store.blobs.put(b"of another run")
    run = upslope.submit(
        project.file, {"goal": other, "editor": {"command": "sh edit.sh"}}, patches=[project.patch(solver(4))]
    )
    splits, traces = run.journal.state.start.splits, server.store.blobs.put_json([{"item": 0}])

    def visible():
        path = f"/api/store/runs/{run.id}"
        blobs = {"train": splits["train"].items, "test": splits["test"].items, "traces": traces, "other": other}
        shown = {
            name for name, digest in blobs.items() if server.call("rob", "GET", f"{path}/blobs/{digest}").is_success
        }
        return shown, [row["type"] for row in server.call("rob", "GET", f"{path}/rows?after=2").json()["rows"]]

    assert visible() == ({"train"}, [])
    run.stop()
    assert visible() == ({"train"}, ["StopRequested", "RunEnded"])
    results = {"repeat": 0, "items": (0,), "metrics": {}, "failed": (), "paid": Cost(), "headroom": Cost()}
    server.store.append(
        run.id,
        ev.FinalistsChosen(trials=(), commits=(), test=splits["test"], ending="finished", reason=""),
        ev.ItemsScored(trial="seed", split="test", traces=traces, **results),
        ev.Waiting(reason=None),
    )
    assert visible() == ({"train"}, ["StopRequested", "RunEnded", "FinalistsChosen"])
    server.store.append(run.id, ev.VerdictReached(verdict="no_gain_shown", gains={}, candidates=1, opened_before=0))
    shown, rows = visible()
    assert (shown, rows[3:]) == ({"train", "test", "traces"}, ["ItemsScored", "Waiting", "VerdictReached"])


@pytest.mark.parametrize(
    ("url", "token", "message"),
    [
        ("upslope.example:8765", "t", "not a server's address"),
        ("https://upslope.example/runs/x", "t", "not a server's address"),
        ("http://upslope.example", "t", "unencrypted"),
        ("https://upslope.example", None, "UPSLOPE_TOKEN is missing"),
        ("https://upslope.example", "a\nb", "not a token"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_sent(url, token, message):
    with pytest.raises(InputError, match=message):
        Client(Settings(server_url=url, token=token))


def test_a_wrong_token_and_a_stopped_server_are_explained(start_server, monkeypatch):
    server = start_server()
    server.act_as("vic")
    with pytest.raises(InputError, match="There is no run 'x' in http://127"):
        upslope.open_run("x")
    server.tokens.revoke("vic")
    with pytest.raises(InputError, match="revoked"):
        upslope.runs()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("UPSLOPE_SERVER_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(StoreError, match="that the server is running"):
            upslope.runs()
