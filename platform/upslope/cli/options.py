"""Arguments that several commands take."""

import json
from typing import Annotated

import typer

Files = Annotated[list[str], typer.Argument(metavar="FILE...", help="The experiment, then any overlays.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help='A run\'s id, a distinct part of it, or "last".')]
TrialName = Annotated[str | None, typer.Argument(metavar="[TRIAL]", help="A trial's id. The default is the best one.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a key, such as budget.usd=5.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Prints only JSON on standard output.")]
Comment = Annotated[str, typer.Option("--comment", "-m", help="Goes on the record with the decision.")]


def print_json(value: object) -> None:
    print(json.dumps(value))
