"""Deciding which of the user's files a candidate may never see."""

import re
import shlex
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from upslope.intake.data import Row
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment, Program
from upslope_workers.text import as_text
from upslope_workers.workspace.scope import Scope

SAMPLED_ITEMS = 24
SHORTEST_PROBE = 12
NEARBY_BYTES = 300
MAX_SEARCHED_BYTES = 200_000_000


def files_of(program: Program, paths: Sequence[str], repo: Path) -> set[str]:
    """The module or package that holds a function, or the files that a command names."""
    if program.python:
        modules, named = [program.python.partition(":")[0]], []
    else:
        named = words_of(str(program.command))
        modules = [word for before, word in pairwise(named) if before == "-m"]
    stems = [root + module.replace(".", "/") for module in modules for root in ("", "src/")]
    exact = {f"{stem}.py" for stem in stems} | {str(repo / word).removeprefix(f"{repo}/") for word in named}
    return {path for path in paths if path in exact or path.startswith(tuple(f"{stem}/" for stem in stems))}


def words_of(command: str) -> list[str]:
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        return list(words)
    except ValueError as error:
        raise InputError(f"The command {command!r} cannot be read: {error}. Check its quotes.") from None


def grader_files(experiment: Experiment, paths: Sequence[str]) -> set[str]:
    grade, own = experiment.grade, files_of(experiment.grade, paths, experiment.repo)
    if grade.python and not own and not grade.files:
        raise InputError(
            f"There is no {grade.python.partition(':')[0].replace('.', '/')}.py in {experiment.repo}, "
            "or git ignores it. Correct the name, or put the grader in the repository.",
            key="grade.python",
        )
    for pattern in grade.files:
        scope = Scope([pattern])
        if not (matched := {path for path in paths if path in scope}):
            raise InputError(f"{pattern!r} matches no file in {experiment.repo}. Correct it.", key="grade.files")
        own |= matched
    if shared := own & files_of(experiment.run, paths, experiment.repo):
        raise InputError(
            f"{min(shared)} holds both the workflow and its grader, and a candidate may not read the grader. "
            "Move the grader to a file of its own.",
            key="grade",
        )
    return own


class AnswerKeys:
    """Finds copies of held-out items with their labels, such as the file that the splits were cut from."""

    def __init__(self, rows: Iterable[Row], labels: Sequence[str]) -> None:
        probes = ((_probe(row, labels), _label_forms(row, labels)) for row in sorted(rows, key=lambda r: r.fingerprint))
        self._probes = [(probe, forms) for probe, forms in probes if len(probe) >= SHORTEST_PROBE and forms][
            :SAMPLED_ITEMS
        ]

    def are_in(self, file: Path) -> bool:
        """True if a quarter of the sampled inputs stand in the file, each with its label nearby."""
        needed = max(2, len(self._probes) // 4)
        if len(self._probes) < needed or not file.is_file() or file.stat().st_size > MAX_SEARCHED_BYTES:
            return False
        content, found = file.read_bytes(), 0
        for probe, forms in self._probes:
            if (at := content.find(probe)) >= 0:
                around = (
                    content[max(0, at - NEARBY_BYTES) : at] + b"\n" + content[at + len(probe) :][: 10 * NEARBY_BYTES]
                )
                found += any(form in around for form in forms)
        return found >= needed


def _plain_run(text: str) -> bytes:
    """The longest stretch that JSON and CSV both write as it is."""
    return max(re.findall(r"[ !#-.0-\[\]-~]+", text), key=len, default="")[:200].encode()


def _probe(row: Row, labels: Sequence[str]) -> bytes:
    texts = [value for name, value in row.item.fields.items() if name not in labels and isinstance(value, str)]
    return max(map(_plain_run, texts), key=len, default=b"")


def _label_forms(row: Row, labels: Sequence[str]) -> list[bytes]:
    values = [row.item.fields[name] for name in labels if row.item.fields[name] is not None]
    return [form for value in values if (form := _plain_run(as_text(value)))]
