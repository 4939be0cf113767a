"""OpenEvolve, with diffs, a cascade and a worker for each slot."""

import asyncio
from pathlib import Path
from typing import Any

import openai.resources.chat  # noqa: F401 - or each worker would import it on the clock
from harness import JOB, URL, post
from openevolve import OpenEvolve
from openevolve.config import Config


def configuration() -> Any:
    exploitation = JOB["exploitation"]
    return Config.from_dict(
        {
            "random_seed": JOB["seed"],
            "language": "python",
            "log_level": "WARNING",
            "llm": {"api_base": f"{URL}/v1", "api_key": "dummy", "models": [{"name": "searcher"}]},
            "prompt": {"system_message": JOB["goal"]},
            "database": {
                "num_islands": JOB["islands"],
                "archive_size": JOB["archive"],
                "exploitation_ratio": exploitation,
                "exploration_ratio": (1 - exploitation) * 2 / 3,
            },
            "evaluator": {
                "parallel_evaluations": JOB["slots"],
                "cascade_evaluation": JOB["cascade"],
                "cascade_thresholds": [0.0],
            },
        }
    )


def watch(search: Any) -> None:
    """Reports each new best, and sets the cascade's bar to the seed's first stage before the workers start."""
    database, add = search.database, search.database.add

    def add_and_report(program: Any, *arguments: Any, **keywords: Any) -> Any:
        before = database.best_program_id
        result = add(program, *arguments, **keywords)
        if before is None:
            search.config.evaluator.cascade_thresholds = [program.metrics.get("first_stage", 0.0)]
        elif database.best_program_id != before:
            post("/best", database.get_best_program().code)
        return result

    database.add = add_and_report


if __name__ == "__main__":
    post("/start")
    search = OpenEvolve("program.py", str(Path(__file__).with_name("openevolve_evaluator.py")), configuration(), "out")
    watch(search)
    asyncio.run(search.run())
