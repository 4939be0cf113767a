"""`grade: {builtin: reported}`: the candidate's own numbers are taken as its grade. No grader runs."""

import math
import re
from typing import Any

from upslope_evidence.experiment import MEASURED, Objective
from upslope_workers.evaluation.grades import MAX_METRICS
from upslope_workers.evaluation.printed import NUMBER, as_number, printed_numbers, value_of
from upslope_workers.text import clip

MOST_LINES = 2000
MAX_LINE_CHARACTERS = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def reported_grade(output: Any, objective: Objective) -> Any:
    """Raises ValueError if a text has no number for a metric that the objective needs, or has different ones."""
    if not isinstance(output, str):
        return output
    lines = [_COLOUR.sub("", line[:MAX_LINE_CHARACTERS]).strip() for line in output.strip().splitlines()[-MOST_LINES:]]
    numbers = printed_numbers(lines)
    every = {" ".join(number.name): number.value for number in numbers}
    fallbacks = {}
    if objective.metric in MEASURED:
        fallbacks["score"] = 1.0  # It ran to its end.
    elif lines and re.fullmatch(NUMBER, lines[-1], re.IGNORECASE):
        fallbacks[objective.metric] = as_number(lines[-1])
    needed = {}
    for metric in dict.fromkeys(name for name in (*objective.required, *fallbacks) if name not in MEASURED):
        name = metric.removeprefix("reported_") if metric.removeprefix("reported_") in MEASURED else metric
        value = value_of(name, numbers)
        if value is None and (value := fallbacks.get(metric)) is None:
            names = f"it printed {clip(', '.join(every), 300)}" if every else "it printed no name with a number"
            raise ValueError(f"no line reads `{name}: NUMBER` ({names}). Name the metric in objective.metric")
        if not math.isfinite(value):
            raise ValueError(f"it printed {name}: {value}")
        needed[name] = value
    others = list(every)[-(MAX_METRICS - len(needed) - len(MEASURED) - 1) :]
    return {name: every[name] for name in (*others, *MEASURED, "score") if name in every} | needed
