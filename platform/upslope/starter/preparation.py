"""What the workloads' preparations share. docs/workloads.md describes it."""

import hashlib
import importlib.metadata
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from upslope.intake.splitting.dealing import Cluster, clusters_of, deal_in_order
from upslope.intake.splitting.identity import Table
from upslope.intake.splitting.normal_form import folded
from upslope.intake.tables import Columns, read_table
from upslope.starter.downloads import cached_path, download
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import SPLITS, Environment
from upslope_evidence.records import Item
from upslope_workers.sandbox.environment import find_interpreter

Row = dict[str, Any]


@dataclass(frozen=True)
class Preparation:
    """`out` becomes the project's data/ once `prepare` has returned. `source` is what the user gave as --data.

    `preset` is the chosen value of the workload's PRESETS, and `options` its OPTIONS with the user's values.
    """

    out: Path
    source: Path | None
    preset: Any
    options: Mapping[str, Any]
    seed: int
    cache: Path
    say: Callable[[str], None]
    settings: dict[str, Any] = field(default_factory=dict)

    def download(self, url: str) -> Path:
        """The file in the cache, under the name that ends `url`. Raises DownloadError."""
        if not (path := cached_path(url, self.cache)).exists():
            self.say(f"Downloading {url}")
            download(url, path)
        return path

    def require(self, *packages: str) -> None:
        """Makes these importable. Any that are missing go into the cache, not into the user's environment."""
        if missing := tuple(package for package in packages if not _is_installed(Requirement(package))):
            self.say(f"Installing {', '.join(missing)} in the cache (first use only)")
            prefix = find_interpreter(Environment(packages=missing), project=self.out, cache=self.cache).prefixes[0]
            sys.path[:0] = map(str, prefix.glob("lib/python*/site-packages"))

    def table(self, path: Path, columns: Columns, optional: Columns | None = None) -> list[Row]:
        return list(self.rows(path, columns, optional))

    def rows(self, path: Path, columns: Columns, optional: Columns | None = None) -> Iterator[Row]:
        """A table's rows one at a time, for those that hold images."""
        return read_table(path, columns, optional)

    def split(
        self, rows: Iterable[Row], shares: Mapping[str, float], *, by: str, most: int | None = None
    ) -> dict[str, list[Row]]:
        """Deals the rows out in proportion to `shares`, in a seeded order that does not depend on the order given.

        Rows whose `by` is the same or a near-duplicate stay together. `most` caps the number of such groups.
        """
        rows = list(rows)
        items = [Item(id="", group="", fields={by: row[by]}) for row in rows]

        def draw(cluster: Cluster) -> str:
            text = min(folded(rows[number][by]) for number in cluster.rows)
            return hashlib.sha256(f"{self.seed} {text}".encode()).hexdigest()

        clusters = sorted(clusters_of(Table(items, labels=())) if rows else [], key=draw)[:most]
        parts = deal_in_order(clusters, shares)
        if not all(parts.values()):
            raise InputError(f"The data has {len(clusters)} different values of {by}: too few to split. Add more rows.")
        return {name: [rows[number] for number in numbers] for name, numbers in parts.items()}

    def write(self, name: str, rows: Iterable[Row]) -> None:
        """Writes JSON Lines, at a path from data/."""
        (self.out / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.out / name).open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def write_splits(self, splits: Mapping[str, Sequence[Row]]) -> None:
        """Writes train.jsonl and so on. A split that is not given is taken out of the experiment."""
        for name in SPLITS:
            if name in splits:
                self.write(f"{name}.jsonl", splits[name])
            else:
                self.set(f"data.{name}", None)
        self.say("Items: " + ", ".join(f"{len(splits[name])} {name}" for name in SPLITS if name in splits))

    def set(self, key: str, value: Any) -> None:
        """Changes a dotted key in the new experiment.yaml. None takes it out."""
        self.settings[key] = value


def _is_installed(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False
