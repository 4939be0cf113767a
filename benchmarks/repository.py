"""What a large repository costs: once for a run, and for each trial under each kind of sandbox.

    python -m benchmarks.repository FOLDER [FILES] [--kinds bubblewrap process none docker] [--image NAME]

The repository is made in FOLDER unless it is there already: files of about 1 kB, 50 to a folder.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

from upslope.intake.freeze import freeze
from upslope.intake.loading import load, read_layers
from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.gateway import Gateway
from upslope_workers.sandbox import run_command
from upslope_workers.site import Site, open_site
from upslope_workers.workspace.worktree import Worktree

TRIALS = 3
EXPERIMENT = """\
goal: Double each number.
scope: ["app/**"]
include: ["team*/"]
data: {path: items.jsonl, labels: [expected]}
run: {python: "app.main:answer"}
grade: {builtin: exact_match}
"""
timings: dict[str, list[tuple[float, float]]] = defaultdict(list)


def build(folder: Path, files: int) -> None:
    chance = random.Random(0)
    texts = {f"team{n // 2500}/part{n // 50}/m{n}.py": f'KEY = "{chance.randbytes(500).hex()}"\n' for n in range(files)}
    items = "".join(json.dumps({"ask": f"What is twice {n}?", "expected": 2 * n}) + "\n" for n in range(100))
    texts |= {"app/main.py": "def answer(item):\n    return 0\n", "experiment.yaml": EXPERIMENT, "items.jsonl": items}
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    who = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "core.bigFileThreshold=1"]
    for command in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message=Start"]):
        subprocess.run(["git", *who, *command], cwd=folder, check=True)


@contextmanager
def timed(step: str) -> Iterator[None]:
    began, used = time.monotonic(), sum(os.times()[:4])
    yield
    timings[step].append((time.monotonic() - began, sum(os.times()[:4]) - used))


def report(title: str) -> None:
    print(title)
    for step, each in timings.items():
        clock, cpu = map(statistics.median, zip(*each, strict=True))
        print(f"  {clock:5.2f} s, {cpu:5.2f} s of CPU  {step}", flush=True)
    timings.clear()


async def trial(site: Site, number: int) -> None:
    async with AsyncExitStack() as stack:
        with timed("a tree that another trial has written to"):
            tree = await stack.enter_async_context(site.trees.lend(site.start.seed, writable=True))
        edit = ["sh", "-c", f"echo '# {number}' >> app/main.py"]
        with timed("a command that may write to it"):
            done = await run_command(
                site.sandbox, site.launch(edit, tree.path, writable=[tree.path]), timeout_seconds=99
            )
        assert not done.problem, done
        with timed("committing the edit"):
            revision = Worktree(tree, site.start.seed, site.scope).capture()
    with timed("the files in scope, for a prompt"):
        assert [path for path in site.repository.sizes(revision) if path in site.scope] == ["app/main.py"]
    async with site.trees.lend(revision) as tree:
        with timed("a command that may read it"):
            await run_command(site.sandbox, site.launch(["true"], tree.path), timeout_seconds=99)
    with timed("a tree that has only been read"):
        async with site.trees.lend(site.start.seed, writable=True):
            pass


async def measure(start: RunStarted, store: Store, settings: Settings, kind: str, image: str) -> None:
    own = {"sandbox": SandboxConfig(kind=kind), "environment": Environment(image=image if kind == "docker" else None)}
    experiment = start.experiment.model_copy(update=own)
    async with Gateway(store.database, settings.cache) as gateway, AsyncExitStack() as stack:
        with timed("once: opening the run on a host"):
            opened = open_site("benchmark", start, experiment, store, gateway, settings, executes=True)
            site = await stack.enter_async_context(opened)
        with timed("once: making a tree"):
            async with site.trees.lend(start.seed, writable=True):
                pass
        for number in range(TRIALS):
            await trial(site, number)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", type=int, nargs="?", default=50_000)
    parser.add_argument("--kinds", nargs="+", default=["bubblewrap", "process", "none"])
    parser.add_argument("--image", default="python:3.11-slim")
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        build(arguments.folder, arguments.files)
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"UPSLOPE_HOME": f"{home}/home", "UPSLOPE_CACHE": f"{home}/cache"}
        settings, layers = Settings.load(), read_layers([arguments.folder], [])
        store = Store.open(settings)
        with timed("once: freezing"):
            start = freeze(load(layers), layers.files, [], store.blobs, settings)
        for kind in arguments.kinds:
            asyncio.run(measure(start, store, settings, kind, arguments.image))
            report(kind)


if __name__ == "__main__":
    main()
