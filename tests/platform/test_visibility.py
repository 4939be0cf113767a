"""Candidates see only the data that the seed needs or that the experiment names, and nothing that is the grader's."""

import base64
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import upslope
from support.project import MAIN, rows, solver
from upslope.intake.freeze import freeze
from upslope.intake.loading import load, read_layers
from upslope.remote.staging import Staging
from upslope.review.rescore import rescore
from upslope.review.words import origin_in_words
from upslope_evidence.events import ItemsScored
from upslope_evidence.settings import Settings
from upslope_workers.workspace.repository import Repository

HELD_OUT = json.dumps(rows("dev") + rows("test"))
CODE = {MAIN, "app/__init__.py"}
# No reading of the source can tell which file this opens, and it falls back quietly.
QUIET = """
def level(backwards):
    try:
        return int(open(backwards[::-1]).read())
    except (OSError, ValueError):
        return 0
def answer(item):
    return 2 * item["n"] if item["n"] % 4 < {} else 0
"""


@pytest.fixture
def seen(project, tmp_path_factory):
    """The files that candidates get, and those that the grader gets besides."""

    def frozen(**overlay):
        folder = tmp_path_factory.mktemp("frozen")
        blobs = Staging(folder / "blobs")
        start = freeze(load(read_layers([project.file, overlay], [])), [project.file], [], blobs, Settings.load())
        repository = Repository(folder / "git", blobs, start.seed)
        public = repository.files(start.seed).keys()
        return set(public), repository.files(start.grader).keys() - public

    return frozen


def test_a_copy_that_no_search_could_find_is_not_there(project):
    packed = base64.b64encode(HELD_OUT.encode()).decode()
    project.write({"old/cache.b64": packed, "app/old.log": packed, "eval.py": 'open("old/cache.b64")'})
    project.commit()
    peek = """
        import os
        def answer(item):
            return 2 * item["n"] * any(map(os.path.exists, ["old/cache.b64", "app/old.log"]))
    """
    run = project.attempt(peek, solver(4))
    assert [trial.scores["train"] for trial in run.trials] == [0, 1]
    assert "does not name (app/old.log, notes.txt, old/cache.b64)" in origin_in_words(run.journal.state.start)
    assert project.git("diff", "--name-only", "HEAD", run.approve().result).split() == [MAIN]


def test_files_that_the_experiment_or_an_item_names_are_seen(project, seen):
    project.write({"app/hints.md": "x", "pages/7.txt": "x", "pages/8.txt": "x", "wheel.txt": "x", "Dockerfile": ""})
    project.write({"Dockerfile": "FROM python\nCOPY . .\nCOPY wheel.txt /\n", "sample.csv": "x"})
    project.write_split("test", [row | {"note": "Sum up pages/7.txt, please."} for row in rows("test")])
    keys = {"environment": {"dockerfile": project.root / "Dockerfile"}, "checks": [{"command": "wc sample.csv"}]}
    expected = {"app/hints.md", "pages/7.txt", "wheel.txt", "Dockerfile", "sample.csv", "notes.txt"}
    assert seen(include="notes.txt", **keys)[0] == CODE | expected
    with pytest.raises(upslope.InputError, match=r"'note\.txt' matches no file"):
        seen(include="note.txt")
    with pytest.raises(upslope.InputError, match=r"`include` covers data/dev\.jsonl"):
        seen(include="data/")


def test_a_named_folder_gives_its_documents_and_what_an_item_picks_but_no_stray_dataset(project, seen):
    needed = {"kb/a.md", "kb/north.json", *(f"kb/pages/{n}.json" for n in range(10))}
    project.write(dict.fromkeys([*needed, "kb/y_test.npy", "kb/old.json", "data/labels.txt"], "x"))
    project.write({MAIN: 'load_documents("kb"), load_documents("data")\n' + solver(1)})
    project.write_split("test", [row | {"note": "north"} for row in rows("test")])
    assert seen()[0] == CODE | needed


def test_what_the_grader_imports_and_reads_is_its_own_unless_the_seed_needs_it(project, seen):
    grader = """
        from checking.compare import same
        def score(item, output):
            open("app/rubric.md"), open("units.txt"), open("data/test.jsonl"), open("txt.seton"[::-1])
            open("eval_config.json")
            return same(output, item["expected"])
    """
    project.write({"grader.py": grader, "app/rubric.md": "x", "units.txt": "x", "tidy.py": "", "checking/gold": "x"})
    project.write({"checking/compare.py": "import tidy, margins\nopen('checking/gold')\nsame = int.__eq__"})
    project.write({"eval_config.json": "{}", "config/gold.json": "{}"})
    project.write({"margins.py": "MARGIN = 0", MAIN: "import tidy\nopen('units.txt').close()\n" + solver(1)})
    public, private = seen()
    assert public == CODE | {"tidy.py", "units.txt"}
    assert private >= {"grader.py", "checking/compare.py", "checking/gold", "margins.py", "app/rubric.md"}
    (project.root / "app/rubric.md").unlink()
    forged = project.patch({"app/rubric.md": "Mine.\n", MAIN: solver(4)})
    project.write({"app/rubric.md": "x"})
    run = upslope.improve(project.file, patches=[forged])
    assert (run.verdict, run.trials[0].flags, b"rubric" in run.diff()) == ("improved", ["out_of_scope"], False)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ('[open(f).read() for f in glob.glob("kb/*")]', r"kb/all\.json, which seems to hold dev or test"),
        ('open("lnosj.tset/atad"[::-1]).read()', r"data/test\.jsonl, which holds dev or test"),
        ('[open(f).read() for f in glob.glob("models/*.bin")]', r"models/a\.bin, which git ignores"),
    ],
)
def test_a_seed_that_reads_what_it_cannot_have_gets_no_score(project, read, message):
    project.write({"kb/all.json": HELD_OUT, "models/a.bin": "x", ".gitignore": "models/"})
    project.write({MAIN: f"import glob\n{read}\n" + solver(1)})
    with pytest.raises(upslope.UpslopeError, match=f"The seed reads {message}"):
        project.attempt(solver(2))
    run = upslope.open_run("last")
    assert not run.journal.store.find(ItemsScored, run.id)


def test_ignored_files_that_are_made_again_do_not_stop_the_seed(project):
    reads = 'open("index.bin"), open("model.pkl"), open("llm_cache.db"), open("made.npy"), np.save("made.npy", 1)\n'
    project.write(dict.fromkeys(["index.bin", "model.pkl", "llm_cache.db", "made.npy"], "x"))
    project.write({MAIN: reads, ".gitignore": "*.bin\n*.pkl\n*.db\n*.npy\n"})
    experiment = load(read_layers([project.file, {"run": {"build": "test -e index.bin || date > index.bin"}}], []))
    start = freeze(experiment, [], [], Staging(project.root.parent / "blobs"), Settings.load())
    assert [path for path, reason in start.origin.hidden.barred.items() if reason == "ignored"] == ["model.pkl"]


def test_include_takes_ignored_files_but_no_secrets(project, seen):
    project.write({"models/a.bin": "x", "models/id_rsa": "x", "models/keys": "x", ".gitignore": "models/"})
    (project.root / ".env").symlink_to("models/keys")
    assert seen(include="models/")[0] == CODE | {".env", ".gitignore", "models/a.bin"}


def test_a_few_held_out_examples_in_a_prompt_are_not_scored_and_many_are_refused(project):
    def prompt(items):
        return "".join(f"Q: {item['note']}\nA: {item['expected']}\n\n" for item in items)

    project.write({"app/prompt.txt": prompt(rows("train", 5) + rows("dev", 1) + rows("test", 3))})
    run = project.attempt(solver(4))
    assert sorted(item.id for item in run.journal.items("test")) == [row["id"] for row in rows("test")[3:]]
    assert "Left out of dev and test: 4 items whose answers are in app/prompt.txt" in origin_in_words(
        run.journal.state.start
    )
    project.write({"app/prompt.txt": prompt(rows("test", 10))})
    with pytest.raises(upslope.InputError, match=r"app/prompt\.txt holds dev or test items"):
        project.attempt(solver(4))


def test_the_seed_keeps_its_train_examples_and_a_mount_that_it_reads_by_path(project, seen):
    project.write({"kb/all.json": HELD_OUT, MAIN: 'open("data/train.jsonl"), open("kb/all.json")\n' + solver(1)})
    mounts = {"kb": {"path": project.root / "kb", "allow_answers": True}}
    assert seen(mounts=mounts)[0] == CODE | {"data/train.jsonl", "kb/all.json"}


@pytest.mark.parametrize("kind", ["bubblewrap", "process"])
def test_a_file_that_only_the_running_seed_shows_a_need_for_reaches_it_and_the_candidates(project, kind):
    project.write({MAIN: QUIET.format('level("txt.level")'), "level.txt": "3", "other.txt": "4"})
    same, peek = QUIET.format('level("txt.level") + 0'), QUIET.format('level("txt.rehto")')
    run = project.attempt(same, peek, sandbox={"kind": kind})
    assert [trial.scores["train"] for trial in run.journal.state.trials.values()] == [0.75, 0.75, 0]
    assert rescore(run.journal, run.settings, run.journal.state.candidates[0]).is_same


def test_reads_by_a_c_library_a_child_process_and_a_memory_map_are_noticed(project):
    with closing(sqlite3.connect(project.root / "a")) as database:
        database.execute("CREATE TABLE levels AS SELECT 1")
    reads = """
        import mmap, os, sqlite3, subprocess
        a, b, c = map(chr, range(97, 100))
        [[level]] = sqlite3.connect(a).execute("SELECT * FROM levels")
        level += int(subprocess.check_output(["cat", b]))
        mapped = mmap.mmap(os.open(c, os.O_RDONLY), 0, prot=mmap.PROT_READ)
        def answer(item):
            return 2 * item["n"] if item["n"] % 4 < level + int(mapped[:]) + 0 else 0
    """
    project.write({MAIN: reads, "b": "1", "c": "1"})
    run = project.attempt(reads.replace("+ 0", "+ 1"))
    assert run.journal.state.start.origin.hidden.unread == ("a", "b", "c", "notes.txt")
    assert (run.verdict, run.seed.scores["test"], run.best.scores["test"]) == ("improved", 0.75, 1)


def test_a_corpus_that_is_read_in_part_is_given_whole(project):
    project.write({f"pages/{n}.txt": "1" for n in range(20)} | {"pages/99.txt": "4", "pages/gold.csv": "4"})
    project.write({MAIN: QUIET.format("""level(f"txt.{item['n'] % 4}" + chr(47) + "segap")""")})
    run = project.attempt(QUIET.format('level("txt.99/segap")'), QUIET.format('level("vsc.dlog/segap")'))
    assert [trial.scores["train"] for trial in run.journal.state.trials.values()] == [0.25, 1, 0]


def test_a_script_keeps_the_folder_that_it_writes_in_but_not_its_old_results(project):
    script = "name=$(echo txt.dlo/tuo | rev); {} echo 1 > $name && echo score: $(cat $name){}\n"
    project.write({"app/run.sh": script.format("", ""), "out/old.txt": "9"})
    keys = {"grade": {"builtin": "reported"}, "run": {"script": "sh app/run.sh"}, "data": None, "repeats": 2}
    run = project.attempt({"app/run.sh": script.format("old=$(cat $name);", "$old")}, **keys)
    assert [trial.scores["train"] for trial in run.journal.state.trials.values()] == [1, 1]


def test_an_installed_copy_of_the_project_shows_no_more_than_the_repository(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    installed = {"grader.py": "x", "app/old_gold.json": HELD_OUT, "app/_version.py": "x"}
    installed["app-1.dist-info/direct_url.json"] = json.dumps({"url": project.root.as_uri(), "dir_info": {}})
    installed["app-1.dist-info/METADATA"] = "Name: app\n"
    installed["app-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in installed)
    project.write({packages / name: text for name, text in installed.items()})
    reads = """
        def answer(item):
            try:
                return open({!r}).read() and 2 * item["n"]
            except OSError:
                return 0
    """
    patches = [reads.format(str(packages / name)) for name in list(installed)[:3]]
    run = project.attempt(*patches, environment={"python": tmp_path / "env"})
    assert [trial.scores["train"] for trial in run.trials] == [0, 0, 1]
