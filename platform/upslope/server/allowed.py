"""How each field of an experiment is treated when it comes over the API. A field that is not here cannot be set.

Before calling a field FREE, be sure that no value of it makes the server read a file, run a program outside a sandbox,
call an address or pay more than it counts. A field that holds other sections needs no line, but each of theirs does.
"""

from enum import Enum

from upslope_evidence import experiment as ex
from upslope_evidence.base import Section
from upslope_evidence.model_spec import ModelSpec, Service
from upslope_evidence.solving import Solve


class Rule(Enum):
    FREE = "Any value, within the policy's limits. Commands and variables reach only sandboxes."
    LABEL = "A path on the sender's machine, whose content was uploaded. Only its last name is kept."
    LISTED = "Only what the policy lists."
    OPERATORS = "It comes from the policy's entry for this model or service."
    NEVER = "Only its default."


FREE, LABEL, LISTED, OPERATORS, NEVER = Rule

RULES: dict[type[Section], dict[Rule, str]] = {
    ex.Experiment: {FREE: "name goal domain scope include exclude repeats", LABEL: "repo"},
    ex.Data: {FREE: "labels group files file_names types", LABEL: "path train dev test"},
    ex.Shares: {FREE: "dev test seed most"},
    # A mount that stays in place is checked as the StoredMount that workers read.
    ex.Mount: {FREE: "in_place fingerprint allow_answers", LABEL: "path"},
    ex.Program: {FREE: "python command timeout_seconds concurrency env"},
    ex.Workflow: {FREE: "script openevolve build output_files isolate reference"},
    ex.Grader: {FREE: "builtin options files"},
    ex.Dotenv: {FREE: "settings secrets"},
    ex.Check: {FREE: "command timeout_seconds"},
    ex.Objective: {FREE: "metric direction failure_score at_least at_most keep also"},
    ex.Gate: {FREE: "no_regression pass_score pass_rate"},
    ex.Rules: {FREE: "file words"},  # The file is looked up in the seed's commit.
    ex.Budget: {FREE: "usd tokens trials minutes concurrency"},
    ex.TrialBudget: {FREE: "tokens seconds"},
    ex.Search: {
        FREE: "hypotheses dispatch rank race reuse analyse finalists seed worth rescore overlap carry dedupe "
        "specialists thrift memory"
    },
    Solve: {FREE: "attempts order roles"},
    ex.AgentConfig: {FREE: "kind command turns tool_calls", LISTED: "mounts"},
    ex.ProposerConfig: {FREE: "seconds"},
    ex.EditorConfig: {FREE: "seconds repairs experiments shape approve forbid diff_lines"},
    ex.SandboxConfig: {FREE: "memory_gb disk_gb processes cpus", LISTED: "kind runtime"},
    ex.Resources: {FREE: "gpus gpu_memory_gb cpus memory_gb"},
    # Installing a package runs its code on the host, and building an image runs commands with the network.
    ex.Environment: {LISTED: "python packages image", NEVER: "requirements pyproject dockerfile"},
    ModelSpec: {
        FREE: "name tools max_output_tokens effort timeout_seconds",
        OPERATORS: "base_url api_key_env price context_tokens concurrency requests_per_minute tokens_per_minute allow",
    },
    Service: {
        FREE: "url timeout_seconds",
        OPERATORS: "secret_env header query methods paths usd_per_call concurrency requests_per_minute",
    },
}


def rule_of(section: type[Section], field: str) -> Rule | None:
    rules = (each for kind in section.__mro__ for each in RULES.get(kind, {}).items())
    return next((rule for rule, fields in rules if field in fields.split()), None)
