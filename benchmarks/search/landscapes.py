"""The three frozen landscapes. A program is a template with one line for each site, and an edit swaps one line."""

import json
import os
import runpy
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from statistics import fmean
from string import Template
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks.search.tasks import margin_grader

TASKS = Path(__file__).parent / "tasks"
QUICKSTART = Path(__file__).parents[2] / "workloads" / "quickstart"
CODE_CHARACTERS = 400
Program = Mapping[str, int]


class Edit(NamedTuple):
    site: str
    option: int


@dataclass(frozen=True, eq=False)
class Landscape(ABC):
    """`sites` lists each site's values, the seed's first. `item_usd` is charged where items make no priced calls."""

    name: str
    goal: str
    template: str
    sites: Mapping[str, tuple[str, ...]]
    visible_items: int
    item_usd: float
    budget_usd: float
    target: float
    makes_calls: bool = False

    @property
    def seed(self) -> Program:
        return dict.fromkeys(self.sites, 0)

    @property
    def edits(self) -> list[Edit]:
        return [Edit(site, option) for site, options in self.sites.items() for option in range(len(options))]

    def line(self, edit: Edit) -> str:
        return f"{edit.site} = {self.sites[edit.site][edit.option]}"

    def source(self, program: Program) -> str:
        """Blank lines keep the sites apart, so that git merges independent edits."""
        lines = "\n\n".join(self.line(Edit(site, program[site])) for site in self.sites)
        return Template((TASKS / self.template).read_text()).substitute(sites=lines)

    def read(self, text: str) -> Program:
        """The last program in `text`. Sites that it does not show are left out."""
        known = {self.line(edit): edit for edit in self.edits}
        return dict(known[line] for line in text.splitlines() if line in known)

    def write_task(self, folder: Path, seed: int) -> None:
        """Everything that a system is given: program.py, grader.py and items.jsonl."""
        (folder / "program.py").write_text(self.source(self.seed))
        _write_lines(folder / "items.jsonl", self._items(seed))
        self._write_grader(folder)

    @abstractmethod
    def true_score(self, program: Program) -> float: ...

    @abstractmethod
    def worth(self, edit: Edit) -> float:
        """What a ranker that is never wrong would know. Only differences within a site mean anything."""

    @abstractmethod
    def _items(self, seed: int) -> list[Any]: ...

    @abstractmethod
    def _write_grader(self, folder: Path) -> None: ...


class MadeUp(Landscape):
    def true_score(self, program: Program) -> float:
        return margin_grader.true_score(program, len(margin_grader.STAGES) * self.makes_calls)

    def worth(self, edit: Edit) -> float:
        return margin_grader.EFFECTS.get(edit, 0)

    def _items(self, seed: int) -> list[Any]:
        return [{"case": f"case-{seed:04}-{number:03}"} for number in range(self.visible_items)]

    def _write_grader(self, folder: Path) -> None:
        shutil.copy(TASKS / "margin_grader.py", folder / "grader.py")


class CodeSearch(Landscape):
    def true_score(self, program: Program) -> float:
        return _score_on_test(self.source(program))

    def worth(self, edit: Edit) -> float:
        """Measured on the seed, since scoring every hypothesis on its own parent would hold up the run."""
        return self.true_score({**self.seed, edit.site: edit.option})

    def _items(self, seed: int) -> list[Any]:
        return Random(seed).sample(_read_lines("train.jsonl") + _read_lines("dev.jsonl"), self.visible_items)

    def _write_grader(self, folder: Path) -> None:
        shutil.copy(QUICKSTART / "grader.py", folder)
        _write_corpus(folder / "corpus")


@cache
def _read_lines(name: str) -> list[Any]:
    return [json.loads(line) for line in (QUICKSTART / "data" / name).read_text().splitlines()]


def _write_lines(path: Path, values: list[Any]) -> None:
    path.write_text("".join(json.dumps(value) + "\n" for value in values))


def _write_corpus(folder: Path) -> None:
    """Every candidate indexes it afresh, so the functions are cut short to save CPU."""
    folder.mkdir(exist_ok=True)
    documents = [each | {"code": each["code"][:CODE_CHARACTERS]} for each in _read_lines("corpus/corpus.jsonl")]
    _write_lines(folder / "corpus.jsonl", documents)


@cache
def _score_on_test(source: str) -> float:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, UPSLOPE_MOUNT_CORPUS=folder):
        _write_corpus(Path(folder))
        grade: Callable[..., Any] = runpy.run_path(str(QUICKSTART / "grader.py"))["score"]
        program: dict[str, Any] = {}
        exec(source, program)
        return fmean(grade(item, program["answer"](item))["score"] for item in _read_lines("test.jsonl"))


def _functions(argument: str, *bodies: str) -> tuple[str, ...]:
    return tuple(f"lambda {argument}: {body}" for body in bodies)


SEARCH_SITES = {
    "split": _functions(
        "text",
        're.findall(r"[A-Za-z]+", text)',
        "text.split()",
        r're.findall(r"\w+", text)',
        're.findall(r"[A-Z]?[a-z]+|[A-Z]+", text)',
        're.findall(r"[a-z]+", text)',
    ),
    "stem": _functions(
        "word", "word", 'word.removesuffix("s")', 're.sub(r"(ing|ed|es|e|s)$", "", word)', "word[:5]", "word[:2]"
    ),
    "keep": _functions("word", "True", "word not in STOP", "len(word) > 2", "len(word) > 6", "len(word) < 8"),
    "body": _functions(
        "code", "code", r'code.partition("\n")[0]', r'code.partition("\n")[2]', "code[-200:]", "code[:200]"
    ),
    "frequency": _functions("times", "1", "times", "1 + math.log(times)", "times**2", "1 / times"),
    "rarity": _functions("share", "1", "math.log(1 + 1 / share)", "1 / share", "share", "math.sqrt(share)"),
    "damping": _functions("length", "1", "length**0.25", "length", "1 / length", "length**2"),
    "focus": _functions("words", "words", "words[:3]", "words[1:]", "words[-4:]", "words[::2]"),
    "prior": _functions(
        "doc", "1", '1 / len(doc["name"])', 'len(doc["name"])', 'len(doc["code"])', '1 + ("nx." in doc["code"])'
    ),
    "NAME_BONUS": ("0", "0.3", "1", "-0.5", "-1"),
}
SETTING_SITES = {
    f"{stage}_{knob}": tuple(map(str, range(margin_grader.VARIANTS + 1)))
    for stage in margin_grader.STAGES
    for knob in margin_grader.KNOBS
}
LANDSCAPES: dict[str, Landscape] = {
    each.name: each
    for each in (
        CodeSearch(
            name="quickstart",
            goal="Return the ids of the 10 functions that best match the query. The score is NDCG@10.",
            template="code_search.py.tmpl",
            sites=SEARCH_SITES,
            visible_items=96,
            item_usd=0.002,
            budget_usd=3.7,
            target=0.55,
        ),
        MadeUp(
            name="pipeline",
            goal="Answer as many cases rightly as possible, by changing the three stages' settings.",
            template="pipeline.py.tmpl",
            sites=SETTING_SITES,
            visible_items=48,
            item_usd=0,
            budget_usd=3.1,
            target=0.4,
            makes_calls=True,
        ),
        MadeUp(
            name="dear-edits",
            goal="Answer as many cases rightly as possible, by changing the settings.",
            template="settings.py.tmpl",
            sites=SETTING_SITES,
            visible_items=96,
            item_usd=0.00005,
            budget_usd=0.36,
            target=0.45,
        ),
    )
}
