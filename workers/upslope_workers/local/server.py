"""Starts and stops the process that serves a local model."""

import asyncio
import json
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from upslope_evidence.errors import InputError, UpslopeError

SLOTS = 1
"""How many calls the server works on at once. Further calls wait in its queue.

Slots do not share a prompt's prefix, and on a CPU reading the prompt again costs more than batching saves.
"""

_EXTRA_MODULES = ("gguf", "huggingface_hub", "safetensors", "xllamacpp")
_LOG_TAIL_LINES = 6


@asynccontextmanager
async def serve(name: str, cache: Path, *, context_tokens: int) -> AsyncIterator[str]:
    """Serve a model for the length of the block, and yield its OpenAI-style base URL.

    `name` is an alias, a Hugging Face repository or the path of a GGUF file. A repository is downloaded and converted
    into `cache` on first use, with progress on standard error. `context_tokens` bounds one call's prompt plus reply.

    Raises InputError when the `local` extra is missing or `name` is no usable model, and UpslopeError when the
    download fails or the server dies on start.
    """
    _require_extra()
    with tempfile.TemporaryFile() as log:
        # The child downloads and converts too, because a process can be cancelled at any point and a thread cannot.
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "upslope_workers.local.child"),
            *(name, str(cache), str(context_tokens), str(log.fileno())),
            stdin=asyncio.subprocess.PIPE,  # The child exits when this closes, however this process ends.
            stdout=asyncio.subprocess.PIPE,
            pass_fds=[log.fileno()],
            start_new_session=True,  # A run that winds down after Ctrl-C still needs its model.
        )
        try:
            yield await _base_url(name, child, log)
        finally:
            if child.returncode is None:
                child.kill()
            await child.communicate(b"")


def _require_extra() -> None:
    if missing := [module for module in _EXTRA_MODULES if find_spec(module) is None]:
        raise InputError(
            f"A local: model needs the `local` extra, and {', '.join(missing)} is not installed. "
            "Install it: pip install 'upslope[local]'"
        )


async def _base_url(name: str, child: asyncio.subprocess.Process, log: IO[bytes]) -> str:
    assert child.stdout is not None
    if line := await child.stdout.readline():
        report = json.loads(line)
        if "error" in report:
            raise (InputError if report["bad_input"] else UpslopeError)(report["error"])
        return f"{report['address']}/v1"
    status = await child.wait()
    log.seek(0)
    tail = "\n".join(log.read().decode(errors="replace").splitlines()[-_LOG_TAIL_LINES:])
    raise UpslopeError(
        f"The server for local:{name} died on start (status {status}). Check that the model file is whole and that "
        f"this machine has the memory for it, or name a smaller model.\n{tail}".rstrip()
    )
