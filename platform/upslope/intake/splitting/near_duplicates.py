"""Finding texts that differ by only a few words, without taking the instances of a template for copies.

"What is 17 + 25?" and "What is 17 + 26?" are as close as a ticket and its copy with "thanks" added. What tells them
apart is the rest of the data. Two texts are near-duplicates only if what they share is rare in it. And if words were
replaced, the labels must not show that such a change makes another item.
"""

from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from enum import Enum, auto
from typing import NamedTuple

from upslope.intake.splitting.bigrams import FEW_TEXTS, QUANTITY, Bigrams
from upslope.intake.splitting.disjoint_sets import DisjointSets
from upslope.intake.splitting.labels import CLEAR_AGREEMENT, Labels
from upslope.intake.splitting.word_edits import Edit, edits_between

# A wording that is this many times rarer than the one it replaces is a slip, and not another value of a template.
SLIP_RATIO = 5
FEW_USES = 3
# In a text of this length, the words at either end may be a question about the rest.
PASSAGE_WORDS = 50
QUESTION_WORDS = 15
# Labels that two rows share by less chance than this are specific answers rather than classes.
SPECIFIC_LABELS = 0.05
Pair = tuple[int, int]


class Change(Enum):
    """How two similar texts differ, from the surest sign of a copy to the least sure."""

    WORDING = auto()  # Words were added, dropped or misspelt.
    DETAIL = auto()  # A little was replaced or a number was added, and far more is shared.
    DOUBTFUL = auto()  # What was replaced may be what the item is about. Only the labels can tell.
    NUMBER = auto()  # The same, for a number that was replaced in a short text.


class _Side(NamedTuple):
    """What one text has at the place of an edit. `uses` is about the number of texts that have it there."""

    words: list[str]
    weight: float
    uses: int


def near_duplicates(texts: Sequence[str], labels: Labels) -> list[int]:
    """Returns a number for each text, which is the same for near-duplicates.

    The `texts` are distinct, sorted and in normal form, and each has one of the `labels`.
    """
    sets = DisjointSets(len(texts))
    if len(texts) < 2:
        return sets.roots()
    index = Bigrams(texts)
    pairs: dict[Change | None, list[Pair]] = defaultdict(list)
    for pair in index.similar_pairs():
        pairs[_compare(pair, texts, index)].append(pair)
    for first, second in _copies_among(pairs[Change.WORDING], Change.WORDING, labels):
        sets.join(first, second, limit=index.most_versions)
    for change in (Change.DETAIL, Change.DOUBTFUL, Change.NUMBER):
        sets.join_small_families(_copies_among(pairs[change], change, labels), limit=index.most_versions)
    return sets.roots()


def _copies_among(pairs: list[Pair], change: Change, labels: Labels) -> list[Pair]:
    """Judges all pairs with one kind of change together, since one pair's labels may agree or differ by chance."""
    if not pairs:
        return []
    firsts, seconds = zip(*pairs, strict=True)
    agreement = labels.agreement(firsts, seconds)
    if change in (Change.WORDING, Change.DETAIL) and (agreement is None or agreement >= CLEAR_AGREEMENT):
        return pairs
    if agreement is None:
        return []
    agreeing = [pair for pair, is_same in zip(pairs, labels.are_same(firsts, seconds), strict=True) if is_same]
    if change is Change.WORDING:
        # Copies may be put in different classes, but another specific answer shows that the added word mattered.
        return agreeing if labels.chance < SPECIFIC_LABELS else pairs
    if change is Change.NUMBER:
        return agreeing if labels.is_clear(agreement, len(pairs)) else []
    # Where there are many labels, a few copies stand out even among pairs that mostly differ.
    is_beyond_chance = agreement >= CLEAR_AGREEMENT * min(1, 2 * labels.chance)
    return agreeing if is_beyond_chance or len(pairs) <= FEW_TEXTS else []


def _compare(pair: Pair, texts: Sequence[str], index: Bigrams) -> Change | None:
    """Returns how two texts differ, or None if they are different items."""
    one, other = (texts[number].split(" ") for number in pair)
    if (edits := edits_between(one, other)) is None:
        return None
    overlap = index.overlap(*pair)
    sides = [(_side(one, pair[0], edit.removed, index), _side(other, pair[1], edit.added, index)) for edit in edits]
    sides = [(before, after) for before, after in sides if not _is_typo(before, after)]
    removed = [word for before, _ in sides for word in before.words]
    added = [word for _, after in sides for word in after.words]
    quantities = [sum(bool(QUANTITY.match(word)) for word in words) for words in (removed, added)]
    if not (any(quantities) or (removed and added)):
        return Change.WORDING if overlap.is_distinctive or overlap.has_rare_bigram else None
    replaced = [(before, after) for before, after in sides if before.words and after.words]
    if not overlap.is_distinctive and _fit_a_template(overlap.rarest_word_uses, replaced, index):
        return None
    if not (removed and added) and (overlap.has_rare_name or overlap.has_distinctive_prose):
        return Change.DETAIL
    if any(quantities) and not overlap.has_distinctive_prose:
        if not all(quantities):
            return Change.DOUBTFUL
        return Change.NUMBER if max(quantities) == 1 and overlap.has_rare_name else None
    # Of the two sides of an edit, the more common one is taken to be the original.
    if sum(min(before.weight, after.weight) for before, after in replaced) > overlap.weight:
        return None
    if max(quantities) > 1 or _may_be_a_question(edits, len(one)):
        return Change.DOUBTFUL
    are_slips = set(removed).isdisjoint(added) and all(_is_slip(before, after) for before, after in replaced)
    return Change.DETAIL if overlap.is_distinctive or are_slips else Change.DOUBTFUL


def _side(words: list[str], text: int, span: range, index: Bigrams) -> _Side:
    bigrams = index.of(text)[span.start : span.stop + 1]
    return _Side(words[span.start : span.stop], index.weight(bigrams), int(index.counts[bigrams].max()))


def _fit_a_template(shared_uses: int, replaced: Sequence[tuple[_Side, _Side]], index: Bigrams) -> bool:
    """Returns whether the rarest word that two texts share is common, or is one slot's value among others like it."""
    swaps = (sorted((before.uses, after.uses)) for before, after in replaced)
    is_a_slot = any(more > FEW_USES and more / SLIP_RATIO < shared_uses <= 3 * fewer for fewer, more in swaps)
    return is_a_slot or shared_uses > index.most_rare_uses


def _is_slip(before: _Side, after: _Side) -> bool:
    return SLIP_RATIO * min(before.uses, after.uses) <= max(before.uses, after.uses)


def _is_typo(before: _Side, after: _Side) -> bool:
    """Returns whether only the spacing or spelling differs. "Height" and "weight" are not typos if both are common."""
    if any(QUANTITY.match(word) for word in before.words + after.words):
        return False
    one = "".join(before.words)
    other = "".join(after.words)
    is_unusual = min(before.uses, after.uses) < FEW_USES or _is_slip(before, after)
    return one == other or (is_unusual and SequenceMatcher(None, one[:100], other[:100]).ratio() >= 0.8)


def _may_be_a_question(edits: Sequence[Edit], length: int) -> bool:
    """A short question about a long passage is the item, however few words it has."""
    at_an_end = (edit.removed.start < QUESTION_WORDS or edit.removed.stop > length - QUESTION_WORDS for edit in edits)
    return length >= PASSAGE_WORDS and all(at_an_end)
