"""Runs a peer or a baseline as a process of its own, on its own interpreter."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks.search.environments import PINS, python_with
from benchmarks.search.landscapes import Landscape, Program
from benchmarks.search.server import Meter
from benchmarks.search.systems import ITEMS_AT_ONCE, SLOTS, System

POLL_SECONDS = 0.1
GRACE_SECONDS = 5


class Rival:
    """A candidate is a program's source."""

    def __init__(self, landscape: Landscape, system: System, seed: int, folder: Path, meter: Meter) -> None:
        self._kind = system.kind
        self._job = {"goal": landscape.goal, "seed": seed, "slots": SLOTS, "threads": ITEMS_AT_ONCE, **system.options}
        self._folder = folder
        self._meter = meter
        self.program: Callable[[str], Program] = landscape.read

    def run(self, url: str, is_done: Callable[[], bool]) -> None:
        python = python_with(self._kind) if self._kind in PINS else sys.executable
        command = [python, Path(__file__).parent / "rivals" / f"run_{self._kind}.py"]
        variables = os.environ | {
            "BENCHMARK_JOB": json.dumps(self._job),
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": "dummy",
            "UPSLOPE_MOUNT_CORPUS": str(self._folder / "corpus"),
        }
        log = self._folder / "output.log"
        with log.open("w") as out:
            process = subprocess.Popen(
                command, cwd=self._folder, env=variables, stdout=out, stderr=out, process_group=0
            )
        try:
            while process.poll() is None and not is_done():
                time.sleep(POLL_SECONDS)
            if process.returncode is not None:
                self._meter.faults.append(f"It ended before its budget did:\n{log.read_text()[-2000:]}")
        finally:
            self._meter.over.set()
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    """Gently at first, so that it collects its own workers and their CPU time is counted."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
