"""Scoring a trial's change again, on the user's files as they are now."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from upslope.intake.files import survey
from upslope.intake.redaction import masked_files
from upslope.launch import Launch, begin
from upslope.review.change import subject_of
from upslope.review.patches import revision_of
from upslope.review.words import some
from upslope.run import Run
from upslope_evidence.errors import InputError
from upslope_evidence.state import RunState
from upslope_evidence.trial import Trial
from upslope_workers.scratch import scratch
from upslope_workers.workspace.git import join_paths, split_paths
from upslope_workers.workspace.repository import Repository
from upslope_workers.workspace.scope import Scope


def rebase(run: Run, trial: str | None = None, overrides: Sequence[str] = (), *, here: bool = True) -> Launch:
    """Begins a `try` run of the merged patch, with the run's experiment. Raises InputError if the changes conflict."""
    found, state = run.trial(trial), run.journal.state
    patch = _rebased_patch(run, found)
    # The file's name is the new trial's title.
    name = re.sub(r"[^a-z0-9]+", "-", subject_of(state, found).lower().removesuffix(".patch")).strip("-") or "change"
    file = run.settings.home / "patches" / f"{run.id}-{found.id}-rebased" / f"{name}.patch"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(patch)
    return begin([_experiment(state)], overrides, [file], here=here)


def _rebased_patch(run: Run, trial: Trial) -> bytes:
    """A three-way merge of the files in scope, which are all that a trial can have changed."""
    state, repo = run.journal.state, run.journal.state.experiment.repo
    if trial.commit == state.seed.commit:
        raise InputError(f"{trial.id} changes nothing, so there is nothing to rebase. Name a trial.")
    if run.settings.server_url or not repo.is_dir():
        raise InputError(
            f"Run {run.id} was started elsewhere, so its files are not known here. To score {trial.id} on yours: "
            f"upslope diff {run.id} {trial.id} > ../change.patch; upslope try EXPERIMENT ../change.patch"
        )
    (listed, origin), scope = survey(repo), Scope(state.experiment.scope)
    with scratch(run.settings.cache) as folder:
        repository, index = Repository(folder / "git", run.journal.store.blobs, state.start.seed), folder / "index"
        seed, theirs = repository.fetch(state.start.seed), repository.fetch(revision_of(trial))
        paths = [path for path in listed if path in scope]
        repository.git("update-index", "--add", "-z", "--stdin", stdin=join_paths(paths), tree=repo, index=index)
        repository.stage(index, repo, {path: each.content for path, each in masked_files(repo, paths).items()})
        now = repository.git("write-tree", index=index).decode().strip()
        ours = repository.git("commit-tree", now, "-p", seed, "-m", "Now").decode().strip()
        merge = ("merge-tree", "--stdin", "--no-messages", "--name-only")
        is_clean, merged, *conflicts = split_paths(repository.git(*merge, stdin=f"{ours} {theirs}\n".encode()))
        if is_clean != "1":
            raise InputError(
                f"{trial.id} conflicts with your own changes to {some(tuple(conflicts))}, so nothing was scored. "
                f"Merge the two by hand (upslope diff {run.id} {trial.id}), save the result as a patch against your "
                "files, and score that: upslope try EXPERIMENT PATCH"
            )
        if merged == now:
            raise InputError(f"Your files already have the change of {trial.id}, so there is nothing to score.")
        sides = [f"--src-prefix=a/{origin.prefix}", f"--dst-prefix=b/{origin.prefix}"]
        return repository.git("diff-tree", "-p", "--binary", "--no-renames", *sides, now, merged)


def _experiment(state: RunState) -> dict[str, Any]:
    """As the run had it, with the paths that freezing made relative, and the files that it left out of the seed."""
    experiment = state.experiment
    values = experiment.model_dump(mode="json", exclude_none=True)
    files = {name: path for name, path in experiment.environment if isinstance(path, Path)}
    values["environment"] |= {name: str(experiment.repo / path) for name, path in files.items()}
    for key, names in state.start.origin.from_env_files.items():  # The .env files are read again.
        values[key]["env"] = {name: value for name, value in values[key]["env"].items() if name not in names}
    sources = ("/" + re.sub(r"([\\*?[ ])", r"\\\1", path) for path in state.start.origin.sources)
    return values | {"exclude": [*experiment.exclude, *sources]}
