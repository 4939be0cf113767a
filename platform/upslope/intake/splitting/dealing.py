"""Dealing items out to splits, so that related rows stay together and every item stays where it was."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from upslope.intake.splitting.disjoint_sets import DisjointSets
from upslope.intake.splitting.identity import Key, Table
from upslope_evidence.experiment import SPLITS, Shares, Split

FEWEST_JOINED_GROUPS = 4


@dataclass(frozen=True, slots=True)
class Cluster:
    """Rows that go to one split and count once in the verdict. Its split is drawn from `key`."""

    key: Key | str
    rows: list[int]

    def draw(self, seed: int) -> str:
        return digest_of([seed, self.key])


def clusters_of(table: Table) -> list[Cluster]:
    """Joins the rows that are the same item, or that the user put in the same group."""
    if table.groups is None:
        members: dict[int, list[int]] = defaultdict(list)
        for number, identity in enumerate(table.identities):
            members[identity].append(number)
        return [Cluster(table.keys[identity], rows) for identity, rows in members.items()]
    keys = [digest_of(group or table.keys[number]) for number, group in enumerate(table.groups)]
    names = sorted(set(keys))
    numbers = {name: number for number, name in enumerate(names)}
    first_groups: dict[int, int] = {}
    links = [
        (first_groups.setdefault(identity, numbers[key]), numbers[key])
        for identity, key in zip(table.identities, keys, strict=True)
    ]
    # A greeting that opens every conversation must not make them one group. Its copies are left out instead.
    sets = DisjointSets(len(names))
    sets.join_small_families(links, limit=max(FEWEST_JOINED_GROUPS, len(names) // 20))
    members = defaultdict(list)
    for number, key in enumerate(keys):
        members[sets.root(numbers[key])].append(number)
    return [Cluster(names[root], rows) for root, rows in members.items()]


def deal_by_draw(clusters: Iterable[Cluster], shares: Shares, earlier: Mapping[int, Split]) -> dict[Split, list[int]]:
    """Returns each split's rows. A cluster's split depends on no other cluster, so the shares are met on average.

    `earlier` has the splits that rows had in earlier runs. Those rows keep them, and are the first to be sampled.
    """
    drawn = [(earlier_split(cluster.rows, earlier), cluster.draw(shares.seed), cluster) for cluster in clusters]
    # The draw's start picks the sample and its end the split, so that neither sways the other.
    drawn.sort(key=lambda each: (each[0] is None, each[1]))
    splits: dict[Split, list[int]] = {split: [] for split in SPLITS}
    for split, draw, cluster in drawn[: shares.most]:
        point = int(draw[-10:], 16) / 16**10
        drawn_split: Split = "test" if point < shares.test else "dev" if point >= 1 - shares.dev else "train"
        splits[split or drawn_split] += cluster.rows
    return splits


def deal_in_order(clusters: Sequence[Cluster], shares: Mapping[str, float]) -> dict[str, list[int]]:
    """Returns each share's rows, by cutting the list so that the shares are met exactly."""
    ends = [round(len(clusters) * end / sum(shares.values())) for end in accumulate(shares.values(), initial=0)]
    parts = (clusters[start:end] for start, end in pairwise(ends))
    return {name: [row for cluster in part for row in cluster.rows] for name, part in zip(shares, parts, strict=True)}


def set_dev_aside(clusters: Sequence[Cluster], earlier: Mapping[int, Split]) -> dict[Split, list[int]]:
    """Deals a third of two or more clusters to dev, or as near to that as the `earlier` splits allow."""
    places = {"dev": 0, None: 1, "train": 2, "test": 1}
    placed = [(places[earlier_split(cluster.rows, earlier)], cluster.draw(0), cluster) for cluster in clusters]
    placed.sort(key=lambda each: each[:2])
    fewest = sum(place == 0 for place, _, _ in placed)
    most = sum(place < 2 for place, _, _ in placed)
    size = min(max(len(placed) // 3, fewest), most)
    size = min(max(size, 1), len(placed) - 1)
    dealt = deal_in_order([cluster for _, _, cluster in placed], {"dev": size, "train": len(placed) - size})
    return {"train": dealt["train"], "dev": dealt["dev"]}


def earlier_split(rows: Iterable[int], earlier: Mapping[int, Split]) -> Split | None:
    """If related rows were in several splits, they all go to the one that the search saw most of."""
    return min((earlier[row] for row in rows if row in earlier), key=SPLITS.index, default=None)


def without_duplicates(splits: Mapping[Split, list[int]], table: Table) -> dict[Split, list[int]]:
    """Leaves out of dev and test each row that is the same item, or in the same group, as a row of an earlier split."""
    kept: dict[Split, list[int]] = {}
    items: set[int] = set()
    groups: set[str] = set()
    group_of = table.groups or [""] * table.size
    for split in (split for split in SPLITS if split in splits):
        rows = splits[split]
        kept[split] = [row for row in rows if table.identities[row] not in items and group_of[row] not in groups]
        items |= {table.identities[row] for row in rows}
        groups |= {group_of[row] for row in rows} - {""}
    return kept


_canonical = json.JSONEncoder(sort_keys=True, allow_nan=False, check_circular=False).encode


def digest_of(value: object) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:20]
