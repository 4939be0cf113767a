"""Which of the numbers that a script prints is the objective's metric."""

import random

import pytest

from upslope_evidence.experiment import Objective
from upslope_workers.evaluation.reported import reported_grade

TWO = "Validation accuracy: 0.7\nTrain accuracy: 1.0"
PROGRESS = "Epoch 1/2 accuracy: 0.9\nEpoch 2/2 accuracy: 1.0\n"
SECTIONS = "== Validation ==\naccuracy: 0.7\n== Train ==\naccuracy: 1.0"
RECORDS = '{"split": "val", "accuracy": 0.7}\n{"split": "train", "accuracy": 1}'
PAIRS = "val loss: 2, accuracy: 0.7\ntrain loss: 1, accuracy: 1.0"
TOP = "top 1 accuracy: 0.7\ntop 5 accuracy: 1.0"


def read(printed, metric):
    return reported_grade(printed, Objective(metric=metric))[metric]


@pytest.mark.parametrize(
    ("printed", "metric"),
    [
        (TWO, "Validation accuracy"),
        ("Validation accuracy: 0.7 Train accuracy: 1.0", "Validation accuracy"),
        ("accuracy: 0.7\nTrain accuracy: 1.0", "accuracy"),
        ("Final test accuracy = 0.7", "accuracy"),
        ("Accuracy (val): 0.7\nAccuracy (train): 1.0", "Accuracy (val)"),
        ("[val] accuracy: 0.7\n[train] accuracy: 1.0", "val accuracy"),
        ("Accuracy on the 500 test images: 0.7", "Accuracy on the 500 test images"),
        ("Précision moyenne : 0.7", "Précision moyenne"),
        (PROGRESS + "Test accuracy: 0.7", "Test accuracy"),
        (PROGRESS + "Epoch 3/3 accuracy: 0.7", "accuracy"),
        ("step 1 | loss: 3 | acc: 0.1\nstep 2 | loss: 2 | acc: 0.5\n--- Results ---\nacc: 0.7", "acc"),
        ("2026-01-02 10:00:59,120 INFO loss=0.9\n2026-01-02 10:01:00,004 INFO loss=0.7", "loss"),
        ("After 10 steps loss: 0.9\nAfter 20 steps loss: 0.7", "loss"),
        ("epoch=1 loss=0.9 (3.5s)\nepoch=2 loss=0.7 (12.1s)", "loss"),
        ('{"step": 1, "eval loss": 0.9}\n{"step": 2, "eval loss": 0.7}', "eval loss"),
        (SECTIONS, "Validation accuracy"),
        (RECORDS, "val accuracy"),
        (PAIRS, "val accuracy"),
        (TOP, "top 1 accuracy"),
    ],
)
def test_a_name_finds_its_own_line(printed, metric):
    assert read(printed, metric) == 0.7


@pytest.mark.parametrize(
    "printed",
    [
        TWO,
        "Validation accuracy: 0.7, Train accuracy: 1.0",
        "[val] accuracy: 0.7\n[train] accuracy: 1.0",
        "split=val accuracy=0.7\nsplit=train accuracy=1.0",
        "accuracy: 0.7 (validation)\naccuracy: 1.0 (train)",
        "val_loss: 2, accuracy: 0.7\ntrain_loss: 1, accuracy: 1.0",
        PROGRESS + "Test accuracy: 0.7",
        SECTIONS,
        RECORDS,
        PAIRS,
        TOP,
    ],
)
def test_a_name_that_different_lines_match_is_refused(printed):
    with pytest.raises(ValueError, match="`accuracy` is ambiguous"):
        read(printed, "accuracy")


def test_a_missing_name_is_answered_with_the_whole_names_that_were_printed():
    with pytest.raises(ValueError, match=r"it printed Validation accuracy, Train accuracy\)"):
        read(TWO, "Test accuracy")


@pytest.mark.parametrize("seed", range(20))
def test_each_whole_name_reads_its_own_number_in_any_order_and_layout(seed):
    draw = random.Random(seed)
    names = [f"{split} {metric}" for split in ("train", "dev", "held out") for metric in ("loss", "F1", "recall@5")]
    values = {name: round(draw.uniform(-5, 5), 3) for name in draw.sample(names, 5)}
    parts = (f"{name}{draw.choice([': ', '=', ' = '])}{value}" for name, value in values.items())
    printed = "".join(part + draw.choice(["\n", ", ", " | ", " ", "\t"]) for part in parts)
    assert {name: read(printed, name) for name in values} == values
