"""Scoring, promotion and the verdict, through `try`."""

import asyncio
import json
import subprocess
import sys

import pytest

import upslope
from support.checks import checked_items
from support.project import MAIN, rows, solver
from support.scripted import ScriptedServer
from support.team import Team, asker, served


def outcomes(run):
    return [(trial.status, trial.scores.get("train"), trial.scores.get("dev")) for trial in run.trials]


def test_train_screens_and_dev_selects(project):
    memoriser = 'def answer(item):\n    return 2 * item["n"] if item["n"] < 200 or item["n"] % 4 < 1 else 0\n'
    dev_only = 'def answer(item):\n    return 2 * item["n"] if item["n"] >= 200 else 0\n'
    run = project.attempt(memoriser, solver(2), dev_only, solver(3))
    assert outcomes(run) == [("scored", 1, 0.25), ("scored", 0.5, 0.5), ("scored", 0, None), ("promoted", 0.75, 0.75)]
    assert [trial.id for trial in run.trials if "test" in trial.scores] == ["t2", "t4"]
    assert (run.verdict, run.best.trial, run.gain.mean) == ("improved", "t4", 0.5)


def test_without_racing_every_trial_is_scored_on_dev(project):
    run = project.attempt(solver(0), search={"race": False})
    assert outcomes(run) == [("scored", 0, 0)]
    assert (run.verdict, run.best.trial, run.best.scores["test"]) == ("no_gain_shown", "seed", 0.25)


def test_an_empty_or_repeated_patch_costs_no_evaluation(project):
    run = project.attempt(solver(4), solver(4), {}, {"notes.txt": "Changed.\n"}, budget={"concurrency": 1})
    assert [trial.status for trial in run.trials] == ["promoted", "dropped", "failed", "failed"]
    assert (run.trials[1].reason, run.trials[3].flags) == ("it repeats t1", ["out_of_scope"])
    assert run.spend.items == 2 * (12 + 12 + 24) + len(checked_items(run))


def test_a_trial_that_fails_a_check_is_not_scored(project):
    run = project.attempt(solver(4) + "# TODO\n", solver(2), checks=[{"command": "! grep -n TODO app/main.py"}])
    assert outcomes(run) == [("failed", None, None), ("promoted", 0.5, 0.5)]
    assert "3:# TODO" in run.trials[0].reason


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("maximize", -1), ("minimize", 1), ("minimize", -1)])
def test_crashing_on_the_hardest_items_is_no_gain_whichever_way_the_objective_points(project, direction, sign):
    hard = "(1, 9)" if (direction == "maximize") == (sign == 1) else "(9, 1)"
    project.write({"grader.py": f'def score(item, output):\n    return {sign} * {hard}[item["n"] % 4 > 0]\n'})
    run = project.attempt('def answer(item):\n    return 1 / (item["n"] % 4)\n', objective={"direction": direction})
    [trial] = run.trials
    better = 1 if direction == "maximize" else -1
    assert better * trial.scores["train"] < better * run.seed.scores["train"]
    assert (trial.status, run.trial("t1").splits["train"].failed_items) == ("scored", 3)


@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_no_decision_depends_on_the_scale(project, scale):
    project.write({"grader.py": f'def score(item, output):\n    return {scale} * (output == item["expected"])\n'})
    run = project.attempt(solver(2), solver(4))
    assert (run.verdict, run.best.trial, run.gain.mean) == ("improved", "t2", pytest.approx(0.75 * scale))


def test_a_trial_that_misses_a_constraint_is_not_promoted(project):
    project.write(
        {"grader.py": 'def score(item, out):\n    return {"f1": out == item["expected"], "zeros": out == 0}\n'}
    )
    run = project.attempt(solver(4), solver(3), objective={"metric": "f1", "at_least": {"zeros": 0.1}})
    assert [(trial.status, trial.reason) for trial in run.trials] == [
        ("scored", "it misses zeros >= 0.1"),
        ("promoted", None),
    ]


def test_without_dev_and_test_a_dev_split_is_set_aside_and_the_verdict_is_in_sample(project):
    run = project.attempt(solver(4), data={"dev": None, "test": None})
    assert {split: data.size for split, data in run.journal.state.start.splits.items()} == {"train": 8, "dev": 4}
    assert (run.verdict, run.gain.split, run.best.scores) == ("in_sample", "dev", {"train": 1, "dev": 1})


def test_related_items_and_repeats_are_not_independent_evidence(project):
    for split in ("train", "dev", "test"):
        project.write_split(split, [row | {"family": f"{split}{row['n'] // 8}"} for row in rows(split)])
    run = project.attempt(solver(4), data={"group": "family"}, repeats=3)
    assert (run.verdict, run.gain.mean, run.gain.low) == ("no_gain_shown", 0.75, None)
    assert run.spend.items == 2 * 3 * 48 + len(checked_items(run))


def test_the_interval_widens_with_each_candidate_that_the_test_split_has_judged(project):
    first = project.attempt(solver(3), solver(2))
    project.write_split("test", rows("test")[::-1])
    again = project.attempt(solver(3) + "# Another commit.\n")
    assert (first.summary().test_opened_before, again.summary().test_opened_before) == (0, 1)
    assert again.journal.state.verdict.candidates == 3
    assert again.gain.mean == first.gain.mean and 0 < again.gain.low < first.gain.low


def test_a_grader_of_pure_noise_picks_lucky_winners_but_shows_no_gain(project):
    runs = []
    for world in range(4):
        noise = (
            f'import random\ndef score(item, out):\n    return random.Random(f"{world} {{item}} {{out}}").random()\n'
        )
        project.write({"grader.py": noise})
        project.write_split("test", [row | {"world": world} for row in rows("test")])
        runs.append(project.attempt(*(f"def answer(item):\n    return {n}\n" for n in range(1000, 1006))))
    assert sum(run.best.scores["dev"] > run.seed.scores["dev"] for run in runs) >= 2
    assert {run.verdict for run in runs} == {"no_gain_shown"}


def test_items_run_concurrently_in_one_process_and_only_the_culprit_fails(project):
    together = """
        import threading
        barrier = threading.Barrier(4)
        def answer(item):
            barrier.wait(20)
            print("hello", item["n"])
            return 2 * item["n"]
    """
    trouble = """
        import os, time
        def answer(item):
            time.sleep(0.05)
            if item["n"] == 101:
                os.abort()
            if item["n"] == 102:
                time.sleep(60)
            return 2 * item["n"]
    """
    run = project.attempt(together, trouble, run={"timeout_seconds": 2, "concurrency": 4}, data={"test": None})
    assert outcomes(run) == [("promoted", 1, 1), ("scored", pytest.approx(10 / 12), 1)]
    number = {place: item.fields["n"] for place, item in enumerate(run.journal.items("train"))}
    assert all(trace.log == f"hello {number[trace.item]}\n" for trace in run.journal.traces("t1", "train"))
    errors = {number[trace.item]: trace.error for trace in run.journal.traces("t2", "train") if trace.error}
    assert set(errors) == {101, 102} and "exited" in errors[101] and errors[102] == "no reply within 2 s"


def test_commands_speak_json_lines(project):
    answer = r"""sed -u 's/^{"id": \("[0-9]*"\).*"n": \([0-9]*\).*/\1 \2/' | while read id n; do
        echo noise; echo "{\"id\": $id, \"output\": $((n * FACTOR))}"; done"""
    grade = """
        import json, sys
        for line in sys.stdin:
            asked = json.loads(line)
            print(json.dumps({"id": asked["id"], "output": asked["output"] == asked["item"]["expected"]}))
    """
    project.write({"app/run.sh": f"FACTOR=3\n{answer}\n", "grade.py": grade})
    programs = {"run": {"command": "sh app/run.sh"}, "grade": {"command": "python grade.py"}}
    run = project.attempt({"app/run.sh": f"FACTOR=2\n{answer}\n"}, **programs)
    assert (run.seed.scores["test"], run.best.scores["test"], run.verdict) == (0, 1, "improved")


def test_items_name_files_and_leave_files_for_the_grader(project):
    for split in ("train", "dev", "test"):
        items = [{"text": f"in/{row['n']}.txt", "expected": f"want/{row['n']}.txt"} for row in rows(split, 8)]
        project.write({f"data/{item['text']}": f"word {item['text']}" for item in items})
        project.write({f"data/{item['expected']}": f"WORD {item['text'].upper()}" for item in items})
        project.write_split(split, items)
    copy = """
        import glob, pathlib
        def answer(item):
            assert item["text"].endswith("/file.txt") and "expected" not in item
            pathlib.Path(item["output_dir"], "out.txt").write_text(pathlib.Path(item["text"]).read_text())
    """
    grade = 'def score(i, _):\n    return open(i["output_dir"] + "/out.txt").read() == open(i["expected"]).read()\n'
    project.write({MAIN: copy, "grader.py": grade})
    keys = {"data": {"files": ["text", "expected"]}, "run": {"output_files": True}}
    shouts = copy.replace("read_text()", "read_text().upper()")
    shouts = shouts.replace("assert ", 'assert not glob.glob("data/*/*") and ')
    run = project.attempt(shouts, **keys)
    assert (run.seed.scores["test"], run.best.scores["test"]) == (0, 1)


def test_an_output_that_must_be_executed_runs_where_there_is_no_label_or_grader(project):
    execute = """
        import os
        def run(item, output):
            assert "expected" not in item and not os.path.exists("grader.py") and "OPENAI_API_KEY" not in os.environ
            return eval(output, {"n": item["n"]})
    """
    project.write({"execute.py": execute, MAIN: 'def answer(item):\n    return "n"\n'})
    for split in ("train", "dev"):
        project.write_split(split, rows(split, 3))
    run = project.attempt(
        'def answer(item):\n    return "n + n"\n', execute={"python": "execute:run"}, data={"test": None}
    )
    assert (run.seed.scores["dev"], run.best.scores["dev"]) == (0, 1)


def test_without_data_fresh_evaluations_are_the_samples(project):
    project.write({"grader.py": "def score(item, loss):\n    return loss\n"})
    train = "calls = []\ndef answer(item):\n    calls.append(1)\n    return {} + item['seed'] / 100 - len(calls)\n"
    project.write({MAIN: train.format(5)})
    run = project.attempt(train.format(3), data=None, repeats=2, objective={"direction": "minimize"})
    assert run.best.scores == pytest.approx({"train": 2.005, "dev": 2.025, "test": 2.085})
    assert (run.verdict, run.gain.mean) == ("improved", pytest.approx(2))


def test_improve_works_inside_a_running_event_loop(project):
    async def notebook():
        return project.attempt(solver(4))

    run = asyncio.run(notebook())
    assert json.loads(run.summary().model_dump_json()) == upslope.open_run(run.id).summary().model_dump(mode="json")
    assert run.verdict == "improved"


def test_trying_a_patch_needs_neither_the_default_model_nor_its_key(project, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    for model in ("openai:gpt-6-luna", "local:/no/such/model.gguf"):
        assert project.attempt(solver(4), models={"default": model}, data={"test": None}).best.trial == "t1"


def test_the_grader_may_ask_the_judge_and_the_candidate_may_not(project):
    asks = asker().replace('"worker"', 'os.environ.get("UPSLOPE_JUDGE_MODEL", "wise")')
    project.write({"grader.py": asks + "def score(item, output):\n    return output == answer(item)\n"})
    with ScriptedServer(Team([])) as server:
        run = project.attempt(solver(4), asks, models={"default": served(server, "wise")}, data={"test": None})
    assert outcomes(run) == [("promoted", 1, 1), ("failed", None, None)]
    assert set(run.journal.store.ledger.spend_by_role(run.id)) == {"judge"}
    with pytest.raises(upslope.InputError, match="cannot change its workflow models or its judge"):
        upslope.resume(run.id, settings=["models.default=openai:gpt-6-luna"])
    with pytest.raises(upslope.InputError, match="has run all of its trials"):
        upslope.resume(run.id, settings=["budget.usd=99"])


def test_checks_import_the_trials_code_and_not_an_installed_copy(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [installed] = (tmp_path / "env").glob("lib/*/site-packages")
    (installed / "limits.py").write_text("MOST = 1\n")
    project.write({"src/limits.py": "MOST = 1\n", "checks/check.py": "import limits\nassert limits.MOST == 1\n"})
    keys = {
        "scope": ["src/"],
        "checks": [{"command": "python checks/check.py"}],
        "environment": {"python": tmp_path / "env"},
    }
    assert "AssertionError" in project.attempt({"src/limits.py": "MOST = 2\n"}, **keys).trials[0].reason


def test_a_syntax_error_names_the_file_without_this_hosts_folders(project):
    assert 'File "app/main.py", line 1' in project.attempt("def answer(:\n").trials[0].reason
