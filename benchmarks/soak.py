"""Seeded searches against a vendor that fails at random, each killed once. Exits 1 if a run breaks a promise.

python benchmarks/soak.py [--runs 20] [--first SEED] [--jobs 2] [--usd 5] [--keep FOLDER]
"""

import argparse
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.soak import Outcome, soak

COLUMNS = ("seed", "calls", "faults", "killed at", "verdict", "bill", "spend", "unconfirmed", "from the kill")


def row(*cells: object) -> str:
    return " ".join(f"{cell!s:>13}" for cell in cells)


def report(outcome: Outcome) -> None:
    spend = outcome.summary["spend"]
    counts = (outcome.seed, outcome.calls, outcome.faults.total(), outcome.killed_at_call)
    amounts = (outcome.billed_usd, spend["usd"], spend["unconfirmed_usd"], outcome.killed_usd)
    print(row(*counts, outcome.summary["verdict"], *(f"${usd:.2f}" for usd in amounts)), flush=True)
    for problem in outcome.problems:
        print(f"    PROBLEM: {problem}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--usd", type=float, default=5, help="each run's budget")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the runs and their logs")
    options = parser.parse_args()

    outcomes = []
    print(row(*COLUMNS))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        root = (options.keep or Path(scratch)).absolute()
        seeds = range(options.first, options.first + options.runs)
        for outcome in pool.map(lambda seed: soak(root / str(seed), seed, budget_usd=options.usd), seeds):
            report(outcome)
            outcomes.append(outcome)
    print("Faults:", dict(sum((outcome.faults for outcome in outcomes), Counter())))
    print("Verdicts:", dict(Counter(outcome.summary["verdict"] for outcome in outcomes)))
    print("Trials:", dict(Counter(trial["status"] for outcome in outcomes for trial in outcome.summary["trials"])))
    broken = sum(bool(outcome.problems) for outcome in outcomes)
    print(f"{len(outcomes) - broken} of {len(outcomes)} runs kept every promise.")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
