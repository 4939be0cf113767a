"""Comparing two texts that differ in at most a few words, in time that is linear in their length."""

from collections.abc import Sequence
from typing import NamedTuple

MOST_EDITED_WORDS = 12


class Edit(NamedTuple):
    """The positions of the words that the first text has, and of those that the second has in their place."""

    removed: range
    added: range


def most_edits(words: int) -> int:
    """Returns how many words count as "a few" in a text of this length."""
    return min((words + 3) // 2, 5 + words // 20, MOST_EDITED_WORDS) if words > 2 else words - 1


def edits_between(one: Sequence[str], other: Sequence[str]) -> list[Edit] | None:
    """Returns the runs of words that differ, or None if there are more than a few such words."""
    room = most_edits(min(len(one), len(other)))
    if abs(len(one) - len(other)) > room or len(set(one) ^ set(other)) > 2 * room:
        return None
    edits = []
    here = 0
    there = 0
    while here < len(one) or there < len(other):
        if one[here : here + 1] == other[there : there + 1]:
            here += 1
            there += 1
            continue
        if (edit := _shortest_edit(one, here, other, there, room)) is None:
            return None
        edits.append(edit)
        here = edit.removed.stop
        there = edit.added.stop
        room -= max(len(edit.removed), len(edit.added))
    return edits


def _shortest_edit(one: Sequence[str], here: int, other: Sequence[str], there: int, room: int) -> Edit | None:
    """Skips the fewest words that bring the texts back into step."""
    for longer in range(1, room + 1):
        skips = [skip for shorter in range(longer + 1) for skip in ((longer, shorter), (shorter, longer))]
        ends = [(here + a, there + b) for a, b in skips if here + a <= len(one) and there + b <= len(other)]
        for context in (2, 1):
            for end, other_end in ends:
                if one[end : end + context] == other[other_end : other_end + context]:
                    return Edit(range(here, end), range(there, other_end))
    return None
