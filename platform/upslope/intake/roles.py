"""What the experiment says about each of the repository's files."""

import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from upslope.intake.files import behind_links, under
from upslope.intake.grader import grader_files
from upslope.intake.ignored import ignored_files
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment
from upslope_workers.workspace.scope import Scope

MAX_STORED_MOUNT_BYTES = 64_000_000


@dataclass(frozen=True)
class Roles:
    """`facts` has every file that `exclude` does not name, with a sample of those that git ignores."""

    facts: dict[str, os.stat_result]
    ordinary: set[str]  # These have none of the other roles, except that they may be included.
    included: set[str]
    ignored: set[str]
    grader: set[str]
    data: set[str]
    shareable_data: set[str]
    mounted: set[str]
    small_mounts: set[str]
    answers_allowed: set[str]
    absent: set[str]


def roles_of(experiment: Experiment, listed: Sequence[str], data: Sequence[Path], absent: Sequence[Path]) -> Roles:
    """`listed` are the files that git does not ignore. No sandbox sees the `absent` ones, such as the experiment."""
    repo = experiment.repo
    excluded = Scope(experiment.exclude)
    wanted, ignored = ignored_files(repo, set(listed), experiment.include)
    facts = facts_of(repo, (path for path in (*listed, *wanted, *ignored) if path not in excluded))
    paths = list(facts)
    frozen = sorted(facts.keys() - set(ignored))

    grader = grader_files(experiment, frozen)
    grader |= behind_links(repo, frozen, grader)
    data_files = under(repo, paths, data)
    train = shareable_train(experiment)
    shareable = under(repo, frozen, [train] if train else []) - under(repo, paths, set(data) - {train})
    mounts = {mount: under(repo, paths, [mount.path]) for mount in experiment.all_mounts.values()}
    mounted = set().union(*mounts.values())
    small = [files for files in mounts.values() if sum(facts[path].st_size for path in files) <= MAX_STORED_MOUNT_BYTES]
    absent_files = under(repo, paths, absent)
    return Roles(
        facts=facts,
        ordinary=set(frozen) - grader - data_files - mounted - absent_files,
        included=_included(experiment, frozen, grader | (data_files - shareable)),
        ignored=facts.keys() & ignored,
        grader=grader,
        data=data_files,
        shareable_data=shareable,
        mounted=mounted,
        small_mounts=set().union(*small).intersection(frozen) - data_files - grader - absent_files,
        answers_allowed=set().union(*(files for mount, files in mounts.items() if mount.allow_answers)),
        absent=absent_files,
    )


def shareable_train(experiment: Experiment) -> Path | None:
    """Few-shot examples may come from the train file, unless the dev split is in it too."""
    return experiment.data.train if experiment.data and experiment.data.dev else None


def facts_of(repo: Path, paths: Iterable[str]) -> dict[str, os.stat_result]:
    """Only files and links. An ignored folder may hold a socket or a pipe, too."""
    try:
        facts = {path: os.lstat(f"{repo}/{path}") for path in paths}
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}. Name it in `exclude`.") from None
    return {path: info for path, info in facts.items() if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)}


def _included(experiment: Experiment, paths: Sequence[str], private: set[str]) -> set[str]:
    for pattern in (each for each in experiment.include if not each.startswith("!")):
        scope = Scope([pattern])
        if not any(path in scope for path in paths):
            advice = "Files of secrets and those that `exclude` names do not count. Correct it."
            raise InputError(f"{pattern!r} matches no file in {experiment.repo}. {advice}", key="include")
    scope = Scope(experiment.include)
    included = {path for path in paths if path in scope}
    included |= behind_links(experiment.repo, paths, included)
    if covered := min(included & private, default=None):
        advice = f'Add "!{covered}" to it.'
        raise InputError(
            f"`include` covers {covered}, which is part of the grader or the data. {advice}", key="include"
        )
    return included
