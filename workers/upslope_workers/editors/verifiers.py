"""Verifiers. They judge a commit and the record of tool calls, never the live work tree or the editor's own word."""

import asyncio
import re
import threading
from collections.abc import Sequence
from fnmatch import fnmatchcase
from weakref import WeakKeyDictionary

from upslope_evidence.editing import Answer, Finding, Step, Verifier
from upslope_evidence.errors import OutageError, TrialError
from upslope_evidence.records import SEED, Flag, Revision
from upslope_workers.editors.base import Bench
from upslope_workers.editors.memorised import TableFinder
from upslope_workers.evaluation.checks import run_checks
from upslope_workers.site import Site
from upslope_workers.text import clip
from upslope_workers.workspace.masking import MASK, changed_key_line, masked_changes
from upslope_workers.workspace.repository import Repository

PROBLEM_CHARACTERS = 3000
# None means that there was nothing to look at.
Result = tuple[Answer, str] | None
PASS: Result = "pass", ""
_FINDERS: WeakKeyDictionary[Repository, TableFinder] = WeakKeyDictionary()
_FINDERS_LOCK = threading.Lock()


async def verify(bench: Bench, revision: Revision, steps: Sequence[Step] | None) -> list[Finding]:
    """The cheapest go first, and the list ends with the first that does not pass. `steps` is None if unknown."""
    findings: list[Finding] = []

    def passes(verifier: Verifier, result: Result) -> bool:
        if result:
            detail = clip(result[1], PROBLEM_CHARACTERS)
            findings.append(Finding(verifier=verifier, answer=result[0], commit=revision.commit, detail=detail))
        return result in (None, PASS)

    if (
        passes("trajectory", trajectory(bench.site.experiment.editor.forbid, steps))
        and passes("diff", await diff(bench, revision))
        and passes("command", await command(bench, revision))
    ):
        passes("contract", await contract(bench, revision))
    return findings


def trajectory(forbidden: Sequence[str], steps: Sequence[Step] | None) -> Result:
    """A pattern is matched against each whole command, and each part between the shell's separators."""
    if not forbidden:
        return None
    if steps is None:
        return "inconclusive", "editor.forbid cannot be checked, since not all that the editor did is on the record"
    for line in (step.text for step in steps if step.action == "run"):
        for part in (line, *re.split(r"[;&|()`\n]", line)):
            if rule := next((each for each in forbidden if fnmatchcase(" ".join(part.split()), each)), None):
                return "fail", f"it ran `{clip(line, 300)}`, and `{rule}` is forbidden, so its changes were undone"
    return PASS


async def diff(bench: Bench, revision: Revision) -> Result:
    site, job = bench.site, bench.job
    if revision.commit == job.parent.commit and job.trial != SEED:
        return "fail", "the patch is empty: nothing in scope was changed"
    if problem := await asyncio.to_thread(lambda: _memorised(bench, revision) or _touched_key(bench, revision)):
        return "fail", problem
    if (most := site.experiment.editor.diff_lines) is None or job.patch:
        return PASS
    commits = map(site.repository.fetch, (job.parent, revision))
    table = await asyncio.to_thread(site.repository.git, "diff-tree", "-r", "--numstat", "--no-renames", *commits)
    counts = [count for row in table.splitlines() for count in row.split(b"\t")[:2]]
    if (lines := sum(int(count) for count in counts if count != b"-")) > most:
        return "fail", f"the patch adds and removes {lines} lines, and editor.diff_lines allows {most}"
    return ("inconclusive", "the patch changes a binary file, which has no lines to count") if b"-" in counts else PASS


def _memorised(bench: Bench, revision: Revision) -> str | None:
    """Flags a table of train answers, and says what to do about it. The flag stays on the record after a repair."""
    site = bench.site
    repository = site.repository
    seed = site.start.seed
    # A solve has one task, and no labels to copy.
    if site.experiment.data is None or site.start.task is not None or revision.commit == seed.commit:
        return None
    changes = repository.changes(seed, revision)
    changed = {path: repository.read(revision, path) for path, mode in changes.items() if mode}
    finder = _table_finder(site)
    table = finder.find(changed, lambda: {p: repository.read(seed, p) for p in changes if p in repository.files(seed)})
    if table is None:
        return None
    bench.worktree.flag([Flag(kind="memorised_answers", path=path) for path in table.paths])
    what = "looks its input up among" if table.is_lookup else "holds"
    return (
        f"it hard-codes train answers: {', '.join(table.paths[:5])} {what} {table.items} train items that the seed "
        "does not. That cannot help on new inputs. Take them out, and keep the rest of the change. A prompt may show "
        f"up to {finder.most_examples} of them as examples."
    )


def _table_finder(site: Site) -> TableFinder:
    """It is built once for each run, and lasts as long as the run's repository is open."""
    with _FINDERS_LOCK:
        if site.repository not in _FINDERS:
            assert site.experiment.data
            dev = site.items("dev") if "dev" in site.start.splits else []
            _FINDERS[site.repository] = TableFinder(site.items("train"), dev, site.experiment.data.labels)
        return _FINDERS[site.repository]


def _touched_key(bench: Bench, revision: Revision) -> str | None:
    """The real key must go back where it was. A user who gives a patch knows what it does, so theirs may move one."""
    site = bench.site
    if bench.job.patch or not site.start.origin.masked:
        return None
    inherited = {path: new for path, _, new in masked_changes(site.repository, bench.job.parent)}
    for path, in_seed, new in masked_changes(site.repository, revision):
        if line := changed_key_line(inherited.get(path, in_seed), new):
            return (
                f"it touches line {line} of {path}, where a key is masked. Each line with `{MASK}` in it must stay "
                "exactly as it was, and may not be copied. Make the change around those lines."
            )
    return None


async def command(bench: Bench, revision: Revision) -> Result:
    """A check that was cut off has shown nothing either way."""
    if not bench.site.experiment.checks or revision.commit in bench.job.known:
        return None
    failure = await run_checks(bench.site, revision)
    return PASS if failure is None else ("inconclusive" if failure.was_cut_off else "fail", failure.problem)


async def contract(bench: Bench, revision: Revision) -> Result:
    """It must give outputs that the grader accepts, on a few items where its parent did."""
    if revision.commit in bench.job.known:
        return None
    places = bench.job.first_items[: None if bench.site.experiment.data else 1]  # Without data, all are alike.
    try:
        traces = bench.first_results[revision.commit] = await bench.try_items(revision, places)
    except TrialError as error:
        return "fail", f"it could not run:\n{error}"
    except OutageError:
        return None  # An outage is not held against a trial. Its evaluation runs these items too, and waits it out.
    return next((("fail", f"it failed on a train item:\n{trace.error}") for trace in traces if trace.error), PASS)
