"""What every kind of sandbox promises."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from upslope_evidence.fleet import Gpu

# In the values of `Launch.env`, this is replaced by the address at which the gateway answers inside the sandbox.
GATEWAY_URL = "http://upslope-gateway"


@dataclass(frozen=True)
class Launch:
    """One program to confine. Paths are the same inside as outside.

    Besides these paths it sees only the system's programs, the environment (as `python` on PATH) and an empty
    folder of its own (HOME and TMPDIR). It inherits no variables and has no network, except the gateway's socket.
    """

    argv: Sequence[str]
    cwd: Path
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    gateway: Path | None = None
    gpus: Sequence[Gpu] = ()


@dataclass(frozen=True)
class Exit:
    """`limit` says in words which of the sandbox's limits ended the program, if one did."""

    status: int
    limit: str | None = None


class Process(Protocol):
    @property
    def stdin(self) -> asyncio.StreamWriter: ...

    @property
    def stdout(self) -> asyncio.StreamReader: ...

    @property
    def stderr(self) -> asyncio.StreamReader: ...

    async def wait(self) -> Exit:
        """Returns once the program has ended. Its children are killed then, so both streams reach their end."""


class Sandbox(Protocol):
    @property
    def kind(self) -> str: ...

    def start(self, launch: Launch) -> AbstractAsyncContextManager[Process]:
        """When the block ends, however it ends, nothing that the program started or left in its own folder remains.

        Raises OutageError if the sandbox itself cannot start. A program that cannot start is an `Exit`.
        """
