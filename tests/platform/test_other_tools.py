"""Tasks that were written for other tools, and programs in other languages."""

import csv
import io
import json

import pytest

import upslope
from support.project import cli
from upslope.server.present import card_of
from upslope_evidence.experiment import Objective
from upslope_workers.evaluation.reported import reported_grade

PROGRAM = "# EVOLVE-BLOCK-START\ndef guess():\n    return 1\n# EVOLVE-BLOCK-END\n\ndef run():\n    return guess()\n"
EVALUATOR = """
import runpy
from helper import TARGET
from openevolve.evaluation_result import EvaluationResult

def evaluate(program_path):
    open(program_path + ".log", "w").close()
    value = runpy.run_path(program_path)["run"]()
    metrics = {"combined_score": -abs(value - TARGET), "value": value, "spread": float("nan")}
    return EvaluationResult(metrics=metrics, artifacts={"hint": "Go higher."})
"""
TASK = "goal: Get near.\nscope: initial_program.py\nrun: {openevolve: task/evaluator.py}\nrepeats: 1\n"
SOURCE = '#include <stdio.h>\nint main(void) { printf("step 1 loss=9\\n---\\nloss:   %d.5\\n", 3); }\n'
SCRIPT = """
goal: Lower the loss.
scope: main.c
mounts: {notes: notes.txt}
run:
  build: cc -o main main.c && date +built=%N > built
  script: ./main; cat $UPSLOPE_MOUNT_NOTES built
objective: {metric: loss, direction: minimize}
repeats: 1
"""


@pytest.fixture
def task(project):
    files = {"initial_program.py": PROGRAM, "task/evaluator.py": EVALUATOR, "task/helper.py": "TARGET = 5\n"}
    project.write(files | {"experiment.yaml": TASK})
    return project


def test_an_openevolve_task_runs_within_its_blocks_and_the_verdict_says_who_scored_it(task):
    beyond = PROGRAM.replace("return 1", "return 3").replace("return guess()", "return 5")
    run = task.attempt({"initial_program.py": beyond})

    assert (run.verdict, run.seed.scores["dev"], run.best.scores["dev"]) == ("in_sample", -4, -2)
    assert run.trials[0].flags == ["out_of_scope"] and b"return 5" not in run.diff()
    [trace] = run.journal.traces("t1", "train")
    assert (trace.feedback, trace.metrics["value"]) == ("hint: Go higher.", 3)
    caveat = "the candidate ran inside its evaluator"
    for shown in (run.report("md"), run.report("html"), run.pull_request().body, cli("show", run.id).stdout):
        assert caveat in " ".join(shown.split())
    assert json.loads(run.summary().model_dump_json())["self_reported"] is True
    assert {row["self_reported"] for row in csv.DictReader(io.StringIO(run.report("csv")))} == {"True"}
    assert card_of(run.journal.state, run.status, 0).self_reported


@pytest.mark.parametrize(
    ("files", "overlay", "words"),
    [
        ({}, {"run": {"openevolve": "evaluator.py"}}, "There is no evaluator evaluator.py"),
        ({}, {"scope": ["initial_program.py", "notes.txt"]}, "matches 2 files"),
        ({}, {"scope": ["*.py"]}, "covers task/evaluator.py"),
        ({"initial_program.py": "# EVOLVE-BLOCK-START\n"}, {}, "no EVOLVE-BLOCK-END"),
    ],
)
def test_a_bad_task_is_refused(task, files, overlay, words):
    task.write(files)
    with pytest.raises(upslope.InputError, match=words):
        task.attempt({"notes.txt": ""}, **overlay)


def test_a_c_program_is_built_once_for_each_commit_and_prints_its_metric(project):
    project.write({"main.c": SOURCE, "notes.txt": "mounted: 7\n", "experiment.yaml": SCRIPT})
    run = project.attempt({"main.c": SOURCE.replace(", 3)", ", 2)")}, {"main.c": SOURCE + "oops"})

    assert (run.verdict, run.seed.scores["dev"], run.best.scores["dev"]) == ("in_sample", 3.5, 2.5)
    assert run.trials[1].status == "failed" and "the build `cc -o main" in run.trials[1].reason
    for trial in ("seed", "t1"):
        traces = [trace for split in ("train", "dev") for trace in run.journal.traces(trial, split)]
        assert len({trace.metrics["built"] for trace in traces}) == 1 and traces[0].metrics["mounted"] == 7
    assert "the candidate gave its own score" in run.dossier().verdict_words


def test_a_script_may_write_beside_its_code_and_a_grader_of_its_own_lifts_the_caveat(project):
    script = "test ! -e left && touch left && sed -E 's/.*\"n\": ([0-9]+).*/\\1/' | sh app/main.sh"
    grader = "def score(item, output):\n    return int(output) == item['expected']\n"
    project.write({"app/main.sh": "read n; echo $n\n", "grader.py": grader})
    for split, number in (("train", 1), ("dev", 3), ("test", 5)):
        project.write_split(split, [{"n": n, "expected": 2 * n} for n in (number, number + 1)])
    run = project.attempt({"app/main.sh": "read n; echo $((2 * n))\n"}, run={"script": script})

    assert (run.seed.scores["test"], run.best.scores["test"], run.summary().self_reported) == (0, 1, False)
    assert "self-reported" not in run.dossier().verdict_words


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("---\nval_bpb:          0.997900\npeak_vram_mb:     45060.2\n", 0.9979),
        ("val_bpb=3\rval_bpb=2\n\x1b[1mval_bpb\x1b[0m = -1e-3, step=7\ndone", -0.001),
        ('{"val_bpb": 4, "note": "val_bpb: 9"}', 4),
        ("{'val_bpb': 0.25}", 0.25),
        ("val_bpb: 1,234.5 ms\nbest_val_bpb: 1", 1234.5),
        ("warming up\n.5\n", 0.5),
        ("val_bpb: 1\nval_bpb: nan", "it printed val_bpb: nan"),
        ("val_bpb: 0,97\nloss: 2", r"no line reads `val_bpb: NUMBER` \(it printed loss\)"),
        ("val_bpb: 3/4", "no name with a number"),
    ],
)
def test_a_printed_metric_is_read_or_refused(printed, expected):
    objective = Objective(metric="val_bpb")
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            reported_grade(printed, objective)
    else:
        assert reported_grade(printed, objective)["val_bpb"] == expected
