"""Finding a data set's items in the splits that earlier runs stored."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from upslope.intake.splitting.identity import Table
from upslope.intake.splitting.matching import same_items
from upslope_evidence.blobs import Blobs
from upslope_evidence.errors import UpslopeError
from upslope_evidence.experiment import Data
from upslope_evidence.records import Hash, Item

_content = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class _Version:
    """The distinct rows of the stored splits that have the same columns. Most rows are in many runs' splits."""

    def __init__(self) -> None:
        self.items: list[dict[str, Any]] = []
        self.places: dict[str, int] = {}
        self.splits: dict[Hash, list[int]] = {}

    def add(self, digest: Hash, stored: Sequence[dict[str, Any]]) -> None:
        self.splits[digest] = []
        for item in stored:
            place = self.places.setdefault(_content([item["fields"], item.get("files", {})]), len(self.items))
            if place == len(self.items):
                self.items.append(item)
            self.splits[digest].append(place)


def find_in_stored(
    items: Sequence[Item], data: Data, table: Table | None, stored: Mapping[Hash, Data], blobs: Blobs
) -> dict[Hash, set[int]]:
    """For each `stored` split, returns the positions of the `items` that it has. `table` is theirs, if it is at hand.

    Where the user names groups, a split that has one row of a group has them all.
    """
    versions: dict[tuple[tuple[str, ...], frozenset[str]], _Version] = defaultdict(_Version)
    for digest, their_data in stored.items():
        with suppress(UpslopeError):  # One damaged run must not stop all new ones.
            rows = blobs.get_json(digest)
            versions[tuple(their_data.labels), frozenset(rows[0]["fields"])].add(digest, rows)
    exact = _positions([_content([item.fields, item.files]) for item in items] if versions else [])
    named_groups = _positions([item.group for item in items] if data.group else [])
    our_table = cache(lambda: table or Table(items, data.labels))
    found: dict[Hash, set[int]] = {digest: set() for digest in stored}
    for (labels, _), version in versions.items():
        equal = [exact.get(content, []) for content in version.places]
        similar: list[list[int]] = [[]] * len(equal)
        members: dict[int, list[int]] = {}
        if version.places.keys() != exact.keys():
            similar = same_items(our_table(), Table([Item.model_validate(item) for item in version.items], labels))
            members = _positions(our_table().identities)
        for digest, places in version.splits.items():
            identities = {identity for place in places for identity in similar[place]}
            groups = {version.items[place]["group"] for place in places} if stored[digest].group else set()
            found[digest].update(number for place in set(places) for number in equal[place])
            found[digest].update(number for identity in identities for number in members[identity])
            found[digest].update(number for group in groups for number in named_groups.get(group, ()))
    return found


def _positions(keys: Sequence[Any]) -> dict[Any, list[int]]:
    positions: dict[Any, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return positions
