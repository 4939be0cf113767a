"""A run, as Python code and the command line both use it."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upslope.opening import find_run, open_store
from upslope.remote import check_append
from upslope.review import checkout, decisions, patches
from upslope.review.change import Change, change_of, subject_of
from upslope.review.checkout import Movement
from upslope.review.dossier import Dossier, dossier_of
from upslope.review.markdown import PullRequest, pull_request_of
from upslope.review.masked import quotes_a_mask
from upslope.review.report import report, rows_of
from upslope.review.unmasking import applicable_patch
from upslope.solving.artifact import Artifact, write_artifact
from upslope.steering import queue as holds
from upslope_evidence.database import patiently
from upslope_evidence.errors import InputError
from upslope_evidence.events import HoldAnswered, Reviewed, RunEnded, StopRequested, Verdict
from upslope_evidence.journal import Journal
from upslope_evidence.records import Gain
from upslope_evidence.settings import Settings
from upslope_evidence.store import controller_lease
from upslope_evidence.summary import RunStatus, Scored, Spend, Summary, TrialRow, status_of, summarise
from upslope_evidence.trial import Trial
from upslope_evidence.views import Views

if TYPE_CHECKING:
    from upslope.review.rescore import Rescore
    from upslope.review.verify import Verification

STOP_SECONDS = 60
POLL_SECONDS = 0.3
PathName = str | os.PathLike[str]


class Run:
    """It reads the evidence store each time, so it stays current while another process drives the run.

    Wherever a trial may be named, the default is the best one.
    """

    def __init__(self, journal: Journal, settings: Settings) -> None:
        self.journal = journal
        self.settings = settings
        self.id = journal.run

    def __repr__(self) -> str:
        return f"Run({self.id!r}, status={self.status!r}, verdict={self.verdict!r})"

    def summary(self) -> Summary:
        """What `--json` prints. For a dict, call `.model_dump()` on it."""
        self.journal.refresh()
        return summarise(self.journal)

    @property
    def status(self) -> RunStatus:
        self.journal.refresh()
        return status_of(self.journal)[0]

    @property
    def verdict(self) -> Verdict | None:
        return self.summary().verdict

    @property
    def seed(self) -> Scored:
        return self.summary().seed

    @property
    def best(self) -> Scored:
        return self.summary().best

    @property
    def gain(self) -> Gain | None:
        return self.summary().gain

    @property
    def spend(self) -> Spend:
        return self.summary().spend

    @property
    def trials(self) -> list[TrialRow]:
        return self.summary().trials

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for the seed and for each trial, as `pandas.DataFrame` takes them. All have the same keys."""
        return rows_of(self.journal, with_metrics=True)

    def folder(self) -> Path:
        """The run's views, made again if they have been deleted."""
        folder = self.settings.folder_of(self.id)
        if not (folder / "events.jsonl").exists() and self.status != "running":
            Views(self.journal, folder).update()
        return folder

    def place(self, trial: str | None = None) -> str:
        """Where to see more: the run's folder or, on a team's server, its page."""
        below = f"/trials/{trial}" if trial else ""
        if server := self.settings.server_url:
            return f"Page: {server.rstrip('/')}/runs/{self.id}{below}"
        return f"Files: {self.folder()}{below}"

    def trial(self, name: str | None = None) -> Trial:
        self.journal.refresh()
        return self.journal.state.trial(name) if name else self.journal.state.best

    def diff(self, trial: str | None = None) -> bytes:
        """From the seed to the trial, as `git apply` takes it."""
        with patches.open_repository(self.journal, self.settings) as repository:
            patch = patches.diff(self.journal, repository, self.trial(trial))
        return applicable_patch(self.change(trial), self.repo()) if quotes_a_mask(patch) else patch

    def artifact(self, trial: str | None = None, *, to: PathName | None = None) -> Artifact:
        """Writes out what a solve's trial made: into the new folder `to`, or else under UPSLOPE_HOME."""
        return write_artifact(self.journal, self.trial(trial), self.settings.home, Path(to) if to else None)

    def dossier(self, trial: str | None = None) -> Dossier:
        """All that a reviewer needs to know about the best few trials, and about `trial`."""
        return dossier_of(self.journal, self.settings, trial)

    def report(self, format: str = "html", *, held_out: bool = False) -> str:
        """As "html", "md" or "csv". It quotes dev and test items only if `held_out`."""
        return report(self.journal, self.settings, format, held_out=held_out)

    def pull_request(self, trial: str | None = None) -> PullRequest:
        found = self.trial(trial)
        dossier = dossier_of(self.journal, self.settings, found.id, quoted=())
        for candidate in (each for each in dossier.candidates if each.trial == found.id):
            return pull_request_of(dossier, candidate, subject_of(self.journal.state, found))
        raise InputError("The seed is no change, so it has no pull request. Name a trial.")

    def verify(self, *, head: str | None = None) -> "Verification":
        """Checks the chain, the blobs and the views, and that the chain has the hash `head`. See `.fault`."""
        from upslope.review.verify import verify

        return verify(self.journal.store, self.settings, self.id, head)

    def rescore(self, trial: str | None = None) -> "Rescore":
        """Builds the trial from its patches and scores it on the recorded replies, for nothing. See `.is_same`."""
        from upslope.review.rescore import rescore

        return rescore(self.journal, self.settings, self.trial(trial))

    def rebase(self, trial: str | None = None, *, settings: Sequence[str] = ()) -> "Run":
        """Scores the trial's change on the files as they are now, in a new run, and returns when that has ended."""
        from upslope.review.rebase import rebase

        return rebase(self, trial, settings).follow(lambda launch: launch.drive())

    def change(self, trial: str | None = None) -> Change:
        return change_of(self.journal, self.settings, self.trial(trial))

    def repo(self, named: PathName | None = None) -> Path:
        """The reviewer's repository: the one `named`, or else the experiment's; with a server, the current one."""
        if named:
            return Path(named).absolute()
        return Path.cwd() if self.settings.server_url else self.journal.state.experiment.repo

    def moved(self, trial: str | None = None, *, repo: PathName | None = None) -> Movement | None:
        """How the repository has moved on since the run began, if it has."""
        return checkout.movement_of(self.change(trial), self.repo(repo))

    def approve(
        self,
        trial: str | None = None,
        *,
        comment: str = "",
        override: bool = False,
        patch: PathName | None = None,
        repo: PathName | None = None,
        reviewer: str | None = None,
        commit: str | None = None,
    ) -> Reviewed:
        """Makes a branch, or a patch file if one is named or the seed was a plain folder. `.result` names it.

        The `reviewer` is this process's user unless named. With `commit`, it is refused if the trial has another.
        """
        found, state = self.trial(trial), self.journal.state
        review = decisions.draft(
            state, found, "approved", reviewer=reviewer, comment=comment, override=override, commit=commit
        )
        check_append(self.journal, review)  # A server that will refuse does so before there is a branch.
        change = self.change(found.id)
        if patch or change.head is None:
            file = Path(patch or self.settings.home / "patches" / f"{self.id}-{found.id}.patch")
            return self.record(review, checkout.write_patch(change, file, self.repo(repo)))
        return self.record(review, checkout.make_branch(change, self.repo(repo)))

    def reject(
        self, trial: str | None = None, *, comment: str = "", reviewer: str | None = None, commit: str | None = None
    ) -> Reviewed:
        found, state = self.trial(trial), self.journal.state
        return self.record(decisions.draft(state, found, "rejected", reviewer=reviewer, comment=comment, commit=commit))

    def record(self, review: Reviewed, result: str | None = None) -> Reviewed:
        """Puts a decision from `decisions.draft` on the record, and makes no branch."""
        recorded = decisions.record(self.journal, review, result)
        if self.settings.server_url:  # The server has put the token's name on it.
            return self.journal.state.reviews[-1]
        if self.status != "running":
            self._add_to_folder()
        return recorded

    def _add_to_folder(self) -> None:
        """A decision changes only the log, so an ended run's folder that lacks nothing else is not made again."""
        state, folder, logged = self.journal.state, self.settings.folder_of(self.id), 0
        with suppress(FileNotFoundError), (folder / "events.jsonl").open("rb") as lines:
            logged = sum(1 for _ in lines)
        Views(self.journal, folder, logged if state.end and logged == state.number - 1 else 0).update()

    def wait(self) -> None:
        """Returns when the run has ended, wherever it is driven. It outlasts a restart of the database or server."""
        while patiently(lambda: self.status) == "running":
            time.sleep(POLL_SECONDS)

    def queue(self) -> list[holds.Entry]:
        """The trials whose edit awaits an approval, or could not be verified."""
        self.journal.refresh()
        return holds.entries(self.journal.state)

    def release(self, trial: str, *, note: str = "", reviewer: str | None = None) -> HoldAnswered:
        """Lets it go on as a new trial, whose editor is shown `note`. A run that has ended must then be resumed."""
        return holds.answer(self.journal, trial, "released", note, reviewer)

    def dismiss(self, trial: str, *, note: str = "", reviewer: str | None = None) -> HoldAnswered:
        return holds.answer(self.journal, trial, "dismissed", note, reviewer)

    def stop(self) -> None:
        """Asks the run's controller to stop, and waits up to a minute for that."""
        if self.status != "running":
            return
        store = self.journal.store
        self.journal.append(StopRequested())
        if self.settings.server_url:  # The server has done the rest.
            return
        if lease := store.leases.acquire(controller_lease(self.id)):  # It was only waiting for a controller.
            if self.status == "running" and not self.journal.state.end:
                store.append(self.id, RunEnded(status="stopped", reason="It was stopped."), fence=lease)
            store.leases.release(lease)
        deadline = time.monotonic() + STOP_SECONDS
        while self.status == "running" and time.monotonic() < deadline:
            time.sleep(0.1)


def open_run(run: str) -> Run:
    """`run` is an id, a part of one that only one run has, or "last"."""
    settings = Settings.load()
    store = open_store(settings)
    return Run(Journal(store, find_run(store, settings, run)), settings)


def runs() -> list[Run]:
    """Newest first. One that cannot be read is left out, with a warning in the log."""
    settings = Settings.load()
    store = open_store(settings)
    found = []
    for run in store.runs():
        try:
            found.append(Run(Journal(store, run), settings))
        except InputError as error:
            logging.getLogger("upslope").warning("%s", error)
    return found
