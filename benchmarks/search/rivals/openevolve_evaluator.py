"""A cascade: a quarter of the items, and then the rest."""

from pathlib import Path

from harness import ITEMS, Outcome, mean
from harness import evaluate as run_items

FIRST = len(ITEMS) // 4
first_outcomes: dict[str, list[Outcome]] = {}


def evaluate(path: str) -> dict[str, float]:
    return {"combined_score": mean(run_items(Path(path).read_text(), ITEMS))}


def evaluate_stage1(path: str) -> dict[str, float]:
    first_outcomes[path] = run_items(Path(path).read_text(), ITEMS[:FIRST])
    return {"combined_score": mean(first_outcomes[path]), "first_stage": mean(first_outcomes[path])}


def evaluate_stage2(path: str) -> dict[str, float]:
    return {"combined_score": mean(first_outcomes.pop(path) + run_items(Path(path).read_text(), ITEMS[FIRST:]))}
