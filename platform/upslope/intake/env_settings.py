"""Giving a run the settings in a project's .env files, and none of its secrets."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from upslope.intake.env_classes import provider_defaults
from upslope.intake.env_files import EnvFile, clean, find_env_files, is_in_use, read_assignments
from upslope.intake.env_readers import Reader, Sources
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment
from upslope_evidence.records import EnvRecord
from upslope_workers.workspace.masking import mask_text
from upslope_workers.workspace.scope import Scope

_SYSTEM_FOLDERS = ("/usr/", "/bin/", "/lib", "/dev/", "/proc/", "/etc/ssl/")
_WRITTEN_TO = re.compile(r"(^|_)(LOGS?|LOGFILE|CACHE|TE?MP|OUT|OUTPUT|EXPORT|UPLOADS?|RESULTS?)(_|$)", re.IGNORECASE)
# Reading a file with any of these needs the file itself, so variables cannot take its place.
_NEEDS_THE_FILE = re.compile(r"dotenv_values\(|open\(|read_text\(|readFileSync|--env-file|(source|(^|\s)\.) ")


class UnclassedError(InputError):
    """Some variables may be settings or secrets. `places` says where each is, by name."""

    def __init__(self, places: dict[str, str], experiment: Experiment) -> None:
        self.places = places
        known = experiment.dotenv
        lines = [
            _yaml_line([*known.settings, *places], known.secrets),
            _yaml_line(known.settings, [*known.secrets, *places]),
        ]
        named = ", ".join(f"{name} ({place})" for name, place in places.items())
        self.problem = f"Upslope cannot tell whether these are settings or secrets: {named}."
        super().__init__(
            f"{self.problem} Add one of these lines to the experiment, or share the names between the two lists.\n"
            f"For a setting, which sandboxes and models see, and which is stored:\n    {lines[0]}\n"
            f"For a secret, which is replaced by a stand-in:\n    {lines[1]}\n"
            "If the workflow does not read that file, name the file in `exclude` instead."
        )


def _yaml_line(settings: Sequence[str], secrets: Sequence[str]) -> str:
    lists = {"settings": settings, "secrets": secrets}
    return "dotenv: {" + ", ".join(f"{key}: [{', '.join(names)}]" for key, names in lists.items() if names) + "}"


@dataclass(frozen=True)
class EnvSettings:
    """`contents` are the files to put in the seed. `variables` are to be set for `run`, `grade` and `execute`.

    `in_use` are the files that the workflow may load. `read_by` has the settings that each program's code names.
    """

    contents: dict[str, bytes] = field(default_factory=dict)
    variables: dict[str, dict[str, str]] = field(default_factory=dict)
    records: tuple[EnvRecord, ...] = ()
    in_use: tuple[str, ...] = ()
    read_by: dict[str, dict[str, str]] = field(default_factory=dict)


def read_settings(experiment: Experiment, paths: Sequence[str], prefix: str) -> EnvSettings:
    """`paths` are the repository's files, and `prefix` leads to it from git's top folder.

    Raises InputError for what only the user can decide.
    """
    sources = Sources(experiment.repo, paths)
    readers = readers_of(experiment, sources)
    found = _find(experiment, sources, readers["run"], prefix)
    if not found:
        return EnvSettings()
    files = clean({path: read_assignments(experiment.repo, path) for path in found}, experiment)
    # In a file that nothing reads, such as a deployment's, a doubtful value is simply treated as a secret.
    used = [file for file in files if any(reader.may_use(file.path) for reader in readers.values())]
    if unknown := {each.name: f"{file.path}:{each.line}" for file in used for each in file.unknown}:
        raise UnclassedError(unknown, experiment)
    in_use = [file for file in files if readers["run"].may_use(file.path)]
    _check_choice(in_use, readers["run"])
    _check_paths(in_use, readers["run"], experiment)
    contents = {_place(file.path): file.content(_gateway_lines(file, experiment, sources, readers)) for file in files}
    return EnvSettings(
        contents={place: content for place, content in contents.items() if place},
        variables={key: _variables(files, reader, provider_defaults(experiment)) for key, reader in readers.items()},
        records=tuple(file.record() for file in used),
        in_use=tuple(file.path for file in in_use),
        read_by={key: _settings_read(used, reader) for key, reader in readers.items()},
    )


def readers_of(experiment: Experiment, sources: Sources) -> dict[str, Reader]:
    """The experiment's programs, by their keys."""
    scope = Scope(experiment.scope)
    readers = {"run": Reader(sources, experiment.run, [path for path in sources.paths if path in scope])}
    for key, program in (("grade", experiment.grade), ("execute", experiment.execute)):
        if program and (program.python or program.command):
            readers[key] = Reader(sources, program)
    return readers


def _find(experiment: Experiment, sources: Sources, workflow: Reader, prefix: str) -> list[str]:
    """The .env files as paths from the repository. Those among the data or in mounts are not the workflow's."""
    repo = experiment.repo
    data = experiment.data.on_disk if experiment.data else []
    elsewhere = [*data, *(mount.path for mount in experiment.all_mounts.values())]
    inside = [
        path
        for path in find_env_files(repo, sources.paths)
        if not any(map((repo / path).is_relative_to, elsewhere)) and (is_in_use(path) or workflow.loads_by_name(path))
    ]
    outside = _files_above(repo, prefix, sources, workflow, has_own=".env" in inside)
    for file, place in workflow.absolute_files().items():
        _check_reach([place], "Move it into the repository, and have the code name it by a relative path.")
        outside.append(os.path.relpath(file, repo))
    excluded = Scope(experiment.exclude)
    return [path for path in dict.fromkeys([*outside, *inside]) if not excluded.matches(path)]


def _files_above(repo: Path, prefix: str, sources: Sources, workflow: Reader, *, has_own: bool) -> list[str]:
    """The nearest .env above the repository, if the workflow names it or has none of its own."""
    lines = workflow.lines_naming_a_file_above()
    folder = next((each for each in repo.parents if os.path.isfile(each / ".env")), None)  # noqa: PTH113 - never raises
    if folder is None or (has_own and not lines):
        return []
    depth = len(repo.parts) - len(folder.parts)
    # Only python-dotenv's search goes on beyond the project.
    if not (depth <= prefix.count("/") or lines or sources.mention(r"(load_dotenv|find_dotenv|dotenv_values)\(")):
        return []
    _check_reach(lines, f"Set repo to {folder}, and write the experiment's paths from there.")
    return ["../" * depth + ".env"]


def _check_reach(lines: Sequence[tuple[str, str]], advice: str) -> None:
    for path, line in lines:
        if _NEEDS_THE_FILE.search(line):
            problem = f"{path or 'The command'} reads a .env file where no sandbox can reach it: {mask_text(line)}"
            raise InputError(f"{problem}\n{advice}", key="run")


def _place(path: str) -> str | None:
    """A .env from above the repository goes at its top, where a search upwards will find it."""
    if not path.startswith("../"):
        return path
    return ".env" if re.fullmatch(r"(\.\./)+\.env", path) else None


def _gateway_lines(file: EnvFile, experiment: Experiment, sources: Sources, readers: dict[str, Reader]) -> list[str]:
    """The gateway's key changes with each launch, so no file can hold it, and a stand-in must not override it."""
    if file.gateway and sources.mention(
        r"dotenv_values\("
    ):  # It gives only what the file has, but fills in references.
        return [f"{name}={value}" for name, value in file.gateway.items()]
    may_call = experiment.models.workflow or ("grade" in readers and readers["grade"].may_load)
    return [] if may_call else [f"{name}={value}" for name, value in file.stand_ins.items()]


def _is_always_set(file: EnvFile, reader: Reader) -> bool:
    """The user's shell sets what .envrc has, and a sandbox lacks the place of a file that is named from outside."""
    is_absolute = any(reader.repo / file.path == each for each in reader.absolute_files())
    return is_absolute or file.path.startswith("../") or PurePosixPath(file.path).name == ".envrc"


def _variables(files: Sequence[EnvFile], reader: Reader, defaulted: set[str]) -> dict[str, str]:
    """What must be set for a program, so that it has the values that it has on the user's machine.

    The `defaulted` ones are set in any case, since a loader would not replace the gateway's default.
    """
    used = [file for file in files if reader.may_use(file.path)]
    values: dict[str, str] = {}
    # A loader may look in the folder that the user starts from, and Upslope starts every program at the top.
    if not (reader.always_loads and any(file.path == ".env" or reader.names(file.path) for file in used)):
        # A variable outranks the files, so none is set where the program's own choice of files should decide.
        disputed = _disputed(used)
        for file in (each for each in used if not reader.may_load or PurePosixPath(each.path).name == ".env"):
            values |= {name: value for name, value in file.values.items() if name not in disputed}
    for file in used:
        values |= {name: value for name, value in file.settings.items() if name in defaulted}
        values |= file.values if _is_always_set(file, reader) else file.gateway
    return {name: value for name, value in values.items() if name.isidentifier()}


def _settings_read(files: Sequence[EnvFile], reader: Reader) -> dict[str, str]:
    """By file and name, since files may disagree."""
    settings = ((file.path, *each) for file in files if reader.may_use(file.path) for each in file.settings.items())
    return {f"{path}:{name}": value for path, name, value in settings if reader.reads_variable(name)}


def _check_choice(files: Sequence[EnvFile], workflow: Reader) -> None:
    """A workflow with no code of its own to choose between files needs the user to do that."""
    used = [file for file in files if not _is_always_set(file, workflow)]
    if not used or workflow.may_load:
        return
    stages = [file.path for file in used if workflow.may_compute(file.path) and not workflow.names(file.path)]
    if len(stages) > 1:
        raise InputError(
            f"The project loads one of {', '.join(stages)}, in code that the workflow does not run. Name those that "
            f"it should not use in `exclude`, as in exclude: [{stages[-1]}]",
            key="run",
        )
    for name, paths in _disputed(used).items():
        raise InputError(
            f"{name} differs between {' and '.join(paths)}, and the workflow's own code loads neither. Name the file "
            f'that it should not use in `exclude`, or give the value under `run`, as in env: {{{name}: "VALUE"}}',
            key="run",
        )


def _check_paths(files: Sequence[EnvFile], workflow: Reader, experiment: Experiment) -> None:
    """Code often falls back on a default when a file is missing, and would then be scored as something it is not."""
    if experiment.environment.image or experiment.environment.dockerfile:
        return  # The image may have the same paths.
    shown = [mount.path for mount in experiment.all_mounts.values() if mount.in_place or mount.fingerprint]
    for file in files:
        for name, value in file.settings.items():
            is_input = value.startswith("/") and not (value.startswith(_SYSTEM_FOLDERS) or _WRITTEN_TO.search(name))
            if not is_input or value.count("/") < 2 or name in experiment.run.env or not os.path.exists(value):  # noqa: PTH110
                continue
            if workflow.reads_variable(name) and not any(map(Path(value).resolve().is_relative_to, shown)):
                raise InputError(
                    f"{name} in {file.path} leads to {value}, which no sandbox has. To show it to the workflow, add "
                    f"mounts: {{{name.lower()}: {{path: {value}, in_place: true}}}}. Or give the variable another "
                    f'value under `run`, as in env: {{{name}: "VALUE"}}',
                    key="run",
                )


def _disputed(files: Sequence[EnvFile]) -> dict[str, list[str]]:
    """The settings that have more than one value, each with the files that set it."""
    values: dict[str, dict[str, str]] = {}
    for file in files:
        for name, value in file.settings.items():
            values.setdefault(name, {})[file.path] = value
    return {name: list(by_path) for name, by_path in values.items() if len(set(by_path.values())) > 1}
