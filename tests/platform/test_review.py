"""The command line, from a run to its approval."""

import json
import os
import pty
import shutil
import subprocess

import pytest

import upslope
from support.in_process import command
from support.project import COMMAND, MAIN, cli, solver
from support.scripted import ScriptedServer
from support.team import Team, served
from upslope.review.patches import open_repository


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_from_try_to_a_branch(project):
    before = everything_in(project.root)
    done = cli("try", project.file, project.patch(solver(4)), project.patch(solver(0)), "--json")
    summary = json.loads(done.stdout)
    run, lines = summary["run"], done.stderr.splitlines()
    assert lines[0] == f"Run {run}" and "no uncommitted changes" in lines[1]
    assert lines[-2].startswith("Improved: t1 takes test score from 0.250 to 1.000") and f"approve {run}" in lines[-1]
    assert set(summary) >= {"run", "status", "verdict", "seed", "best", "gain", "spend", "trials"}
    assert json.loads(cli("runs", "--json").stdout) == [summary] == [json.loads(cli("show", run, "--json").stdout)]
    assert run in cli("runs").stdout and "t2     seed    scored" in cli("show", run).stdout
    assert "% 4 < 0" in cli("show", run, "t2").stdout and "+    return" in cli("diff", run[-6:]).stdout
    assert json.loads(cli("resume", run, "--json").stdout) == summary

    refused = cli("approve", run, "t2", check=False)
    assert refused.returncode == 2 and "--override" in refused.stderr
    cli("reject", run, "t2", "-m", "Worse.")
    assert everything_in(project.root) == before

    cli("approve", run)
    assert project.git("show", f"upslope/{run}-t1:{MAIN}") == solver(4)
    assert project.git("diff", "--name-only", "main", f"upslope/{run}-t1") == f"{MAIN}\n"
    assert (project.git("branch", "--show-current"), project.git("status", "--porcelain")) == ("main\n", "")
    assert all(path.read_bytes() == content for path, content in before.items())
    assert "rejected t2. Worse." in cli("show", run).stdout
    assert cli("show", "nothing", check=False).returncode == cli("show", run, "t9", check=False).returncode == 2


def test_uncommitted_changes_are_scored_named_and_kept_on_the_branch(project):
    project.write({MAIN: solver(2), "app/new.py": "", "scratch.txt": "Mine.", ".env": "KEY=dummy"})
    done = cli("try", project.file, project.patch(solver(4)))
    assert "uncommitted changes included: app/main.py, app/new.py, scratch.txt." in done.stdout
    run, status = upslope.open_run("last"), project.git("status", "--porcelain")
    branch = run.approve().result
    assert (run.seed.scores["train"], run.approve().result) == (0.5, branch)
    assert project.git("diff", "--name-only", "main", f"{branch}~") == "app/main.py\napp/new.py\n"
    assert (project.git("show", f"{branch}:{MAIN}"), project.git("status", "--porcelain")) == (solver(4), status)


def test_a_subfolder_of_a_repository_takes_and_gives_patches_as_git_makes_them(project, tmp_path):
    shutil.rmtree(project.root / ".git")
    project.root, inner = tmp_path, project.root.rename(tmp_path / "café bot")
    project.git("init", "--quiet")
    project.commit()
    (inner / MAIN).write_text(solver(4))
    patch = tmp_path.parent / f"{tmp_path.name}.patch"
    patch.write_text(project.git("diff"))
    project.git("restore", ".")
    run = upslope.improve(inner, patches=[patch])
    assert project.git("show", f"{run.approve().result}:café bot/{MAIN}") == solver(4)
    project.git("apply", run.approve(patch=patch).result)
    assert (inner / MAIN).read_text() == solver(4)


def test_a_plain_folder_gets_a_patch_file(project):
    shutil.rmtree(project.root / ".git")
    before = everything_in(project.root)
    file = project.attempt(solver(4)).approve().result
    assert everything_in(project.root) == before
    project.git("apply", file)
    assert (project.root / MAIN).read_text() == solver(4)


def test_nothing_can_be_approved_when_the_seed_is_best(project):
    with pytest.raises(upslope.InputError, match="Nothing beat the seed"):
        project.attempt(solver(0)).approve(override=True)


def test_a_terminal_gets_a_live_status_and_a_models_text_stays_text(project, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "160")
    with ScriptedServer(Team(["quarters 4 [red]x[/oops] \x1b]0;owned\x07"])) as server:
        overlay = project.overlay(models={"default": served(server)}, budget={"trials": 1})
        ours, theirs = pty.openpty()
        with subprocess.Popen([*COMMAND, "run", project.file, overlay], stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            screen = subprocess.run(["cat"], stdin=ours, capture_output=True, text=True).stdout
        os.close(ours)
    assert process.returncode == 0
    assert "Round 1, proposing: 0/1 trials, best dev 0.250 (seed), $0.00 of $5.00, " in screen
    assert r"[red]x[/oops] \x1b]0;owned\x07" in screen and "\x1b]0;" not in screen


def test_a_patch_file_never_replaces_another_kind_of_file(project):
    with pytest.raises(upslope.InputError, match="left alone"):
        project.attempt(solver(4)).approve(patch=project.root / MAIN)
    assert (project.root / MAIN).read_text() == solver(1)


def test_items_that_fail_are_reported_with_their_cause(project):
    project.write({MAIN: 'def answer(item):\n    return 1 / (item["n"] != 101) if item["n"] < 300 else item["text"]\n'})
    printed = cli("try", project.file, "local", project.patch(solver(4))).stdout
    assert "1 train item failed, such as with: ZeroDivisionError" in printed
    assert "For seed, 24 test items failed, such as with: KeyError: 'text'" in printed


def test_a_decision_is_bound_to_its_reviewer_commit_data_and_grader(project, tmp_path):
    run = project.attempt(solver(4), solver(0))
    start, clone = run.journal.state.start, tmp_path / "clone"
    for wrong, said in [
        ({"commit": run.seed.commit}, "not the one that you reviewed"),
        ({"comment": "x" * 10_001}, "Shorten"),
        ({"repo": tmp_path / "nowhere"}, "no such folder"),
        ({"trial": "t2"}, "--override"),
    ]:
        with pytest.raises(upslope.InputError, match=said):
            run.approve(**wrong)
    assert not run.journal.state.reviews and project.git("branch", "--list", "upslope/*") == ""

    project.git("clone", "--quiet", ".", clone)
    review = run.approve(reviewer="ada", comment="Good.", commit=run.best.commit, repo=clone / "app")
    assert (review.reviewer, review.commit, review.grader) == ("ada", run.best.commit, start.grader.commit)
    assert review.data == {split: data.items for split, data in start.splits.items()} and not review.override
    assert project.git("-C", clone, "show", f"{review.result}:{MAIN}") == solver(4)
    assert project.git("branch", "--list", "upslope/*") == ""
    assert run.approve("t2", override=True).override and "by override" in run.pull_request("t2").body

    project.git("branch", review.result)
    with pytest.raises(upslope.InputError, match="could not be made"):
        run.approve()


def test_a_branch_never_brings_in_lines_that_the_diff_did_not_show(project):
    project.git("update-index", "--assume-unchanged", MAIN)
    project.write({MAIN: solver(1) + "# Unlisted.\n"})
    with pytest.raises(upslope.InputError, match=f"does not have {MAIN} as its commit does"):
        project.attempt(solver(4) + "# Unlisted.\n").approve()


def test_a_branch_that_has_moved_on_is_noticed_and_the_change_is_scored_on_it(project):
    code = 'FACTOR = 2\n\n\n\n\ndef answer(item):\n    return FACTOR * item["n"] if item["n"] % 4 < 1 else 0\n'
    project.write({MAIN: code})
    project.commit()
    run = project.attempt(code.replace("< 1", "< 4"))
    assert run.moved() is None and "gh pr create" in command("approve", run.id).stdout

    project.write({MAIN: code.replace("< 1", "< 2")})
    project.commit()
    printed = command("approve", run.id).stdout
    assert (
        "1 commit ahead" in printed
        and f"Both have changed {MAIN}." in printed
        and f"upslope rebase {run.id} t1" in printed
    )
    refused = command("rebase", run.id)
    assert (
        refused.status == 2
        and f"conflicts with your own changes to {MAIN}" in refused.stderr
        and len(upslope.runs()) == 1
    )

    project.write({"app/core.py": code.replace("FACTOR = 2", "FACTOR = 1 + 1")})
    (project.root / MAIN).unlink()
    project.commit()
    again = run.rebase(settings=["run.python=app.core:answer"])
    assert (again.verdict, again.seed.scores["test"], again.best.scores["test"]) == ("improved", 0.25, 1)
    assert again.journal.state.start.origin.head == project.git("rev-parse", "HEAD").strip()
    with open_repository(again.journal, again.settings) as repository:
        assert set(repository.modes(again.journal.state.start.seed)) == {"app/__init__.py", "app/core.py"}
    project.git("merge", "--quiet", again.approve().result)
    assert (project.root / "app/core.py").read_text() == code.replace("= 2", "= 1 + 1").replace("< 1", "< 4")
    assert again.moved() is None and "already have the change" in command("rebase", again.id).stderr
