"""A run, as Python code and the command line both use it."""

import time
from pathlib import Path

from upslope.review import decisions
from upslope_evidence.errors import InputError
from upslope_evidence.events import Reviewed, RunEnded, StopRequested, Verdict
from upslope_evidence.journal import Journal
from upslope_evidence.records import Gain
from upslope_evidence.settings import Settings
from upslope_evidence.state import Trial
from upslope_evidence.store import Store, controller_lease
from upslope_evidence.summary import RunStatus, Scored, Spend, Summary, TrialRow, status_of, summarise
from upslope_evidence.views import Views

STOP_SECONDS = 60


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

    def folder(self) -> Path:
        """The run's views, made again if they have been deleted."""
        folder = self.settings.folder_of(self.id)
        if not (folder / "events.jsonl").exists() and self.status != "running":
            Views(self.journal, folder).update()
        return folder

    def trial(self, name: str | None = None) -> Trial:
        self.journal.refresh()
        return self.journal.state.trial(name) if name else self.journal.state.best

    def diff(self, trial: str | None = None) -> bytes:
        return decisions.diff(self.journal, self.settings, self.trial(trial))

    def approve(
        self, trial: str | None = None, *, comment: str = "", override: bool = False, patch: Path | None = None
    ) -> Reviewed:
        """Makes a branch, or a patch file if one is named or the seed was a plain folder. `.result` names it."""
        found = self.trial(trial)
        return self._noted(
            decisions.approve(self.journal, self.settings, found, comment=comment, override=override, patch=patch)
        )

    def reject(self, trial: str | None = None, *, comment: str = "") -> Reviewed:
        return self._noted(decisions.reject(self.journal, self.trial(trial), comment))

    def stop(self) -> None:
        """Asks the run's controller to stop, and waits up to a minute for that."""
        if self.status != "running":
            return
        store = self.journal.store
        self.journal.append(StopRequested())
        if lease := store.leases.acquire(controller_lease(self.id)):  # It was only waiting for a controller.
            if self.status == "running" and not self.journal.state.end:
                store.append(self.id, RunEnded(status="stopped", reason="It was stopped."), fence=lease)
            store.leases.release(lease)
        deadline = time.monotonic() + STOP_SECONDS
        while self.status == "running" and time.monotonic() < deadline:
            time.sleep(0.1)

    def _noted(self, review: Reviewed) -> Reviewed:
        if self.status != "running":
            Views(self.journal, self.settings.folder_of(self.id)).update()
        return review


def open_run(run: str) -> Run:
    """`run` is an id, a part of one that only one run has, or "last"."""
    settings = Settings.load()
    store = Store.open(settings)
    every = store.runs()
    matches = [run] if run in every else every[:1] if run == "last" else [each for each in every if run in each]
    if len(matches) != 1:
        cause = f"{len(matches)} runs match {run!r}" if matches else f"There is no run {run!r} in {settings.home}"
        raise InputError(f"{cause}. List them: upslope runs")
    return Run(Journal(store, matches[0]), settings)


def runs() -> list[Run]:
    """Newest first."""
    settings = Settings.load()
    store = Store.open(settings)
    return [Run(Journal(store, run), settings) for run in store.runs()]
