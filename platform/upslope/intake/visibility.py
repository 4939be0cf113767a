"""Deciding which of the repository's files candidates see.

Candidates get code, build files and configuration, and only those data files that the seed needs or that the experiment
names. As a second check, every file that could reach them is searched for held-out answers. What is withheld here is
dealt with at run time by `upslope_workers.workspace.withheld`.
"""

import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from upslope.intake.answer_keys import AnswerKeys, copies_among
from upslope.intake.data import Row
from upslope.intake.file_kinds import DOCUMENTS, SOURCE, is_build_file, is_data, is_dataset, suffix_of
from upslope.intake.files import behind_links
from upslope.intake.made_from_data import refuse_files_made_from
from upslope.intake.needs import FileIndex, Need, grader_needs, named_by_build, seed_needs
from upslope.intake.quoted_items import QuotedItems
from upslope.intake.roles import Roles
from upslope.review.words import some
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment
from upslope_evidence.records import BarReason, HiddenFiles
from upslope_workers.workspace.scope import Scope
from upslope_workers.workspace.tree import folders_of
from upslope_workers.workspace.withheld import FEWEST_IN_A_CORPUS, groups_of, sample_of

MAX_SNAPSHOT_BYTES = 500_000_000
# A folder with more withheld files than this, and no others, is listed by its own name.
MOST_LISTED_OF_A_FOLDER = 10


@dataclass(frozen=True)
class Visibility:
    """`seed` is what candidates see, and `grader` what the grader sees besides."""

    seed: list[str]
    grader: list[str]
    copies: list[str]
    hidden: HiddenFiles

    def in_words(self, roles: Roles) -> tuple[str, ...]:
        """A mounted file is not named, since candidates have it at the mount."""
        mounted = roles.mounted | (folders_of(roles.mounted) - folders_of(roles.ordinary))
        unread = tuple(path for path in self.hidden.unread if path not in mounted)
        reasons = {"data that the seed does not name": unread, "the grader's": self.hidden.grader_only}
        lists = [f"{reason} ({some(paths)})" for reason, paths in reasons.items() if paths]
        return (f"Kept from candidates, unless `include` names them: {'; '.join(lists)}.",) if lists else ()


def decide(
    experiment: Experiment, roles: Roles, rows: Iterable[Row], keys: AnswerKeys, quoted: QuotedItems
) -> Visibility:
    """Raises InputError if the scope or `include` names a file that holds held-out answers."""
    index = FileIndex(experiment.repo, roles.facts)
    needs = seed_needs(experiment, index, roles.grader, rows)
    graded = grader_needs(experiment, index, roles.grader)
    in_scope = _in_scope(experiment, index, roles.ordinary)

    shareable = roles.ordinary | ((roles.shareable_data | roles.small_mounts) & (needs.keys() | roles.included))
    optional = (shareable & index.sizes.keys()) - roles.included
    grader_only = {
        path
        for path in optional & graded.keys()
        if needs.get(path, 0) < graded[path] and _may_be_the_graders(index, path, graded[path], path in in_scope)
    }
    unread = {path for path in optional - _needed(needs, roles) - in_scope - grader_only if _is_data(index, path)}
    # A folder that the seed names may hold the train file, or a mount, by chance.
    unread |= {path for path in optional - roles.ordinary - grader_only if needs.get(path) is not Need.NAMED}
    visible = shareable - grader_only - unread
    too_large = _beyond_room(index, unread - graded.keys(), shareable | roles.grader)

    searched = {experiment.repo / path: path for path in (shareable & index.sizes.keys()) - too_large}
    found = copies_among((file for file, path in searched.items() if path not in roles.answers_allowed), keys)
    used = visible & (needs.keys() | in_scope | roles.included)
    copies = {
        searched[file]
        for file in sorted(found, key=lambda file: (len(found[file]), file))
        if not (searched[file] in used and quoted.give_up(searched[file], found[file]))
    }
    _refuse_named(copies & visible & in_scope, "scope")
    _refuse_named(copies & roles.included, "include")
    if experiment.data and experiment.data.path:
        trusted = roles.included | roles.answers_allowed
        refuse_files_made_from(roles.data, (needs.keys() | roles.mounted) - roles.data - copies - trusted, index)

    seed = visible - copies
    grader_only -= copies
    unread -= copies | too_large
    named_data = {path for path in roles.data if graded.get(path) is Need.NAMED}
    grader = (roles.grader | grader_only | unread | named_data | (copies & graded.keys())) - roles.ignored - seed
    barred = _barred(experiment, index, roles, needs, copies, too_large)
    hidden = HiddenFiles(
        unread=tuple(_by_folder(unread, (seed | grader) - unread)),
        grader_only=tuple(sorted(grader_only)),
        barred={path: barred[path] for path in sample_of(barred.keys() - seed - unread - grader_only)},
    )
    return Visibility(sorted(seed), sorted(grader), sorted(copies), hidden)


def _needed(needs: Mapping[str, Need], roles: Roles) -> set[str]:
    """Of the unlikely files, only documents and a corpus count, and none beside the splits. Watching finds the rest."""
    needed = {path for path, need in needs.items() if need > Need.UNLIKELY}
    beside_splits = {posixpath.dirname(path) for path in roles.data}
    for group in groups_of(needs.keys() - needed):
        is_corpus = suffix_of(group[0]) in DOCUMENTS or len(group) >= FEWEST_IN_A_CORPUS
        if is_corpus and posixpath.dirname(group[0]) not in beside_splits:
            needed.update(group)
    return needed


def _is_data(index: FileIndex, path: str) -> bool:
    return is_data(index.repo, path, index.sizes[path])


def _in_scope(experiment: Experiment, index: FileIndex, paths: Collection[str]) -> set[str]:
    """A scope that covers a whole folder does not thereby name a dataset that lies in it."""
    scope = Scope(experiment.scope)
    names = {pattern.rpartition("/")[2] for pattern in experiment.scope if not pattern.startswith("!")} - {"*", "**"}
    covered = {
        path
        for path in paths
        if path in scope
        and (
            not is_dataset(path, index.sizes.get(path, 0))
            or any(fnmatchcase(path.rpartition("/")[2], name) for name in names)
        )
    }
    return covered | behind_links(index.repo, list(paths), covered)


def _may_be_the_graders(index: FileIndex, path: str, need: Need, is_in_scope: bool) -> bool:
    """Code in scope is the workflow's, even if only the grader imports it today."""
    if suffix_of(path) in SOURCE:
        return not is_in_scope
    return not is_build_file(path) if need is Need.NAMED else _is_data(index, path) and not is_in_scope


def _beyond_room(index: FileIndex, optional: set[str], every: set[str]) -> set[str]:
    """The largest `optional` files, without which `every` file fits in the store."""
    excess = sum(index.sizes.get(path, 0) for path in every) - MAX_SNAPSHOT_BYTES
    dropped = set()
    for path in sorted(optional, key=lambda path: (-index.sizes[path], path)):
        if excess <= 0:
            break
        excess -= index.sizes[path]
        dropped.add(path)
    return dropped


def _refuse_named(copies: set[str], key: str) -> None:
    if copies:
        advice = f'Take them out of it, or add "!{min(copies)}" to {key}.'
        raise InputError(f"{min(copies)} holds dev or test items with their labels. {advice}", key=key)


def _barred(
    experiment: Experiment,
    index: FileIndex,
    roles: Roles,
    needs: Mapping[str, Need],
    copies: set[str],
    too_large: set[str],
) -> dict[str, BarReason]:
    """The files that the user's application has, and that the seed cannot be given."""
    ignored = roles.ignored & needs.keys() & index.sizes.keys()
    if ignored:  # A build may make a file only if it is missing, and would take a placeholder for its own product.
        ignored -= named_by_build(experiment, index)
    reasons: dict[BarReason, Iterable[str]] = {
        "ignored": (path for path in ignored if _is_data(index, path)),
        "large": too_large | (roles.mounted & needs.keys()),
        # Compilers and linters read all the source in a folder, so only the seed's own mention of it counts.
        "grader": (path for path in roles.grader | roles.absent if needs.get(path) is Need.NAMED),
        "answers": roles.data,
        "train": roles.shareable_data,
        "copy": copies,
    }
    return {path: reason for reason, paths in reasons.items() for path in paths if path in index.sizes}


def _by_folder(paths: set[str], others: set[str]) -> list[str]:
    """`paths`, with a large folder that holds none of the `others` in place of its files."""
    mixed = folders_of(others)
    tops = {path: min(folders_of([path]) - mixed, default=path) for path in paths}
    counts = Counter(tops.values())
    return sorted({top if counts[top] > MOST_LISTED_OF_A_FOLDER else path for path, top in tops.items()})
