"""The reference run: the seed is run as its owner would run it, and compared with its ordinary results."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from upslope.reference.bench import Bench, open_bench
from upslope.reference.causes import Cause, find_causes
from upslope.reference.conditions import Aspect, Conditions, Owner
from upslope.reference.difference import Confirmed, confirm, hints_at_a_difference
from upslope.reference.words import ADAPTABLE, adaptation_in_words, refusal_in_words
from upslope_evidence.errors import OutageError, TrialError
from upslope_evidence.events import SeedDiffered, SeedNotCompared
from upslope_evidence.journal import Journal
from upslope_workers.sandbox.bubblewrap import Bubblewrap
from upslope_workers.site import Site

FIRST_ITEMS = 48
FIRST_SECONDS = 1
SAMPLE_SECONDS = 5


def can_compare(site: Site) -> bool:
    experiment = site.experiment
    has_items = experiment.data is not None and site.start.task is None
    is_plain = isinstance(site.opened_sandbox, Bubblewrap) and not experiment.resources.gpus
    return experiment.run.reference and has_items and is_plain


async def compare_with_reference(journal: Journal, site: Site) -> SeedDiffered | SeedNotCompared | None:
    """Only for a run that this process froze from the user's own files, since the seed is trusted with their secrets.

    The seed must have been scored on some train items.
    """
    try:
        return await _compare(journal, site)
    except (OutageError, TrialError, OSError) as error:  # Such as a folder of the host's that cannot be mounted.
        return SeedNotCompared(reason=f"The seed could not be compared with how you would run it. {error}")


async def _compare(journal: Journal, site: Site) -> SeedDiffered | None:
    owner = Owner(site)
    async with open_bench(journal, site, owner) as bench:
        confirmed = await _find_difference(bench, owner.conditions())
        if confirmed is None:
            return None

        async def persists(conditions: Conditions) -> bool:
            return confirmed.persists_in(await bench.run(conditions, confirmed.sample))

        files = await asyncio.to_thread(site.repository.files, site.start.seed)
        origin = site.start.origin
        altered = {each.path for each in origin.masked} | {each.path for each in origin.env_files}
        causes = await find_causes(owner, files.keys() - altered, persists)
    if any(cause.aspect is Aspect.FOLDER for cause in causes) and _was_edited(journal, files):
        return None
    if not confirmed.difference.by_score:  # A prompt may just mention the working folder.
        causes = [cause for cause in causes if cause.part or cause.aspect not in (Aspect.FOLDER, Aspect.HOST_FILES)]
    return _outcome(site, confirmed, causes) if causes else None


async def _find_difference(bench: Bench, owners: Conditions) -> Confirmed | None:
    """A seed that behaves alike takes only the first run."""
    glance = await bench.run(owners, bench.sample[:FIRST_ITEMS], FIRST_SECONDS)
    if not hints_at_a_difference(bench.recorded, glance):
        return None
    reference = await bench.run(owners, bench.sample, SAMPLE_SECONDS)
    return await confirm(bench.recorded, reference, owners, bench.run)


def _outcome(site: Site, confirmed: Confirmed, causes: list[Cause]) -> SeedDiffered:
    """File names may give labels away, so they are shown only if the seed is known to score by them."""
    aspects = frozenset(cause.aspect for cause in causes)
    adaptable = set(ADAPTABLE)
    if site.experiment.run.concurrency:
        adaptable.remove(Aspect.ONE_AT_A_TIME)
    if not confirmed.difference.by_score:
        adaptable.remove(Aspect.FILE_NAMES)
    if aspects <= adaptable:
        return SeedDiffered(reason=adaptation_in_words(causes), adapted=Conditions(aspects).applied_to(site.experiment))
    return SeedDiffered(reason=refusal_in_words(confirmed, causes, site.start))


def _was_edited(journal: Journal, files: Collection[str]) -> bool:
    """If the user has gone on working since the run began, their folder no longer has the seed."""
    began = journal.state.started_at.timestamp()
    for path in files:
        with suppress(OSError):
            if (journal.state.experiment.repo / path).lstat().st_mtime > began:
                return True
    return False
