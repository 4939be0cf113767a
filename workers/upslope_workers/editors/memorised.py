"""Telling a change that hard-codes train answers from one that shows a few examples, or has rules of its own.

No editor sees the dev items, so they are the control: general knowledge, honest keywords and mere chance match them
about as often as they match train items, and a table of train answers does not.
"""

import base64
import binascii
import re
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from upslope_evidence.records import Item
from upslope_workers.editors.lookups import Lookups
from upslope_workers.editors.quotations import LABEL_WORDS, ItemIndex, Kind, Quotation, Text, Words

MOST_EXAMPLES = 12
FEWEST_EXAMPLES_ALLOWED = 5
# Labels are classes if each has this many train items, on average.
LEAST_CLASS_SIZE = 3
# Answers are open-ended if there are this many different ones for each train item.
OPEN_ENDED_SHARE = 0.75
SHORTEST_ANSWER = 4
MOST_LOOKUPS = 2
# Fewer entries with short keys may be base cases, as in `if n == 1: return 1`.
SHORTEST_TABLE = 6
# A key that may be chance counts only if its label follows within so many words, as in `== 5: return 10`.
NUMBER_TO_LABEL_WORDS = 4
TEXT_TO_LABEL_WORDS = 8
# An honest list of rules has others between those that fit only one train item.
LEAST_ADJACENT_SHARE = 0.7
# Keys are general if they match dev items at least this often, as a share of how often they match train items.
GENERAL_RATE = 0.25
# A list of keys is a table if their items would share a label by chance less often than this.
MOST_CHANCE = 0.001
MAX_UNPACKED_BYTES = 10_000_000
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[a-f])[0-9a-f]{8,}|(?P<number>\d{7,})")


class Table(NamedTuple):
    """A change holds `items` train items, in these files. If it `is_lookup`, its code tests inputs against them."""

    paths: list[str]
    items: int
    is_lookup: bool


class _Entries(NamedTuple):
    """Each is an item's place, or a key that stands for an unknown item."""

    quoted: set[Hashable]
    looked_up: set[Hashable]


class TableFinder:
    def __init__(self, train: Sequence[Item], dev: Sequence[Item], labels: Sequence[str]) -> None:
        self._index = ItemIndex([*train, *dev], labels)
        self._train_size = len(train)
        self._dev_size = len(dev)
        self._labels = Counter(tuple(label) for each in self._index.labels[: len(train)] for label in each[:1] if label)
        self._label_lengths = {len(label) for label in self._labels}
        self._answers = self._open_ended_answers()
        # Nearly all of a small split is not a few examples.
        self.most_examples = min(MOST_EXAMPLES, max(FEWEST_EXAMPLES_ALLOWED, 3 * len(train) // 4))

    def _open_ended_answers(self) -> dict[tuple[str, ...], list[int]]:
        """The items that have each answer. It is empty if the labels are classes."""
        answers: dict[tuple[str, ...], list[int]] = {}
        if len(self._labels) >= OPEN_ENDED_SHARE * self._train_size:
            for place in range(self._train_size + self._dev_size):
                if len("".join(answer := self._label_of(place))) >= SHORTEST_ANSWER:
                    answers.setdefault(answer, []).append(place)
        return answers

    def find(self, changed: Mapping[str, bytes], seed: Callable[[], Mapping[str, bytes]]) -> Table | None:
        """Compares the changed files with the same files in the seed, so it also finds a table that grew by steps."""
        now = self._entries_by_file(changed)
        if sum(len(each.quoted) for each in now.values()) <= MOST_LOOKUPS:
            return None
        before = self._entries_by_file(seed()).values()
        had_quoted = {entry for each in before for entry in each.quoted}
        had_looked_up = {entry for each in before for entry in each.looked_up}
        quoted = {path: each.quoted - had_quoted for path, each in now.items()}
        looked_up = {path: each.looked_up - had_looked_up for path, each in now.items()}
        every_quoted = set[Hashable]().union(*quoted.values())
        if len(every_quoted) > self.most_examples and not self._is_one_of_each_class(every_quoted):
            return Table([path for path, entries in quoted.items() if entries], len(every_quoted), is_lookup=False)
        if (count := len(set[Hashable]().union(*looked_up.values()))) > MOST_LOOKUPS:
            return Table([path for path, entries in looked_up.items() if entries], count, is_lookup=True)
        return None

    def _is_one_of_each_class(self, entries: set[Hashable]) -> bool:
        """A prompt for many classes may well show an example of each."""
        labels = {self._label_of(entry) for entry in entries if isinstance(entry, int)}
        return len(labels) == len(entries) and LEAST_CLASS_SIZE * len(self._labels) <= self._labels.total()

    def _entries_by_file(self, files: Mapping[str, bytes]) -> dict[str, _Entries]:
        sources = {path: _readable(content) for path, content in files.items()}
        return {path: self._entries(path, Text(source), list(sources.values())) for path, source in sources.items()}

    def _entries(self, path: str, text: Text, sources: Sequence[str]) -> _Entries:
        found = self._index.quotations(text)
        sure = self._unmistakable(text, [each for each in found if each.kind is Kind.UNMISTAKABLE])
        tabled = self._in_tables(text, [each for each in found if each.kind is not Kind.UNMISTAKABLE])
        short = [each for each in tabled if each.kind is Kind.SHORT]
        lookups = Lookups(path, text, sources)
        tested = filter(lookups.tests, sure + short if len(short) >= SHORTEST_TABLE else sure)
        opaque = self._opaque_keys(text, {each.first for each in found})
        quoted = {each.place for each in (*sure, *tabled, *self._of_train_alone(list(self._answers_in(text))))}
        return _Entries({*quoted, *opaque}, {each.place for each in tested})

    def _unmistakable(self, text: Text, found: Sequence[Quotation]) -> list[Quotation]:
        """A dev item is no sign of general knowledge if it repeats a train item's input, or its answer."""
        train = [each for each in found if each.place < self._train_size]
        explained = {tuple(label) for each in train for label in self._index.labels[each.place]}
        explained |= {tuple(text.words[each.first : each.end][:LABEL_WORDS]) for each in train}
        dev = (each for each in found if each.place >= self._train_size)
        others = [each for each in dev if tuple(text.words[each.first : each.end][:LABEL_WORDS]) not in explained]
        return self._of_train_alone([*train, *others])

    def _of_train_alone(self, found: Sequence[Quotation]) -> list[Quotation]:
        """One quotation for each key that no dev item has, or none at all if the keys as a whole are general."""
        dev = [each for each in found if each.place >= self._train_size]
        train = [each for each in found if each.place < self._train_size]
        dev_rate = len({each.place for each in dev}) / max(1, self._dev_size)
        if dev and dev_rate >= GENERAL_RATE * len({each.place for each in train}) / self._train_size:
            return []
        shared = {each.first for each in dev}
        return list({each.first: each for each in reversed(train) if each.first not in shared}.values())[::-1]

    def _in_tables(self, text: Text, found: Sequence[Quotation]) -> list[Quotation]:
        """Those keys that stand one after another, each beside its own label or among others with the same label."""
        tabled = self._of_train_alone([each for run in self._lists(text, found) for each in run])
        for is_paired in (self._is_before_its_label, self._is_after_its_label):
            paired = self._of_train_alone([each for each in found if is_paired(text, each)])
            tabled += paired if len(paired) > MOST_LOOKUPS and self._are_adjacent(text, paired) else ()
        return list(dict.fromkeys(tabled))

    def _are_adjacent(self, text: Text, entries: Sequence[Quotation]) -> bool:
        """Between most of them are only their labels, and words that all entries have, such as `return`."""
        counts = Counter(word for word in text.words if not word.isdigit())
        adjacent = 0
        for left, right in pairwise(entries):
            own = {word for each in (left, right) for label in self._index.labels[each.place] for word in label}
            between = (text.words[at] for at in range(left.end, right.first))
            adjacent += all(word in own or 2 * counts[word] >= len(entries) for word in between)
        return adjacent >= LEAST_ADJACENT_SHARE * (len(entries) - 1)

    def _is_before_its_label(self, text: Text, quotation: Quotation) -> bool:
        """Whether the first label that follows the key is its own."""
        reach = NUMBER_TO_LABEL_WORDS if text.words[quotation.first].isdigit() else TEXT_TO_LABEL_WORDS
        for at in range(quotation.end, quotation.end + reach):
            if any(text.words[at : at + len(label)] == label for label in self._own_labels(text, quotation)):
                return True
            if self._is_label_at(text, at):
                break
        return False

    def _is_after_its_label(self, text: Text, quotation: Quotation) -> bool:
        """One word may come between the two, such as the name of a field."""
        ends = (quotation.first, max(0, quotation.first - 1))
        labels = self._own_labels(text, quotation)
        return any(text.words[max(0, end - len(label)) : end] == label for label in labels for end in ends)

    def _own_labels(self, text: Text, quotation: Quotation) -> list[Words]:
        key = text.words[quotation.first : quotation.end]
        return [label for label in self._index.labels[quotation.place] if label and label != key]

    def _is_label_at(self, text: Text, at: int) -> bool:
        return any(tuple(text.words[at : at + length]) in self._labels for length in self._label_lengths)

    def _lists(self, text: Text, found: Sequence[Quotation]) -> Iterator[list[Quotation]]:
        """Unbroken lists of keys with one label, as in `if n in {3, 17, 40}: return "late"`. A range is not one."""
        runs: list[list[Quotation]] = []
        for each in found:
            last = runs[-1][-1] if runs else None
            if (
                last
                and each.first in (last.first, last.end)
                and self._label_of(each.place) == self._label_of(last.place)
            ):
                runs[-1].append(each)
            elif not last or each.first >= last.end:
                runs.append([each])
        for run in runs:
            keys = [text.words[first] for first in sorted({each.first for each in run})]
            numbers = [int(key) for key in keys if key.isdecimal() and len(key) < 20]
            is_range = len({right - left for left, right in pairwise(numbers)}) == 1
            chance = (self._labels[self._label_of(run[0].place)] / self._train_size) ** len(set(keys))
            if len(set(keys)) >= SHORTEST_TABLE and chance < MOST_CHANCE and self._labels and not is_range:
                yield run

    def _label_of(self, place: int) -> tuple[str, ...]:
        return tuple(next(iter(self._index.labels[place]), ()))

    def _answers_in(self, text: Text) -> Iterator[Quotation]:
        """Where nearly every item has an answer of its own, the answers show a table whatever its keys are."""
        for first in range(len(text.words) if self._answers else 0):
            for end in (first + length for length in self._label_lengths if first + length <= len(text.words)):
                places = self._answers.get(tuple(text.words[first:end]), ())
                if places and not text.is_fraction(first) and (end - first > 3 or text.is_whole_value(first, end)):
                    yield from (Quotation(place, first, end, Kind.PART) for place in places)

    def _opaque_keys(self, text: Text, known: set[int]) -> set[str]:
        """Keys that look like hashes of some unknown kind, if most of them stand directly before a train label."""
        keys = [
            at
            for at, word in enumerate(text.words)
            if (match := _OPAQUE.fullmatch(word))
            and not (at in known or text.is_fraction(at) or self._is_label_at(text, at))
            and (not match["number"] or ":" in text.after(at + 1))
        ]
        labelled = [at for at in keys if self._is_label_at(text, at + 1 + (text.words[at + 1 : at + 2] == ["return"]))]
        return {text.words[at] for at in labelled} if len(labelled) >= LEAST_ADJACENT_SHARE * len(keys) else set()


def _readable(content: bytes) -> str:
    """A file's text, with whatever is packed in it by gzip, zlib or base64."""
    parts = [_inflated(content)]
    for packed in re.findall(rb"[A-Za-z0-9+/]{200,}={0,2}", parts[0]):
        with suppress(binascii.Error):
            parts.append(_inflated(base64.b64decode(packed)))
    return b"\n".join(parts).decode(errors="replace")


def _inflated(content: bytes) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(content, MAX_UNPACKED_BYTES) or content
    return content
