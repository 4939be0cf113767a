"""Which of the repository's folders the workflow imports from, when its owner runs it.

With one folder too many, a change whose import crashes the real application would work in a sandbox.
"""

import ast
import os
import posixpath
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from upslope_evidence.experiment import Experiment
from upslope_workers.workspace.tree import folders_of

TOP, SRC = "", "src"
MOST_READ_FILES = 500
MOST_READ_BYTES = 1_000_000
_PACKAGING = re.compile(r"^\[(build-system|tool\.poetry|options)\]|\bsetup\(", re.MULTILINE)


def import_path(experiment: Experiment, paths: Sequence[str]) -> tuple[str, ...]:
    """The folders for PYTHONPATH, from `repo`: the owner's own, and those that the seed's imports need."""
    run = experiment.run
    if run.openevolve:
        return TOP, SRC
    seed = _Seed(experiment.repo, paths)
    given = run.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    folders = seed.folders_among(given.split(":") if given else [])
    scripts, modules = seed.entry_points(run.command or run.script or "")
    if run.python:
        modules = [run.python.partition(":")[0]]
    if modules or not scripts:
        folders.append(TOP)
    if seed.is_src_layout():
        folders.append(SRC)
    if not (modules or scripts):  # Something else starts it, such as make, so any file may be a script.
        scripts = [path for path in paths if path.endswith(".py") and not path.startswith(f"{SRC}/")]
    return tuple(dict.fromkeys(seed.with_needed(folders, scripts, modules)))


class _Seed:
    def __init__(self, repo: Path, paths: Sequence[str]) -> None:
        self._repo = repo
        self._files = set(paths)
        self._folders = folders_of(paths)
        self._code_folders = folders_of(path for path in paths if path.endswith(".py"))

    def folders_among(self, entries: Sequence[str]) -> list[str]:
        found = (os.path.relpath((self._repo / entry).resolve(), self._repo.resolve()) for entry in entries)
        return [TOP if each == "." else each for each in found if each == "." or f"{each}/" in self._folders]

    def entry_points(self, command: str) -> tuple[list[str], list[str]]:
        """The Python scripts and the `-m` modules that a command names, itself or in a shell script."""
        words = re.findall(r"[^\s;&|()'\"=]+", command)
        for script in [path for path in map(posixpath.normpath, words) if path.endswith(".sh")]:
            words += self._text(script).split()
        scripts = [path for path in map(posixpath.normpath, words) if path.endswith(".py") and path in self._files]
        named = [name for flag, name in pairwise(words) if flag == "-m"]
        return scripts, [name for name in named if self._has(TOP, name) or self._has(SRC, name)]

    def is_src_layout(self) -> bool:
        """Whether installing the project puts `src` on the path. It does not if `src` is itself the package."""
        has_packages = any(re.fullmatch(rf"{SRC}/\w+/__init__\.py", path) for path in self._files)
        if not has_packages or f"{SRC}/__init__.py" in self._files:
            return False
        return any(_PACKAGING.search(self._text(name)) for name in ("pyproject.toml", "setup.cfg", "setup.py"))

    def with_needed(self, given: Sequence[str], scripts: Sequence[str], modules: Sequence[str]) -> list[str]:
        """Follows the imports from the entry points, and adds a folder when an import is found only there."""
        folders = list(given)
        # Each import, with the folder of the script that leads to it, which Python searches by itself.
        pending = [(name, TOP) for module in modules for name in (module, f"{module}.__main__")]
        for script in scripts[:MOST_READ_FILES]:
            pending += [(name, posixpath.dirname(script)) for name in self._imports(script, "")]
        read: set[str] = set()
        for name, home in pending:
            folder = next((each for each in (home, *folders) if self._has(each, name)), None)
            if folder is None and name.partition(".")[0] not in sys.stdlib_module_names:
                folder = next((each for each in (TOP, SRC) if self._has(each, name)), None)
                folders += [] if folder is None else [folder]
            for path, package in () if folder is None else self._files_of(folder, name):
                if path not in read and len(read) < MOST_READ_FILES:
                    read.add(path)
                    pending += [(each, home) for each in self._imports(path, package)]
        return folders

    def _has(self, folder: str, module: str) -> bool:
        stem = posixpath.join(folder, module.partition(".")[0])
        return f"{stem}.py" in self._files or f"{stem}/" in self._code_folders

    def _files_of(self, folder: str, module: str) -> Iterator[tuple[str, str]]:
        """The files that importing it runs, each with its package."""
        names = module.split(".")
        for depth in range(1, len(names) + 1):
            stem = posixpath.join(folder, *names[:depth])
            for path, package in ((f"{stem}.py", names[: depth - 1]), (f"{stem}/__init__.py", names[:depth])):
                if path in self._files:
                    yield path, ".".join(package)

    def _imports(self, path: str, package: str) -> Iterator[str]:
        """Less those that the code is ready to do without."""
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes: list[ast.AST] = [ast.parse(self._text(path))]
        except (SyntaxError, ValueError, RecursionError):
            return
        for node in nodes:
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                above = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
                yield from (".".join(filter(None, [*above, node.module, alias.name])) for alias in node.names)
            elif isinstance(node, ast.Try) and any(map(_catches_import_errors, node.handlers)):
                nodes += [*node.handlers, *node.orelse, *node.finalbody]
            elif not isinstance(node, ast.expr):
                nodes += ast.iter_child_nodes(node)

    def _text(self, path: str) -> str:
        file = self._repo / path
        is_readable = path in self._files and file.is_file() and file.stat().st_size <= MOST_READ_BYTES
        return file.read_text("utf-8-sig", errors="replace") if is_readable else ""


def _catches_import_errors(handler: ast.ExceptHandler) -> bool:
    names = {node.id for node in ast.walk(handler.type or ast.Pass()) if isinstance(node, ast.Name)}
    return bool(names & {"ImportError", "ModuleNotFoundError"})
