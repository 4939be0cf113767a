"""The values that events and blobs are made of. A `Hash` names a blob."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from upslope_evidence.base import Section
from upslope_evidence.editing import Breadth, Kind, Risk
from upslope_evidence.experiment import Split

Hash = str
SEED = "seed"


class Revision(Section):
    """A git commit, with a pack of all the objects that it needs beyond the seed's."""

    commit: str
    pack: Hash


class Item(Section):
    """`files` maps each field that names files to its folder manifests, one for each path in the field."""

    id: str
    group: str
    fields: dict[str, Any]
    files: dict[str, tuple[Hash, ...]] = {}


class LeftOut(Section):
    """How many items were kept out of a split, so that it holds only what the search cannot have seen.

    `duplicates` are the same as an item of an earlier split. `seen` were in the train or dev split of the runs
    `seen_by`, from which the change may descend.
    """

    duplicates: int = 0
    seen: int = 0
    seen_by: tuple[str, ...] = ()


class Dataset(Section):
    """A split. Events refer to an item by its place in the blob `items`.

    `sketch` holds the lowest item fingerprints, which tell the same data apart from other data even when some
    rows have been added or taken away. `text_sketch` does so for their texts, whatever the columns are. `same_as`
    names the `items` of earlier test splits in the store that were found, row by row, to be the same data.
    """

    items: Hash
    size: int
    groups: int
    sketch: tuple[str, ...]
    text_sketch: tuple[str, ...] = ()
    same_as: tuple[Hash, ...] = ()
    left_out: LeftOut = LeftOut()

    def overlaps(self, other: "Dataset") -> bool:
        """Whether the two are the same data: about a quarter of the smaller one's items are in the other."""
        if self.items in (other.items, *other.same_as) or other.items in self.same_as:
            return True
        # A few texts among many items, such as remarks, do not stand for the items.
        has_texts = all(2 * len(each.text_sketch) >= len(each.sketch) for each in (self, other))
        return _overlap(self.sketch, other.sketch) or (has_texts and _overlap(self.text_sketch, other.text_sketch))


def _overlap(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    return 4 * len(set(one) & set(other)) >= max(1, min(len(one), len(other)))


class StoredMount(Section):
    """Either a manifest of stored files, or a path that each worker must have, with its fingerprint."""

    manifest: Hash | None = None
    path: Path | None = None
    fingerprint: str | None = None


class EnvRecord(Section):
    """What a run took from one .env file. Of the `secrets`, and of what the `gateway` replaces, it has only names."""

    path: str
    settings: dict[str, str]
    secrets: tuple[str, ...] = ()
    gateway: tuple[str, ...] = ()


class MaskedKey(Section):
    """Where a key stood in one of the user's files, and what kind it was, in words."""

    path: str
    line: int
    kind: str


BarReason = Literal["answers", "train", "copy", "grader", "ignored", "large"]


class HiddenFiles(Section):
    """Files that the seed's commit lacks.

    The grader's commit has the `unread` and the `grader_only` ones, and a candidate gets any of those that the seed is
    seen to read. A name that ends in a slash stands for all of a folder. The seed must not read the `barred` ones.
    """

    unread: tuple[str, ...] = ()
    grader_only: tuple[str, ...] = ()
    barred: dict[str, BarReason] = {}


class Locale(Section):
    """The owner's TZ, LANG and LC_ variables. `installed` are those of the values that the owner's machine has."""

    variables: dict[
        Annotated[str, Field(pattern=r"^(TZ|LANG|LANGUAGE|LC_[A-Z]+)$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]
    ] = {}
    installed: tuple[str, ...] = ()


class Origin(Section):
    """Where the seed came from. `head` is None for a plain folder; `prefix` leads from git's top folder to `repo`.

    `sources` are the experiment's own files in `repo`, which the seed leaves out. `gaps` says, in sentences, what else
    a sandbox will lack that the user may expect there. `from_env_files` names the variables that were added to the
    `env` of `run`, `grade` and `execute`. `masked` has the first key of each file that held any. `import_path` has the
    folders of `repo` on the workflow's PYTHONPATH, and the blob `times` the files' modification times.
    """

    head: str | None
    prefix: str = ""
    uncommitted: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    hidden: HiddenFiles = HiddenFiles()
    sources: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    env_files: tuple[EnvRecord, ...] = ()
    from_env_files: dict[str, tuple[str, ...]] = {}
    masked: tuple[MaskedKey, ...] = ()
    import_path: tuple[str, ...] = ("", "src")
    output_folders: tuple[str, ...] = ()  # Git keeps no empty folder, and code may expect one to write in.
    locale: Locale = Locale()
    times: Hash | None = None


class Kept(Section):
    """A metric's change from the seed, where positive is better. With no `margin`, there is no bound to meet."""

    mean: float
    low: float
    margin: float

    @property
    def holds(self) -> bool:
        return self.low > -self.margin if self.margin else self.mean >= 0


class Fork(Section):
    """A run that began at `trial` of the run `parent`. `root` is the first run of their family.

    `number` and `hash` are those of the last of the parent's records that it took over.
    """

    parent: str
    trial: str
    note: str
    root: str
    number: int
    hash: str


class Hypothesis(Section):
    title: str
    mechanism: str = ""
    failure_mode: str = ""
    design: str = ""
    parent: str = SEED
    items: tuple[str, ...] = ()
    file: str | None = None
    function: str | None = None
    kind: Kind | None = None
    breadth: Breadth | None = None
    risk: Risk | None = None


class Flag(Section):
    kind: Literal["out_of_scope", "unsafe_file", "memorised_answers"]
    path: str

    @property
    def in_words(self) -> str:
        outcome = {
            "out_of_scope": "was reverted, since that is out of scope",
            "unsafe_file": "was reverted, since that is an unsafe file",
            "memorised_answers": "was refused, since it hard-coded train answers",
        }
        return f"edit to {self.path} {outcome[self.kind]}"


class Trace(Section):
    """What happened on one item. `calls` are the gateway's records of the candidate's and the grader's calls.

    An `excused` result was spoilt by the vendor or the sandbox, and so says nothing about the code.
    """

    item: int
    output: Any = None
    metrics: dict[str, float] = {}
    feedback: str = ""
    error: str | None = None
    log: str = ""
    calls: tuple[dict[str, Any], ...] = ()
    files: Hash | None = None
    excused: bool = False


class Cost(Section):
    usd: float = 0
    tokens: float = 0
    seconds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{unit: amount + getattr(other, unit) for unit, amount in self})

    def __sub__(self, other: "Cost") -> "Cost":
        return self + other * -1

    def __mul__(self, times: float) -> "Cost":
        return Cost(**{unit: amount * times for unit, amount in self})

    @staticmethod
    def most(costs: Iterable["Cost"]) -> "Cost":
        every = [Cost(), *costs]
        return Cost(**{unit: max(getattr(cost, unit) for cost in every) for unit in Cost.model_fields})

    def is_covered(self) -> bool:
        """For what is left of a budget: whether neither dollars nor tokens are overdrawn."""
        return self.usd >= 0 and self.tokens >= 0


class Startup(Section):
    """What one process cost apart from its items. `calls` holds the gateway's records of its calls, if it made any."""

    cost: Cost
    calls: Hash | None = None


class Analysis(Section):
    trace: str
    errors: str
    cost: str
    reflection: str


class Finding(Section):
    """What a trial showed. `cue` says when it applies, `title` what was tried, and `result` what was measured."""

    trial: str
    outcome: Literal["worked", "dead_end"]
    cue: str
    title: str
    text: str
    result: str = ""


class Lesson(Finding):
    """A finding that outlasts its run. Its evidence is `trial` of `run`."""

    id: str
    run: str
    owner: str
    domain: str
    left_at: datetime


class Gain(Section):
    """Positive is better, whichever way the objective points. A bound is None when there are too few items for one."""

    split: Split
    mean: float
    low: float | None
    high: float | None

    @property
    def is_shown(self) -> bool:
        return self.split == "test" and self.low is not None and self.low > 0


class Worth(Section):
    """What a patch loses when the change of `trial` is taken out. The trial `without` is the patch that is left.

    A change is "needed" if the rest cannot be built or run without it. `reason` says why there are no `gains`.
    """

    trial: str
    outcome: Literal["measured", "needed", "unmeasured"]
    gains: dict[Split, Gain] = {}
    without: str | None = None
    reason: str | None = None
