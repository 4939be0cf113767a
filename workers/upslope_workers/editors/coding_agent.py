"""Claude Code, Codex or OpenCode, run in our sandbox and metered by our gateway."""

import asyncio
import shutil
from pathlib import Path

from upslope_evidence.editing import RepairRequest
from upslope_evidence.errors import TrialError
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.asking.limits import reply_caps, with_served_window
from upslope_workers.editors.adapters import ADAPTERS
from upslope_workers.editors.adapters.base import Adapter, Reading, Start
from upslope_workers.editors.base import Bench, CutShortError, Trajectory
from upslope_workers.editors.command import NOTE_CHARACTERS, errand_at
from upslope_workers.editors.outside import Errand, follow, launch_of, search_path
from upslope_workers.gateway.wire import decode
from upslope_workers.sandbox import GATEWAY_URL
from upslope_workers.text import clip, render
from upslope_workers.watch import cancel, raise_fault

POLL_SECONDS = 0.05
# A sandbox fills in the gateway's address only in variables, so this does it for the arguments.
WITH_GATEWAY = f"""for word; do
    shift
    case $word in *{GATEWAY_URL}*) word=${{word%%{GATEWAY_URL}*}}$UPSLOPE_GATEWAY_URL${{word#*{GATEWAY_URL}}} ;; esac
    set -- "$@" "$word"
done
exec "$@"
"""


class CodingAgentEditor:
    def __init__(self, bench: Bench, spec: ModelSpec, brief: str) -> None:
        self._bench = bench
        self._brief = brief
        self._session = Session(bench.site.experiment.editor.kind, spec, bench.new_folder())

    async def edit(self, repair: RepairRequest | None = None) -> str:
        errand = await errand_at(self._bench, self._brief, repair, may_edit=True)
        prompt = render(__package__, "repair", problem=repair.problem) if repair else self._prompt(errand)
        return clip(await self._session.ask(errand, prompt), NOTE_CHARACTERS)

    async def study(self) -> str:
        errand = await errand_at(self._bench, self._brief, None, may_edit=False)
        return await self._session.ask(errand, self._prompt(errand))

    def _prompt(self, errand: Errand) -> str:
        config = self._bench.site.experiment.editor
        return render(__package__, "coding_agent", brief=self._brief, config=config, may_edit=errand.may_edit)


class Session:
    """One conversation with an agent, which it keeps in `memory`. Its home is empty each time that it starts."""

    def __init__(self, kind: str, model: ModelSpec, memory: Path) -> None:
        self._kind = kind
        self._model = model
        self._memory = memory
        self._id: str | None = None
        self._cap = 0
        for name, text in ADAPTERS[kind].files.items():
            (memory / name).parent.mkdir(parents=True, exist_ok=True)
            (memory / name).write_text(text)

    async def ask(self, errand: Errand, prompt: str) -> str:
        """Returns its last message. Raises TrialError unless it came to a proper end.

        An agent that stops at a reply which was cut off is started again with a larger cap.
        """
        trajectory, kind = errand.trajectory, self._kind
        model = await with_served_window(self._model)
        caps = reply_caps(model, errand.site.start.experiment.budget)
        self._cap = self._cap or caps.first
        reading, problem = await self._run(errand, model, prompt)
        while reading.session and trajectory.was_cut_off(self._cap) and self._cap < caps.largest:
            self._id, self._cap = reading.session, caps.after_cut(self._cap)
            reading, problem = await self._run(errand, model, render(__package__, "cut_off"))
        if reading.error:
            # An agent reports a full context window, a cut reply and a refusal alike, as an error of its model.
            raise CutShortError("editor", f"{kind} failed: {clip(reading.error, NOTE_CHARACTERS)}")
        if problem or not reading.has_ended:
            message = f"{kind} {problem or 'exited before it had finished'}"
            raise CutShortError("editor", message) if trajectory.was_turned_away() else TrialError(message)
        self._id = reading.session
        return errand.site.scrub(reading.answer, errand.tree)

    async def _run(self, errand: Errand, model: ModelSpec, prompt: str) -> tuple[Reading, str | None]:
        """Runs the agent's program once. Returns what it reported, and what went wrong with it, if anything did."""
        site, trajectory = errand.site, errand.trajectory
        adapter, reading = ADAPTERS[self._kind], Reading(trajectory)
        program, needed = _locate(adapter, errand)
        arguments, env = adapter.command(Start(model, self._cap, self._memory, self._id, errand.may_edit))
        argv = ["sh", "-c", WITH_GATEWAY, self._kind, str(program), *arguments]
        launch = launch_of(errand, argv, readable=needed, writable=[self._memory], env=env)
        first_step = len(trajectory.steps)
        work = asyncio.ensure_future(follow(site, launch, prompt, lambda line: adapter.read(decode(line), reading)))
        try:
            problem = await _within_turns(work, trajectory)
        finally:
            await cancel(work)
            trajectory.scrub(first_step, lambda text: site.scrub(text, errand.tree))
        raise_fault(trajectory.grant)
        return reading, problem


async def _within_turns(work: "asyncio.Future[str | None]", trajectory: Trajectory) -> str | None:
    """A turn is a call that the gateway saw answered, whatever the agent reports."""

    def turns() -> int:
        return sum(call.status == 200 for call in trajectory.calls())

    most = turns() + trajectory.config.turns
    while not work.done():
        await asyncio.wait([work], timeout=POLL_SECONDS)
        if turns() > most:
            raise trajectory.out_of_turns(trajectory.config.turns)
    return work.result()


def _locate(adapter: Adapter, errand: Errand) -> tuple[Path, list[Path]]:
    """The program, from the mounts or else this host's PATH, and what a sandbox needs to see to run it."""
    config, key = errand.trajectory.config, errand.trajectory.key
    found = shutil.which(adapter.program, path=search_path(config.mounts)) or shutil.which(adapter.program)
    if not found:
        raise TrialError(
            f"`{adapter.program}` is not installed on the host that ran this. Install it (npm install --global "
            f"{adapter.package}), or name its folder in {key}.mounts."
        )
    program = Path(found).resolve()
    if program.suffix != ".js":
        return program, [program]
    # A launcher needs Node.js, and its own package, which npm keeps within or beside it.
    installed = (folder for folder in program.parents if "node_modules" in folder.parent.parts)
    package = next((folder for folder in installed if (folder / "package.json").is_file()), program)
    node = [Path(each).resolve() for each in filter(None, [shutil.which("node")])]
    return program, [*package.parent.glob(f"{package.name}*"), *node]
