"""Picks the kind of sandbox, and proves that it works before anything is trusted to it."""

import asyncio
import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from upslope_evidence.errors import InputError, OutageError
from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_workers.sandbox.base import Sandbox
from upslope_workers.sandbox.bubblewrap import Bubblewrap
from upslope_workers.sandbox.environment import find_interpreter, own_interpreter
from upslope_workers.sandbox.landlock import Landlock
from upslope_workers.sandbox.model_caches import ModelCaches
from upslope_workers.sandbox.probe import host_flaw, image_has_python
from upslope_workers.sandbox.unconfined import Unconfined

# Strongest first.
_HOST_KINDS: dict[str, type[Bubblewrap | Landlock]] = {
    "bubblewrap": Bubblewrap,
    "process": Landlock,
}

# What the probes found, for the life of this process.
_flaws: dict[str, str | None] = {}
_has_python: dict[tuple[str, str | None], bool] = {}


async def open_sandbox(
    config: SandboxConfig, environment: Environment, *, project: Path, hidden: Sequence[Path], cache: Path
) -> Sandbox:
    """`project` is a trusted checkout of the seed. It, `cache` and `hidden` are unreadable, except as a launch allows.

    Raises InputError if the environment cannot be had, or if no suitable kind of sandbox works on this host.
    """
    in_image = environment.image is not None or environment.dockerfile is not None
    _check_fit(config, in_image)
    hidden = [*hidden, project, cache]
    if in_image:
        return await _open_docker(config, environment, project, hidden, cache)
    kind = config.kind if config.kind == "none" else await _working_kind(config.kind, cache)
    interpreter = await asyncio.to_thread(find_interpreter, environment, project=project, cache=cache)
    caches = await asyncio.to_thread(ModelCaches.find)
    if kind == "none":
        return Unconfined(interpreter, cache, caches)
    return _HOST_KINDS[kind](config, interpreter, interpreter.view(hidden, caches.readable), cache, caches)


def _check_fit(config: SandboxConfig, in_image: bool) -> None:
    if in_image and config.kind not in ("auto", "docker"):
        raise InputError("An image or Dockerfile runs only in Docker. Set the kind to auto.", key="sandbox.kind")
    if in_image:
        return
    for key, needs_docker in (("kind", config.kind == "docker"), ("runtime", config.runtime), ("cpus", config.cpus)):
        if needs_docker:
            raise InputError(
                f"sandbox.{key}: {getattr(config, key)} needs a container. Set environment.image or "
                f"environment.dockerfile, or remove sandbox.{key}.",
                key=f"sandbox.{key}",
            )


async def _working_kind(wanted: str, cache: Path) -> str:
    kinds = list(_HOST_KINDS) if wanted == "auto" else [wanted]
    for kind in kinds:
        if kind not in _flaws:
            own = own_interpreter()
            _flaws[kind] = await host_flaw(_HOST_KINDS[kind](SandboxConfig(), own, own.view([cache]), cache), cache)
        if _flaws[kind] is None:
            return kind
    reasons = "".join(f"\n  {kind}: {_flaws[kind]}" for kind in kinds)
    raise InputError(
        f"No suitable sandbox works on this host, so no candidate code is run.{reasons}\n"
        "Install bubblewrap (sudo apt-get install bubblewrap) and allow it user namespaces, or use Docker by setting "
        "environment.image.",
        key="sandbox.kind",
    )


async def _open_docker(
    config: SandboxConfig, environment: Environment, project: Path, hidden: Sequence[Path], cache: Path
) -> Sandbox:
    if importlib.util.find_spec("docker") is None:
        raise InputError("Images need the Docker extra: pip install 'upslope[docker]'", key="environment")
    from upslope_workers.sandbox.container import open_docker

    sandbox = await asyncio.to_thread(open_docker, config, environment, project=project, hidden=hidden, cache=cache)
    probed = (sandbox.image, config.runtime)
    if probed not in _has_python:
        try:
            _has_python[probed] = await image_has_python(sandbox, cache)
        except OutageError as error:
            raise InputError(
                f"Containers of this image do not work: {error}\nThe image needs /bin/sh, and the engine must be on "
                "this host and accept the settings under `sandbox`.",
                key="sandbox",
            ) from error
    return replace(sandbox, has_python=_has_python[probed])
