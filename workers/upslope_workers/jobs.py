"""The two jobs that do all the work, and the seam through which they are run."""

from typing import Protocol

from upslope_evidence.base import Section
from upslope_evidence.experiment import Split
from upslope_evidence.race import Race
from upslope_evidence.records import Hash, Revision


class Allowance(Section):
    """`usd` and `tokens` are ceilings on the whole run's spend. The trial's own limits are None in the verdict."""

    usd: float
    tokens: int
    trial_tokens: int | None = None
    trial_seconds: float | None = None


class _Job(Section):
    """`resumes` counts the run's resumes, and so says which version of its experiment holds.

    A workflow's calls are recorded under the number of their repeat plus `offset`.
    """

    run: str
    resumes: int
    trial: str
    allowance: Allowance
    offset: int = 0


class EditJob(_Job):
    """From a parent and a brief, or a patch, to a checked commit. A commit in `known` is not checked again.

    An editor's work is tried on `first_items` of train, which the parent could run. The editor leaves
    `scoring_tokens` of the trial's tokens unspent, so that what it wrote can still be scored.
    """

    parent: Revision
    parent_trial: str
    brief: Hash | None
    patch: Hash | None
    file: str | None
    function: str | None
    known: tuple[str, ...]
    first_items: tuple[int, ...] = ()
    scoring_tokens: int = 0


class EvaluateJob(_Job):
    """Scores a commit on some items. With a `race`, it stops when that is lost.

    With `reuse`, a model call that another commit made for the same item and repeat is answered from the record.
    With `warm_up`, a process first runs a train item unscored, if the objective involves a measured cost.
    A job that `is_replay` gets recorded replies, so it runs no item a second time.
    """

    revision: Revision
    split: Split
    items: tuple[int, ...]
    repeat: int
    reuse: bool
    race: Race | None = None
    warm_up: bool = True
    is_replay: bool = False

    @property
    def stream(self) -> int:
        """Jobs of one stream may share recorded calls. Those of different streams get different random draws."""
        return self.repeat + self.offset


Job = EditJob | EvaluateJob


class Dispatcher(Protocol):
    async def run(self, job: Job) -> float:
        """Returns the seconds worked, once the job's events are in the store. Work recorded earlier is not done again.

        Raises TrialError, BudgetError, AccountError or OutageError. Cancelling the call ends the job.
        """
