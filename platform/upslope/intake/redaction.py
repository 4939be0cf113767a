"""Taking the user's secrets out of what a run stores: their files, their .env, their patches and the experiment."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from upslope.intake.env_classes import gateway_variable
from upslope.intake.env_readers import Sources
from upslope.intake.env_settings import read_settings, readers_of
from upslope.intake.file_kinds import SETTINGS, SOURCE
from upslope.intake.patch_redaction import redact_patch
from upslope.starter.code import MAX_MODULE_BYTES
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment, Program
from upslope_evidence.records import MaskedKey, Revision
from upslope_workers.stand_ins import reference
from upslope_workers.workspace.keys import find_keys
from upslope_workers.workspace.masking import (
    BINARY_PROBE_BYTES,
    GATEWAY_VARIABLES,
    JAVASCRIPT,
    Masked,
    Replacement,
    lines_of,
    mask,
    mask_text,
)
from upslope_workers.workspace.repository import Repository
from upslope_workers.workspace.tree import folders_of

P = TypeVar("P", bound=Program)


class Redaction:
    """Stand-ins for one experiment's secrets. `paths` are the repository's files, at `prefix` below git's top folder.

    Raises InputError if the seed could not behave as the user's own code does without some secret.
    """

    def __init__(self, experiment: Experiment, paths: Sequence[str], prefix: str) -> None:
        self._experiment = _masked_experiment(experiment)
        self._prefix = prefix
        self._paths = paths
        self._masked: dict[str, Masked] = {}
        self.env = read_settings(self._experiment, paths, prefix)

    def applied_to(self, experiment: Experiment) -> Experiment:
        """The experiment without keys, and with the variables that its programs expect from .env."""
        return _with_variables(_masked_experiment(experiment), self.env.variables)

    def with_every_setting(self, experiment: Experiment) -> Experiment:
        """The experiment as if the settings that its programs read were variables, to find the files they name."""
        return _with_variables(experiment, self.env.read_by)

    def snapshot(self, repository: Repository, paths: Sequence[str], seed: Revision | None = None) -> Revision:
        """Commits these files without their keys, and the .env files without their secrets.

        Without a `seed` to build on, this makes the seed, which lacks any .env in a folder that is hidden from it.
        """
        masked = masked_files(self._experiment.repo, paths)
        self._masked |= masked
        self._check_package_index(masked)
        if seed is None:
            self._check_model_keys(masked, paths)
        hidden = set() if seed else folders_of(self._paths) - folders_of(paths)
        contents = {path: each.content for path, each in masked.items()}
        for path, content in self.env.contents.items():
            if path[: path.rfind("/") + 1] not in hidden or path in self.env.in_use:
                contents[path] = content
        return repository.snapshot(self._experiment.repo, paths, seed, contents)

    def record(self) -> dict[str, Any]:
        """The fields of the run's Origin that say what was done. Call it after the snapshots."""
        added = {
            key: tuple(sorted(variables.keys() - getattr(self._experiment, key).env.keys()))
            for key, variables in self.env.variables.items()
        }
        firsts = {path: masked.replacements[0] for path, masked in self._masked.items()}
        keys = tuple(MaskedKey(path=path, line=first.line, kind=first.kind) for path, first in firsts.items())
        return {"env_files": self.env.records, "from_env_files": added, "masked": keys}

    def patch(self, name: Path, patch: bytes) -> bytes:
        return redact_patch(name, patch, self._experiment, self._prefix, self.env)

    def _check_model_keys(self, files: dict[str, Masked], paths: Sequence[str]) -> None:
        """A workflow that sent a masked key to the gateway would be refused, and might hide that behind a fallback."""
        keys = [(path, each) for path, file in files.items() for each in _live(file) if each.is_unusable_model_key]
        if not (keys and self._experiment.models.workflow):
            return
        sources = Sources(self._experiment.repo, paths)
        workflow = readers_of(self._experiment, sources)["run"]
        code = workflow.code
        passes_a_key = re.search(r"api.?key|authorization", code, re.IGNORECASE)
        for path, key in keys:
            variable = GATEWAY_VARIABLES[key.kind]
            is_read = path not in workflow.files and PurePosixPath(path).name in code
            is_read |= path in workflow.files and not path.endswith((".py", *JAVASCRIPT, ".md", ".txt"))
            if is_read and passes_a_key and not re.search(rf"env\w*(\.get)?\W+{variable}", code, re.IGNORECASE):
                raise InputError(
                    f"{path}:{key.line} holds {key.kind}. No sandbox is given it, and the gateway's key cannot be put "
                    f"in its place there. Have the code read {variable} from the environment first, as the SDKs do "
                    "when they are given no key."
                )

    def _check_package_index(self, files: dict[str, Masked]) -> None:
        advice = "Take it out, and put the index's address in UV_DEFAULT_INDEX, or its password in ~/.netrc."
        environment = self._experiment.environment
        if keys := find_keys("\n".join(environment.packages or ()).encode()):
            raise InputError(f"A package's address holds {keys[0].kind}. {advice}", key="environment.packages")
        path = os.path.relpath(environment.requirements, self._experiment.repo) if environment.requirements else ""
        for key in _live(files[path]) if path in files else ():
            raise InputError(f"{path}:{key.line} holds {key.kind}, which is never stored. {advice}")


def _with_variables(experiment: Experiment, variables: Mapping[str, dict[str, str]]) -> Experiment:
    """Adds to the `env` of each program, by its key. What the user gave there stays."""
    programs = {key: getattr(experiment, key) for key in variables}
    updates = {key: each.model_copy(update={"env": variables[key] | each.env}) for key, each in programs.items()}
    return experiment.model_copy(update=updates)


def _live(file: Masked) -> list[Replacement]:
    """The keys that are not in comments."""
    lines = lines_of(file.content)
    return [each for each in file.replacements if not lines[each.line - 1].lstrip().startswith((b"#", b"//"))]


def masked_files(repo: Path, paths: Iterable[str]) -> dict[str, Masked]:
    """Those of these files that hold keys. Links are not followed, and binary files are not searched."""
    found = {}
    for path in paths:
        with suppress(OSError), os.fdopen(os.open(f"{repo}/{path}", os.O_RDONLY | os.O_NOFOLLOW), "rb", 0) as file:
            beginning = file.read(BINARY_PROBE_BYTES)
            if b"\0" not in beginning and (masked := mask(path, beginning + file.readall())).replacements:
                found[path] = masked
    return found


def masked_if_source(path: str, content: bytes) -> bytes:
    """For a mount, which may hold shared code beside its data. Data and other people's packages stay as they are."""
    is_source = path.endswith((*SOURCE, *SETTINGS)) and not re.search(r"(^|/)(node_modules|site-packages)/", path)
    return mask(path, content).content if is_source and len(content) <= MAX_MODULE_BYTES else content


def _masked_experiment(experiment: Experiment) -> Experiment:
    checks = tuple(check.model_copy(update={"command": _masked_command(check.command)}) for check in experiment.checks)
    grade = _masked_program(experiment.grade, experiment)
    return experiment.model_copy(
        update={
            "goal": mask_text(experiment.goal),
            "checks": checks,
            **{
                key: agent.model_copy(update={"command": _masked_command(agent.command)})
                for key, agent in (("proposer", experiment.proposer), ("editor", experiment.editor))
                if agent.command
            },
            "run": _masked_program(experiment.run, experiment),
            "grade": grade.model_copy(update={"options": _masked_value(grade.options)}),
            "execute": experiment.execute and _masked_program(experiment.execute, experiment),
        }
    )


def _masked_program(program: P, experiment: Experiment) -> P:
    env = dict(program.env)
    for name, value in env.items():
        if find_keys(value.encode(errors="replace")):
            variable = gateway_variable(name, value, experiment)
            env[name] = reference(variable) if variable else mask_text(value)
    commands = {key: _masked_command(text) for key, text in program if key in ("command", "script", "build") and text}
    return program.model_copy(update={"env": env, **commands})


def _masked_command(command: str) -> str:
    return mask("command.sh", command.encode(errors="surrogatepass")).content.decode(errors="surrogatepass")


def _masked_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _masked_value(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_masked_value(each) for each in value]
    return mask_text(value) if isinstance(value, str) else value
