"""The record of how an edit went: its shape, what the editor did, what the verifiers found, and why it was held."""

from typing import Literal

from upslope_evidence.base import Section

Shape = Literal["direct", "loop", "graph", "hybrid", "fallback"]
Kind = Literal["fix", "feature", "refactor", "tuning", "diagnosis"]
Breadth = Literal["function", "file", "files"]
Risk = Literal["low", "high"]
Approval = Literal["plan", "outcome"]
Ceiling = Literal["time", "tokens", "context", "turns", "tool_calls", "iterations"]
Cause = Approval | Ceiling | Literal["inconclusive", "no_progress", "question", "editor"]
Verifier = Literal["trajectory", "diff", "command", "contract"]
Answer = Literal["pass", "fail", "inconclusive"]
Stage = Literal["plan", "investigate", "experiment", "implement", "repair", "replan"]
Action = Literal["say", "read", "search", "edit", "run", "try", "other"]


class Facts(Section):
    """All that the selector reads. The first three are the proposer's word, and None where it gave none."""

    kind: Kind | None
    breadth: Breadth | None
    risk: Risk | None
    scope_files: int
    has_checks: bool
    has_tools: bool
    is_small: bool
    can_converse: bool
    repairs: int
    needs_approval: bool


class Match(Section):
    rule: str
    shape: Shape


class Choice(Section):
    """`matches` are all the rules that held, in order. The first decides, unless there is an `override`."""

    shape: Shape
    version: int
    rules_version: int
    facts: Facts
    matches: tuple[Match, ...]
    override: Shape | None = None


class Step(Section):
    """One thing that an editor did, in the same words for every editor. `tool` is the editor's own name for it."""

    action: Action
    text: str
    tool: str = ""
    result: str = ""
    stage: Stage = "implement"


class Finding(Section):
    verifier: Verifier
    answer: Answer
    commit: str
    detail: str = ""


class RepairRequest(Section):
    """A verifier's fail, as it goes back to the editor: repair `number`, of at most `limit`."""

    verifier: Verifier
    commit: str
    problem: str
    number: int
    limit: int


class Work(Section):
    """`steps` names a blob of Steps. With a `hold`, the trial is in the reviewer's queue."""

    choice: Choice
    steps: str
    plan: str | None = None
    findings: tuple[Finding, ...] = ()
    requests: tuple[RepairRequest, ...] = ()
    hold: Cause | None = None

    @property
    def awaits_approval(self) -> bool:
        return self.hold in ("plan", "outcome")
