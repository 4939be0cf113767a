"""Holding an experiment that came over the API to the allow-list and the operator's policy."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

from fastapi import Request

from upslope.server.allowed import Rule, rule_of
from upslope.server.policy import Policy
from upslope_evidence.base import Section
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment
from upslope_evidence.model_spec import SELF_SERVED_WINDOWS, ModelSpec, Provider, Service
from upslope_evidence.records import StoredMount
from upslope_evidence.state import RunState

S = TypeVar("S", bound=Section)
# No file can lie below this, on any machine.
NOWHERE = Path("/dev/null/submitted")
# A name with extras, versions and a marker: no address, option or variable.
REQUIREMENT = re.compile(
    r"""([A-Za-z0-9][\w.-]*) *(\[[\w, -]*\])? *([<>=!~][\w<>=!~.*+, ]*)?(;[\w<>=!~.()'" ]*)?""", re.ASCII
)
HOSTED = tuple(ModelSpec(name=f"{name}:*") for name in get_args(Provider) if name not in SELF_SERVED_WINDOWS)


def vet(experiment: Experiment, policy: Policy) -> Experiment:
    """What the server will run for a new submission. Raises InputError, naming the first key that it refuses."""
    return _Vetting(policy, trusts_before=False).experiment(experiment, None)


def vet_changes(request: Request, state: RunState) -> Callable[[Experiment], Experiment]:
    """The `vet` for a fork, a resume or a curve of this run.

    A team's member must pass in full, or they could steer code into a run that its operator left unsandboxed. On a
    person's own server, only what they change must pass.
    """
    policy: Policy = request.app.state.policy
    before, is_local = state.experiment, request.state.caller.is_local
    if is_local:
        used = [*before.models.workflow, *(model for _, model in before.models if isinstance(model, ModelSpec))]
        more = {"models": (*policy.models, *used, *HOSTED), "services": (*policy.services, *before.services.values())}
        policy = policy.model_copy(update=more)
    else:
        check_mounts(state.start.mounts, policy)
    return lambda experiment: _Vetting(policy, trusts_before=is_local).experiment(experiment, before)


def check_mounts(mounts: dict[str, StoredMount], policy: Policy) -> None:
    for name, mount in mounts.items():
        if mount.manifest is None and mount.path not in policy.mounts:
            cause = "A mount that stays in place, or is over 64 MB, is a path on the server."
            _refuse(f"data.mounts.{name}", f"{cause} {_offer('mounts', policy.mounts)}")


@dataclass(frozen=True)
class _Vetting:
    """Each step is given what stood at the same key `before`, in the run that is being changed."""

    policy: Policy
    trusts_before: bool

    def experiment(self, experiment: Experiment, before: Experiment | None) -> Experiment:
        vetted = self._section(experiment, before, "")
        if vetted.environment.image and self.policy.runtime:
            sandbox = vetted.sandbox.model_copy(update={"runtime": self.policy.runtime})
            return vetted.model_copy(update={"sandbox": sandbox})
        return vetted

    def _section(self, section: S, before: Any, prefix: str) -> S:
        entry, fields = self._entry(section, prefix.removesuffix(".")), {}
        for name, value in section:
            key, rule, old = prefix + name, rule_of(type(section), name), getattr(before, name, None)
            default = type(section).model_fields[name].default
            if self.trusts_before and before is not None and value == old and entry is None:
                continue
            if entry and value == default:
                fields[name] = getattr(entry, name)
            elif rule is Rule.OPERATORS:
                if value != (theirs := getattr(entry, name)):
                    _refuse(key, "Leave it out." if name != "base_url" or not theirs else f"Write {theirs}")
            elif rule is Rule.LABEL:
                fields[name] = value if value is None or value == old else _label(value)
            elif rule is Rule.FREE:
                self._check_limit(key, value)
            elif isinstance(value, Section) or value != default:
                fields[name] = self._other(rule, value, old, key)
        return section.model_copy(update=fields)

    def _other(self, rule: Rule | None, value: Any, before: Any, key: str) -> Any:
        if rule is Rule.LISTED:
            self._check_listed(key, value)
            return value
        if rule is None and isinstance(value, Section):
            return value if self.trusts_before and value == before else self._section(value, before, f"{key}.")
        if rule is None and isinstance(value, dict):
            return {
                name: self._other(None, each, (before or {}).get(name), f"{key}.{name}") for name, each in value.items()
            }
        if rule is None and isinstance(value, tuple):
            olds = dict(enumerate(before or ()))
            return tuple(self._other(None, each, olds.get(n), f"{key}.{n}") for n, each in enumerate(value))
        return _refuse(key, "Leave it out.")

    def _entry(self, section: Section, key: str) -> ModelSpec | Service | None:
        """The operator's own description of this model or service."""
        models, services = self.policy.models, self.policy.services
        if isinstance(section, ModelSpec):
            matches = [model for model in models if fnmatchcase(section.name, model.name.replace("[", "[[]"))]
            return min(matches, key=lambda model: model.name != section.name, default=None) or _refuse(
                key, f"It has no model {section.name}. {_offer('models', (model.name for model in models))}"
            )
        if isinstance(section, Service):
            return next((service for service in services if service.url == section.url), None) or _refuse(
                key, _offer("services", (service.url for service in services))
            )
        return None

    def _check_limit(self, key: str, value: Any) -> None:
        if (
            (ceiling := self.policy.ceilings.get(key)) is not None
            and isinstance(value, int | float)
            and value > ceiling
        ):
            _refuse(key, f"The most is {ceiling:g}. Lower it, or ask the operator to raise it under `limits`.")

    def _check_listed(self, key: str, value: Any) -> None:
        policy = self.policy
        if key == "sandbox.kind":
            if value not in ("bubblewrap", "docker"):
                _refuse(key, "Leave it out, so that the server uses the strongest sandbox that it has.")
            return
        listed: dict[str, tuple[str, Iterable[Any]]] = {
            "sandbox.runtime": ("runtime", filter(None, [policy.runtime])),
            "editor.mounts": ("mounts", policy.mounts),
            "proposer.mounts": ("mounts", policy.mounts),
            "environment.python": ("interpreters", policy.interpreters),
            "environment.image": ("images", policy.images),
            "environment.packages": ("packages", map(_package, policy.packages)),
        }
        heading, allowed = listed[key][0], list(listed[key][1])
        for each in value if isinstance(value, tuple) else [value]:
            if (_package(each) if heading == "packages" else each) not in allowed:
                named = f"It does not install {each!r:.80}. " if heading == "packages" else ""
                _refuse(key, named + _offer(heading, allowed))


def _label(path: Path) -> Path:
    return NOWHERE / re.sub(r"[^\w.-]", "-", path.name[:100]).strip(".")


def _package(requirement: str) -> str:
    """A line that is more than a name and versions is kept whole, and so must be in the policy as it stands."""
    match = REQUIREMENT.fullmatch(requirement)
    return re.sub(r"[-_.]+", "-", match[1]).lower() if match else requirement


def _offer(heading: str, allowed: Iterable[object]) -> str:
    names = ", ".join(dict.fromkeys(map(str, allowed)))
    ask = f"the operator to add it under `{heading}` in the server's policy."
    return f"Use one of {names}, or ask {ask}" if names else f"Ask {ask}"


def _refuse(key: str, advice: str) -> NoReturn:
    raise InputError(f"The server does not allow this {key}. {advice}")
