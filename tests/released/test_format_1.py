"""Runs that commit c58eaef stored can still be listed, shown, verified, approved and resumed.

format_1/README.md describes them. When a test here fails, change the code and leave the stored runs as they are.
"""

import csv
import io
import json
import re
import subprocess
import tarfile
from collections import Counter
from pathlib import Path

import httpx2
import psycopg
import pytest

import upslope
from support.checks import checked_items
from support.in_process import command
from support.scripted import ScriptedServer
from support.served import served
from support.team import Team, asker, role_of
from upslope.server.app import create_app
from upslope_evidence import events as ev
from upslope_evidence.settings import Settings

FOLDER = Path(__file__).parent / "format_1"
EXPECTED = {kind: json.loads((FOLDER / f"{kind}.json").read_text()) for kind in ("sqlite", "postgresql")}
EVERY_RUN = [(kind, name) for kind, expected in EXPECTED.items() for name in expected["runs"]]
in_both_stores = pytest.mark.parametrize("stored", list(EXPECTED), indirect=True)
for_every_run = pytest.mark.parametrize(("stored", "name"), EVERY_RUN, indirect=["stored"])


class Stored:
    """A copy of a user's home and repositories, and what c58eaef reported of them."""

    def __init__(self, kind, folder):
        self.folder, self.runs, self.lessons = folder, EXPECTED[kind]["runs"], EXPECTED[kind]["lessons"]
        with tarfile.open(FOLDER / f"{kind}.tar.xz") as archive:
            for entry in archive:
                (folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / entry.name).write_bytes(archive.extractfile(entry).read())

    def id(self, name):
        return self.runs[name]["summary"]["run"]

    def clone(self, name):
        """The run's repository, with the branches that it had."""
        repo = self.folder / self.runs[name]["repository"]
        git(self.folder, "clone", "--quiet", "--branch=main", f"{repo}.bundle", repo)
        git(repo, "fetch", "--quiet", "origin", "refs/heads/upslope/*:refs/heads/upslope/*")
        return repo


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    kind = getattr(request, "param", "sqlite")
    copy = Stored(kind, tmp_path)
    monkeypatch.setenv("UPSLOPE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LOGNAME", "ada")  # The runs and their lessons are hers.
    if kind == "sqlite":
        yield copy
        return
    with request.getfixturevalue("postgres").database() as url:
        with psycopg.connect(url) as connection:
            connection.execute((tmp_path / "dump.sql").read_bytes())
        monkeypatch.setenv("UPSLOPE_DATABASE_URL", url)
        yield copy


@pytest.fixture
def models(monkeypatch):
    """Most of the stored experiments name a vendor's model and no address, so the environment gives one."""
    with ScriptedServer(Team(["asks 4"], code={f"asks {n}": asker(n) for n in (3, 4)})) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        yield server


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def said(*arguments):
    done = command(*arguments)
    assert done.status == 0, done.stdout + done.stderr
    return done.stdout


def answer(*arguments):
    return json.loads(said(*arguments, "--json"))


def assert_holds(found, expected, at="it"):
    """A later release may add keys at any depth, but may not drop or change one."""
    if isinstance(expected, dict):
        assert isinstance(found, dict) and found.keys() >= expected.keys(), at
        for key, value in expected.items():
            assert_holds(found[key], value, f"{at}.{key}")
    elif isinstance(expected, list):
        assert isinstance(found, list) and len(found) == len(expected), at
        for place, value in enumerate(expected):
            assert_holds(found[place], value, f"{at}[{place}]")
    else:
        assert found == (pytest.approx(expected) if isinstance(expected, float) else expected), at


def assert_grew_soundly(facts):
    """The run has new records, after those that c58eaef wrote."""
    verified = answer("verify", facts["summary"]["run"], "--head", facts["verified"]["head"])
    assert verified["sound"] and verified["records"] > facts["verified"]["records"]


def resumed(facts, *settings):
    """Resumes a stopped run to its verdict, and checks that it kept what it had and scored no item twice."""
    before = facts["summary"]
    run = upslope.resume(before["run"], settings=settings)
    after = answer("show", run.id)
    assert (before["status"], before["verdict"]) == ("stopped", None)
    assert (after["status"], after["verdict"], after["gain"]["split"]) == ("finished", "improved", "test")
    assert_holds(after["seed"], before["seed"])
    assert_holds(after["trials"][0], before["trials"][0])
    assert after["spend"]["usd"] >= before["spend"]["usd"]
    events = run.journal.store.find(ev.ItemsScored, run.id)
    scored = Counter((event.trial, event.split, event.repeat, item) for event in events for item in event.items)
    assert set(scored.values()) == {1}
    assert_grew_soundly(facts)
    return after


@in_both_stores
def test_the_runs_and_lessons_are_listed(stored):
    assert_holds(answer("runs"), [facts["summary"] for facts in stored.runs.values()])
    listing = said("runs")
    assert [name for name in stored.runs if stored.id(name) not in listing] == []
    assert stored.lessons
    assert_holds(answer("memory", "--all"), stored.lessons)


@for_every_run
def test_a_run_is_verified_shown_and_reported(stored, name):
    facts, run = stored.runs[name], stored.id(name)
    summary, best = facts["summary"], facts["summary"]["best"]["trial"]
    assert_holds(answer("verify", run), facts["verified"])  # With the run's folder as c58eaef left it.
    assert_holds(answer("show", run), summary)
    assert best in said("show", run)
    assert best in said("show", run, best)
    assert said("diff", run) == facts["diff"]
    for format in ("html", "md"):
        assert run in said("report", run, "--format", format, "-o", "-")
    table = csv.DictReader(io.StringIO(said("report", run, "--format", "csv", "-o", "-")))
    statuses = {row["trial"]: row["status"] for row in table}
    assert_holds(statuses, {trial["id"]: trial["status"] for trial in summary["trials"]})


@in_both_stores
def test_the_dashboard_opens_every_run(stored):
    app = create_app(Settings.load())
    headers = {"Authorization": f"Bearer {app.state.key}"}
    with served(app) as url, httpx2.Client(base_url=url, headers=headers, timeout=90, trust_env=False) as client:

        def get(address):
            response = client.get(f"/api/{address}")
            assert response.status_code == 200, (address, response.text)
            return response.json()

        assert [card["run"] for card in get("runs")] == [stored.id(name) for name in stored.runs]
        assert [lesson["id"] for lesson in get("lessons")] == [lesson["id"] for lesson in stored.lessons]
        for facts in stored.runs.values():
            summary = facts["summary"]
            at, best = f"runs/{summary['run']}", summary["best"]
            card = {key: summary[key] for key in ("status", "verdict", "gain", "fork", "self_reported")}
            card |= {"usd": summary["spend"]["usd"], "decision": facts["decision"]}
            snapshot = get(at)
            assert_holds(snapshot["head"], {"card": card, "best": best["trial"]})
            lines = {line["id"]: line for line in snapshot["trials"]}
            for trial in summary["trials"]:
                assert_holds(lines[trial["id"]], {key: trial[key] for key in ("status", "title", "scores")})
                assert get(f"{at}/trials/{trial['id']}")["commit"] == trial["commit"]
            assert get(f"{at}/review")["candidates"][0]["trial"] == best["trial"]
            assert get(f"{at}/trials/{best['trial']}/items/train/0")["trace"]["output"]
            is_sealed = client.get(f"/api/{at}/trials/{best['trial']}/items/test").status_code != 200
            assert is_sealed == (summary["verdict"] is None)


@for_every_run
def test_approving_makes_the_branch_that_the_release_made(stored, name):
    facts, repo = stored.runs[name], stored.clone(name)
    override = [] if facts["summary"]["verdict"] == "improved" else ["--override"]
    branch = facts["branch"]["name"]
    earlier = git(repo, "for-each-ref", f"refs/heads/{branch}")
    assert bool(earlier) == (facts["decision"] == "approved")
    said("approve", stored.id(name), "--repo", repo, *override)
    assert git(repo, "rev-parse", f"{branch}^{{tree}}") == facts["branch"]["tree"]
    assert git(repo, "merge-base", "main", branch) == git(repo, "rev-parse", "main")
    assert earlier in ("", git(repo, "for-each-ref", f"refs/heads/{branch}"))
    assert_grew_soundly(facts)


def test_a_run_is_scored_again_from_its_recorded_replies(stored):
    verified = answer("verify", stored.id("finished"), "--rescore")
    assert verified["sound"] and len(verified["rescore"]["splits"]) == 3


def test_a_solve_gives_its_artifact(stored, tmp_path):
    said("artifact", stored.id("solved"), "--out", tmp_path / "out")
    assert re.findall(r"listed (\w+)", (tmp_path / "out/output/list.txt").read_text()) == ["apple", "pear", "plum"]


def test_a_run_that_stopped_in_its_search_resumes(stored, models):
    """Its models are vLLM servers with stored addresses, which a user corrects with `--set`."""
    moved = [f"models.{model}.base_url={models.url}/v1" for model in ("default", "workflow.0")]
    after = resumed(stored.runs["stopped-in-search"], *moved)
    assert [(trial["title"], trial["scores"]["train"]) for trial in after["trials"]] == [
        ("asks 2", 0.5),
        ("asks 3", 0.75),
        ("asks 4", 1),
    ]
    assert (after["best"]["scores"]["test"], after["gain"]["mean"]) == (1, 0.75)
    [asked, *_] = [request.text for request in models.requests if role_of(request) == "proposer"]
    assert "Pass on every answer." in asked  # A note that was left while the run was stopped.


@in_both_stores
def test_a_run_that_stopped_in_its_verdict_resumes_and_pays_only_for_the_rest(stored, models):
    facts = stored.runs["stopped-in-verdict"]
    after = resumed(facts)
    assert (after["best"]["trial"], after["best"]["scores"]["test"], after["gain"]["mean"]) == ("t1", 1, 0.75)
    assert {role_of(request) for request in models.requests} == {"workflow"}
    # There are fewer calls than unscored items, because the replies that were under way at the stop were recorded.
    unscored = 2 * facts["test_items"] - sum(facts["test_items_scored"].values())
    assert len(models.requests) - len(checked_items(upslope.open_run(after["run"]))) < unscored


def test_a_script_that_stopped_in_its_verdict_resumes_and_is_approved(stored):
    name = "script-stopped-in-verdict"
    after, repo = resumed(stored.runs[name]), stored.clone(name)
    assert (after["best"]["trial"], after["gain"]["mean"]) == ("t1", pytest.approx(2, abs=0.06))
    said("approve", stored.id(name), "--repo", repo)
    branch = stored.runs[name]["branch"]
    assert git(repo, "rev-parse", f"{branch['name']}^{{tree}}") == branch["tree"]
