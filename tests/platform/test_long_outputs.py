"""Long outputs are stored and shown whole, and are never all in memory."""

import json
import tracemalloc

from support.project import MAIN, rows

ITEMS = 60
OUTPUT_BYTES = 1_000_000


def test_memory_does_not_grow_with_the_number_of_long_outputs(project, unconfined):
    project.write({MAIN: f"def answer(item):\n    return 'x' * {OUTPUT_BYTES} if item['n'] < 200 else 0\n"})
    project.write_split("train", rows("train", ITEMS))
    tracemalloc.start()
    try:
        run = project.attempt({}, data={"test": None}, run={"concurrency": 2}, grade={"concurrency": 2})
        quoted = run.journal.short_traces("seed", "train")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < ITEMS * OUTPUT_BYTES / 2
    assert [trace.item for trace in quoted] == list(range(ITEMS))
    with (run.folder() / "trials/seed/train.jsonl").open() as file:
        written = [(row["item"], len(row["output"])) for row in map(json.loads, file)]
    assert written == [(item, OUTPUT_BYTES) for item in range(ITEMS)]
