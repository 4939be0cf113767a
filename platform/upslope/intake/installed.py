"""Finding hidden files in a copy of the user's own project that is installed in the Python environment.

`pip install .` copies a project's grader and data files into site-packages, where a candidate could read them.
"""

import json
import re
import sys
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

from upslope.intake.file_kinds import is_data
from upslope_evidence.experiment import Experiment


def installed_copies(experiment: Experiment, top: Path, visible: Collection[str], hidden: Iterable[str]) -> list[Path]:
    """The installed files that are copies of `hidden` ones, or data that the seed lacks. `top` is git's top folder."""
    folders = _package_folders(experiment)
    own = [each for each in distributions(path=folders) if _is_own(each, experiment.repo, top)] if folders else []
    if not own:
        return []
    visible_endings = _endings(visible)
    hidden_endings = _endings(hidden)
    copies = []
    for distribution in own:
        folder = Path(str(distribution.locate_file("")))
        for file in distribution.files or ():
            name = str(file)
            is_metadata = name.endswith(".pth") or file.parts[0].endswith((".dist-info", ".egg-info"))
            if is_metadata or name in visible_endings or not (folder / name).is_file() or name.endswith(".pyc"):
                continue
            if name in hidden_endings or is_data(folder, name, (folder / name).stat().st_size):
                path = (folder / name).resolve()
                copies += [path, *path.parent.glob(f"__pycache__/{path.stem}.*.pyc")]
    return copies


def _package_folders(experiment: Experiment) -> list[str]:
    """Only an existing environment can hold the project. One that Upslope builds never does."""
    environment = experiment.environment
    if environment.python:
        prefix = environment.python if environment.python.is_dir() else environment.python.parent.parent
    elif all(value is None for _, value in environment):
        prefix = Path(sys.prefix)
    else:
        return []
    return [str(folder) for folder in prefix.glob("lib/python*/*-packages")]


def _is_own(distribution: Distribution, repo: Path, top: Path) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        source = urlsplit(json.loads(distribution.read_text("direct_url.json") or "")["url"])
        if source.scheme == "file" and Path(unquote(source.path)) in (repo, top):
            return True
    with suppress(OSError, ValueError, KeyError, TypeError):
        name = tomllib.loads((repo / "pyproject.toml").read_text())["project"]["name"]
        return _normalized(name) == _normalized(distribution.name)
    return False


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _endings(paths: Iterable[str]) -> set[str]:
    """Installing drops leading folders, such as src."""

    def endings_of(path: str) -> Iterator[str]:
        while path:
            yield path
            path = path.partition("/")[2]

    return {ending for path in paths for ending in endings_of(path)}
