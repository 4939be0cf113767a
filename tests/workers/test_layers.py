"""A program may write beside its code, and nothing that it writes there outlives its process."""

import sqlite3
from contextlib import closing

import pytest

from support.project import MAIN
from support.scoring import score
from upslope_evidence.errors import InputError
from upslope_workers.workspace.databases import entries_to_copy

COUNTS = """
import os, sqlite3

def count(path):
    with sqlite3.connect(path) as database:
        database.execute("update hits set n = n + 1")
        return database.execute("select n from hits").fetchone()[0]
"""


def make_database(path):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript("pragma journal_mode=wal; create table hits(n); insert into hits values (0);")


@pytest.mark.parametrize("kind", ["bubblewrap", "process"])
def test_each_process_writes_to_databases_of_its_own_in_the_tree_and_in_a_mount(project, tmp_path, kind):
    for path in (project.root / "kb.db", tmp_path / "index" / "kb.db"):
        make_database(path)
    code = COUNTS + (
        'def answer(item):\n    open("seen.log", "x").close()\n'
        '    return [count("kb.db"), count(os.environ["UPSLOPE_MOUNT_INDEX"] + "/kb.db")]\n'
    )
    grader = COUNTS + (
        'def grade(item, output):\n    return {"score": count("kb.db"), "saw": int(os.path.exists("seen.log"))}\n'
    )
    scored = score(
        project,
        {MAIN: code, "counting.py": grader},
        size=2,
        run={"isolate": True, "concurrency": 1},
        grade={"python": "counting:grade", "concurrency": 1},
        mounts={"index": {"path": tmp_path / "index", "in_place": True}},
        sandbox={"kind": kind},
        models={},
    )
    assert [trace.output for trace in scored.traces.values()] == [[1, 1], [1, 1]]
    assert {(trace.metrics["score"], trace.metrics["saw"]) for trace in scored.traces.values()} == {(1, 0), (2, 0)}
    assert [path.name for path in (tmp_path / "index").iterdir()] == ["kb.db"]


def test_folders_for_output_are_there_and_empty_in_each_process(project):
    project.write({".gitignore": "logs\n", "logs/old.log": ""})
    (project.root / "app" / "spool").mkdir()
    script = "ls -A logs app/spool; touch logs/a app/spool/a; rm -r logs"
    scored = score(project, "", size=2, run={"python": None, "script": script}, models={})
    assert [trace.output.split() for trace in scored.traces.values()] == [["app/spool:", "logs:"]] * 2


def test_writing_beside_the_code_counts_towards_the_limit_on_disk(project):
    run = {"python": None, "script": "head -c 3000000 /dev/zero > big"}
    [trace] = score(project, "", size=1, run=run, sandbox={"disk_gb": 0.001}, models={}).traces.values()
    assert "wrote more than 0.001 GB" in trace.error


def test_a_mount_is_copied_only_for_a_database_and_without_what_is_hidden(tmp_path):
    tmp_path /= "mount"
    tmp_path.mkdir()
    (tmp_path / "notes.txt").write_text("x" * 512)
    (tmp_path / ".env").write_text("KEY=1")
    hidden = [tmp_path / ".env", tmp_path / "home"]
    make_database(tmp_path / "home" / "evidence.db")
    assert entries_to_copy("index", tmp_path, hidden, 10**6) == set()
    make_database(tmp_path / "kb.db")
    assert entries_to_copy("index", tmp_path, hidden, 10**6) == {"", "notes.txt", "kb.db"}
    with pytest.raises(InputError, match=r"kb\.db is a SQLite database in WAL mode"):
        entries_to_copy("index", tmp_path, hidden, 100)
