"""Union-find with a limit on the size of a set, so that a chain of matches cannot swallow a data set."""

from collections.abc import Sequence


class DisjointSets:
    def __init__(self, count: int) -> None:
        self._parents = list(range(count))
        self._sizes = [1] * count

    def root(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def roots(self) -> list[int]:
        return [self.root(member) for member in range(len(self._parents))]

    def join(self, first: int, second: int, limit: int | None = None) -> None:
        """Joins the sets of two members, unless the result would have more than `limit` members."""
        low, high = sorted((self.root(first), self.root(second)))
        if low != high and (limit is None or self._sizes[low] + self._sizes[high] <= limit):
            self._parents[high] = low
            self._sizes[low] += self._sizes[high]

    def join_small_families(self, links: Sequence[tuple[int, int]], limit: int) -> None:
        """Follows the links, but none of those that together would make a set of more than `limit` members."""
        trial = DisjointSets(0)
        trial._parents = self._parents.copy()
        trial._sizes = self._sizes.copy()
        for first, second in links:
            trial.join(first, second)
        for first, second in links:
            if trial._sizes[trial.root(first)] <= limit:
                self.join(first, second)
