"""What the rivals share: the task in the current folder, the model and the meter. Only the standard library."""

import json
import os
import runpy
import urllib.request
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

JOB = json.loads(os.environ["BENCHMARK_JOB"])
URL = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
SEED_SOURCE = Path("program.py").read_text()
ITEMS = [json.loads(line) for line in Path("items.jsonl").read_text().splitlines()]
grade = runpy.run_path("grader.py")["score"]
Outcome = dict[str, Any]


def post(path: str, body: Any = None) -> Any:
    with urllib.request.urlopen(URL + path, json.dumps(body).encode()) as reply:
        return json.load(reply)


def ask(prompt: str | list[dict[str, Any]]) -> str:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    reply = post("/v1/chat/completions", {"model": "searcher", "messages": messages})
    return str(reply["choices"][0]["message"]["content"])


def evaluate(source: str, items: Sequence[Any], slots: int = 1) -> list[Outcome]:
    """In this process and with no sandbox, as the peers' examples do. Callers with the same `slots` share them."""
    answer = _load(source)

    def outcome(item: Any) -> Outcome:
        output = answer(item)
        return {"input": item, "output": output, **grade(item, output)}

    outcomes = list(_threads(os.getpid(), slots).map(outcome, items))
    post("/items", len(items))
    return outcomes


def mean(outcomes: Sequence[Outcome]) -> float:
    return fmean(each["score"] for each in outcomes)


@lru_cache(maxsize=16)
def _load(source: str) -> Callable[[Any], Any]:
    program: dict[str, Any] = {}
    exec(source, program)
    answer: Callable[[Any], Any] = program["answer"]
    return answer


@cache
def _threads(process: int, slots: int) -> ThreadPoolExecutor:
    """A forked worker cannot use its parent's threads."""
    return ThreadPoolExecutor(slots * JOB["threads"])
