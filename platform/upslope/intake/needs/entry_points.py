"""Where an experiment's programs start, and so which files they need."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from upslope.intake.data import Row
from upslope.intake.file_kinds import SOURCE, suffix_of
from upslope.intake.needs.index import FileIndex
from upslope.intake.needs.mentions import MAX_PATH_CHARACTERS, Need
from upslope.intake.needs.tracer import Tracer
from upslope_evidence.experiment import Experiment
from upslope_workers.workspace.scope import Scope

_FILE_NAME = re.compile(r"(?<![\w./-])[\w./-]{1,200}\.[A-Za-z]\w{0,9}\b")


def seed_needs(experiment: Experiment, index: FileIndex, grader: set[str], rows: Iterable[Row]) -> dict[str, Need]:
    """The files that the workflow, its build, its checks and its environment may read."""
    labels = experiment.data.labels if experiment.data else ()
    inputs = {text for row in rows for text in _texts_in([v for k, v in row.item.fields.items() if k not in labels])}
    needs = _workflow_needs(experiment, Tracer(index, barred=grader), index, inputs)
    # An item's input may choose among a folder's files, as a language or a region does.
    chosen = {path: need for path, need in needs.items() if PurePosixPath(path).stem in inputs}
    for path, need in (chosen | _unwatched_needs(experiment, Tracer(index, barred=grader), index)).items():
        needs[path] = max(need, needs.get(path, need), Need.POSSIBLE)
    return needs


def _workflow_needs(experiment: Experiment, tracer: Tracer, index: FileIndex, inputs: set[str]) -> dict[str, Need]:
    for program in filter(None, [experiment.run, experiment.execute]):
        tracer.add_program(program)
    if experiment.run.openevolve:
        scope = Scope(experiment.scope)
        for path in (path for path in index.sizes if path in scope):
            tracer.add_file(path, whole=True)
    tracer.add_values(_file_names_in(inputs))
    return tracer.finish()


def _unwatched_needs(experiment: Experiment, tracer: Tracer, index: FileIndex) -> dict[str, Need]:
    """Nothing watches the checks, or the building of the environment."""
    for check in experiment.checks:
        tracer.add_command(check.command)
    for path in index.sizes.keys() & environment_files(experiment).values():
        tracer.add_file(path)
        if not path.endswith(".toml"):
            tracer.add_command(index.text(path))
    return tracer.finish()


def named_by_build(experiment: Experiment, index: FileIndex) -> set[str]:
    tracer = Tracer(index)
    tracer.add_command(experiment.run.build or "")
    return {path for path, need in tracer.finish().items() if need is Need.NAMED}


def script_files(index: FileIndex, script: str) -> tuple[set[str], set[str]]:
    """The files that a script names and reads, and those that it writes."""
    tracer = Tracer(index)
    tracer.add_file(script)
    return {path for path, need in tracer.finish().items() if need is Need.NAMED}, tracer.outputs()


def grader_needs(experiment: Experiment, index: FileIndex, own: Collection[str]) -> dict[str, Need]:
    """What the grader's `own` files import and read."""
    tracer = Tracer(index)
    if not experiment.grade.builtin:
        tracer.add_program(experiment.grade)
        tracer.add_values(_file_names_in(_texts_in(experiment.grade.options)))
    for path in own:
        if path in index.sizes and suffix_of(path) in SOURCE:
            tracer.add_file(path, whole=True)
    return tracer.finish()


def environment_files(experiment: Experiment) -> dict[str, str]:
    """The files from which the environment is built, by their key, as paths from the repository's folder."""
    files = {name: getattr(experiment.environment, name) for name in ("requirements", "pyproject", "dockerfile")}
    return {name: os.path.relpath(path, experiment.repo) for name, path in files.items() if path}


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)
    elif isinstance(value, str):
        yield value


def _file_names_in(texts: Iterable[str]) -> Iterator[str]:
    """A text may be a path, or may name one, as in "Sum the prices in sales.csv"."""
    for text in texts:
        yield from _FILE_NAME.findall(text)
        is_path = suffix_of(text)[1:].isalnum() or ("/" in text and " " not in text)
        if is_path and len(text) <= MAX_PATH_CHARACTERS and "*" not in text:
            yield text
