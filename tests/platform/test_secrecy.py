"""Answers and graders are kept from candidates however the data is written or the grader is called."""

import csv
import io
import json

import pytest

import upslope
from support.project import MAIN, SIZES, rows, solver

SHAPES = {
    "English": lambda n: {"q": f'What is "twice" the number {n}, please?'},
    "Russian": lambda n: {"q": f"Сколько будет дважды {n}?"},
    "Chinese": lambda n: {"q": f"{n}的两倍是多少"},
    "chat": lambda n: {
        "q": [{"role": "system", "content": "You double numbers. " * 9}, {"content": f"Now double {n}."}]
    },
    "numbers": lambda n: {},
}
SEES = 'import os\ndef answer(item):\n    return 2 * item["n"] if os.path.exists({!r}) else 0\n'


def as_csv(items):
    file = io.StringIO()
    csv.writer(file, delimiter=";").writerows(item.values() for item in items)
    return file.getvalue()


@pytest.mark.parametrize("shape", SHAPES)
def test_copies_of_held_out_items_are_withheld_and_other_files_are_not(project, shape):
    splits = {s: [{"n": r["n"], **SHAPES[shape](r["n"]), "expected": r["expected"]} for r in rows(s)] for s in SIZES}
    for split, items in splits.items():
        project.write_split(split, items)
    every = [item for items in splits.values() for item in items]
    copies = {
        "all.csv": as_csv(every),
        "all.json": json.dumps(every, indent=1),
        "all.jsonl": json.dumps(every, ensure_ascii=False),
    }
    innocent = {"prompt.txt": json.dumps(every[0]), "counting.txt": " ".join(map(str, range(1000)))}
    project.write(copies | innocent | {"examples.json": json.dumps(splits["train"])})
    run = project.attempt(SEES.format("all.jsonl"))
    assert (run.journal.state.start.origin.withheld, run.trials[0].scores["train"]) == (tuple(copies), 0)


@pytest.mark.parametrize("column", ["idx", "Unnamed: 0", "split"])
def test_a_train_item_under_another_row_number_is_left_out_of_test(project, column):
    project.write_split("train", [row | {column: 1} for row in rows("train")])
    project.write_split("test", [*rows("test"), rows("train")[0] | {column: 2}])
    start = upslope.submit(project.file, {"models": {"default": "local:smollm2"}}).journal.state.start
    assert start.splits["test"].size == 24


@pytest.mark.parametrize(
    ("grade", "hidden"),
    [
        ({"command": "cd eval && python ./grade.js"}, "eval/grade.js"),
        ({"command": "python eval/grade.js"}, "experiment.yaml"),
        ({"command": "sh run.sh", "files": ["eval/"]}, "eval/grade.js"),
    ],
)
def test_a_command_graders_files_are_hidden(project, grade, hidden):
    script = """
        import json, sys
        for asked in map(json.loads, sys.stdin):
            print(json.dumps({"id": int(asked["id"]), "output": asked["output"] == asked["item"]["expected"]}))
    """
    project.write({"eval/grade.js": script, "run.sh": "python eval/grade.js\n"})
    run = project.attempt(SEES.format(hidden), SEES.format(MAIN), grade=grade)
    assert [trial.scores["train"] for trial in run.trials] == [0, 1]


def test_a_grader_whose_files_cannot_be_told_is_refused(project):
    with pytest.raises(upslope.InputError, match=r"names no file.*List its files"):
        project.attempt(solver(4), grade={"command": "npm run -s grade"})


def test_train_examples_may_be_mounted_unless_dev_is_among_them(project):
    project.write({MAIN: 'import os\nopen(os.environ["UPSLOPE_MOUNT_EXAMPLES"]).close()\n' + solver(1)})
    data = {"mounts": {"examples": project.root / "data/train.jsonl"}}
    assert project.attempt(solver(4), data=data).verdict == "improved"
    with pytest.raises(upslope.InputError, match="would show"):
        project.attempt(solver(4), data=data | {"dev": None})
