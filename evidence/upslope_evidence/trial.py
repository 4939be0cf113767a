"""A trial and a round, as the fold in `state` keeps them."""

from dataclasses import dataclass, field
from typing import Literal

from upslope_evidence import events as ev
from upslope_evidence.experiment import Split
from upslope_evidence.records import SEED, Analysis, Cost, Flag, Hypothesis, Revision

TrialStatus = Literal["promoted", "scored", "dropped", "failed", "running"]


@dataclass(eq=False)
class Trial:
    """`rival` was the frontier when it started, and `known` trials had been judged by then.

    Its calls are recorded under repeat numbers that are higher by `offset`.
    """

    id: str
    round: int
    start: ev.TrialStarted
    revision: Revision | None = None
    rival: str = SEED
    known: int = 0
    offset: int = 0
    status: TrialStatus = "running"
    rescored: ev.Rescored | None = None
    edit: ev.TrialEdited | None = None
    answer: ev.HoldAnswered | None = None
    splits: dict[Split, ev.SplitScored] = field(default_factory=dict)
    end: ev.TrialEnded | None = None
    analysed: ev.TrialAnalysed | None = None
    analysed_at: int = 0
    gpu_seconds: float = 0
    inherited: bool = False

    @property
    def is_ablation(self) -> bool:
        return bool(self.start.without)

    @property
    def next_offset(self) -> int:
        """Of a trial that is compared with this one."""
        return (self.rescored and self.rescored.repeat) or self.offset

    @property
    def hypothesis(self) -> Hypothesis:
        return self.start.hypothesis

    @property
    def parent(self) -> str | None:
        return None if self.id == SEED else self.hypothesis.parent

    @property
    def commit(self) -> str | None:
        return self.revision.commit if self.revision else None

    @property
    def scores(self) -> dict[Split, float]:
        """A trial that did not finish has a reason in place of scores."""
        if self.status in ("failed", "dropped"):
            return {}
        return {split: scored.score for split, scored in self.splits.items()}

    @property
    def failed_items(self) -> dict[Split, int]:
        return {split: self.splits[split].failed_items for split in self.scores}

    @property
    def startup(self) -> Cost:
        """The mean cost of starting one of its processes, as of the last split that it was scored on."""
        return next((scored.startup for scored in reversed(self.splits.values())), Cost())

    @property
    def flags(self) -> tuple[Flag, ...]:
        return self.edit.flags if self.edit else ()

    @property
    def flag_kinds(self) -> list[str]:
        return sorted({flag.kind for flag in self.flags})

    @property
    def was_cut_short(self) -> bool:
        """By the run's budget, so it carries on if the run is given more."""
        return self.end is not None and self.end.cut_short

    @property
    def analysis(self) -> Analysis | None:
        return self.analysed.analysis if self.analysed else None

    @property
    def reason(self) -> str | None:
        return self.end.reason if self.end else None

    @property
    def seconds(self) -> float:
        return (self.edit.seconds if self.edit else 0) + sum(scored.seconds for scored in self.splits.values())

    def analysis_before(self, number: int) -> Analysis | None:
        """Analyses arrive at any time. A prompt takes those before a fixed event, so that a resumed run repeats it."""
        return self.analysis if self.analysed_at < number else None


@dataclass
class Round:
    """When it started, `known` trials had been judged and others were `under_way`. Its prompts show that moment."""

    number: int
    stance: ev.Stance
    started_at: int
    frontier: Trial
    known: int
    under_way: tuple[Trial, ...]
    proposal: ev.HypothesesProposed | None = None
    proposed_at: int = 0
    ranking: ev.HypothesesRanked | None = None
    trials: list[Trial] = field(default_factory=list)

    @property
    def waiting(self) -> list[Hypothesis]:
        """Its ranked hypotheses that have not become trials, best first."""
        if self.proposal is None or self.ranking is None:
            return []
        return [self.proposal.hypotheses[number] for number in self.ranking.order[len(self.trials) :]]
