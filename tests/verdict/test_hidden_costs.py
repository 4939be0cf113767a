"""A gain that rests on something that the items' scores do not show is no gain."""

import csv
import pickle

import pytest

import upslope
from support.project import MAIN, rows, solver
from upslope.intake.sources import Reader
from upslope_evidence.experiment import Data

SLOW = """
import time
time.sleep({})
def answer(item):
    time.sleep({})
    return 2 * item["n"]
"""
USES_MODEL = 'import pickle\nMODEL = pickle.load(open("model.pkl", "rb"))\n' + solver(1)
READS = "import json, pickle\nfrom paths import DATA, MODEL\nrows = list(map(json.loads, open(DATA)))\n"
NOTEBOOK = r'{"cells": [{"source": ["rows = open(\"all.jsonl\")\n",' "\n" r'"dump(rows, \"model.pkl\")"]}]}'


def test_time_that_moves_to_start_up_must_be_repaid(project):
    project.write({MAIN: SLOW.format(0, 0.02)})
    project.write_split("test", rows("test", 8))
    run = project.attempt(SLOW.format(0.6, 0), objective={"metric": "seconds"})
    assert (run.verdict, run.best.trial, run.gain.low > 0) == ("no_gain_shown", "t1", True)
    assert "to the seconds of start-up" in run.dossier().verdict_words


@pytest.mark.parametrize(
    ("script", "text", "is_refused"),
    [
        ("train.py", READS + 'pickle.dump(rows, open(MODEL, "wb"))', True),
        ("train.ipynb", NOTEBOOK, True),
        ("evaluate.py", READS + 'json.dump(len(pickle.load(open(MODEL, "rb"))), open("score.json", "w"))', False),
    ],
)
def test_a_model_that_was_built_from_the_data_file_is_refused(project, script, text, is_refused):
    project.write({MAIN: USES_MODEL, "paths.py": 'DATA = "data/all.jsonl"\nMODEL = "model.pkl"\n', script: text})
    (project.root / "model.pkl").write_bytes(pickle.dumps(list(range(1000, 2000))))
    project.write_split("all", rows("train", 60))
    keys = {"data": {"path": project.root / "data/all.jsonl"}}
    if is_refused:
        with pytest.raises(upslope.InputError, match=f"{script} makes model.pkl from data/all.jsonl"):
            project.attempt(solver(4), **keys)
    else:
        assert project.attempt(solver(4), **keys).best.scores["test"] == 1


def test_indentation_is_kept_and_padding_is_not(tmp_path):
    lines = ["    " * (n % 2) + "step " * (1 + n % 3) + "end" for n in range(20)]
    with (tmp_path / "lines.csv").open("w", newline="") as file:
        cells = [(line, line.strip().rjust(13), f"{n:3}", f"{'  ' * (n % 2)}a ") for n, line in enumerate(lines)]
        csv.writer(file).writerows([("line", "padded", "n", "kind"), *cells])
    entries = Reader(Data(path=tmp_path / "lines.csv", labels=["kind"])).read(tmp_path / "lines.csv")
    assert [entry.record.fields for entry in entries] == [
        {"line": line, "padded": line.strip(), "n": str(n), "kind": "a"} for n, line in enumerate(lines)
    ]
