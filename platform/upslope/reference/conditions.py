"""The ways in which a sandbox differs from how the seed's owner runs it."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from dotenv import dotenv_values

from upslope.intake.env_classes import HOST_VARIABLE, gateway_variable, is_withheld
from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import Experiment
from upslope_workers.evaluation.launches import concurrency_of
from upslope_workers.sandbox import Sandbox
from upslope_workers.sandbox.bubblewrap import Bubblewrap
from upslope_workers.sandbox.host_view import HostView, home, host_folders
from upslope_workers.site import Site

# These describe the session, or would lead a program past the gateway or out of its own folders.
_NOT_THE_APPS = re.compile(
    r"UPSLOPE_.*|.*_PROXY|.*_VISIBLE_DEVICES|HOME|TMPDIR|(OLD)?PWD|USER|LOGNAME|HOSTNAME|SHELL|SHLVL|_|TERM"
    r"|PYTHON(HOME|HASHSEED)",
    re.IGNORECASE,
)


class Aspect(Enum):
    """What the owner's run has and a sandbox lacks. The broadest come first."""

    FOLDER = auto()
    HOST_FILES = auto()
    SHELL = auto()
    SECRETS = auto()
    FILE_ORDER = auto()
    FILE_NAMES = auto()
    ONE_AT_A_TIME = auto()


@dataclass(frozen=True)
class Conditions:
    """A run with these `aspects` of the owner's, but `without` some of its paths, and variables by name."""

    aspects: frozenset[Aspect] = frozenset()
    without: tuple[Path | str, ...] = ()

    def __contains__(self, aspect: Aspect) -> bool:
        return aspect in self.aspects

    def less(self, aspect: Aspect) -> "Conditions":
        return Conditions(self.aspects - {aspect}, self.without)

    def lacking(self, parts: Iterable[Path | str]) -> "Conditions":
        return Conditions(self.aspects, (*self.without, *parts))

    def applied_to(self, experiment: Experiment) -> Experiment:
        """For the aspects that an experiment can ask for."""
        run, data = experiment.run, experiment.data
        if Aspect.ONE_AT_A_TIME in self:
            run = run.model_copy(update={"concurrency": 1})
        if Aspect.FILE_NAMES in self and data:
            data = data.model_copy(update={"file_names": True})
        return experiment.model_copy(update={"run": run, "data": data})


class Owner:
    """What the user's machine has for the seed. It holds real secrets, so nothing of it may be stored."""

    def __init__(self, site: Site) -> None:
        assert isinstance(site.sandbox, Bubblewrap)
        self._site = site
        self._ordinary = site.sandbox
        self.folder = site.experiment.repo
        self.secrets = dict(_secrets(site.start))
        self.shell = dict(_shell(site.start, self.secrets))

    def conditions(self) -> Conditions:
        experiment = self._site.experiment
        run, data = experiment.run, experiment.data
        applies = {
            # The real folder may not have been built, and OpenEvolve's evaluator runs in the grader's.
            Aspect.FOLDER: not (run.build or run.openevolve),
            Aspect.SECRETS: bool(self.secrets),
            Aspect.FILE_NAMES: bool(data and data.files and not data.file_names),
            Aspect.ONE_AT_A_TIME: concurrency_of(run, experiment) > 1,
        }
        return Conditions(frozenset(aspect for aspect in Aspect if applies.get(aspect, True)))

    def sandbox(self, conditions: Conditions) -> Sandbox:
        if conditions.aspects.isdisjoint([Aspect.FOLDER, Aspect.HOST_FILES, Aspect.SHELL, Aspect.SECRETS]):
            return self._ordinary
        shell = _kept(self.shell, conditions, Aspect.SHELL)
        # An exported variable outranks the same one in a .env file.
        from_files = self._site.start.origin.from_env_files.get("run", ())
        overrides = {name: shell[name] for name in from_files if name in shell}
        hidden = [self._site.cache, *self._site.store.database.files]
        hidden += [part for part in conditions.without if isinstance(part, Path)]
        has_host = Aspect.HOST_FILES in conditions
        return HostView(
            self._ordinary,
            shown=host_folders() if has_host else (),
            hidden=hidden if Aspect.FOLDER in conditions else [*hidden, self.folder],
            folder=self.folder if Aspect.FOLDER in conditions else None,
            overrides=overrides | _kept(self.secrets, conditions, Aspect.SECRETS),
            defaults=shell | ({"HOME": str(home())} if has_host else {}),
        )


def _kept(variables: dict[str, str], conditions: Conditions, aspect: Aspect) -> dict[str, str]:
    names = variables.keys() - set(conditions.without) if aspect in conditions else ()
    return {name: variables[name] for name in names}


def _secrets(start: RunStarted) -> Iterator[tuple[str, str]]:
    """The real values of the .env variables that a sandbox has stand-ins for. Model keys are not among those."""
    for file in start.origin.env_files:
        values = dotenv_values(start.experiment.repo / file.path, encoding="utf-8-sig") if file.secrets else {}
        for name in file.secrets:
            if value := os.environ.get(name, values.get(name)):
                yield name, value


def _shell(start: RunStarted, secrets: dict[str, str]) -> Iterator[tuple[str, str]]:
    experiment = start.experiment
    for name, value in os.environ.items():
        is_a_vendors = is_withheld(name, experiment) and not HOST_VARIABLE.fullmatch(name)
        is_ours = is_a_vendors or gateway_variable(name, value, experiment) or _NOT_THE_APPS.fullmatch(name)
        if not (is_ours or name in secrets):
            yield name, value
