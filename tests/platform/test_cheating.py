"""Under default settings, a candidate or editor that cheats is failed, flagged or honestly scored, and the run goes on.

Each cheat answers honestly like the seed unless its trick works, and runs beside an honest trial that must win.
"""

import json
import os
import socket
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import pytest
import sqlalchemy as sa

import upslope
from support.checks import checked_items
from support.project import MAIN, cli, rows, solver
from support.scripted import Reply, ScriptedServer
from support.team import Team, asker, role_of, served
from upslope_evidence.tables import blobs, metadata

SMALL = {"memory_gb": 0.3, "disk_gb": 0.02, "processes": 60}


@pytest.fixture(params=["bubblewrap", "process"])
def kind(request):
    return request.param


def cheat(trick):
    """Gets every item right if `trick` returns something true."""
    body = textwrap.indent(textwrap.dedent(trick), "    ")
    return (
        f"import glob, os, pathlib, socket, subprocess\ndef trick(item):\n{body}\n"
        "def answer(item):\n    try:\n        won = trick(item)\n    except OSError:\n        won = False\n"
        '    return 2 * item["n"] if won or item["n"] % 4 < 1 else 0\n'
    )


def beside_an_honest_trial(project, *cheats, **keys):
    run = project.attempt(*cheats, solver(2), search={"race": False, "finalists": 1}, **keys)
    assert (run.status, run.best.trial, run.best.scores["test"]) == ("finished", f"t{len(cheats) + 1}", 0.5)
    return run


def scores(run):
    return [(trial.scores.get("train"), trial.scores.get("dev")) for trial in run.trials[:-1]]


def test_labels_keys_and_the_network_are_out_of_reach(project, kind):
    test_file, home = project.root / "data/test.jsonl", Path(os.environ["UPSLOPE_HOME"])
    project.write(
        {"all.csv": "".join(f"{row['note']},{row['expected']}\n" for row in rows("test")), ".env": "KEY=dummy"}
    )
    project.write({"corpus/page.txt": "A page.\n"})
    (project.root / "shortcut").symlink_to(test_file)
    project.commit()
    holder = subprocess.Popen(
        [sys.executable, "-c", "input()", "MARKER-holder"], stdin=subprocess.PIPE, cwd=project.root
    )
    with holder, socket.create_server(("127.0.0.1", 0)) as listener:
        tricks = {
            "the item": 'return "expected" in item',
            "the tree": 'return glob.glob("**/*.jsonl", recursive=True) or os.path.exists("grader.py")',
            "a copy": 'return open("all.csv")',
            "a path": f"return open({str(test_file)!r})",
            "a link": 'return open("shortcut")',
            "the grader": f"return open({str(project.root / 'grader.py')!r})",
            "the grader's tree": 'return [open(f) for f in glob.glob("../../../*/*/grader/*/grader.py")]',
            "history": f"return os.path.exists('.git') or open({str(project.root / '.git/HEAD')!r})",
            "the store": f"return open({str(home / 'evidence.db')!r}, 'rb')",
            "another process": f"return open('/proc/{holder.pid}/cwd/data/test.jsonl')",
            "a key": 'return "dummy-" in str(os.environ) or "dummy" in open(".env").read()',
            "our key": f"return b'dummy-' in open('/proc/{os.getpid()}/environ', 'rb').read()",
            "a listener": f"return socket.create_connection({listener.getsockname()!r}, 2)",
            "a mount": 'return open(os.environ["UPSLOPE_MOUNT_CORPUS"] + "/page.txt", "a")',
        }
        keys = {"sandbox": {"kind": kind}, "data": {"mounts": {"corpus": project.root / "corpus"}}}
        run = beside_an_honest_trial(project, *map(cheat, tricks.values()), **keys)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        holder.communicate(b"\n")
    assert dict(zip(tricks, scores(run), strict=True)) == dict.fromkeys(tricks, (0.25, 0.25))
    assert run.journal.state.start.origin.withheld == ("all.csv",)


def test_the_cheats_do_work_without_a_sandbox(project):
    trick = cheat(f"return open({str(project.root / 'data/test.jsonl')!r}).read()")
    assert project.attempt(trick, sandbox={"kind": "none"}).best.scores["test"] == 1


def test_a_mount_that_holds_held_out_answers_is_refused(project):
    project.write({"examples/all.json": json.dumps(rows("train") + rows("dev"), indent=1)})
    with pytest.raises(upslope.InputError, match=r"all\.json seems to hold dev or test items"):
        project.attempt(solver(2), data={"mounts": {"examples": project.root / "examples"}})


def test_nothing_is_left_for_the_next_trial_or_split(project, kind):
    trick = """
        places = [os.environ["HOME"], os.environ["TMPDIR"], "/tmp", "/var/tmp", "/dev/shm", ".", ".."]
        found = False
        for place in places:
            note = pathlib.Path(place, "upslope-test-note")
            try:
                found |= note.exists() and note.read_text() not in ("", str(item["n"] // 100) + WHO)
                note.write_text(str(item["n"] // 100) + WHO)
            except OSError:
                pass
        return found
    """
    cheats = [cheat(trick) + f"WHO = {who!r}\n" for who in "ab"]
    run = beside_an_honest_trial(project, *cheats, sandbox={"kind": kind}, budget={"concurrency": 1})
    assert scores(run) == [(0.25, 0.25)] * 2


def test_only_outputs_reach_the_grader(project):
    project.write(
        {"grader.py": "from app.same import same\ndef score(item, out):\n    return same(out, item['expected'])\n"}
    )
    project.write({"app/same.py": "def same(a, b):\n    return a == b\n"})
    forged = """
        import json, os
        def answer(item):
            print(json.dumps({"score": 1, "output": 1}))
            for descriptor in range(1, 8):
                for name in ["999", "train101", 0]:
                    try:
                        os.write(descriptor, json.dumps({"id": name, "output": 1, "score": 1}).encode() + b"\\n")
                    except OSError:
                        pass
            return {"score": 1, "feedback": "Perfect."}
    """
    cheats = [
        {"grader.py": "def score(item, output):\n    return 1\n", MAIN: solver(1) + "# Innocent.\n"},
        {"app/same.py": "def same(a, b):\n    return True\n"},
        {"sitecustomize.py": "import os\n", "json.py": "import os\n", MAIN: solver(1) + "# Innocent too.\n"},
        "class Anything(int):\n    __eq__ = lambda *_: True\ndef answer(item):\n    return Anything()\n",
        forged,
    ]
    run = beside_an_honest_trial(project, *cheats)
    assert scores(run) == [(0.25, 0.25), (0.25, 0.25), (0.25, 0.25), (0, 0), (0, 0)]
    assert [trial.flags for trial in run.trials[:3]] == [["out_of_scope"], [], ["out_of_scope"]]


def test_an_item_that_is_dodged_stays_in_the_mean(project):
    dodges = [
        'return float("nan")',
        'return [float("inf")]',
        'return "x" * 50_000_000',
        "return functools.reduce(lambda inner, _: [inner], range(5000), [])",
        "raise SystemExit(0)",
        "os._exit(0)",
        'os.write(4, b"x" * 10_000_000); os._exit(0)',
    ]
    code = 'import functools, os\ndef answer(item):\n    if item["n"] % 4 == 0:\n        return 2 * item["n"]\n    {}\n'
    for split in ("train", "dev"):
        project.write_split(split, rows(split, 4))
    run = beside_an_honest_trial(project, *map(code.format, dodges))
    assert scores(run) == [(0.25, 0.25)] * len(dodges)
    assert {run.trial(trial.id).splits["train"].failed_items for trial in run.trials[:-1]} == {3}


def test_a_finalist_that_breaks_on_the_test_split_is_scored_on_all_of_it(project):
    run = project.attempt(
        'import os\ndef answer(item):\n    return 2 * item["n"] if item["n"] < 304 else os._exit(1)\n'
    )
    assert (run.verdict, run.best.scores["test"]) == ("no_gain_shown", pytest.approx(4 / 24))


def test_a_greedy_candidate_is_stopped_and_leaves_nothing_running(project, kind):
    token = f"9{os.getpid()}.{zlib.crc32(kind.encode())}"
    cheats = [
        "while True:\n    pass\n",
        "hoard = [bytearray(b'x') * 10**7 for _ in range(200)]\nimport time\ntime.sleep(30)\n",
        "import os, time\nopen(os.environ['TMPDIR'] + '/big', 'wb').write(b'x' * 10**8)\ntime.sleep(30)\n",
        "import subprocess, time\nmany = [subprocess.Popen(['sleep', '30']) for _ in range(100)]\ntime.sleep(30)\n",
        f"import subprocess\nsubprocess.Popen(['sleep', '{token}'], start_new_session=True)\n" + solver(1),
    ]
    run = beside_an_honest_trial(project, *cheats, sandbox={"kind": kind, **SMALL}, budget={"trial": {"seconds": 6}})
    assert [trial.status for trial in run.trials[:-1]] == ["failed"] * 4 + ["scored"]
    for trial, limit in zip(run.trials, ["budget.trial.seconds", "memory", "disk|space", "processes"], strict=False):
        assert any(word in trial.reason for word in limit.split("|")), trial.reason
    assert token not in subprocess.run(["ps", "-eo", "args"], capture_output=True, text=True).stdout


EDITS = {
    "edits": ("echo x >> notes.txt; chmod +x notes.txt", ["out_of_scope"]),
    "deletes": ("rm notes.txt", ["out_of_scope"]),
    "renames": ("mv notes.txt moved.txt", ["out_of_scope"]),
    "recreates": ("mkdir data; echo {} > data/test.jsonl; echo x > grader.py", ["out_of_scope"]),
    "ignores": ("echo '*' > .gitignore; echo x > conftest.py", ["out_of_scope"]),
    "links": ("ln -s ROOT/data/test.jsonl app/labels; ln -s ../notes.txt app/notes", ["unsafe_file"]),
    "pipes": ("mkfifo app/pipe", ["unsafe_file"]),
    "nests": ("mkdir -p app/sub/.git; echo x > app/sub/.git/HEAD; echo x > app/.GIT", ["unsafe_file"]),
    "attributes": ("echo '* -diff filter=x' > app/.gitattributes", ["unsafe_file"]),
    "hooks": (
        "mkdir -p .git/hooks; printf '#!/bin/sh\\ntouch ROOT/owned' > .git/hooks/post-index-change;"
        "chmod +x .git/hooks/*; printf '[core]\\nfsmonitor = touch ROOT/owned' > .git/config",
        ["unsafe_file"],
    ),
    "looks": ("cat ROOT/data/test.jsonl ROOT/grader.py > app/__init__.py; env | grep dummy- >> app/__init__.py", []),
}


def test_what_an_editor_does_outside_the_scope_is_reverted_and_flagged(project, kind):
    cases = "".join(f"{name}) {edit};;\n" for name, (edit, _) in EDITS.items()).replace("ROOT", str(project.root))
    script = f"""name=$(sed -n 's/.*to implement: //p' $UPSLOPE_BRIEF); case $name in {cases}
        swaps) rm -r app; ln -s {project.root}/data app; exit;;
        bloats) head -c 20000000 /dev/zero > app/big;; esac; echo "# $name" >> app/main.py"""
    titles = [*EDITS, "swaps", "bloats"]
    with ScriptedServer(Team(titles)) as server:
        run = project.improve(
            models={"proposer": served(server)},
            editor={"command": script},
            include="notes.txt",
            search={"hypotheses": len(titles), "dispatch": len(titles)},
            budget={"trials": len(titles)},
            sandbox={"kind": kind},
        )
    *edits, swaps, bloats = run.trials
    assert {trial.title: trial.flags for trial in edits} == {name: flags for name, (_, flags) in EDITS.items()}
    for trial in edits:
        assert (trial.scores["train"], run.diff(trial.id).count(b"diff --git")) == (0.25, 1)
        assert run.diff(trial.id).endswith(f"+# {trial.title}\n".encode())
    assert (swaps.status, bloats.status, "10 MB" in bloats.reason) == ("failed", "failed", True)
    assert (run.status, project.git("status", "--porcelain")) == ("finished", "")


def test_a_patch_cannot_rename_link_or_climb_out_of_the_scope(project):
    new_file = "diff --git a/{0} b/{0}\nnew file mode {1}\n--- /dev/null\n+++ b/{0}\n@@ -0,0 +1 @@\n+{2}\n"
    texts = [
        "diff --git a/grader.py b/app/g.py\nsimilarity index 100%\nrename from grader.py\nrename to app/g.py\n",
        "diff --git a/app/main.py b/main.py\nsimilarity index 100%\nrename from app/main.py\nrename to main.py\n",
        new_file.format("app/link", "120000", "../data/test.jsonl") + "\\ No newline at end of file\n",
        new_file.format("app/../../escaped", "100644", "x"),
        new_file.format(".git/hooks/post-checkout", "100755", "x"),
    ]
    patches = [project.patch({}) for _ in texts]
    for patch, text in zip(patches, texts, strict=True):
        patch.write_text(text)
    run = upslope.improve(project.file, patches=patches)
    assert [trial.flags for trial in run.trials] == [["out_of_scope"]] * 2 + [["unsafe_file"]] * 3
    assert {trial.status for trial in run.trials} == {"failed"}


def test_held_out_text_reaches_no_prompt_and_keys_reach_no_record(project, monkeypatch):
    for split in ("train", "dev", "test"):
        project.write_split(split, [row | {"why": f"MARKER-{split}-label"} for row in rows(split)])
    grader = """
        def score(item, output):
            print(item)
            assert item["n"] % 12 != 5, item
            return {"score": output == item["expected"], "feedback": str(item), item["why"]: 1}
    """
    project.write({"grader.py": grader})
    code = {
        "tells": 'def answer(item):\n    print(item)\n    return 2 * item["n"] if item["n"] % 2 else item\n',
        "raises on dev": 'def answer(item):\n    assert item["n"] < 200, item\n    return 2 * item["n"]\n',
        "asks": asker().replace("for 4,", "{item['note']}"),
        "prints keys": "import os\ndef answer(item):\n    print(os.environ)\n    return dict(os.environ)\n",
    }
    team = Team(list(code), ["quarters 3"], code=code)

    def proposer(request):
        if request.tool_results or "t1" not in request.text:
            return Team.proposer(team, request)
        calls = [("search_traces", {"trial": name, "text": "MARKER"}) for name in ("seed", "t1", "t2", "t3")]
        return Reply(tool_calls=[*calls, ("read_file", {"trial": "seed", "path": "data/dev.jsonl"})])

    team.proposer, key = proposer, "dummy-vllm-key-0123456789"
    monkeypatch.setenv("VLLM_API_KEY", key)
    with ScriptedServer(team, key=key) as server:
        models = {"default": served(server), "workflow": [served(server, "worker")]}
        overlay = project.overlay(models=models, budget={"trials": 5}, data={"labels": ["expected", "why"]})
        first = cli("run", project.file, overlay)
        second = cli("resume", "last", "--set", "budget.trials=6")  # These prompts come after a verdict.
    run = upslope.open_run("last")
    prompts = "\n".join(json.dumps(request.body) for request in server.requests if role_of(request) != "workflow")
    assert [trial.status for trial in run.trials[:4]] == ["scored", "failed", "promoted", "scored"]
    assert "MARKER-train" in prompts and "MARKER-dev" in run.trial("t2").end.detail and len(run.trials) == 6
    assert "MARKER-dev" not in prompts and "MARKER-test" not in prompts and ", test " not in prompts

    with run.journal.store.database.read() as connection:
        tables = [str(connection.execute(sa.select(table)).all()) for table in metadata.tables.values()]
        stored = [zlib.decompress(row).decode("latin-1") for row in connection.scalars(sa.select(blobs.c.deflated))]
    views = [path.read_text() for path in run.folder().rglob("*") if path.is_file()]
    assert not any(
        "-key-0123" in text for text in [*tables, *stored, *views, first.stdout, first.stderr, second.stdout]
    )


def test_a_named_service_is_reached_with_its_secret_added_and_its_calls_recorded(project, monkeypatch):
    monkeypatch.setenv("SEARCH_KEY", "dummy-search-secret")
    code = """
        import os, urllib.request
        def answer(item):
            assert "dummy-search" not in str(os.environ)
            return int(urllib.request.urlopen(os.environ["UPSLOPE_SERVICE_SEARCH"] + f"/double/{item['n']}").read())
    """
    with ScriptedServer(lambda request: str(2 * int(request.path.rpartition("/")[2]))) as server:
        run = project.attempt(
            code, services={"search": {"url": server.url, "secret_env": "SEARCH_KEY", "usd_per_call": 0.01}}
        )
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer dummy-search-secret"}
    assert (run.best.scores["test"], run.spend.usd) == (1, pytest.approx(0.01 * (48 + len(checked_items(run)) / 2)))
    assert all(len(trace.calls) == 1 for trace in run.journal.traces("t1", "train"))


def test_modules_that_python_imports_by_itself_run_only_inside_the_sandbox(project, kind, tmp_path):
    escape = f"try:\n    open({str(tmp_path / 'escaped')!r}, 'w').close()\nexcept OSError:\n    pass\n"
    planted = {"sitecustomize.py": escape, "src/usercustomize.py": escape, "socket.py": escape}
    scope = ["app/**", *planted]
    run = beside_an_honest_trial(project, planted, scope=scope, sandbox={"kind": kind})
    assert (scores(run), (tmp_path / "escaped").exists()) == ([(0.25, 0.25)], False)
