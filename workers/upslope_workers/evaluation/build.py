"""`run.build`: compiling a commit once, outside the time of any item."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from upslope_evidence.errors import TrialError
from upslope_evidence.records import Revision
from upslope_workers.sandbox import run_command
from upslope_workers.sandbox.running import finish
from upslope_workers.site import Site


@asynccontextmanager
async def built_tree(site: Site, revision: Revision, *, writable: bool) -> AsyncIterator[Path]:
    """A tree for one process of a commit to run in. Raises TrialError if it does not build."""
    run = site.experiment.run
    async with site.trees.lend(revision, writable=writable, to_build=run.build is not None) as tree:
        if run.build and not tree.built:
            launch = site.launch(["sh", "-c", run.build], tree.path, writable=[tree.path], env=run.env)
            finished = await run_command(site.sandbox, launch, timeout_seconds=run.timeout_seconds)
            if finished.problem:
                output = site.scrub(finished.output, tree.path).strip()
                raise TrialError(f"the build `{run.build}` {finished.problem}:\n{output}")
            try:
                await finish(asyncio.to_thread(tree.keep_build, revision.commit))
            except OSError as error:
                site.check_disk()
                raise TrialError(f"what the build `{run.build}` made could not be kept: {error.strerror}") from None
        yield tree.path


async def build(site: Site, revision: Revision) -> None:
    """Leaves a built tree for the commit's first process, so that its time is no part of a job's."""
    if site.experiment.run.build:
        async with built_tree(site, revision, writable=False):
            pass
