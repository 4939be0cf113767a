"""Makes the stored runs of format 1 with the code of commit c58eaef. README.md says how to run it."""

import getpass
import io
import itertools
import json
import lzma
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import time
import zlib
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psycopg

import upslope
from support.in_process import command
from support.project import FIRST_NUMBER, MAIN, Project, rows, solver
from support.scripted import Reply, ScriptedServer
from support.servers import Postgres, running
from support.solving import changes, edit, preferring, rulings, speaker_of
from support.team import PRICE, Team, asker, served
from upslope import memory
from upslope_evidence import events as ev

COMMIT = "c58eaef"
HERE = Path(__file__).resolve().parent
CHECKOUT = Path(upslope.__file__).resolve().parents[2]
PLACE = Path("/tmp/upslope-fixture")
USER = "ada"
# These two name no address, so they are reached through ANTHROPIC_BASE_URL and OPENAI_BASE_URL.
MODELS = {
    "default": {"name": "anthropic:scripted", "price": PRICE},
    "workflow": [{"name": "openai:worker", "price": PRICE}],
}
ONE_AT_A_TIME = {"hypotheses": 1, "dispatch": 1}
SCRIPT = 'import os\n\nprint("loss:", {} + int(os.environ["UPSLOPE_SEED"]) % 7 / 100)\n'
CODE = {f"asks {quarters}": asker(quarters) for quarters in range(5)} | {
    "raises": asker(1) + '\n\ndef answer(item):\n    raise ValueError("No answer.")\n',
    "lower loss": SCRIPT.format(1),
}
SCRIPT_EXPERIMENT = """\
goal: Lower the loss.
scope: ["app/**"]
run: {script: python app/main.py}
objective: {metric: loss, direction: minimize}
"""
AGENT = """
import json, os, pathlib, urllib.request

def answer(item):
    notes = pathlib.Path("app/notes.md").read_text()
    body = {"model": "worker", "max_tokens": 50, "messages": [{"role": "user", "content": item["ask"] + "\\n" + notes}]}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        text = json.load(reply)["choices"][0]["message"]["content"]
    pathlib.Path(item["output_dir"], "list.txt").write_text(text)
    return {"lines": text.count("\\n")}
"""
FRUIT_GRADER = """
def score(item, output):
    text = open(item["output_dir"] + "/list.txt").read()
    return sum(word in text for word in item["wanted"])
"""
FRUIT_EXPERIMENT = """\
goal: List fruit.
scope: ["app/*.md"]
data: {train: data/train.jsonl, dev: data/dev.jsonl, test: data/test.jsonl, labels: [wanted]}
run: {python: "app.main:answer", output_files: true}
grade: {python: "grader:score"}
"""


def make_projects():
    names = ("doubling", "asking", "script", "fruit")
    doubling, asking, script, fruit = projects = [Project(PLACE / name) for name in names]
    doubling.write({"experiment.yaml": re.sub(r"search:.*\n", "", doubling.file.read_text())})
    asking.write({MAIN: asker(1)})
    asking.write_split("test", rows("test", 40))
    script.write({MAIN: SCRIPT.format(3), "experiment.yaml": SCRIPT_EXPERIMENT})
    script.git("rm", "-r", "--quiet", "data", "grader.py")
    fruit.write({MAIN: AGENT, "app/notes.md": "Think of apple.\n", "grader.py": FRUIT_GRADER})
    fruit.write({"experiment.yaml": FRUIT_EXPERIMENT})
    for split in ("train", "dev", "test"):
        fruit.write_split(split, [{"id": split, "ask": f"List {split} fruit.", "wanted": ["apple", "pear", "plum"]}])
    for project in projects:
        project.commit()
    return projects


def play_solve(request):
    match speaker_of(request):
        case "proposer":
            pear, plum = ([edit("memory", "app/notes.md", f"Think of {fruit}.")] for fruit in ("pear", "plum"))
            return changes(request, pear, plum)
        case "composer":
            return rulings(request, {"g1.1": "I have listed pear", "s1.1": "I have listed plum"})
        case "judge":
            return preferring(request, lambda side: side.count("I have listed"))
    return "".join(f"I have listed {fruit}\n" for fruit in re.findall(r"Think of (\w+)", request.text))


def stop_after_test_items(count):
    scored = Counter()

    def listen(record):
        if isinstance(record.event, ev.ItemsScored) and record.event.split == "test":
            scored[record.event.trial] += len(record.event.items)
            if len(scored) == 2 and min(scored.values()) >= count:
                raise StopIteration

    return listen


def make_runs(server, doubling, asking, script, fruit, *, every_kind):
    def improve(project, name, team, trials, on_event=None, **keys):
        server.respond = team
        keys = {"models": MODELS, "search": ONE_AT_A_TIME} | keys
        return project.improve(on_event, name=name, budget={"trials": trials}, **keys)

    team = Team(["asks 2", "raises"], ["asks 4", "asks 0"], code=CODE)
    finished = improve(asking, "finished", team, 4, search={"hypotheses": 2, "dispatch": 2, "finalists": 1})
    upslope.held_out_curve(finished.id)

    test_calls = {"1": itertools.count(1), "4": itertools.count(1)}

    def stall(request):
        """The calls that are under way at the stop have their replies recorded, but their items are not scored."""
        number, quarters = re.search(r"WORKFLOW (\d+) for (\d)", request.text).groups()
        is_late = int(number) >= FIRST_NUMBER["test"] and next(test_calls[quarters]) > 27
        return Reply(str(2 * int(number)), delay_seconds=3 * is_late)

    team = Team(["asks 4"], code=CODE, workflow=stall)
    improve(asking, "stopped-in-verdict", team, 1, stop_after_test_items(27), run={"concurrency": 2})
    if not every_kind:
        return

    def stop_in_second_trial(record):
        if isinstance(record.event, ev.TrialEdited) and record.event.trial == "t2":
            raise StopIteration

    def slowly(request):
        time.sleep(0.6 * ("for 3" in request.text))
        return Team.workflow(None, request)

    team = Team(["asks 2"], ["asks 3"], code=CODE, workflow=slowly)
    models = {"default": served(server), "workflow": [served(server, "worker")]}
    stopped = improve(asking, "stopped-in-search", team, 3, stop_in_second_trial, models=models)
    upslope.note(stopped.id, "Pass on every answer.")

    # This one has the default search, and starts from a change that is not committed.
    doubling.write({MAIN: solver(1) + "# Not committed.\n"})
    team = Team(["quarters 2", "quarters 3", "quarters 0"])
    approved = improve(doubling, "approved", team, 3, models={"default": MODELS["default"]}, search={})
    approved.reject("t3", comment="It is worse than the seed.")
    approved.approve(comment="Looks right.")
    server.respond = Team(["quarters 4"])
    upslope.fork(approved.id, note="Double them all.", settings=["name=forked", "budget.trials=1"])
    memory.retire_lessons([memory.lessons()[-1].id], "It no longer applies.")

    team, models = Team(["lower loss"], code=CODE), {"default": MODELS["default"]}
    improve(script, "script-finished", team, 1, models=models)
    improve(script, "script-stopped-in-verdict", team, 1, stop_after_test_items(2), models=models)

    server.respond = play_solve
    overlay = fruit.overlay(name="solved", models=MODELS, solve={"attempts": 1})
    said("solve", "train", fruit.file, overlay)


def said(*arguments):
    done = command(*arguments)
    assert done.status == 0, done.stderr
    return done.stdout


def reported():
    """What the commands say of the store as it is kept."""
    runs = {}
    for run in upslope.runs():
        state, summary = run.journal.state, json.loads(said("show", run.id, "--json"))
        verified = json.loads(said("verify", run.id, "--json"))
        tested = Counter()
        for event in run.journal.store.find(ev.ItemsScored, run.id):
            tested[event.trial] += len(event.items) * (event.split == "test")
        name = state.experiment.name
        assert summary["status"] == ("stopped" if "stopped" in name else "finished"), summary
        if "in-verdict" in name:
            assert all(0 < tested[trial] < state.start.splits["test"].size for trial in ("seed", "t1")), tested
        runs[name] = {
            "repository": state.experiment.repo.name,
            "summary": summary,
            "verified": {key: verified[key] for key in ("sound", "records", "head", "has_ending", "ancestors")},
            "diff": run.diff().decode(),
            "decision": state.reviews[-1].decision if state.reviews else None,
            "test_items": state.start.splits["test"].size,
            "test_items_scored": dict(+tested),
        }
    return {"runs": runs, "lessons": json.loads(said("memory", "--all", "--json"))}


def note_branches(expected):
    """Approves every run, now that the store has been copied, and notes the files of its branch."""
    for facts in expected["runs"].values():
        run = upslope.open_run(facts["summary"]["run"])
        branch = run.approve(override=True).result
        facts["branch"] = {"name": branch, "tree": git(run.repo(), "rev-parse", f"{branch}^{{tree}}").decode().strip()}


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True).stdout


def snapshot(home, projects):
    files = {f"home/{path.relative_to(home)}": path.read_bytes() for path in home.glob("*/**/*") if path.is_file()}
    return files | {f"{each.root.name}.bundle": git(each.root, "bundle", "create", "-", "--all") for each in projects}


def keep(kind, files, blobs, expected, private):
    """Writes the archive and the expected values, unless something in them names this machine."""
    text = json.dumps(expected, indent=1) + "\n"
    for name, content in {**files, **{key: zlib.decompress(value) for key, value in blobs}, "": text.encode()}.items():
        for part in (content, *streams_in(content)):
            if found := private.search(part):
                sys.exit(f"{name} names this machine: {part[max(0, found.start() - 100) : found.end() + 100]}")
    with io.BytesIO() as buffer:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in sorted(files.items()):
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        (HERE / f"{kind}.tar.xz").write_bytes(lzma.compress(buffer.getvalue()))
    (HERE / f"{kind}.json").write_text(text)


def streams_in(content):
    """The objects of a git pack or bundle."""
    for start in re.finditer(rb"\x78[\x01\x5e\x9c\xda]", content) if b"PACK" in content else ():
        with suppress(zlib.error):
            yield zlib.decompressobj().decompress(memoryview(content)[start.start() :])


def make_sqlite(server, projects, private):
    os.environ["UPSLOPE_HOME"] = str(home := PLACE / "home")
    make_runs(server, *projects, every_kind=True)
    expected, files = reported(), snapshot(home, projects)
    with closing(sqlite3.connect(home / "evidence.db")) as database:
        database.execute("VACUUM INTO ?", [str(PLACE / "copy.db")])  # Free pages hold old leases, which name the host.
        blobs = database.execute("SELECT hash, deflated FROM blobs").fetchall()
    files["home/evidence.db"] = (PLACE / "copy.db").read_bytes()
    note_branches(expected)
    keep("sqlite", files, blobs, expected, private)


def make_postgresql(server, projects, private):
    with running(Postgres) as postgres, postgres.database() as url:
        os.environ.update(UPSLOPE_HOME=str(home := PLACE / "team-home"), UPSLOPE_DATABASE_URL=url)
        make_runs(server, *projects, every_kind=False)
        expected, files = reported(), snapshot(home, projects[1:2])
        dump = subprocess.check_output([postgres.programs / "pg_dump", "--inserts", "--no-owner", url])
        files["dump.sql"] = re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump)  # Only psql knows these two lines.
        with psycopg.connect(url) as database:
            blobs = database.execute("SELECT hash, deflated FROM blobs").fetchall()
        note_branches(expected)
    keep("postgresql", files, blobs, expected, private)


def main():
    if not git(CHECKOUT, "rev-parse", "HEAD").startswith(COMMIT.encode()) or git(CHECKOUT, "diff", "HEAD"):
        sys.exit(f"Upslope was imported from {CHECKOUT}, which is not a clean checkout of {COMMIT}.")
    paths = [HERE.parents[2], CHECKOUT, Path.home(), sys.prefix, sys.base_prefix, "pyenv", "pytest-", "site-packages"]
    names = [socket.gethostname(), getpass.getuser()]
    # A short name turns up by chance in compressed bytes, so it counts only between the marks that surround a name.
    words = [rf"""[\s"'/@]{re.escape(name)}[\s"'/@:-](?!: *")[ -~]{{4}}""" for name in names]
    private = re.compile("|".join([*(re.escape(str(path)) for path in paths), *words]).encode())

    PLACE.mkdir()
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(PATH=path, LOGNAME=USER, HOME=str(PLACE), UPSLOPE_CACHE=str(PLACE / "cache"))
    try:
        with ScriptedServer(None) as server:
            os.environ.update(ANTHROPIC_API_KEY="dummy-anthropic-key-0123456789", ANTHROPIC_BASE_URL=server.url)
            os.environ.update(OPENAI_API_KEY="dummy-openai-key-0123456789", OPENAI_BASE_URL=f"{server.url}/v1")
            projects = make_projects()
            make_sqlite(server, projects, private)
            make_postgresql(server, projects, private)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main()
