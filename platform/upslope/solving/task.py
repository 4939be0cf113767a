"""Freezing a solve. Its train split is the task without its labels, so no prompt can be built that holds them."""

import os
from dataclasses import replace
from pathlib import Path

from pydantic_core import from_json

from upslope.intake.data import Row, row_of, store_split
from upslope.intake.freeze import freeze
from upslope.intake.history import splits_in_store
from upslope.intake.layers import Layers, Place, read_text
from upslope.intake.loading import load
from upslope.intake.separated import plain
from upslope_evidence.blobs import Blobs
from upslope_evidence.errors import InputError
from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import Data, Experiment, Split
from upslope_evidence.model_spec import ModelSpec
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.evaluation.hidden_tests import hidden_tests_of

MAX_TASK_BYTES = 10_000_000
TRIALS_PER_ATTEMPT = 3
# A grader that names no file. It is never run.
NO_GRADER = {"command": "false", "files": []}
ADVICE = 'Give a JSON file with one item, such as {"task": "..."}, or the id of a train or dev item'


def experiment_for(task: str, layers: Layers) -> Experiment:
    """A solve needs neither a grader nor data, so those are filled in where the experiment has none."""
    place, data = Place("the task", Path.cwd()), layers.values.get("data", {})
    if "grade" not in layers.values:
        layers.add({"grade": NO_GRADER}, place)
    if isinstance(data, dict) and not data.keys() & {"path", "train"}:
        layers.add({"data": {"train": str(Path(task).absolute()), "labels": data.get("labels", [])}}, place)
    return load(layers).model_copy(update={"repeats": None})


def freeze_task(task: str, experiment: Experiment, layers: Layers, store: Store, settings: Settings) -> RunStarted:
    """The experiment's own items are read only to be kept out of the snapshot, and to find the task among them."""
    assert experiment.data
    data, file = experiment.data, Path(task).resolve()
    blobs = store.blobs
    known = {} if data.train == file else splits_in_store(experiment, store, blobs)
    is_file = _is_file(file) or not known
    row = _read(file, data, blobs) if is_file else _find(task, known)
    if any(row.fingerprint == each.fingerprint for each in known.get("test", ())):
        raise InputError(f"{task} is in the test split, which only a verdict may open. Solve a train or dev item.")
    splits: dict[Split, list[Row]] = {"train": [_without_labels(row, data)]}
    if _has_checks(row, experiment):
        splits["test"] = [row]
    own = [*([file] if is_file else []), *row.paths]
    start = freeze(experiment, [*layers.files, *own], (), blobs, settings, known)
    stored = {split: store_split(rows, blobs) for split, rows in splits.items()}
    return start.model_copy(update={"task": row.item.id, "splits": stored, "private": (*start.private, *own)})


def check_solvable(experiment: Experiment) -> list[ModelSpec]:
    """Returns the proposer and the judge."""
    proposer, judge, attempts = (
        experiment.models.of("proposer"),
        experiment.models.of("judge"),
        experiment.solve.attempts,
    )
    if not (proposer and judge):
        raise InputError(
            f"No model is named for the {'judge' if proposer else 'proposer'}. Add models: {{default: PROVIDER:NAME}}, "
            "or put one of the overlays anthropic, openai, vllm or local after the experiment's file.",
            key="models",
        )
    if (trials := TRIALS_PER_ATTEMPT * attempts) > experiment.budget.trials:
        advice = f"Make fewer, or add --set budget.trials={trials}"
        raise InputError(f"{attempts} attempts can take {trials} trials. {advice}", key="budget.trials")
    return [proposer, judge]


def _read(file: Path, data: Data, blobs: Blobs) -> Row:
    if not _is_file(file):
        raise InputError(f"There is no file {file}. {ADVICE}.")
    try:
        fields = from_json(read_text(file, MAX_TASK_BYTES), allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"{file} is not one JSON object: {error}. {ADVICE}, before the experiment.") from None
    fields = fields[0] if isinstance(fields, list) and len(fields) == 1 else fields
    if not (fields and isinstance(fields, dict)):
        raise InputError(f"{file} does not hold one task. {ADVICE}.")
    labels = tuple(name for name in data.labels if name in fields)
    if missing := [name for name in fields if name not in labels and plain(name) in map(plain, data.labels)]:
        raise InputError(f"{file}: {missing[0]} would reach the agent. Spell it as data.labels does.")
    files = tuple(name for name in data.files if name in fields or name not in data.labels)
    own = data.model_copy(update={"labels": labels, "files": files, "group": None})
    return row_of(fields, file.stem, str(file), file.parent, own, blobs)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib raises on a name that is too long, as a pasted task is)


def _find(name: str, known: dict[Split, list[Row]]) -> Row:
    found = [row for rows in known.values() for row in rows if row.item.id == name]
    if len(found) != 1:
        some = ", ".join(row.item.id for row in known["train"][:3])
        cause = f"{len(found)} items have the id {name!r}" if found else f"There is no file or item {name!r:.100}"
        raise InputError(f"{cause}. {ADVICE}, such as {some}.")
    return found[0]


def _without_labels(row: Row, data: Data) -> Row:
    parts = {
        part: {name: value for name, value in getattr(row.item, part).items() if name not in data.labels}
        for part in ("fields", "files")
    }
    return replace(row, item=row.item.model_copy(update=parts))


def _has_checks(row: Row, experiment: Experiment) -> bool:
    """Whether there is a grader, and the task has all that it needs."""
    assert experiment.data
    fields, labels = row.item.fields, experiment.data.labels
    given = [name for name in labels if fields.get(name) is not None]
    is_whole = all(name in fields for name in labels) and bool(given or not labels)
    if experiment.grade.command == NO_GRADER["command"] or not is_whole:
        return False
    if tests := hidden_tests_of(experiment):
        tests.check([(row.place, fields)])
    return True
