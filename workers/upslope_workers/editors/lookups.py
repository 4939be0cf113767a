"""Telling a value that code tests its input against from one that it only shows to a model, in any usual language."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from upslope_workers.editors.quotations import Quotation, Text

NEARBY_CHARACTERS = 120
DATA_FILES = (".json", ".jsonl", ".yaml", ".yml", ".toml")
_TOKEN = re.compile(
    r'""".*?"""|\'\'\'.*?\'\'\'|`[^`]*`|"(?:[^"\\\n]|\\.)*"|\'(?:[^\'\\\n]|\\.)*\'|(?:#|// )[^\n]*|[(\[{}\])]',
    re.DOTALL,
)
_COMPARED_BEFORE = re.compile(r"""(==|\bcase|(starts_?with|equals|includes)\()\s*["'`]?[^\w\n]{0,3}\Z""", re.IGNORECASE)
_CONDITION_BEFORE = re.compile(r"\b(if|elif|or)\W+\Z")
_COMPARED_AFTER = re.compile(r"[^\w\n]{0,4}\s*(==|\bin\s+\w)")
_KEY_AFTER = re.compile(r"""[^\w\n]{0,3}?["']?\s*(:|=>)""")
_NAME_BEFORE = re.compile(r"(\w+)(?::[^=\n]*)?\s*=\s*(?:new \w+|\w+)?\Z")
_MEMBERSHIP_BEFORE = re.compile(r"\bif\b(?:(?!\bfor\b).)*\bin\s*\Z")
_INDEXED_AFTER = re.compile(r"\.get\(|\[")


class _Brackets(NamedTuple):
    start: int
    end: int


class Lookups:
    """For one file. `sources` are all the changed files, any of which may use a collection that this one defines."""

    def __init__(self, path: str, text: Text, sources: Sequence[str]) -> None:
        self._is_data = path.lower().endswith(DATA_FILES)
        self._text = text
        self._sources = sources
        self._uses: dict[str, bool] = {}

    def tests(self, quotation: Quotation) -> bool:
        source = self._text.source
        start = self._text.spans[quotation.first][0]
        end = self._text.spans[quotation.end - 1][1]
        before = source[max(0, start - NEARBY_CHARACTERS) : start]
        is_number = self._text.words[quotation.first].isdigit()
        if not (is_number or re.search(r"""["'`][^\w\s]{0,3}\Z""", before)):
            return False
        is_key = bool(_KEY_AFTER.match(source, end))
        if self._is_data:
            return is_key and not self._is_used(r"\.items\(\)|\.entries\(")
        if _COMPARED_BEFORE.search(before) or (_CONDITION_BEFORE.search(before) and _COMPARED_AFTER.match(source, end)):
            return True
        return any(self._is_searched(each, is_key=is_key) for each in self._brackets_around(start))

    def _is_searched(self, brackets: _Brackets, *, is_key: bool) -> bool:
        source = self._text.source
        before = source[max(0, brackets.start - NEARBY_CHARACTERS) : brackets.start]
        if _MEMBERSHIP_BEFORE.search(before) or (is_key and _INDEXED_AFTER.match(source, brackets.end)):
            return True
        if (named := _NAME_BEFORE.search(before)) is None:
            return False
        name = named[1]
        by_key = rf"""\b{name}(\.get\(|\[)\s*[^"'\s:\d]"""
        as_member = rf"\b(if|return)\b(?:(?!\bfor\b).)*\bin {name}\b|\b{name}\.(has|includes)\("
        in_a_loop = rf"\b(in|of) {name}\b.*\n?.*\bif\b.*(==|\.startswith\()"
        as_a_map = rf"\b(dict|Map|fromEntries)\({name}\)|\{{[^{{}}\n]*:[^{{}}\n]* for [^{{}}\n]* in {name}\}}"
        return (is_key and self._is_used(by_key)) or self._is_used(f"{as_member}|{in_a_loop}|{as_a_map}")

    def _is_used(self, pattern: str) -> bool:
        if pattern not in self._uses:
            self._uses[pattern] = any(re.search(pattern, source) for source in self._sources)
        return self._uses[pattern]

    def _brackets_around(self, position: int) -> Iterator[_Brackets]:
        """From the innermost outwards."""
        pairs, parents = self._nesting
        at = bisect_left(pairs, (position, 0)) - 1
        while at >= 0:
            if pairs[at].end > position:
                yield pairs[at]
            at = parents[at]

    @cached_property
    def _nesting(self) -> tuple[list[_Brackets], list[int]]:
        """Each pair of brackets outside strings and comments, and the place of the pair around it, or -1."""
        pairs: list[_Brackets] = []
        parents: list[int] = []
        innermost = -1
        for token in _TOKEN.finditer(self._text.source):
            if token[0] in "([{":
                pairs.append(_Brackets(token.start(), token.end()))
                parents.append(innermost)
                innermost = len(pairs) - 1
            elif token[0] in ")]}" and innermost >= 0:
                pairs[innermost] = pairs[innermost]._replace(end=token.end())
                innermost = parents[innermost]
        return pairs, parents
