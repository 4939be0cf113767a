"""Finding a project's .env files, and writing each again without its secrets."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dotenv.parser import parse_stream
from dotenv.variables import Variable, parse_variables

from upslope.intake.env_classes import Class, classify, gateway_variable, is_withheld, stand_in
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment
from upslope_evidence.records import EnvRecord
from upslope_workers.stand_ins import reference
from upslope_workers.workspace.keys import find_keys, looks_random
from upslope_workers.workspace.scope import LITTER
from upslope_workers.workspace.tree import folders_of

MAX_FILE_BYTES = 100_000
SHORTEST_SOUGHT_SECRET = 8
ENV_FILE = re.compile(r".*\.env|\.env[._-].+|\.envrc", re.IGNORECASE)
NOT_IN_USE = re.compile(
    r"(^|[._-])(example|sample|template|tmpl|tpl|dist|schema|bak|backup|old|orig|swp|vault|keys|enc|gpg|age)s?($|[._-])|~$",
    re.IGNORECASE,
)
_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_BACKTICKS = re.compile(r"^([ \t]*(?:export +)?[\w.-]+ *= *)`([^`]*)`", re.MULTILINE)
_BARE_PRIVATE_KEY = re.compile(r"^([ \t]*(?:export +)?[\w.-]+ *= *)(-----BEGIN [^\"']*?-----END [A-Z ]+-----)", re.M)


class Assignment(NamedTuple):
    """`text` is the statement as the user wrote it, less any comment."""

    name: str
    value: str
    line: int
    text: str


@dataclass
class EnvFile:
    """One file as sandboxes get it. `values` are its variables, with references filled in and secrets replaced."""

    path: str
    statements: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    gateway: dict[str, str] = field(default_factory=dict)
    stand_ins: dict[str, str] = field(default_factory=dict)  # For those that the gateway replaces.
    unknown: list[Assignment] = field(default_factory=list)

    def content(self, gateway_lines: Sequence[str]) -> bytes:
        return "".join(f"{line}\n" for line in (*gateway_lines, *self.statements)).encode()

    def record(self) -> EnvRecord:
        return EnvRecord(
            path=self.path, settings=self.settings, secrets=tuple(self.secrets), gateway=tuple(self.gateway)
        )


def find_env_files(repo: Path, paths: Sequence[str]) -> list[str]:
    """The .env files beside these files or above them, and in the ignored folders that lie directly in those."""
    folders = folders_of(paths)
    found: list[str] = []
    for folder in folders:
        for entry in _entries(f"{repo}/{folder}"):
            inner = f"{folder}{entry.name}/"
            if _is_env_file(entry):
                found.append(folder + entry.name)
            elif entry.is_dir(follow_symlinks=False) and inner not in folders and not LITTER.search(inner):
                found += [inner + each.name for each in _entries(entry.path) if _is_env_file(each)]
    return sorted(path for path in found if ".git" not in path.lower().split("/") and path.isprintable())


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _is_env_file(entry: os.DirEntry[str]) -> bool:
    is_code = entry.name.endswith((".py", ".js", ".ts", ".json", ".md", ".yaml", ".yml"))
    return bool(ENV_FILE.fullmatch(entry.name)) and not is_code and Path(entry).is_file()


def is_in_use(path: str) -> bool:
    """Whether a .env file's name is not that of a template, a backup or an encrypted copy."""
    return not NOT_IN_USE.search(path.rpartition("/")[2])


def read_assignments(repo: Path, path: str) -> list[Assignment]:
    """Comments are dropped, since old keys are often kept in them. So is any line that sets no variable."""
    try:
        with (repo / path).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Correct that, or name it in `exclude`.") from None
    if len(text) > MAX_FILE_BYTES or "\0" in text:
        problem = f"{path} is over {MAX_FILE_BYTES // 1000} kB or is not UTF-8 text, so its settings cannot be read."
        raise InputError(f"{problem} Correct that, or name it in `exclude`.")
    # python-dotenv would take each further line of these two forms for a variable of its own.
    for form in (_BACKTICKS, _BARE_PRIVATE_KEY):
        text = form.sub(lambda match: match[1] + quoted(match[2]), text)
    return list(assignments_in(text))


def assignments_in(text: str) -> Iterator[Assignment]:
    for binding in parse_stream(io.StringIO(text)):
        name = binding.key
        if name is None or binding.value is None or not _NAME.fullmatch(name):
            continue
        if binding.value.strip("=") or not looks_random(name):  # Otherwise it is the end of some base64 text.
            statement = binding.original.string
            line = binding.original.line + statement[: -len(statement.lstrip())].count("\n")
            yield Assignment(name, binding.value, line, _without_comment(statement.strip(), binding.value))


def _without_comment(statement: str, value: str) -> str:
    for mark in re.finditer(r"""(?<=[\s"'])#""", statement):
        shorter = statement[: mark.start()].rstrip()
        if mark.start() > len(value) and next(parse_stream(io.StringIO(shorter))).value == value:
            return shorter
    return statement


def quoted(value: str) -> str:
    """A value in the form that the most readers agree on."""
    if re.fullmatch(r"[\w@%+=:,./-]*", value):
        return value
    if not re.search(r"['\\]", value):
        return f"'{value}'"
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def clean(files: Mapping[str, Sequence[Assignment]], experiment: Experiment) -> list[EnvFile]:
    """Classes every variable of these files. A later file may refer to the variables of an earlier one."""
    cleaner = _Cleaner(experiment, [each for assignments in files.values() for each in assignments])
    return [cleaner.file(path, assignments) for path, assignments in files.items()]


class _Cleaner:
    def __init__(self, experiment: Experiment, assignments: Sequence[Assignment]) -> None:
        self._experiment = experiment
        self._defined: dict[str, str] = {}
        self._secret_values = {
            each.value
            for each in assignments
            if len(each.value) >= SHORTEST_SOUGHT_SECRET and self._class_of(each.name, each.value) is Class.SECRET
        }

    def file(self, path: str, assignments: Sequence[Assignment]) -> EnvFile:
        file = EnvFile(path)
        for assignment in assignments:
            if not is_withheld(assignment.name, self._experiment):
                self._add(file, assignment)
                self._defined |= {assignment.name: file.values.get(assignment.name, "")}
        return file

    def _add(self, file: EnvFile, assignment: Assignment) -> None:
        name = assignment.name
        given = self._experiment.run.env.get(name)
        value, is_portable = self._expanded(file.path, assignment) if given is None else (given, False)
        if variable := gateway_variable(name, value, self._experiment):
            file.values[name] = file.gateway[name] = reference(variable)
            file.stand_ins[name] = stand_in(value)
            return
        kind = Class.SETTING if given is not None else self._final_class(file.path, assignment, value)
        if kind is Class.SETTING and given is None and _is_shell(file.path) and _runs_a_command(assignment):
            raise InputError(
                f"{file.path}:{assignment.line} sets {name} by a command, which Upslope does not run. Give its value "
                f'under `run`, as in env: {{{name}: "VALUE"}}, or name the file in `exclude`.',
                key="run",
            )
        if kind is Class.UNKNOWN:
            file.unknown.append(assignment)
        if kind is Class.SETTING:
            file.values[name] = file.settings[name] = value
        else:
            file.values[name] = stand_in(value)
            file.secrets += [name] * (name not in file.secrets)
        export = "export " * assignment.text.startswith("export ")
        is_as_written = kind is Class.SETTING and is_portable
        file.statements.append(assignment.text if is_as_written else f"{export}{name}={quoted(file.values[name])}")

    def _class_of(self, name: str, value: str) -> Class:
        if name in self._experiment.dotenv.secrets:
            return Class.SECRET
        return Class.SETTING if name in self._experiment.dotenv.settings else classify(name, value)

    def _final_class(self, path: str, assignment: Assignment, value: str) -> Class:
        """A value that is built from a secret, or repeats one, is not taken for a setting."""
        name = assignment.name
        keys = find_keys(value.encode()) or find_keys(assignment.value.encode())
        if name in self._experiment.dotenv.settings:
            if keys:
                problem = f"{path}:{assignment.line}: {name} holds {keys[0].kind}, so it cannot be a setting."
                raise InputError(f"{problem} Take it out of dotenv.settings.", key="dotenv.settings")
            return Class.SETTING
        variables = set(re.findall(r"\$\{?([A-Za-z_]\w*)", assignment.value)) - {"PWD"}
        borrowed = {self._class_of(each, os.environ.get(each, "")) for each in variables if each not in self._defined}
        classes = {self._class_of(name, value), *borrowed}
        if keys or Class.SECRET in classes:
            return Class.SECRET
        repeats_a_secret = any(secret in value or secret in assignment.text for secret in self._secret_values)
        return Class.UNKNOWN if repeats_a_secret or Class.UNKNOWN in classes else Class.SETTING

    def _expanded(self, path: str, assignment: Assignment) -> tuple[str, bool]:
        """The value as a sandbox needs it, and whether the statement would give that value there as it is written."""
        repo = self._experiment.repo
        is_literal = assignment.text.endswith("'")
        if is_literal and _is_shell(path):
            return assignment.value, True

        def braced(match: re.Match[str]) -> str:
            is_variable = not is_literal and (_is_shell(path) or match[1] in self._defined)
            return reference(match[1]) if is_variable else match[0]

        atoms = list(parse_variables(re.sub(r"\$([A-Za-z_]\w*)", braced, assignment.value)))
        host = {**os.environ, "PWD": str((repo / path).parent)}
        borrowed = {atom.name for atom in atoms if isinstance(atom, Variable)} - self._defined.keys()
        known = {name: host[name] for name in borrowed & host.keys()}
        value = "".join(atom.resolve(known | self._defined) for atom in atoms)
        moved = _as_in_a_sandbox(value, repo)
        return moved, not known and moved == value


def _as_in_a_sandbox(value: str, repo: Path) -> str:
    """A program starts in a copy of the repository, with a home folder of its own and nothing above it."""
    if value.startswith(("~/", "../")) and os.path.exists(path := repo / os.path.expanduser(value)):  # noqa: PTH110, PTH111
        value = os.path.normpath(path)
    return re.sub(rf"(?<![\w.-]){re.escape(str(repo))}(?=/|$)", ".", value)


def _is_shell(path: str) -> bool:
    return path.endswith(".envrc")


def _runs_a_command(assignment: Assignment) -> bool:
    return "$(" in assignment.value and not assignment.text.endswith("'")
