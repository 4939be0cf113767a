"""Finding copies of held-out items with their labels, such as the file that the splits were cut from."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from upslope.intake.data import Row, inputs_of
from upslope_workers.text import as_text

SAMPLED_ITEMS = 24
TELLING_BYTES = 12
MOST_PLACES = 20
MAX_SEARCHED_BYTES = 200_000_000
# A value as it may be written: in UTF-8, or with JSON's escapes.
Forms = frozenset[bytes]


@dataclass(frozen=True)
class _Probe:
    """An item stands in a file if its `anchor` does, with all of its `company` nearby.

    A long text tells on its own, so a label anywhere near it will do. Short values need the whole item close by.
    """

    anchor: Forms
    company: tuple[Forms, ...]
    is_long: bool

    def is_in(self, content: bytes) -> bool:
        before, after = (1000, 5000) if self.is_long else (100, 100)
        for start, end in islice(_places(self.anchor, content, whole=not self.is_long), MOST_PLACES):
            around = content[max(0, start - before) : start] + b"\n" + content[end : end + after]
            if all(any(_places(forms, around, whole=not self.is_long)) for forms in self.company):
                return True
        return False


class AnswerKeys:
    def __init__(self, rows: Iterable[Row], labels: Sequence[str]) -> None:
        sample = [row.item.fields for row in sorted(rows, key=lambda row: row.fingerprint)[:SAMPLED_ITEMS]]
        inputs = [set(_pieces(inputs_of(fields, labels))) for fields in sample]
        # What items share, such as a system prompt, may well stand in the code.
        shared = {piece for piece, count in Counter(piece for each in inputs for piece in each).items() if count > 1}
        self._probes = []
        for fields, pieces in zip(sample, inputs, strict=True):
            anchor = _longest(pieces - shared)
            label = _longest(_pieces([fields[name] for name in labels]))
            is_long = len(anchor.encode()) >= TELLING_BYTES
            if len(anchor.encode()) >= 3 and label:
                company = [label] if is_long else [label, *(pieces - {anchor})]
                self._probes.append(_Probe(_forms(anchor), tuple(map(_forms, company)), is_long))

    def are_in(self, file: Path) -> bool:
        """True if a quarter of the sampled items stand in it. Those with only short values count a third each."""
        needed = max(2, len(self._probes) / 4)
        if len(self._probes) < needed or not file.is_file() or file.stat().st_size > MAX_SEARCHED_BYTES:
            return False
        content = file.read_bytes()
        return sum(3 if probe.is_long else 1 for probe in self._probes if probe.is_in(content)) >= 3 * needed


def _pieces(value: Any) -> Iterator[str]:
    """The stretches of text in a value that JSON and CSV both leave unquoted, and its numbers."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _pieces(each)
    elif value is not None:
        yield from (piece[:200] for piece in re.findall(r'[^"\\/\x00-\x1f]+', as_text(value)))


def _longest(pieces: Iterable[str]) -> str:
    return max(sorted(pieces), key=len, default="")


def _forms(piece: str) -> Forms:
    return frozenset({piece.encode(), json.dumps(piece)[1:-1].encode()})


def _places(forms: Forms, content: bytes, *, whole: bool) -> Iterator[tuple[int, int]]:
    """With `whole`, not as part of a longer word or number."""
    for form in forms:
        start = -1
        while (start := content.find(form, start + 1)) >= 0:
            end = start + len(form)
            if not (whole and re.search(rb"[\w.]", content[start - 1 : start] + content[end : end + 1])):
                yield start, end
