"""The experiment's checks, run on a throwaway copy of a commit."""

from dataclasses import dataclass

from upslope_evidence.records import Revision
from upslope_workers.evaluation.launches import with_layers
from upslope_workers.sandbox import run_command
from upslope_workers.site import Site


@dataclass(frozen=True)
class FailedCheck:
    """One that `was_cut_off`, by its time limit or one of the sandbox's, never gave its own answer."""

    problem: str
    was_cut_off: bool


async def run_checks(site: Site, revision: Revision) -> FailedCheck | None:
    """Returns the first failure."""
    if not site.experiment.checks:
        return None
    async with site.trees.lend(revision, writable=True) as lent:
        tree = lent.path
        for check in site.experiment.checks:
            launch = site.launch(["sh", "-c", check.command], tree, writable=[tree], env=site.experiment.run.env)
            async with with_layers(site, launch) as layered:
                finished = await run_command(site.sandbox, layered, timeout_seconds=check.timeout_seconds)
            if finished.problem:
                output = site.scrub(finished.output, tree).strip()
                was_cut_off = not finished.problem.startswith("exited")
                return FailedCheck(f"the check `{check.command}` {finished.problem}:\n{output}", was_cut_off)
    return None
