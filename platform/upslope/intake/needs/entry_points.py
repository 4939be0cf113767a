"""Where an experiment's programs start, and so which files they need."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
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
    tracer = Tracer(index, barred=grader)
    for program in filter(None, [experiment.run, experiment.execute]):
        tracer.add_program(program)
    for check in experiment.checks:
        tracer.add_command(check.command)
    if experiment.run.openevolve:
        scope = Scope(experiment.scope)
        for path in (path for path in index.sizes if path in scope):
            tracer.add_file(path, whole=True)
    for path in index.sizes.keys() & environment_files(experiment).values():
        tracer.add_file(path)
        if not path.endswith(".toml"):
            tracer.add_command(index.text(path))
    labels = experiment.data.labels if experiment.data else ()
    inputs = [value for row in rows for name, value in row.item.fields.items() if name not in labels]
    tracer.add_values(set(_file_names_in(inputs)))
    return tracer.finish()


def grader_needs(experiment: Experiment, index: FileIndex, own: Collection[str]) -> dict[str, Need]:
    """What the grader's `own` files import and read."""
    tracer = Tracer(index)
    if not experiment.grade.builtin:
        tracer.add_program(experiment.grade)
        tracer.add_values(_file_names_in(experiment.grade.options))
    for path in own:
        if path in index.sizes and suffix_of(path) in SOURCE:
            tracer.add_file(path, whole=True)
    return tracer.finish()


def environment_files(experiment: Experiment) -> dict[str, str]:
    """The files from which the environment is built, by their key, as paths from the repository's folder."""
    files = {name: getattr(experiment.environment, name) for name in ("requirements", "pyproject", "dockerfile")}
    return {name: os.path.relpath(path, experiment.repo) for name, path in files.items() if path}


def _file_names_in(value: Any) -> Iterator[str]:
    """A value may be a path, or a text that names one, as in "Sum the prices in sales.csv"."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _file_names_in(each)
    elif isinstance(value, str):
        yield from _FILE_NAME.findall(value)
        is_path = suffix_of(value)[1:].isalnum() or ("/" in value and " " not in value)
        if is_path and len(value) <= MAX_PATH_CHARACTERS and "*" not in value:
            yield value
