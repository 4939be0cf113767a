"""Measures how well and how fast copies are found, on generated data in which the true items are known.

python benchmarks/splitting.py [time] [copies] [templates]
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.data_sets import COPIES, TEMPLATES, TEXTS, items_found, mistakes, templated, with_copies

SIZES = (1_000, 10_000, 100_000)
TIMED = {
    "tickets, two thirds of them near-duplicates": lambda size: with_copies(size, "prose", "both", "a code"),
    "tickets, none of them copies": lambda size: with_copies(size, "prose", filing="a code", rows_per_item=1),
    "arithmetic questions": lambda size: templated(size, "large sums"),
    "word problems": lambda size: templated(size, "word problems"),
    "short numeric rows": lambda size: templated(size, "measurements", "a counter"),
}


def time_sizes():
    for name, make in TIMED.items():
        for size in SIZES:
            rows, items = make(size)
            began = time.process_time()
            found = items_found(rows)
            seconds = time.process_time() - began
            missed, merged = mistakes(found, items)
            print(f"{name:45}{size:8,} rows{seconds:7.2f} CPU s  missed {missed:.1%}, merged {merged:.1%}", flush=True)


def find_copies():
    for label in ("classes", "none"):
        for text in TEXTS:
            sets = {copy: with_copies(600, text, copy, "a code", label) for copy in COPIES}
            errors = {copy: mistakes(items_found(rows), items) for copy, (rows, items) in sets.items()}
            worst = max(errors, key=errors.get)
            missed, merged = (sum(each) / len(errors) for each in zip(*errors.values(), strict=True))
            at_worst = f"{errors[worst][0]:.1%} with {worst}"
            print(f"labels: {label:8}{text:25} missed {missed:.1%} ({at_worst}), merged {merged:.1%}", flush=True)


def keep_templates_apart():
    for template in TEMPLATES:
        rows, items = templated(600, template, "a code")
        print(f"{template:30} merged {mistakes(items_found(rows), items)[1]:.1%}", flush=True)


if __name__ == "__main__":
    parts = {"time": time_sizes, "copies": find_copies, "templates": keep_templates_apart}
    for part in sys.argv[1:] or parts:
        parts[part]()
