"""The job board: the truth about which job is where. The broker only tells a worker to look at it.

Every change returns the deliveries that it makes due. A lost delivery is made again, and a repeated one is ignored.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from upslope_evidence import errors
from upslope_evidence.base import Section
from upslope_evidence.database import Database
from upslope_evidence.experiment import Resources
from upslope_evidence.fleet import Posting, Worker, could_serve, place
from upslope_evidence.leases import Lease, Leases
from upslope_evidence.store import controller_lease
from upslope_evidence.tables import jobs, workers

LOCK = "board"
RESEND_SECONDS = 3
MOST_DEATHS = 3
FORGET_SECONDS = 3600
WAITING: dict[str, Any] = {"state": "waiting", "worker": None, "gpus": []}
Row = sa.Row[*tuple[Any, ...]]


class Outcome(Section):
    """`error` is the name of a class in `errors`."""

    seconds: float = 0
    error: str | None = None
    message: str = ""

    @staticmethod
    def of(error: errors.UpslopeError) -> "Outcome":
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return Outcome(error=kind.__name__, message=str(error))

    def result(self) -> float:
        if self.error:
            raise getattr(errors, self.error)(self.message)
        return self.seconds


@dataclass(frozen=True)
class Delivery:
    ticket: str
    worker: str


@dataclass(frozen=True)
class Claim:
    ticket: str
    body: str
    gpus: tuple[str, ...]
    lease: Lease


class Board:
    def __init__(self, database: Database, leases: Leases) -> None:
        self._database = database
        self._leases = leases

    def post(self, posting: Posting, trial: str, body: str) -> tuple[str, list[Delivery]]:
        """Returns the ticket to wait for: another's, if the trial still has a job from an earlier controller."""
        of_trial = (jobs.c.run == posting.run) & (jobs.c.trial == trial)
        with self._database.write(LOCK) as connection:
            earlier = connection.execute(sa.select(jobs.c.ticket, jobs.c.state).where(of_trial)).first()
            if earlier and (earlier.state in ("sent", "running") or earlier.ticket == posting.ticket):
                return earlier.ticket, []
            if earlier:
                connection.execute(jobs.delete().where(of_trial))
            names = {"run": posting.run, "trial": trial, "ticket": posting.ticket, "owner": posting.owner}
            fresh = {"body": body, "needs": posting.needs.model_dump(), "cancelled": False, "deaths": 0, "refusals": {}}
            connection.execute(jobs.insert().values(posted_at=self._database.now), names | fresh | WAITING)
            return posting.ticket, self._place(connection)

    def outcomes(self, tickets: Collection[str]) -> dict[str, Outcome | None]:
        """Those of the jobs that are over: with their outcome, or with None if they are gone."""
        query = sa.select(jobs.c.ticket, jobs.c.state, jobs.c.outcome).where(jobs.c.ticket.in_(tickets))
        with self._database.read() as connection:
            rows = {row.ticket: row for row in connection.execute(query)}
        done = {ticket: Outcome(**row.outcome) for ticket, row in rows.items() if row.state == "done"}
        return dict.fromkeys(set(tickets) - rows.keys()) | done

    def cancel(self, run: str, ticket: str | None = None, *, force: bool = False) -> int:
        """Takes down a job, or all of a run's, and returns how many are still running.

        A worker is given time to record what it has. With `force`, it is fenced off instead.
        """
        chosen = (jobs.c.run == run) & (jobs.c.ticket == ticket if ticket else sa.true())
        with self._database.write(LOCK) as connection:
            for running in connection.scalars(sa.select(jobs.c.ticket).where(chosen)).all() if force else ():
                self._leases.revoke(_job_lease(running), connection)
            connection.execute(jobs.delete().where(chosen, sa.true() if force else jobs.c.state != "running"))
            return connection.execute(jobs.update().where(chosen).values(cancelled=True)).rowcount

    def claim(self, ticket: str, worker: str) -> Claim | None:
        """None unless the job has been sent to this worker and not yet begun."""
        mine = (jobs.c.ticket == ticket) & (jobs.c.worker == worker) & (jobs.c.state == "sent")
        with self._database.write(LOCK) as connection:
            begin = jobs.update().where(mine).values(state="running").returning(jobs.c.body, jobs.c.gpus)
            row = connection.execute(begin).first()
            if row is None:
                return None
            return Claim(ticket, row.body, tuple(row.gpus), self._leases.seize(_job_lease(ticket), connection))

    def wanted(self, worker: str) -> set[str]:
        """The tickets that this worker should still be running."""
        mine = sa.select(jobs.c.ticket).where(jobs.c.worker == worker, jobs.c.state == "running", ~jobs.c.cancelled)
        with self._database.read() as connection:
            return set(connection.scalars(mine))

    def finish(self, claim: Claim, outcome: Outcome | None, refusal: str | None = None) -> list[Delivery]:
        """With no outcome the job waits for another worker. Raises LeaseLostError if it has been taken away."""
        this = jobs.c.ticket == claim.ticket
        with self._database.write(LOCK) as connection:
            self._leases.check(claim.lease, connection)
            self._leases.revoke(claim.lease.name, connection)
            row = connection.execute(sa.select(jobs.c.worker, jobs.c.refusals, jobs.c.cancelled).where(this)).one()
            change = _done(outcome) if outcome else WAITING
            refusals = row.refusals | ({row.worker: refusal} if refusal else {})
            connection.execute(
                jobs.delete().where(this)
                if row.cancelled
                else jobs.update().where(this).values(refusals=refusals, **change)
            )
            return self._place(connection)

    def announce(self, worker: Worker) -> None:
        """A worker counts as present for one lease's time after this."""
        with self._database.write(f"worker {worker.name}") as connection:
            values = {"body": worker.model_dump_json(), "expires_at": self._database.now + self._leases.seconds}
            if not connection.execute(workers.update().where(workers.c.name == worker.name).values(values)).rowcount:
                connection.execute(workers.insert().values(name=worker.name, **values))

    def leave(self, worker: str) -> None:
        with self._database.write(f"worker {worker}") as connection:
            connection.execute(workers.delete().where(workers.c.name == worker))

    def survey(self) -> tuple[list[Worker], list[Row]]:
        """The workers that are present, and the jobs that are not done."""
        with self._database.read() as connection:
            return self._workers(connection), self._open_jobs(connection)

    def sweep(self) -> list[Delivery]:
        """Takes jobs back from lost workers, and sends again what has not been picked up."""
        now = self._database.now
        with self._database.write(LOCK) as connection:
            present, resend = self._workers(connection), []
            for row in self._open_jobs(connection):
                change = self._repair(connection, row, present)
                if change is None and row.state == "sent" and row.sent_seconds > RESEND_SECONDS:
                    change = {"sent_at": now}
                    resend.append(Delivery(row.ticket, row.worker))
                if change:
                    connection.execute(jobs.update().where(jobs.c.ticket == row.ticket).values(change))
            connection.execute(jobs.delete().where(jobs.c.cancelled, jobs.c.state != "running"))
            connection.execute(workers.delete().where(workers.c.expires_at < now - FORGET_SECONDS))
            return resend + self._place(connection)

    def _repair(self, connection: sa.Connection, row: Row, present: list[Worker]) -> dict[str, Any] | None:
        if row.state == "running" and not self._leases.is_held(_job_lease(row.ticket), connection):
            self._leases.revoke(_job_lease(row.ticket), connection)
            connection.execute(workers.delete().where(workers.c.name == row.worker))  # It returns by announcing itself.
            if row.deaths + 1 < MOST_DEATHS:
                return WAITING | {"deaths": row.deaths + 1}
            return _done(Outcome.of(errors.TrialError(f"its worker was lost each of the {MOST_DEATHS} times it ran")))
        if row.state == "sent" and row.worker not in {worker.name for worker in present}:
            return dict(WAITING)
        able = {worker.name for worker in present if could_serve(worker, Resources(**row.needs))}
        if row.state == "waiting" and able and able <= row.refusals.keys():
            reason = f"No worker can run this. {min(able)} says: {row.refusals[min(able)]}"
            return _done(Outcome.of(errors.InputError(reason)))
        return None

    def _place(self, connection: sa.Connection) -> list[Delivery]:
        """A waiting job whose controller has gone is left where it is."""
        rows = self._open_jobs(connection)
        waiting_runs = {row.run for row in rows if row.state == "waiting"}
        driven = {run for run in waiting_runs if self._leases.is_held(controller_lease(run), connection)}
        postings = [
            Posting(r.ticket, r.run, r.owner, Resources(**r.needs), r.worker, tuple(r.gpus), r.deaths, r.refusals)
            for r in rows
            if r.worker or r.run in driven
        ]
        deliveries = []
        for placed in place(postings, self._workers(connection)) if driven else ():
            change = {"state": "sent", "worker": placed.worker, "gpus": placed.gpus, "sent_at": self._database.now}
            connection.execute(jobs.update().where(jobs.c.ticket == placed.ticket).values(change))
            deliveries.append(Delivery(placed.ticket, str(placed.worker)))
        return deliveries

    def _open_jobs(self, connection: sa.Connection) -> list[Row]:
        columns = [column for column in jobs.c if column.name not in ("body", "outcome")]
        query = sa.select(*columns, (self._database.now - jobs.c.sent_at).label("sent_seconds"))
        return list(connection.execute(query.where(jobs.c.state != "done").order_by(jobs.c.posted_at)))

    def _workers(self, connection: sa.Connection) -> list[Worker]:
        query = sa.select(workers.c.body).where(self._leases.is_current(workers.c.expires_at)).order_by(workers.c.name)
        return [Worker.model_validate_json(body) for body in connection.scalars(query)]


def _done(outcome: Outcome) -> dict[str, Any]:
    return {"state": "done", "gpus": [], "outcome": outcome.model_dump()}


def _job_lease(ticket: str) -> str:
    return f"job {ticket}"
