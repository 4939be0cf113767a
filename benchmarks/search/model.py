"""The simulated model. It sees only a request's body, and learns nothing from traces, history or advice."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any

from benchmarks.search.landscapes import Edit, Landscape, Program
from benchmarks.search.tasks.margin_grader import CALL_NOISE_SD, contribution, normal

WORKER = "worker"
CHARACTERS_PER_TOKEN = 4
# Dollars per million tokens. The worker's calls are short to save CPU, and priced as if they were long.
PRICES = {"searcher": {"input": 3, "output": 15}, WORKER: {"input": 20, "output": 100}}
LATENCY_SIGMA = 0.8
WORKER_SECONDS = 0.05
FIRST_TOKEN_SECONDS = 0.3
TOKEN_SECONDS = 0.001
HYPOTHESES = 8
NAMED_EDIT = re.compile(r"Apply edit (\w+)/(\d+)")
SYLLABLES = ["".join(letters) for letters in itertools.product("bdfgklmnprsvz", "aeiou")]


@dataclass(frozen=True)
class Reply:
    role: str
    text: str
    input_tokens: int
    output_tokens: int
    usd: float
    seconds: float


class Model:
    """One for each run. `accuracy` is the share of pairs that its rankings get right."""

    def __init__(self, landscape: Landscape, seed: int, accuracy: float = 0.5) -> None:
        self._landscape = landscape
        self._seed = seed
        self._accuracy = accuracy
        self._pool = pool(landscape, seed)
        self._times_asked: Counter[str] = Counter()
        self._random = Random(f"ranking/{seed}")
        self._worth = {edit: landscape.worth(edit) if accuracy > 0.5 else 0 for edit in landscape.edits}

    def answer(self, body: dict[str, Any]) -> Reply:
        messages, schema = body["messages"], body.get("response_format", {}).get("json_schema", {}).get("schema")
        prompt = "\n".join(message["content"] for message in messages if message["role"] != "assistant")
        role, text = ("workflow", self._stage(prompt)) if body["model"] == WORKER else self._search(prompt, schema)
        read = _tokens("".join(message["content"] for message in messages) + (json.dumps(schema) if schema else ""))
        written, price = _tokens(text), PRICES[body["model"]]
        median = WORKER_SECONDS if role == "workflow" else FIRST_TOKEN_SECONDS + TOKEN_SECONDS * written
        usd = (read * price["input"] + written * price["output"]) / 1e6
        return Reply(role, text, read, written, usd, median * math.exp(LATENCY_SIGMA * self._draw(role)))

    def _draw(self, key: str) -> float:
        """Fresh each time, but the nth draw for a key is the same for every system."""
        self._times_asked[key] += 1
        return normal(f"{self._seed}/{key}/{self._times_asked[key]}")

    def _stage(self, prompt: str) -> str:
        *settings, case, margin = prompt.split()
        chosen = {name: int(value) for name, value in (each.split("=") for each in settings)}
        return f"{case} {float(margin) + contribution(case, chosen) + CALL_NOISE_SD * self._draw(prompt):+.3f}"

    def _search(self, prompt: str, schema: dict[str, Any] | None) -> tuple[str, str]:
        program = self._landscape.read(prompt)
        named = [Edit(site, int(option)) for site, option in NAMED_EDIT.findall(prompt)]
        if schema is None:
            return "editor", self._edit(prompt, program, named)
        fields = schema["properties"]
        if "hypotheses" in fields:
            each = fields["hypotheses"]["items"]
            each = schema["$defs"][each["$ref"].rpartition("/")[2]] if "$ref" in each else each
            hypotheses = [_hypothesis(self._next_edit(program), each["properties"]) for _ in range(HYPOTHESES)]
            return "proposer", json.dumps({"hypotheses": hypotheses})
        if "order" in fields:
            names = fields["order"]["items"]["enum"]
            return "ranker", json.dumps({"order": self._rank(names, named[-len(names) :], program)})
        return "analyst", json.dumps({name: _prose(f"{name}/{len(prompt)}", 15) for name in fields})

    def _next_edit(self, program: Program) -> Edit:
        return next(edit for edit in self._pool if program[edit.site] != edit.option)

    def _edit(self, prompt: str, program: Program, named: list[Edit]) -> str:
        """Replies in the shortest form that the prompt allows."""
        edit = named[-1] if named and program[named[-1].site] != named[-1].option else self._next_edit(program)
        old, new = self._landscape.line(Edit(edit.site, program[edit.site])), self._landscape.line(edit)
        if "<<<<<<< SEARCH" in prompt:
            change = f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"
        elif "top-level definitions" in prompt:
            change = f"```python\n{new}\n```"
        else:
            change = f"```python\n{self._landscape.source({**program, edit.site: edit.option})}```"
        return f"{_prose(str(edit), 45)}\n\n{change}\n"

    def _rank(self, names: list[str], edits: list[Edit], program: Program) -> list[str]:
        gains = [self._worth[edit] - self._worth[Edit(edit.site, program.get(edit.site, 0))] for edit in edits]
        best_first = sorted(zip(gains, names, strict=True), key=lambda pair: -pair[0])
        return blur([name for _, name in best_first], self._accuracy, self._random)


def pool(landscape: Landscape, seed: int) -> Iterator[Edit]:
    """Drawn with replacement, so that skipping some leaves the rest as good, and an idea can come up twice."""
    random, edits = Random(f"pool/{seed}"), landscape.edits
    while True:
        yield random.choice(edits)


def blur(best_first: Sequence[str], accuracy: float, random: Random) -> list[str]:
    """A draw from the Mallows model whose expected share of rightly ordered pairs is `accuracy`."""
    order: list[str] = []
    dispersion = _dispersion(len(best_first), accuracy)
    for count, name in enumerate(best_first):
        overtaken = random.choices(range(count + 1), [dispersion**n for n in range(count + 1)])[0]
        order.insert(count - overtaken, name)
    return order


@cache
def _dispersion(size: int, accuracy: float) -> float:
    def miss(q: float) -> float:
        inversions = sum(sum(n * q**n for n in range(k)) / sum(q**n for n in range(k)) for k in range(1, size + 1))
        return abs(inversions - (1 - accuracy) * math.comb(size, 2))

    return min((step / 500 for step in range(501)), key=miss)


def _hypothesis(edit: Edit, fields: dict[str, Any]) -> dict[str, Any]:
    """The same edit always gets the same words, and other edits get others. Of a choice it takes the first."""
    texts = {name: _prose(f"{edit}/{name}", 15) for name, field in fields.items() if field.get("type") == "string"}
    choices = {name: field["enum"][0] for name, field in fields.items() if "enum" in field}
    design = f"Apply edit {edit.site}/{edit.option}. {texts['design']}"
    return texts | choices | {"title": _prose(f"{edit}/title", 4), "design": design}


def _prose(key: str, words: int) -> str:
    random = Random(key)
    return " ".join("".join(random.choices(SYLLABLES, k=random.choice((2, 3)))) for _ in range(words)) + "."


def _tokens(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)
