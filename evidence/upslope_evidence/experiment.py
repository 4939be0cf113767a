"""The experiment, as a user writes it in YAML. docs/experiment.md is its reference."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from upslope_evidence.base import Section
from upslope_evidence.editing import Approval, Shape
from upslope_evidence.model_spec import Models, ModelSpec, Role, Service
from upslope_evidence.solving import Solve

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")
Direction = Literal["maximize", "minimize"]
# What Upslope itself measures on each item.
MEASURED = ("seconds", "tokens", "usd")
OutsideAgent = Literal["claude-code", "codex", "opencode"]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Mount(Section):
    """A read-only file or folder. A plain string is short for `{path: ...}`."""

    path: Path
    in_place: bool = False
    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    allow_answers: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | Path) else value


class Shares(Section):
    """How `data.path` is split. Train has the rest. `most` caps the number of items, or of groups."""

    dev: Annotated[float, Field(gt=0, lt=1)] = 0.3
    test: Annotated[float, Field(gt=0, lt=1)] = 0.3
    seed: NonNegativeInt = 0
    most: PositiveInt | None = None

    @model_validator(mode="after")
    def _leave_some_for_train(self) -> Self:
        if self.dev + self.test >= 1:
            raise ValueError("dev and test leave nothing for train, so make them smaller")
        return self


class Data(Section):
    """Either `path`, which Upslope splits, or the splits themselves."""

    path: Path | None = None
    split: Shares = Shares()
    train: Path | None = None
    dev: Path | None = None
    test: Path | None = None
    labels: Names
    group: str | None = None
    files: Names = ()
    file_names: bool = False
    types: dict[str, Literal["text", "number", "json"]] = {}
    mounts: dict[Name, Mount] = {}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.train or self.dev or self.test) if self.path else (self.train is None or self.split != Shares()):
            raise ValueError("give either `path`, which is divided as `split` says, or `train` with `dev` and `test`")
        return self

    @property
    def on_disk(self) -> list[Path]:
        """The files and folders that hold items. A data set on the Hub is neither."""
        return [path for path in (self.path, self.train, self.dev, self.test) if path and path.is_absolute()]


class Program(Section):
    """A Python function, or a command that speaks JSON Lines."""

    python: Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+(\.\w+)*$")] | None = None
    command: str | None = None
    timeout_seconds: PositiveFloat = 300
    concurrency: Annotated[int, Field(ge=1, le=1024)] | None = None
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str] = {}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.python is None) == (self.command is None):
            raise ValueError('give either {python: "module:function"} or {command: "..."}')
        return self


class Workflow(Program):
    """A `script` is started for each item, and its output is what it prints. `openevolve` names an evaluator."""

    script: str | None = None
    openevolve: str | None = None
    build: str | None = None
    output_files: bool = False
    isolate: bool = False
    reference: bool = True

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.python, self.command, self.script, self.openevolve].count(None) != 3:
            raise ValueError('give either {python: "module:function"} or {command: "..."}, or a script or openevolve')
        return self


class Grader(Program):
    """`options` reach the function as keywords."""

    builtin: Name | None = None
    options: dict[Name, JsonValue] = {}
    files: Names | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.python, self.command, self.builtin].count(None) != 2:
            raise ValueError('give either {python: "module:function"}, {command: "..."} or {builtin: exact_match}')
        return self

    @property
    def is_reported(self) -> bool:
        return self.builtin == "reported"


class Dotenv(Section):
    """Variables of the project's .env files that are `settings` or `secrets`, whatever they look like."""

    settings: Names = ()
    secrets: Names = ()

    @model_validator(mode="after")
    def _one_class_each(self) -> Self:
        if both := set(self.settings) & set(self.secrets):
            raise ValueError(f"{min(both)} is in both `settings` and `secrets`, so take it out of one")
        return self


class Check(Section):
    command: str
    timeout_seconds: PositiveFloat = 300


class Objective(Section):
    """`keep` gives the most by which each metric may be worse than the seed's. `also` makes a Pareto front."""

    metric: str = "score"
    direction: Direction = "maximize"
    failure_score: float | None = None
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}
    keep: dict[str, NonNegativeFloat] | None = None
    also: dict[str, Direction] = {}

    @model_validator(mode="before")
    @classmethod
    def _costs_are_minimized(cls, value: Any) -> Any:
        return (
            {"direction": "minimize"} | value if isinstance(value, dict) and value.get("metric") in MEASURED else value
        )

    @model_validator(mode="after")
    def _others_differ(self) -> Self:
        if self.metric in (*self.also, *(self.keep or ())):
            raise ValueError(f"{self.metric!r} is the objective's metric, so `also` and `keep` must name others")
        return self

    @property
    def sign(self) -> int:
        return self.sign_of(self.metric)

    @property
    def margins(self) -> dict[str, float]:
        """Doing nothing is cheapest, so a cost is not minimized at the score's expense unless the user says how far."""
        is_unguarded = self.keep is None and self.metric in MEASURED and not (self.at_least or self.at_most)
        return {"score": 0} if is_unguarded else self.keep or {}

    @property
    def required(self) -> list[str]:
        """The metrics that every item must have."""
        return list(dict.fromkeys([self.metric, *self.also, *self.at_least, *self.at_most, *(self.keep or ())]))

    @property
    def measures_cost(self) -> bool:
        return any(name in MEASURED for name in self.required)

    def sign_of(self, metric: str) -> int:
        """1 if more is better, and otherwise -1."""
        usual = "minimize" if metric in (*MEASURED, *self.at_most) and metric not in self.at_least else "maximize"
        return 1 if {**self.also, self.metric: self.direction}.get(metric, usual) == "maximize" else -1


class Gate(Section):
    """An item passes if `pass_rate` of its repeats reach `pass_score`."""

    no_regression: bool = False
    pass_score: float | None = None
    pass_rate: Annotated[float, Field(gt=0, le=1)] = 1

    @model_validator(mode="after")
    def _a_rate_needs_a_score(self) -> Self:
        if self.pass_score is None and self.pass_rate < 1:
            raise ValueError("`pass_rate` needs `pass_score`, the score at which a repeat passes")
        return self


class Rules(Section):
    """Each trial appends one rule of at most `words` to `file`, which is a path in the repository."""

    file: str = "rules.md"
    words: Annotated[int, Field(ge=3, le=200)] = 39


class TrialBudget(Section):
    tokens: PositiveInt = 2_000_000
    seconds: PositiveFloat = 1800


class Budget(Section):
    usd: PositiveFloat = 5
    tokens: PositiveInt = 100_000_000
    trials: PositiveInt = 20
    minutes: PositiveFloat = 120
    concurrency: PositiveInt = 4
    trial: TrialBudget = TrialBudget()


class Search(Section):
    hypotheses: Annotated[int, Field(ge=1, le=32)] = 8
    dispatch: PositiveInt = 4
    rank: bool = True
    race: Annotated[bool | Literal["eager"], BeforeValidator(lambda value: True if value is None else value)] = True
    rescore: bool = True
    reuse: bool = True
    overlap: bool = True
    carry: bool = True
    dedupe: bool = True
    specialists: bool = True
    thrift: bool = True
    analyse: bool = True
    worth: bool = True
    memory: bool = True
    finalists: PositiveInt = 3
    seed: NonNegativeInt = 0


class AgentConfig(Section):
    """What proposes or edits. A plain string is short for `{kind: ...}`."""

    kind: str = "auto"
    command: str | None = None
    mounts: tuple[Path, ...] = ()
    turns: PositiveInt = 25
    tool_calls: PositiveInt = 200

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, value: Any) -> Any:
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.command and self.kind != "auto":
            raise ValueError("give either `kind` or `command`, not both")
        return self

    @property
    def is_outside(self) -> bool:
        """Whether it is a program that is not ours."""
        return bool(self.command) or self.kind in get_args(OutsideAgent)


class ProposerConfig(AgentConfig):
    kind: Literal["auto", OutsideAgent] = "auto"
    seconds: PositiveFloat = 600


class EditorConfig(AgentConfig):
    kind: Literal["auto", "agent", "rewrite", OutsideAgent] = "auto"
    seconds: PositiveFloat | None = None
    repairs: NonNegativeInt = 2
    experiments: PositiveInt = 2
    shape: Literal["auto", Shape] = "auto"
    approve: Annotated[tuple[Approval, ...], BeforeValidator(_listed)] = ()
    forbid: Names = ()
    diff_lines: PositiveInt | None = None

    @model_validator(mode="after")
    def _approvals_need_a_graph(self) -> Self:
        if self.approve and self.shape not in ("auto", "graph"):
            raise ValueError("only the graph shape waits for approval, so leave out `shape` or `approve`")
        return self


class SandboxConfig(Section):
    kind: Literal["auto", "bubblewrap", "process", "docker", "none"] = "auto"
    runtime: str | None = None
    memory_gb: PositiveFloat = 4
    disk_gb: PositiveFloat = 2
    processes: PositiveInt = 512
    cpus: PositiveFloat | None = None


class Resources(Section):
    """What each of a trial's jobs has to itself. `gpu_memory_gb` is for each GPU."""

    gpus: NonNegativeInt = 0
    gpu_memory_gb: NonNegativeFloat = 0
    cpus: NonNegativeFloat = 0
    memory_gb: NonNegativeFloat = 0

    @model_validator(mode="before")
    @classmethod
    def _memory_implies_a_gpu(cls, value: Any) -> Any:
        return {"gpus": 1} | value if isinstance(value, dict) and value.get("gpu_memory_gb") else value

    def __str__(self) -> str:
        return ", ".join(f"{name}: {amount:g}" for name, amount in self if amount)


class Environment(Section):
    """Where candidate and grader run. With nothing set, that is the interpreter that runs Upslope."""

    python: Path | None = None
    packages: tuple[str, ...] | None = None
    requirements: Path | None = None
    pyproject: Path | None = None
    image: str | None = None
    dockerfile: Path | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [name for name, value in self if value is not None]
        if len(given) > 1:
            raise ValueError(f"give only one of {', '.join(given)}")
        return self


class Experiment(Section):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")] | None = None
    goal: Annotated[str, Field(min_length=1)]
    domain: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,59}$")] | None = None
    repo: Path = Path()
    scope: Annotated[Names, Field(min_length=1)]
    include: Names = ()
    exclude: Names = ()
    data: Data | None = None
    mounts: dict[Name, Mount] = {}
    dotenv: Dotenv = Dotenv()
    run: Workflow
    execute: Program | None = None
    grade: Grader
    checks: tuple[Check, ...] = ()
    objective: Objective = Objective()
    gate: Gate = Gate()
    rules: Rules | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] | None = None
    models: Models = Models()
    services: dict[Name, Service] = {}
    budget: Budget = Budget()
    search: Search = Search()
    solve: Solve = Solve()
    proposer: ProposerConfig = ProposerConfig()
    editor: EditorConfig = EditorConfig()
    sandbox: SandboxConfig = SandboxConfig()
    environment: Environment = Environment()
    resources: Resources = Resources()

    @model_validator(mode="before")
    @classmethod
    def _other_tools_grade_themselves(cls, value: Any) -> Any:
        run = value.get("run") if isinstance(value, dict) else None
        is_other = isinstance(run, dict) and (run.get("script") or run.get("openevolve"))
        return {"grade": {"builtin": "reported"}} | value if is_other else value

    @field_validator("rules")
    @classmethod
    def _rules_need_failures(cls, rules: Rules | None, info: ValidationInfo) -> Rules | None:
        if rules and "gate" in info.data and info.data["gate"].pass_score is None:
            raise ValueError("mining needs gate.pass_score to tell which items fail. The overlay `rules` sets both")
        return rules

    @property
    def all_mounts(self) -> dict[str, Mount]:
        return self.mounts | (self.data.mounts if self.data else {})

    @property
    def is_self_reported(self) -> bool:
        """Whether the candidate's own code has a say in its score."""
        return self.grade.is_reported or self.run.openevolve is not None

    @property
    def scoring_models(self) -> list[ModelSpec]:
        """A judge that is only the default may never be called, so it is not among these."""
        return [*self.models.workflow, *filter(None, [self.models.judge])]

    @property
    def repeats_per_item(self) -> int:
        """Without data the repeats are themselves the items."""
        return (self.repeats or 1) if self.data else 1

    @property
    def editor_kind(self) -> Literal["agent", "rewrite", "command", OutsideAgent]:
        if self.editor.kind != "auto":
            return self.editor.kind
        model = self.models.of("editor")
        return "command" if self.editor.command else "agent" if model and model.uses_tools else "rewrite"

    @property
    def search_models(self) -> dict[Role, ModelSpec]:
        """The models that the search will call, by role."""
        used: dict[Role, bool] = {"proposer": True, "ranker": self.search.rank, "editor": not self.rules}
        used["analyst"] = self.search.analyse
        return {role: model for role, is_used in used.items() if is_used and (model := self.models.of(role))}

    @property
    def is_timed(self) -> bool:
        """Whether scores may be timings, which work running alongside would disturb."""
        return "seconds" in (self.objective.metric, *self.objective.also) or self.data is None

    @property
    def reuses_calls(self) -> bool:
        """Not where time is scored: a reply from the record cannot show how calls would have overlapped."""
        return self.search.reuse and not self.is_timed and "seconds" not in self.objective.required
