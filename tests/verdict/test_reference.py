"""A seed that does worse in the sandbox than for its owner is no baseline."""

import asyncio
import json
import random
import socket
from contextlib import closing

import pytest

import upslope
from support.project import MAIN, SIZES, cli, rows, solver
from support.scripted import Reply, ScriptedServer
from support.team import served
from upslope.reference.conditions import Aspect, Conditions
from upslope.reference.difference import confirm
from upslope_evidence.errors import InputError
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.sandbox import bubblewrap

SECRET = "q8Zr2LmXv91TbKp4"
WORKS_IF = 'import hashlib, os, pathlib, threading\ndef answer(item):\n    return 2 * item["n"] if {} else 0\n'
KEEPS_STATE = """
last = 0
def answer(item):
    global last
    is_next, last = item["n"] == last + 1, item["n"]
    return 2 * last if is_next else 0
"""
ASKS = """
import json, os, urllib.request
def answer(item):
    prompt = f"{os.environ.get('HOUSE_STYLE', '')} Double {item['n']}"
    body = {"model": "worker", "messages": [{"role": "user", "content": prompt}]}
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        return int(json.load(reply)["choices"][0]["message"]["content"])
"""
CHANGES_THE_HOST = """
import contextlib, pathlib, socket
for change in (
    lambda: (pathlib.Path.home() / "made").touch(),
    lambda: pathlib.Path({root!r}, "made").touch(),
    lambda: socket.socket(socket.AF_UNIX).connect(str(pathlib.Path.home() / "db")),
):
    with contextlib.suppress(OSError):
        change()
"""


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("me")
    monkeypatch.setenv("HOME", str(folder))
    return folder


def refusal(project, **overlay):
    with pytest.raises(InputError, match="not your application") as raised:
        project.attempt(solver(4), **overlay)
    return str(raised.value)


def stored_bytes():
    with closing(Store.open(Settings.load())) as store, store.database.read() as connection:
        hashes = connection.exec_driver_sql("select hash from blobs").scalars().all()
        events = "".join(connection.exec_driver_sql("select body from events").scalars())
        return events.encode() + b"".join(map(store.blobs.get, hashes))


def test_a_seed_that_threads_break_is_run_one_item_at_a_time(project):
    project.write({MAIN: WORKS_IF.format("threading.current_thread() is threading.main_thread()")})
    done = cli("try", project.file, project.patch(solver(4)), "--json")
    run = upslope.open_run(json.loads(done.stdout)["run"])
    assert (run.verdict, run.journal.state.seed.scores["train"]) == ("no_gain_shown", 1)
    assert run.journal.state.experiment.run.concurrency == 1
    assert "one item at a time" in done.stderr


def test_a_seed_that_uses_file_names_gets_them(project):
    for split in SIZES:
        project.write({f"data/{row['id']}/upload_{row['n']}.txt": row["note"] for row in rows(split)})
        project.write_split(split, [row | {"path": f"{row['id']}/upload_{row['n']}.txt"} for row in rows(split)])
    project.write({MAIN: WORKS_IF.format('"/upload_" in item["path"] and open(item["path"]).read()')})
    run = project.attempt(solver(4), data={"files": ["path"]})
    assert (run.verdict, run.journal.state.seed.scores["train"]) == ("no_gain_shown", 1)


def test_a_seed_that_needs_the_order_is_refused_unless_the_user_knows_better(project):
    project.write({MAIN: KEEPS_STATE})
    assert "order of the items" in refusal(project, run={"concurrency": 1})
    with closing(Store.open(Settings.load())) as store, pytest.raises(InputError, match="cannot be resumed"):
        upslope.resume(store.runs()[0])
    assert project.attempt(solver(4), run={"reference": False}).verdict == "improved"


def test_a_file_in_the_home_is_named_and_the_advice_works(project, home):
    for name in (".cache/other/model.json", ".cache/router/model.json", ".profile"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("{}")
    model = home / ".cache/router/model.json"
    project.write({MAIN: WORKS_IF.format('(pathlib.Path.home() / ".cache/router/model.json").is_file()')})
    assert f"It reads {model}," in refusal(project)
    mounts = {"files": {"path": model, "in_place": True}}
    run = project.attempt(solver(4), mounts=mounts, run={"env": {"HOME": str(home)}})
    assert run.journal.state.seed.scores["train"] == 1


def test_a_secret_that_the_seed_computes_with_is_named_and_not_stored(project):
    code = WORKS_IF.format('print(os.environ["HASH_SECRET"]) or os.environ["HASH_SECRET"].startswith("q8")')
    project.write({MAIN: code, ".env": f"DB_PASSWORD=Zx81kQp0Lm3v\nHASH_SECRET={SECRET}\n", ".gitignore": ".env\n"})
    words = refusal(project)
    assert "dotenv: {settings: [HASH_SECRET]}" in words
    assert SECRET.encode() not in stored_bytes() + words.encode()


def test_doctor_names_an_ignored_file(project):
    code = WORKS_IF.format('os.path.isfile(bytes.fromhex("6c6f63616c2f612e636667"))')
    project.write({MAIN: code, "local/a.cfg": "on", "local/b.cfg": "off", ".gitignore": "local\n"})
    done = cli("doctor", project.file, check=False)
    assert done.returncode
    assert "include: [local/a.cfg]" in " ".join(done.stdout.split())


def test_a_variable_that_changes_the_prompt_is_named_without_a_new_call(project, monkeypatch):
    monkeypatch.setenv("HOUSE_STYLE", "Be exact.")
    project.write({MAIN: ASKS})
    with ScriptedServer(lambda _: Reply("0")) as server:
        words = refusal(project, models={"workflow": [served(server, "worker")]})
        assert len(server.requests) == SIZES["train"]
    assert "It uses HOUSE_STYLE from your shell" in words
    assert b"Be exact" not in stored_bytes()


def test_the_reference_run_changes_nothing_on_the_host(project, home):
    project.write({MAIN: CHANGES_THE_HOST.format(root=str(project.root)) + solver(1)})
    with socket.socket(socket.AF_UNIX) as database:
        database.bind(str(home / "db"))
        database.listen()
        database.setblocking(False)
        assert project.attempt(solver(4)).verdict == "improved"
        with pytest.raises(BlockingIOError):
            database.accept()
    assert not (home / "made").exists()
    assert not (project.root / "made").exists()


def share_confirmed(score, trials):
    """`score` gives one process's chance of getting an item right, for the owner's side or the ordinary one."""
    draws = random.Random(0)
    owners = Conditions(frozenset(Aspect))

    async def run(conditions, items):
        chance = score(draws, conditions == owners)
        return {item: float(draws.random() < chance) for item in items}

    async def count():
        found = 0
        for _ in range(trials):
            recorded, reference = await run(Conditions(), range(100)), await run(owners, range(100))
            found += await confirm(recorded, reference, owners, run) is not None
        return found

    return asyncio.run(count()) / trials


@pytest.mark.parametrize(
    "score",
    [lambda *_: 0.5, lambda draws, _: draws.random(), lambda draws, _: draws.choice([0, 1])],
    ids=["by item", "by process", "all or nothing"],
)
def test_noise_is_not_taken_for_a_difference(score):
    assert share_confirmed(score, 1000) <= 0.002


def test_a_noisy_seed_that_is_worse_in_the_sandbox_is_found():
    assert share_confirmed(lambda _, is_owners: 0.8 if is_owners else 0.55, 200) >= 0.9


def test_a_host_without_overlays_still_gets_a_reference_run(project, monkeypatch):
    mounts = bubblewrap._mounts

    def without_overlays(view):
        return (("--unknown",) if option[0] == "--overlay-src" else option for option in mounts(view))

    monkeypatch.setattr(bubblewrap, "_mounts", without_overlays)
    monkeypatch.setenv("MODE", "full")
    project.write({MAIN: WORKS_IF.format('"MODE" in os.environ')})
    assert "It uses MODE from your shell" in refusal(project)
