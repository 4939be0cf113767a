"""The experiment's checks, run on a throwaway copy of a commit."""

from upslope_evidence.records import Revision
from upslope_workers.sandbox import run_command
from upslope_workers.scratch import scratch
from upslope_workers.site import Site


async def run_checks(site: Site, revision: Revision) -> str | None:
    """Returns the first failure."""
    if not site.experiment.checks:
        return None
    with scratch(site.cache) as folder:
        tree = await site.check_out(revision, folder)
        for check in site.experiment.checks:
            launch = site.launch(["sh", "-c", check.command], tree, writable=[tree], env=site.experiment.run.env)
            finished = await run_command(site.sandbox, launch, timeout_seconds=check.timeout_seconds)
            if finished.problem:
                return f"the check `{check.command}` {finished.problem}:\n{site.scrub(finished.output, tree).strip()}"
    return None
