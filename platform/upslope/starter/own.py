"""Writing a first experiment into a user's own repository."""

import io
import json
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from upslope.intake.env_settings import UnclassedError
from upslope.intake.freeze import freeze
from upslope.intake.layers import Layers, Place
from upslope.intake.loading import load, read_layers
from upslope.intake.schema import experiment_schema
from upslope.remote.staging import Staging
from upslope.starter.code import models_among
from upslope.starter.interview import Answers, Ask, Interview
from upslope.starter.workloads import EXPERIMENT
from upslope_evidence.errors import InputError, UpslopeError
from upslope_evidence.events import RunStarted
from upslope_evidence.settings import Settings
from upslope_workers.scratch import scratch

SCHEMA = ".upslope/experiment.schema.json"
# More than this makes each trial dear, and a first verdict no surer to speak of.
MANY_ITEMS = 1000


def start_here(
    repo: Path, answers: Answers, overrides: Sequence[str], ask: Ask | None, say: Callable[[str], None]
) -> str:
    """Returns the command to run next. Nothing is overwritten, and nothing is written unless a run would accept it."""
    if not repo.is_dir():
        raise InputError(f"There is no folder {repo}. Name your repository, or copy a workload with --from NAME.")
    _check_room(repo, [EXPERIMENT])
    root = repo.resolve()
    draft = Interview(root, answers, ask).draft()
    _check_room(repo, list(draft.files))
    values = read_layers([draft.values], overrides).values
    start = _rehearse_asking(values, root, ask)
    start = _with_models_from_env(values, start, root)
    data, total = values.get("data", {}), sum(each.size for each in start.splits.values())
    if total > MANY_ITEMS and "path" in data and "split" not in data and start.experiment.models.workflow:
        data["split"] = {"most": MANY_ITEMS}
        say(f"To keep trials cheap, data.split.most takes {MANY_ITEMS:,} of the {total:,} items, or of their groups.")
    elif data:
        say(f"Items: {', '.join(f'{each.size:,} {split}' for split, each in start.splits.items())}.")
    shown = {EXPERIMENT: as_yaml(values), **draft.files}
    _write(repo, shown)
    for name, text in shown.items():
        say(f"\nWrote {repo / name}:\n\n" + "\n".join(f"    {line}".rstrip() for line in text.splitlines()) + "\n")
    if data:
        say(f"Candidates will see every column but {', '.join(data['labels']) or 'none'}.")
    if not start.experiment.models.workflow:
        say("If your code calls a model, add its name: models: {workflow: [PROVIDER:NAME]}")
    return shlex.join(["upslope", "doctor", str(repo / EXPERIMENT)])


def as_yaml(values: dict[str, Any]) -> str:
    """One key a line, but for the two sections that grow."""
    lines = [f"# yaml-language-server: $schema={SCHEMA}"]
    for key, value in values.items():
        if key in ("data", "models"):
            lines += [f"{key}:", *(f"  {_line(name, each)}" for name, each in value.items())]
        else:
            lines.append(_line(key, value))
    return "\n".join(lines) + "\n"


def _line(key: str, value: Any) -> str:
    yaml, written = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width, yaml.sort_base_mapping_type_on_output = True, 10**6, False  # type: ignore[assignment]
    yaml.dump({key: value}, written)
    return written.getvalue().strip()[1:-1]


def _check_room(repo: Path, names: Sequence[str]) -> None:
    for name in names:
        if os.path.lexists(repo / name):
            raise InputError(f"{repo / name} exists, and is left as it is. Edit it, or move it away to start again.")


def _rehearse_asking(values: dict[str, Any], root: Path, ask: Ask | None) -> RunStarted:
    """Asks about each variable in .env that may be a setting or a secret, and adds the answers to `values`."""
    try:
        return _rehearse(values, root)
    except UnclassedError as error:
        if ask is None:
            names = ", ".join(error.places)
            flags = f"--set 'dotenv.settings=[{names}]' or --set 'dotenv.secrets=[{names}]'"
            raise InputError(f"{error.problem} Say so with {flags}, or share the names between the two.") from None
        for name, place in error.places.items():
            question = f"Is {name} ({place}) a setting, which models may see, or a secret? Say setting or secret"
            while (answer := ask(question, None).strip().lower()) not in ("setting", "secret"):
                pass
            values.setdefault("dotenv", {}).setdefault(f"{answer}s", []).append(name)
    return _rehearse_asking(values, root, ask)


def _with_models_from_env(values: dict[str, Any], start: RunStarted, root: Path) -> RunStarted:
    """The gateway refuses a model that the experiment does not name, and .env often overrides the code's default."""
    settings = [value for file in start.origin.env_files for value in file.settings.values()]
    known = {model.name for model in start.experiment.models.workflow}
    if not (added := [name for name in models_among(settings) if name not in known]):
        return start
    models = values.setdefault("models", {})
    models["workflow"] = [*models.get("workflow", ()), *added]
    return _rehearse(values, root)


def _rehearse(values: dict[str, Any], root: Path) -> RunStarted:
    """All that `upslope run` checks before it starts, with what it would store thrown away."""
    layers = Layers()
    layers.add(values, Place("The experiment as drafted", root))
    experiment, settings = load(layers), Settings.load()
    with scratch(settings.cache) as folder:
        return freeze(experiment, [], [], Staging(folder / "blobs"), settings)


def _write(repo: Path, files: dict[str, str]) -> None:
    schema = repo / SCHEMA
    try:
        schema.parent.mkdir(exist_ok=True)
        if not (ignore := schema.with_name(".gitignore")).exists():
            ignore.write_text("*\n")
        schema.write_text(json.dumps(experiment_schema()))
        for name, text in files.items():
            (repo / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UpslopeError(f"Cannot write {error.filename}: {error.strerror}. Correct that and run again.") from None
