"""What the user is told when the seed depends on something that a sandbox lacks."""

from collections.abc import Sequence
from pathlib import Path

from upslope.reference.causes import Cause
from upslope.reference.conditions import Aspect
from upslope.reference.difference import Confirmed
from upslope_evidence.events import RunStarted
from upslope_workers.sandbox.host_view import home

_ADAPTATIONS = {
    Aspect.ONE_AT_A_TIME: "one item at a time (run.concurrency: 1)",
    Aspect.FILE_NAMES: "with the real names of the items' files (data.file_names: true)",
}
ADAPTABLE = frozenset(_ADAPTATIONS)


def adaptation_in_words(causes: Sequence[Cause]) -> str:
    ways = " and ".join(_ADAPTATIONS[cause.aspect] for cause in causes)
    return f"The seed behaves as it does outside Upslope only when it runs {ways}."


def refusal_in_words(confirmed: Confirmed, causes: Sequence[Cause], start: RunStarted) -> str:
    behaviour = "scores better" if confirmed.difference.by_score else "leads to other model calls"
    lines = [
        f"The seed is not your application in Upslope's sandbox. Run as you would run it, it {behaviour} on "
        f"{confirmed.items} of {len(confirmed.sample)} train items, so a gain over it could be false.",
        *(_cause_in_words(cause, start) for cause in causes),
        "Then start a new run. If the sandbox's seed is the one that you mean to improve, set run.reference: false.",
    ]
    return "\n".join(lines)


def _cause_in_words(cause: Cause, start: RunStarted) -> str:
    part = cause.part
    match cause.aspect:
        case Aspect.ONE_AT_A_TIME:
            return "It goes wrong when several threads call it. Set run.concurrency: 1."
        case Aspect.FILE_NAMES:
            return (
                "It uses the names of the items' files, which Upslope replaces. Unless the names give the labels "
                "away, set data.file_names: true."
            )
        case Aspect.FILE_ORDER:
            return (
                "It depends on the order of the items, which Upslope shuffles and splits. Give each item the context "
                "that it needs, such as the previous reading, as a field, and have the code keep nothing between items."
            )
        case Aspect.SECRETS:
            return (
                f"It computes with {part or 'a secret'} from .env, for which a sandbox has a stand-in. If models may "
                f"see the value and the run may store it, add dotenv: {{settings: [{part or 'NAME'}]}}. If not, use "
                "a value made for testing."
            )
        case Aspect.SHELL:
            return (
                f"It uses {part or 'a variable'} from your shell, which no sandbox inherits. Give it under `run`, as "
                f'in env: {{{part or "NAME"}: "VALUE"}}. The value is stored, and models may see it.'
            )
        case Aspect.HOST_FILES:
            return _host_file_in_words(part)
        case Aspect.FOLDER:
            return _folder_in_words(part, start)


def _host_file_in_words(part: Path | str | None) -> str:
    words = (
        f"It reads {part or 'files outside the repository'}, which no sandbox has. "
        f"Add mounts: {{files: {{path: {part or 'PATH'}, in_place: true}}}}."
    )
    if isinstance(part, Path) and part.is_relative_to(home()):
        words += f" If the code looks for it in the home folder, also add env: {{HOME: {home()}}} under `run`."
    return words


def _folder_in_words(part: Path | str | None, start: RunStarted) -> str:
    if not isinstance(part, Path):
        return (
            f"It depends on running in {start.experiment.repo} itself, and a sandbox has a copy in another place. "
            "Have the code name its files by relative paths, and name any that git ignores in `include`."
        )
    name = part.relative_to(start.experiment.repo).as_posix()
    if secrets := [secret for file in start.origin.env_files if file.path == name for secret in file.secrets]:
        return (
            f"It computes with a secret in {name} ({', '.join(secrets)}), for which a sandbox has a stand-in. If "
            "models may see the value and the run may store it, name it in dotenv.settings."
        )
    if any(key.path == name for key in start.origin.masked):
        return f"It computes with a key in {name}, which is masked. Have it read a value made for testing from run.env."
    return f"It reads {name}, which the sandbox's copy of the repository lacks. Add include: [{name}]."
