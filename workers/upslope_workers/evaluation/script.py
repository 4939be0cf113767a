"""`run.script`: a program that knows nothing of Upslope. It starts for each item, and prints its output."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from upslope_workers.evaluation.answer import MAX_LINE_BYTES, MAX_TEXT_CHARACTERS, Answer, Ending
from upslope_workers.evaluation.launches import Launcher
from upslope_workers.sandbox import Launch
from upslope_workers.site import Site
from upslope_workers.watch import Stopwatch, cancel, together


class Script:
    def __init__(self, site: Site, launcher: Launcher, waited: Callable[[], float]) -> None:
        self._site = site
        self._launcher = launcher
        self._waited = waited

    async def ask(self, request: dict[str, Any]) -> Answer:
        """Raises OutageError if the sandbox itself fails."""
        seed = {} if self._site.experiment.data else {"UPSLOPE_SEED": str(request["item"]["seed"])}
        async with self._launcher() as launch:
            return await self._run(replace(launch, env={**launch.env, **seed}), request["item"])

    async def _run(self, launch: Launch, item: dict[str, Any]) -> Answer:
        limit_seconds, printed, noise = self._site.experiment.run.timeout_seconds, bytearray(), bytearray()
        async with self._site.sandbox.start(launch) as process:
            watch = Stopwatch(self._waited)
            process.stdin.write(json.dumps(item).encode() + b"\n")
            process.stdin.close()
            # The streams end with the sandbox. Its status comes later, after the folders have been measured.
            streams = (
                _keep_end(process.stdout, printed, MAX_LINE_BYTES),
                _keep_end(process.stderr, noise, MAX_TEXT_CHARACTERS),
            )
            reading = asyncio.ensure_future(together(*streams))
            try:
                in_time, seconds = await watch.allows(reading, limit_seconds), watch.seconds
            finally:
                await cancel(reading)
            ended = await process.wait() if in_time else None
        output, log = (self._site.scrub(each.decode(errors="replace")) for each in (printed, noise))
        if ended and not (ended.status or ended.limit):
            return Answer(output=output, log=log.strip(), seconds=seconds, size_bytes=len(printed))
        problem = (ended.limit or f"exited with status {ended.status}") if ended else f"ran past {limit_seconds:g} s"
        error = f"the script {problem}\n{(log.strip() or output)[-MAX_TEXT_CHARACTERS // 2 :]}".strip()
        ending: Ending = "stall" if ended is None else "limit" if ended.limit else "exit"
        return Answer(error=error, log=output[-MAX_TEXT_CHARACTERS:].strip(), seconds=seconds, ending=ending)


async def _keep_end(stream: asyncio.StreamReader, kept: bytearray, most_bytes: int) -> None:
    while chunk := await stream.read(1 << 16):
        kept += chunk
        del kept[:-most_bytes]
        await asyncio.sleep(0)  # A flood of output must not starve the other trials.
