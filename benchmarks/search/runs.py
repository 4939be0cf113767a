"""One run of one system, and the file that it leaves."""

import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.search.landscapes import LANDSCAPES
from benchmarks.search.model import Model
from benchmarks.search.ours import Ours
from benchmarks.search.rival import Rival
from benchmarks.search.server import Meter, Server
from benchmarks.search.systems import system_named
from pydantic import BaseModel

from upslope_evidence.errors import UpslopeError

STALLED_SECONDS = 30
LONGEST_RUN_SECONDS = 900


class Step(BaseModel, frozen=True):
    """From this point on, the system would hand over a candidate with this true score."""

    usd: float
    items: int
    seconds: float
    score: float


class Result(BaseModel, frozen=True):
    """One that was `cut_at_target` says nothing about the rest of the budget."""

    landscape: str
    system: str
    seed: int
    pace: float
    steps: list[Step]
    cut_at_target: bool
    usd_by_role: dict[str, float]
    calls_by_role: dict[str, int]
    items: int
    cpu_seconds: float
    wall_seconds: float


@dataclass(frozen=True)
class Order:
    landscape: str
    system: str
    seed: int
    pace: float
    until_target: bool

    def path(self, results: Path) -> Path:
        return results / self.landscape / f"{self.system}.{self.seed}.json"


def run(order: Order) -> Result:
    """Raises UpslopeError if the system or the simulated model went wrong."""
    landscape, system = LANDSCAPES[order.landscape], system_named(order.system)
    model, meter = Model(landscape, order.seed, system.ranker_accuracy), Meter(landscape)
    server = Server(model, meter, pace=order.pace, cached=system.cached)
    cpu_before, deadline = _cpu_seconds(), time.monotonic() + LONGEST_RUN_SECONDS * max(1, order.pace)
    with tempfile.TemporaryDirectory(prefix="upslope-benchmark-") as scratch:
        folder = Path(scratch, "task")
        folder.mkdir()
        landscape.write_task(folder, order.seed)
        player = (Ours if system.kind == "upslope" else Rival)(landscape, system, order.seed, folder, meter)

        def steps() -> list[Step]:
            handed = ((at, player.program(candidate)) for at, candidate in list(meter.handovers))
            first = Step(usd=0, items=0, seconds=0, score=landscape.true_score(landscape.seed))
            return [first, *(Step(**vars(at), score=landscape.true_score(program)) for at, program in handed)]

        def is_cut() -> bool:
            return order.until_target and any(step.score >= landscape.target for step in steps())

        def is_done() -> bool:
            if time.monotonic() > deadline:
                meter.faults.append("It had not spent its budget when its time ran out.")
            # Behind a cache, a system that has nothing left to try can go round for ever without spending.
            has_stalled = time.monotonic() - meter.paid_at > STALLED_SECONDS * max(1, order.pace)
            return meter.over.is_set() or has_stalled or bool(meter.faults) or is_cut()

        with server.running() as url:
            player.run(url, is_done)
            end = meter.reading()
        if meter.faults:
            raise UpslopeError(meter.faults[0])
        return Result(
            landscape=order.landscape,
            system=order.system,
            seed=order.seed,
            pace=order.pace,
            steps=steps(),
            cut_at_target=is_cut(),
            usd_by_role=meter.usd_by_role,
            calls_by_role=+meter.calls_by_role,
            items=end.items,
            cpu_seconds=_cpu_seconds() - cpu_before,
            wall_seconds=end.seconds,
        )


def save(result: Result, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.write_text(result.model_dump_json())
    draft.replace(path)


def load(results: Path) -> list[Result]:
    return [Result.model_validate_json(path.read_text()) for path in sorted(results.glob("*/*.json"))]


def _cpu_seconds() -> float:
    return sum(os.times()[:4])
