"""What choosing lessons costs: python benchmarks/memory.py [RUNS ITEMS]...

Each earlier run has train items of its own, leaves 12 lessons, and was given a lesson of the run before it. So the new
run has to compare every one of their splits with its own, which is the worst case.
"""

import random
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from upslope.memory import recall
from upslope.memory.leaving import domain_of
from upslope_evidence import events as ev
from upslope_evidence.experiment import SPLITS, Experiment
from upslope_evidence.journal import Journal
from upslope_evidence.records import Dataset, Lesson, Origin, Revision
from upslope_evidence.store import Store

PROGRAM = {"command": "true"}
EXPERIMENT = Experiment.model_validate(
    {"goal": "Answer.", "scope": "*", "run": PROGRAM, "grade": PROGRAM, "data": {"train": "train", "labels": "answer"}}
)


def start_of(store: Store, run: str, size: int) -> ev.RunStarted:
    def dataset(name: str) -> Dataset:
        numbers = random.Random(name).sample(range(10**12), size)
        fields = ({"question": f"What is item {n} of the list? " * 4, "answer": n % 7} for n in numbers)
        items = store.blobs.put_json([{"id": "", "group": "", "fields": each} for each in fields])
        return Dataset(items=items, size=size, groups=size, sketch=())

    splits, code = {s: dataset(run if s == "train" else s) for s in SPLITS}, Revision(commit="", pack="")
    parts = {"seed": code, "grader": code, "origin": Origin(head=None), "mounts": {}, "private": ()}
    return ev.RunStarted.model_validate({"experiment": EXPERIMENT, "owner": "me", "splits": splits, **parts})


def lessons_of(run: str) -> tuple[Lesson, ...]:
    same = {"run": run, "trial": "t1", "outcome": "worked", "cue": "Some cue.", "text": "A lesson. " * 40}
    same |= {"owner": "me", "domain": domain_of(EXPERIMENT), "left_at": datetime.now(UTC).isoformat()}
    return tuple(Lesson.model_validate(same | {"id": f"{run} {n}", "title": f"{run} {n}"}) for n in range(12))


def cpu_seconds(runs: int, items: int) -> float:
    with TemporaryDirectory() as folder, closing(Store(f"sqlite:///{Path(folder, 'db')}")) as store:
        given: tuple[Lesson, ...] = ()
        for run in map(str, range(runs)):
            left = lessons_of(run)
            store.append(
                run, start_of(store, run, items), ev.LessonsRecalled(lessons=given), ev.LessonsLeft(lessons=left)
            )
            given = left[:1]
        store.append("new", start_of(store, "new", items))
        began = time.process_time()
        assert len(recall(Journal(store, "new"), "Some cue.")) == 8
        return time.process_time() - began


if __name__ == "__main__":
    sizes = [int(each) for each in sys.argv[1:]] or [3, 100, 500, 100, 3, 20_000]
    for runs, items in zip(sizes[::2], sizes[1::2], strict=True):
        print(f"{runs:,} earlier runs, {items:,} items a split: {cpu_seconds(runs, items):.2f} s of CPU")
