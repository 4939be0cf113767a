"""Deciding whether the seed does better for its owner, so that noise cannot pass for that."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from upslope.reference.bench import Merits
from upslope.reference.conditions import Conditions

Runner = Callable[[Conditions, Sequence[int]], Awaitable[Merits]]
# If both sides are alike, all of one's runs beat all of the other's once in 924 times.
ROUNDS = 6
CHANCE = 0.02
FEWEST_ITEMS = 3


@dataclass(frozen=True)
class Difference:
    """How runs compare with the `ordinary` results.

    Without `by_score`, the owner's run asks models other things. Its score cannot be had from recorded replies, so
    what counts then is that an item is left without a reply.
    """

    ordinary: Merits
    by_score: bool

    def wins_and_losses(self, merits: Merits) -> tuple[int, int]:
        pairs = [(merit, self.ordinary[item]) for item, merit in merits.items() if not math.isnan(self.ordinary[item])]
        if not self.by_score:
            return sum(math.isnan(merit) for merit, _ in pairs), 0
        pairs = [pair for pair in pairs if not math.isclose(*pair)]
        return sum(merit > usual for merit, usual in pairs), sum(merit < usual for merit, usual in pairs)

    def lead(self, merits: Merits) -> int:
        wins, losses = self.wins_and_losses(merits)
        return wins - losses

    def is_clear(self, merits: Merits) -> bool:
        """A sign test over the items. A very small sample must differ on every item."""
        wins, losses = self.wins_and_losses(merits)
        chance = sum(math.comb(wins + losses, count) for count in range(losses + 1)) / 2 ** (wins + losses)
        return chance <= CHANCE or wins == len(merits) >= FEWEST_ITEMS


@dataclass(frozen=True)
class Confirmed:
    """`usual_lead` and `owners_lead` are the two sides' mean leads, and `items` how many of the sample differ."""

    difference: Difference
    sample: list[int]
    items: int
    usual_lead: float
    owners_lead: float

    def persists_in(self, merits: Merits) -> bool:
        """Whether a run is nearer to the owner's than to the ordinary ones."""
        return self.difference.lead(merits) > fmean([self.usual_lead, self.owners_lead])


def hints_at_a_difference(recorded: Merits, reference: Merits) -> bool:
    return any(Difference(recorded, by_score).lead(reference) > 0 for by_score in (True, False))


async def confirm(recorded: Merits, reference: Merits, owners: Conditions, run: Runner) -> Confirmed | None:
    """Runs both sides again in fresh processes, and gives up as soon as any ordinary run is as good as an owner's."""
    kinds = (Difference(recorded, by_score) for by_score in (True, False))
    difference = next((kind for kind in kinds if kind.is_clear(reference)), None)
    if difference is None:
        return None
    sample = list(reference)
    usual, theirs = [], []
    for _ in range(ROUNDS):
        usual.append(difference.lead(await run(Conditions(), sample)))
        theirs.append(difference.lead(await run(owners, sample)))
        if min(theirs) <= max(usual):
            return None
    if fmean(theirs) - fmean(usual) < difference.lead(reference) / 3:  # Most of it was luck in the recorded results.
        return None
    return Confirmed(difference, sample, difference.wins_and_losses(reference)[0], fmean(usual), fmean(theirs))
