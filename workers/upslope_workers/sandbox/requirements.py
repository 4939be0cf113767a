"""Reads what an environment needs, leaving out anything whose installation would run the project's own code."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Environment

_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(.+)")
_PROJECT_ITSELF = re.compile(r"((-e|--editable)[\s=]*)?\./?")
_INDEX_OPTION = re.compile(
    r"(-i|-f|--index-url|--extra-index-url|--find-links)[\s=]*https?://\S+"
    r"|--(no-index|pre|require-hashes|only-binary|no-binary|trusted-host)([\s=]+\S+)?"
)
_FROM_INDEX_OR_URL = re.compile(
    r"(?![\w.-]*\.(whl|zip|tar|tgz|tbz|txz|tlz)\b)[A-Za-z0-9][\w.-]*\s*(\[[^\]]*\])?\s*([<>=!~(;][^/]*)?"
    r"|([\w.-]+\s*(\[[^\]]*\])?\s*@\s*)?(git\+)?(https?|ssh)://.+"
)


@dataclass(frozen=True)
class Requirements:
    """Lines in pip's format, with every included file spelt out. `key` is where the experiment named them."""

    key: str
    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)


def read_requirements(environment: Environment, project: Path) -> Requirements | None:
    """None when the environment is not one to build."""
    if environment.packages is not None:
        found = Requirements("environment.packages")
        found.lines.extend(_dependencies(environment.packages, "The list of packages", found.key))
    elif environment.requirements is not None:
        found = Requirements("environment.requirements")
        _include(project / environment.requirements, found.lines, found, set())
    elif environment.pyproject is not None:
        found = Requirements("environment.pyproject")
        declared = _declared(project / environment.pyproject, found.key)
        found.lines.extend(_dependencies(declared, str(environment.pyproject), found.key))
    else:
        return None
    return found


def _include(file: Path, lines: list[str], found: Requirements, seen: set[Path]) -> None:
    if file.resolve() in seen:
        return
    for raw in _read(file, found.key).replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if included := _INCLUDE.fullmatch(line):
            target = found.constraints if included[1] in ("-c", "--constraint") else lines
            _include(file.parent / included[2], target, found, seen | {file.resolve()})
        elif line:
            lines += _dependencies([line], file.name, found.key)


def _declared(file: Path, key: str) -> list[str]:
    try:
        table = tomllib.loads(_read(file, key)).get("project")
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file.name} is not valid TOML: {error}", key=key) from error
    if table is None or "dependencies" in table.get("dynamic", ()):
        raise InputError(
            f"{file.name} does not list its dependencies under [project], and working them out would run its build "
            "code. Export them to a file and name that in environment.requirements.",
            key=key,
        )
    return list(table.get("dependencies", ()))


def _dependencies(lines: Iterable[str], source: str, key: str) -> list[str]:
    kept = [line.strip() for line in lines if not _PROJECT_ITSELF.fullmatch(line.strip())]
    for line in kept:
        if "\n" in line or not (_INDEX_OPTION.fullmatch(line) or _FROM_INDEX_OR_URL.fullmatch(line)):
            raise InputError(
                f"{source} asks for {line!r}. Only packages from an index or a URL are installed, because building a "
                "local one would run its code outside a sandbox. List its dependencies instead, or install it "
                "yourself and name that environment in environment.python.",
                key=key,
            )
    return kept


def _read(file: Path, key: str) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{file.name} cannot be read. Name a UTF-8 file that is part of the repository. ({error})", key=key
        ) from error
