"""Picks the kind of sandbox."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_workers.sandbox.base import Sandbox
from upslope_workers.sandbox.bubblewrap import Bubblewrap
from upslope_workers.sandbox.environment import find_interpreter
from upslope_workers.sandbox.unconfined import Unconfined


async def open_sandbox(
    config: SandboxConfig, environment: Environment, *, project: Path, hidden: Sequence[Path], cache: Path
) -> Sandbox:
    interpreter = await asyncio.to_thread(find_interpreter, environment, project=project, cache=cache)
    if config.kind == "none":
        return Unconfined(interpreter, cache)
    return Bubblewrap(config, interpreter, interpreter.view([*hidden, project, cache]), cache)
