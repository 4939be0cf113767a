"""GEPA, through an adapter that evaluates and reflects in parallel."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gepa
from gepa.core.adapter import EvaluationBatch
from gepa.strategies.proposal_sampling import IndependentSampling
from harness import ITEMS, JOB, SEED_SOURCE, ask, evaluate, post

SLOTS = ThreadPoolExecutor(JOB["slots"])
Candidate = dict[str, str]


class Adapter:
    propose_new_texts = None

    def evaluate(self, batch: list[Any], candidate: Candidate, capture_traces: bool = False) -> Any:
        outcomes = evaluate(candidate["program"], batch, JOB["slots"])
        return EvaluationBatch([each["output"] for each in outcomes], [each["score"] for each in outcomes], outcomes)

    def batch_evaluate(self, items: list[tuple[Candidate, list[Any]]]) -> list[Any]:
        return list(SLOTS.map(lambda pair: self.evaluate(pair[1], pair[0]), items))

    def make_reflective_dataset(self, candidate: Candidate, batch: Any, components: list[str]) -> dict[str, Any]:
        return {"program": batch.trajectories}


class Reflector:
    def __call__(self, prompt: Any) -> str:
        return ask(prompt)

    def batch_complete(self, prompts: Sequence[Any]) -> list[str]:
        return list(SLOTS.map(ask, prompts))


class Reporter:
    def on_valset_evaluated(self, event: Mapping[str, Any]) -> None:
        if event["is_best_program"]:
            post("/best", event["candidate"]["program"])


if __name__ == "__main__":
    cut = len(ITEMS) * 2 // 3
    post("/start")
    gepa.optimize(
        seed_candidate={"program": SEED_SOURCE},
        trainset=ITEMS[:cut] if JOB["split"] else ITEMS,
        valset=ITEMS[cut:] if JOB["split"] else None,
        adapter=Adapter(),
        reflection_lm=Reflector(),
        reflection_minibatch_size=JOB["minibatch"],
        candidate_selection_strategy=JOB["parents"],
        sampling_strategy=IndependentSampling(JOB["proposals"]),
        cache_evaluation=True,
        max_metric_calls=10**9,
        callbacks=[Reporter()],
        seed=JOB["seed"],
    )
