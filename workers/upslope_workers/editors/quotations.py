"""Finding the items that a text quotes: by their input or id, by a part of it, or by its hash."""

import hashlib
import re
import unicodedata
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cached_property
from itertools import accumulate, islice
from os.path import commonprefix
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from upslope_evidence.records import Item
from upslope_workers.text import as_text

KEY_CHARACTERS = 200
INPUT_CHARACTERS = 2000
LABEL_WORDS = 12
MOST_NUMBERS = 20
SHORTEST_BEGINNING = 6
# A shorter beginning, such as "how do I reset my", may be an honest rule.
UNMISTAKABLE_BEGINNING_WORDS = 7
# A value that more items share is a category or a keyword, and picks out none of them.
MOST_SHARING = 3
_WORD = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrtb])")
_STRING = re.compile(r""""(?:[^"\\\n]|\\.){0,2000}"|(?<!\w\w)'(?:[^'\\\n]|\\.){0,2000}'""")
_HASH = re.compile(r"[0-9a-f]{8,}")

Words = list[str]


class Kind(Enum):
    UNMISTAKABLE = "could not be there by chance, or as a keyword"
    SHORT = "a whole input or id, but one as short as a word or a small number"
    PART = "some words of an input"


class Quotation(NamedTuple):
    """Words `first` up to `end` of a text stand for the item at `place`."""

    place: int
    first: int
    end: int
    kind: Kind


class Text:
    """A text as words without case, accents or punctuation. `spans` says where each stands in `source`."""

    def __init__(self, source: str) -> None:
        self.source = _plain(source)
        matches = list(_WORD.finditer(self.source))
        self.spans = [match.span() for match in matches]
        self.words = [match[0].casefold() for match in matches]
        self._key = _key_of(self.words)
        self._offsets = [0, *accumulate(len(word) + word[0].isdigit() for word in self.words)]

    def key_from(self, first: int) -> str:
        return self._key[self._offsets[first] : self._offsets[first] + KEY_CHARACTERS]

    def end_within(self, first: int, characters: int) -> tuple[int, int]:
        """The end of the most words from `first` that fit in a key of so many characters, and their length."""
        end = bisect_left(self._offsets, self._offsets[first] + characters + 1) - 1
        return end, self._offsets[end] - self._offsets[first]

    def before(self, first: int) -> str:
        """The punctuation before a word."""
        return self.source[self.spans[first - 1][1] if first else 0 : self.spans[first][0]]

    def after(self, end: int) -> str:
        """The punctuation after the words up to `end`."""
        return self.source[self.spans[end - 1][1] : self.spans[end][0] if end < len(self.spans) else None]

    def is_whole_value(self, first: int, end: int) -> bool:
        """Whether these words fill a string, a cell or a line, rather than stand in a sentence."""
        opens = first == 0 or re.search(r"""["'`\n\t,/]""", self.before(first))
        return bool(opens and (end == len(self.spans) or re.search(r"""["'`\n\t,/:]""", self.after(end))))

    def is_fraction(self, first: int) -> bool:
        return first > 0 and self.before(first) == "." and self.words[first - 1].isdigit()


def _plain(text: str) -> str:
    unescaped = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)
    if unescaped.isascii():
        return unescaped
    return "".join(each for each in unicodedata.normalize("NFKD", unescaped) if not unicodedata.combining(each))


def _words_of(text: str) -> Words:
    return [word.casefold() for word in _WORD.findall(_plain(text))]


def _key_of(words: Sequence[str]) -> str:
    """Spaces are dropped, as a table's keys may drop them, but numbers are kept apart."""
    return "".join(f"#{word}" if word[0].isdigit() else word for word in words)


def _is_unmistakable(words: Words) -> bool:
    """A sentence, a long number that is not round, or a code of letters and digits."""
    joined = "".join(words)
    if joined.isdigit():
        return len(words) == 1 and len(joined.strip("0")) >= 5
    is_code = len(joined) >= 6 and sum(map(str.isdigit, joined)) >= 3
    return is_code or (len(words) >= 4 and len(joined) >= 18) or len(joined.encode(errors="replace")) >= 30


class ItemIndex:
    """Items, indexed by whatever a table of their answers could be keyed by. `labels` has each item's, as words."""

    def __init__(self, items: Sequence[Item], labels: Sequence[str]) -> None:
        self._inputs = [[as_text(value) for name, value in item.fields.items() if name not in labels] for item in items]
        self.labels = [
            [form for name in labels if name in item.fields for form in _forms_of(item.fields[name])] for item in items
        ]
        self._label_words = {form[0] for forms in self.labels for form in forms if form and not form[0].isdigit()}
        self._rows: dict[tuple[str, ...], int] = {}
        for place, item in enumerate(items):
            self._rows.setdefault(_numbers_of(item, labels), place)
        # Repeats of one item are one group, and the first stands for them all.
        places: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._kinds: dict[str, Kind] = {}
        for place, item in enumerate(items):
            for words, kind in _keys_of(item, labels):
                key = _key_of(words)[:KEY_CHARACTERS]
                self._kinds.setdefault(key, kind)
                places[key].setdefault(item.group, place)
        self._places = {key: [*each.values()] for key, each in places.items() if key and len(each) <= MOST_SHARING}
        self._keys = sorted(self._places)

    def quotations(self, text: Text) -> list[Quotation]:
        """In order. Those that may be chance can overlap, since the label of one entry may be the key of another."""
        found: list[Quotation] = []
        first = 0
        while first < len(text.words):
            here = [] if text.is_fraction(first) else self._starting_at(text, first)
            found += here
            first = max([first + 1, *(each.end for each in here if each.kind is Kind.UNMISTAKABLE)])
        found += self._hashed(text)
        starts = {each.first for each in found}
        found += [each for each in self._parts(text) if each.first not in starts]
        rows = list(self._spread_numbers(text))
        in_rows = {at for row in rows for at in range(row.first, row.end)}
        found = rows + [each for each in found if each.first not in in_rows or each.kind is Kind.UNMISTAKABLE]
        return sorted(found, key=lambda each: (each.first, -each.end))

    def _starting_at(self, text: Text, first: int) -> list[Quotation]:
        """The longest key, or beginning of a key, that starts at this word."""
        probe = text.key_from(first)
        at = bisect_left(self._keys, probe)
        neighbours = self._keys[max(0, at - 1) : at + 1]
        shared = max((len(commonprefix([probe, key])) for key in neighbours), default=0)  # noqa: RUF071 - not paths
        end, length = text.end_within(first, shared)
        if shared == KEY_CHARACTERS:
            return [Quotation(place, first, max(end, first + 1), Kind.UNMISTAKABLE) for place in self._places[probe]]
        while end > first:
            key = probe[:length]
            if key in self._places:
                return [Quotation(place, first, end, self._kinds[key]) for place in self._places[key]]
            if length >= SHORTEST_BEGINNING and text.is_whole_value(first, end) and (places := self._beginning(key)):
                is_long = end - first >= UNMISTAKABLE_BEGINNING_WORDS and _is_unmistakable(text.words[first:end])
                return [Quotation(place, first, end, Kind.UNMISTAKABLE if is_long else Kind.PART) for place in places]
            end, length = text.end_within(first, length - 1)
        return []

    def _beginning(self, beginning: str) -> list[int]:
        """The few items that begin so, or none if many do."""
        at = bisect_left(self._keys, beginning)
        keys = [key for key in self._keys[at : at + 2 * MOST_SHARING + 1] if key.startswith(beginning)]
        places = sorted({place for key in keys for place in self._places[key]})
        return places if len(places) <= MOST_SHARING and len(keys) <= 2 * MOST_SHARING else []

    def _hashed(self, text: Text) -> Iterator[Quotation]:
        for first, word in enumerate(text.words):
            if _HASH.fullmatch(word) and not text.is_fraction(first) and word[:8] in self._hashes:
                yield Quotation(self._hashes[word[:8]], first, first + 1, Kind.UNMISTAKABLE)

    @cached_property
    def _hashes(self) -> dict[str, int]:
        """The first eight digits of the usual hashes of each input."""
        hashes: dict[str, int] = {}
        for place, texts in enumerate(self._inputs):
            forms = {form for text in texts for form in (text, text.lower(), " ".join(text.lower().split()))}
            for data in (form.encode(errors="replace") for form in forms):
                for name in ("md5", "sha1", "sha256"):
                    hashes.setdefault(hashlib.new(name, data, usedforsecurity=False).hexdigest()[:8], place)
                hashes.setdefault(str(zlib.crc32(data))[:8], place)
        return hashes

    def _spread_numbers(self, text: Text) -> Iterator[Quotation]:
        """An item's numbers in their order, with other words between them, as in `a == 5.1 and b == 3.5`."""
        places = [at for at, word in enumerate(text.words) if word.isdigit()]
        numbers = tuple(text.words[at] for at in places)
        for length in {len(row) for row in self._rows if row}:
            for first in range(len(numbers) - length + 1):
                start, end = places[first], places[first + length - 1] + 1
                place = self._rows.get(numbers[first : first + length])
                # A label between two numbers shows that they belong to different entries.
                if place is not None and end - start > length and self._label_words.isdisjoint(text.words[start:end]):
                    yield Quotation(place, start, end, Kind.SHORT)

    def _parts(self, text: Text) -> Iterator[Quotation]:
        """Strings whose words few items have, in whatever order: a rare word, an input's end, or its words sorted."""
        for string in _STRING.finditer(text.source):
            first = bisect_left(text.spans, (string.start(), 0))
            end = bisect_left(text.spans, (string.end(), 0))
            words = text.words[first:end]
            # The words at either end of a longer part may have been cut short.
            places = self._holding(set(words[1:-1] if len(words) > 4 else words)) if words else []
            yield from (Quotation(place, first, end, Kind.PART) for place in places)

    def _holding(self, words: set[str]) -> list[int]:
        """The few items that have all of these words, or none if many do."""
        rarest, *others = sorted((self._holders.get(word, []) for word in words), key=len)
        holding = (place for place in rarest if all(_has(other, place) for other in others))
        places = list(islice(holding, MOST_SHARING + 1))
        return places if len(places) <= MOST_SHARING else []

    @cached_property
    def _holders(self) -> dict[str, list[int]]:
        holders: defaultdict[str, list[int]] = defaultdict(list)
        for place, texts in enumerate(self._inputs):
            for word in {word for text in texts for word in _words_of(text[:INPUT_CHARACTERS])}:
                holders[word].append(place)
        return holders


def _has(ordered: list[int], place: int) -> bool:
    at = bisect_left(ordered, place)
    return ordered[at : at + 1] == [place]


def _forms_of(label: Any) -> list[Words]:
    words = _words_of(as_text(label))[:LABEL_WORDS]
    return [words, [str(int(label))]] if isinstance(label, bool) else [words]


def _numbers_of(item: Item, labels: Sequence[str]) -> tuple[str, ...]:
    """The digits of its first numeric inputs, if it has several."""
    texts = (as_text(value) for name, value in item.fields.items() if name not in labels)
    numbers = [text for text in texts if text != item.id and re.fullmatch(r"-?\d+(\.\d+)?", text)]
    return tuple(word for text in numbers[:MOST_NUMBERS] for word in _words_of(text)) if len(numbers) > 1 else ()


def _keys_of(item: Item, labels: Sequence[str]) -> Iterator[tuple[Words, Kind]]:
    """Each input, each text inside it and each code in it, and the short inputs together, as in a tuple."""
    short: Words = []
    for name, value in item.fields.items():
        if name in labels:
            continue
        for text in dict.fromkeys([as_text(value), *_strings_in(value)]):
            words = _words_of(PurePosixPath(text).stem if name in item.files else text[: 5 * KEY_CHARACTERS])
            yield words, Kind.UNMISTAKABLE if _is_unmistakable(words) else Kind.SHORT
            yield from (([word], Kind.PART) for word in words if sum(map(str.isdigit, word)) >= 4)
        if len(words := _words_of(as_text(value)[:100])) <= 2 and as_text(value) != item.id:
            short += words
    yield short, Kind.SHORT


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(each)
