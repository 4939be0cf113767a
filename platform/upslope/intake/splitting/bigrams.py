"""Indexing texts by their pairs of adjacent words, to weigh what two texts share and to find those worth comparing."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upslope.intake.splitting.word_edits import most_edits

HASHES = 16
TEXTS_PER_BATCH = 2000
MOST_COMPARISONS_PER_TEXT = 20
FEW_TEXTS = 8
# More versions of one text than this are the instances of a template. The limit is lower in a small data set.
MOST_VERSIONS = 50
# A number, a code or an operator. Changing one makes another problem, as changing an ordinary word need not.
QUANTITY = re.compile(r"(?!https?:).*\d|[-+*/<>=^%]")
NAME = re.compile(r"[^\W\d]|\d{5}")
Numbers = NDArray[np.integer[Any]]


class Overlap(NamedTuple):
    """What two texts share. It is distinctive if chance cannot explain it.

    Its prose is the part without numbers, and a name is any word, code or long number.
    """

    weight: float
    is_distinctive: bool
    has_distinctive_prose: bool
    has_rare_bigram: bool
    has_rare_name: bool
    rarest_word_uses: int


class Bigrams:
    """A bigram's weight is half of its inverse document frequency, since each word is in two bigrams."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._size = len(texts)
        self._random = np.random.default_rng(0)
        self.most_versions = min(max(self._size // 10, FEW_TEXTS), MOST_VERSIONS)
        # Among all pairs of texts, chance alone is unlikely to give one whose shared bigrams weigh this much.
        self._distinctive_weight = 2 * math.log(self._size) + 2

        self._words, self._starts, vocabulary = _numbered(texts)
        self._is_quantity = np.array([bool(QUANTITY.match(word)) for word in vocabulary])
        width = len(vocabulary)
        pairs, self._bigrams = _distinct(self._words[:-1].astype(np.int64) * width + self._words[1:])
        self._is_prose = ~(self._is_quantity[pairs // width] | self._is_quantity[pairs % width])

        ones = np.ones(self._size, np.int32)
        self.counts = self._sum_over_texts(self._bigrams, ones)
        self._word_counts = self._sum_over_texts(self._words[:-1], ones)
        # Many unrelated texts have a small number, so two that share one are not thereby about the same thing.
        self._word_counts[[word.isdecimal() and len(word) <= 3 for word in vocabulary]] = self._size
        self._weights = np.log(self._size / self.counts) / 2
        self.most_rare_uses = min(self.most_versions, self._size // 2)
        self._is_rare = (self.counts > 1) & (self.counts <= self.most_rare_uses)
        is_name = np.array([bool(NAME.search(word)) for word in vocabulary])
        self._is_rare_name = is_name & (self._word_counts > 1) & (self._word_counts <= FEW_TEXTS)
        # Frequent bigrams that occur in the very same texts are one stock phrase, which is one word's evidence.
        signatures = self._sum_over_texts(self._bigrams, self._random.integers(2**40, size=self._size))
        frequent = np.flatnonzero(self.counts > FEW_TEXTS)
        _, phrases = _distinct(signatures[frequent])
        self._evidence = self._weights.copy()
        self._evidence[frequent] /= np.maximum(1, np.bincount(phrases)[phrases] / 2)

    def _sum_over_texts(self, numbers: Numbers, values: Numbers) -> Numbers:
        """For each word or bigram, adds up the `values` of the texts that have it, however often they do."""
        width = int(numbers.max()) + 1
        sums = np.zeros(width, values.dtype)
        for first in range(0, self._size, TEXTS_PER_BATCH):
            starts = self._starts[first : first + TEXTS_PER_BATCH + 1]
            owners = np.repeat(np.arange(first, first + len(starts) - 1), np.diff(starts))
            owners, distinct = np.divmod(_sorted_set(owners * width + numbers[starts[0] : starts[-1]]), width)
            np.add.at(sums, distinct, values[owners])
        return sums

    def of(self, text: int) -> Numbers:
        """Returns a text's bigrams in order. Word number n is in bigrams n and n + 1."""
        return self._bigrams[self._starts[text] : self._starts[text + 1]]

    def weight(self, bigrams: Numbers) -> float:
        return float(self._weights[bigrams].sum())

    def overlap(self, first: int, second: int) -> Overlap:
        bigrams = self._shared(self._bigrams, first, second)
        words = self._shared(self._words, first, second)
        word_counts = self._word_counts[words]
        # A short text has few bigrams, but several words that hardly occur elsewhere are as telling.
        word_weight = float(np.log(self._size / word_counts[word_counts <= FEW_TEXTS]).sum())
        evidence = self._evidence[bigrams]
        return Overlap(
            weight=self.weight(bigrams),
            is_distinctive=max(float(evidence.sum()), word_weight) >= self._distinctive_weight,
            has_distinctive_prose=float(evidence[self._is_prose[bigrams]].sum()) >= self._distinctive_weight,
            has_rare_bigram=bool(self._is_rare[bigrams].any()),
            has_rare_name=bool(self._is_rare_name[words].any()),
            rarest_word_uses=int(word_counts.min()),
        )

    def _shared(self, numbers: Numbers, first: int, second: int) -> Numbers:
        one, other = (numbers[self._starts[text] : self._starts[text + 1]].tolist() for text in (first, second))
        return np.fromiter(set(one).intersection(other), np.int64)

    def similar_pairs(self) -> Iterator[tuple[int, int]]:
        """Yields a bounded number of pairs for each text: its neighbours by weighted MinHash that pass quick checks."""
        # Each word flips one bit, so two texts differ in no more bits than words.
        flips = np.uint64(1) << self._random.integers(64, size=len(self._is_quantity), dtype=np.uint64)
        bits = self._by_words(np.bitwise_xor, flips)
        most_bits = np.array([2 * most_edits(length - 1) for length in np.diff(self._starts).tolist()])
        quantities = self._by_words(np.add, self._random.integers(2**40, size=len(flips)) * self._is_quantity)
        quantity_counts = self._by_words(np.add, self._is_quantity.astype(np.int32))
        prose_weights = self._by_bigrams(np.add, self._evidence * (self._is_prose & (self.counts > 1)))
        is_distinctive = prose_weights >= self._distinctive_weight
        has_more_than_numbers = is_distinctive | self._by_words(np.logical_or, self._is_rare_name)
        comparisons = np.zeros(self._size, np.int32)
        proposed: set[tuple[int, int]] = set()
        for low, high in self._neighbours(self._by_bigrams(np.logical_or, self._is_rare) | is_distinctive):
            # Texts that have other numbers in the same frame are not compared, and there may be a great many.
            keeps_numbers = (quantities[low] == quantities[high]) | (quantity_counts[low] != quantity_counts[high])
            passes = keeps_numbers | (has_more_than_numbers[low] & has_more_than_numbers[high])
            passes &= np.bitwise_count(bits[low] ^ bits[high]) <= most_bits[low]
            passes &= np.minimum(comparisons[low], comparisons[high]) < MOST_COMPARISONS_PER_TEXT
            pairs = sorted(set(zip(low[passes].tolist(), high[passes].tolist(), strict=True)) - proposed)
            proposed.update(pairs)
            np.add.at(comparisons, np.array(pairs, np.int64), 1)
            yield from pairs

    def _neighbours(self, is_eligible: NDArray[np.bool_]) -> Iterator[tuple[Numbers, Numbers]]:
        """Yields batches of pairs that have one hash in common.

        Among the texts with a hash, each is paired with the shortest, which may be the original of many copies, and
        with those next to it when they are sorted by two more hashes.
        """
        eligible = np.flatnonzero(is_eligible)
        if len(eligible) < 2:
            return
        # Rare bigrams draw low, unless no other text has them.
        rates = np.where(self.counts > 1, self._weights + 1e-6, 1e-12).astype(np.float32)
        draws = (self._random.standard_exponential(len(rates), np.float32) / rates for _ in range(HASHES))
        hashes = [self._by_bigrams(np.minimum, each) for each in draws]
        by_length = eligible[np.argsort(np.diff(self._starts)[eligible], kind="stable")]
        for number in range(HASHES):
            _, firsts, buckets = np.unique(hashes[number][by_length], return_index=True, return_inverse=True)
            shortest = by_length[firsts[buckets]]
            is_other = shortest != by_length
            yield np.minimum(shortest, by_length)[is_other], np.maximum(shortest, by_length)[is_other]
            order = eligible[np.lexsort([hashes[number - back][eligible] for back in (2, 1, 0)])]
            for distance in (1, 2, 3):
                before = order[:-distance]
                after = order[distance:]
                is_same = hashes[number][before] == hashes[number][after]
                yield np.minimum(before, after)[is_same], np.maximum(before, after)[is_same]

    def _by_words(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """Reduces the values of each text's words to one."""
        return operation.reduceat(values[self._words[:-1]], self._starts[:-1])

    def _by_bigrams(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        return operation.reduceat(values[self._bigrams], self._starts[:-1])


def _numbered(texts: Sequence[str]) -> tuple[Numbers, Numbers, list[str]]:
    """Returns the numbers of all words with a 0 around each text, the places of those zeros, and the words."""
    vocabulary: dict[str, int] = defaultdict(count(1).__next__, {" ": 0})
    words = array("i", [0])
    starts = array("q", [0])
    for text in texts:
        words.extend(map(vocabulary.__getitem__, text.split(" ")))
        starts.append(len(words))
        words.append(0)
    return np.asarray(words), np.asarray(starts), list(vocabulary)


def _distinct(values: Numbers) -> tuple[Numbers, Numbers]:
    """Like `np.unique` with `return_inverse`, in less memory."""
    distinct = _sorted_set(values)
    return distinct, np.searchsorted(distinct, values).astype(np.int32)


def _sorted_set(values: Numbers) -> Numbers:
    ordered = np.sort(values)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]
