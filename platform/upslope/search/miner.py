"""Rule mining: a proposer that turns the failures into one rule. Code appends it, so no editor is paid."""

import asyncio
import random
from typing import Annotated, Any

from pydantic import AfterValidator, create_model

from upslope.memory.leaving import words_of
from upslope.search.context import Context, Room
from upslope.search.passing import changes, passing, reached, repeats_of
from upslope_evidence.events import HypothesesProposed, TrialStarted
from upslope_evidence.model_spec import ModelSpec
from upslope_evidence.records import Hypothesis, Trace
from upslope_evidence.trial import Round, Trial
from upslope_workers.conversation import Question, ReplyError
from upslope_workers.evaluation.describe import describe
from upslope_workers.gateway import Grant
from upslope_workers.text import clip
from upslope_workers.workspace.worktree import Worktree

TURNS = 3
MAX_TOKENS = 4096
MOST_FAILURES = 6
MOST_BROKEN = 2
FAILURE_CHARACTERS = 600
# Some scripts have no spaces to count words by.
CHARACTERS_PER_WORD = 10


async def mine(context: Context, round_: Round, model: ModelSpec, grant: Grant) -> HypothesesProposed:
    config, frontier, room = context.state.experiment.rules, round_.frontier, Room.of(model)
    assert config and frontier.revision
    if config.file not in context.site.repository.sizes(frontier.revision) or config.file not in context.site.scope:
        return HypothesesProposed(hypotheses=(), error=f"rules.file, {config.file}, is not a file in the scope")
    rules = context.site.repository.read(frontier.revision, config.file).decode(errors="replace")
    tried = context.history(room, round_)
    rejected = [trial for trial in tried if trial.status == "scored" and trial.rival == frontier.id]
    failing = [item for item, passes in enumerate(passing(context.journal, frontier, "train")) if not passes]
    draw = random.Random(f"{context.state.experiment.search.seed}/mine {round_.number}")
    shown = draw.sample(failing, min(len(failing), MOST_FAILURES, room.traces))
    prompt = context.prompt(
        "mine",
        model,
        round=round_,
        rules=rules.strip(),
        tried=tried,
        failing=len(failing),
        failures=_failures(context, frontier, shown, room),
        broken={trial.id: _broken(context, trial, frontier, room) for trial in rejected[-1:]},
    )
    known = [rules, *(trial.hypothesis.title for trial in (*rejected, *round_.under_way))]
    try:
        conversation = context.conversation(model, grant, f"mine {round_.number}")
        reply = await conversation.ask(Question(prompt, (), TURNS, MAX_TOKENS), _reply_type(config.words, known))
    except ReplyError as error:
        return HypothesesProposed(hypotheses=(), error=str(error))
    failure = clip(reply.failure_mode.strip(), FAILURE_CHARACTERS)
    found = Hypothesis(title=reply.rule, failure_mode=failure, parent=frontier.id, file=config.file)
    return HypothesesProposed(hypotheses=(found,))


async def with_rule(context: Context, hypothesis: Hypothesis, carries: str | None = None) -> TrialStarted:
    """The trial that appends the hypothesis's title to its parent's rules."""
    state, site, parent = context.state, context.site, context.state.trials[hypothesis.parent].revision
    assert parent and hypothesis.file

    def patch(tree: Worktree, name: str) -> bytes:
        (tree.path / name).write_bytes(appended((tree.path / name).read_bytes(), hypothesis.title))
        return site.repository.diff(parent, tree.capture(), state.start.origin.prefix)

    async with site.trees.lend(parent, writable=True) as lent:
        diff = await asyncio.to_thread(patch, Worktree(lent, parent, site.scope), hypothesis.file)
    stored = context.journal.store.blobs.put(diff)
    return TrialStarted(trial=state.next_trial, hypothesis=hypothesis, patch=stored, carries=carries)


def appended(content: bytes, rule: str) -> bytes:
    """On a line of its own, with the file's line ending, and with the bullet of the line before."""
    ending = b"\r\n" if b"\r\n" in content else b"\n"
    text = content.removeprefix(b"\xef\xbb\xbf")
    last = text.rstrip().rpartition(b"\n")[2]
    bullet = last[:2] if last[:2] in (b"- ", b"* ") else b""
    return content + ending * (bool(text) and not text.endswith(b"\n")) + bullet + rule.encode() + ending


def _reply_type(most_words: int, known: list[str]) -> Any:
    """What is wrong with a rule goes back to the model."""

    def checked(text: str) -> str:
        rule = " ".join(clip(text, len(text)).split()).removeprefix("- ")
        words, most_characters = " ".join(words_of(rule)), CHARACTERS_PER_WORD * most_words
        if not words or not rule.isprintable():
            raise ValueError("the rule must be a sentence in plain text")
        if len(rule.split()) > most_words or len(rule) > most_characters:
            raise ValueError(
                f"the rule has {len(rule.split())} words. Give at most {most_words}, in {most_characters} characters"
            )
        if any(words == " ".join(words_of(line)) for each in known for line in each.splitlines()):
            raise ValueError("that rule is in the file, or has been tried. Give another")
        return rule

    return create_model("Rule", failure_mode=str, rule=Annotated[str, AfterValidator(checked)])


def _broken(context: Context, trial: Trial, frontier: Trial, room: Room) -> list[str]:
    return _failures(context, trial, changes(context.journal, trial, frontier, "train")[1][:MOST_BROKEN], room)


def _failures(context: Context, trial: Trial, items: list[int], room: Room) -> list[str]:
    """For each item, the first repeat in which it failed."""
    journal, repeats = context.journal, repeats_of(context.journal, trial, "train")
    results = reached(journal, trial, "train", repeats)
    firsts = {item: repeats[int(results[:, item].argmin())] for item in items}
    traces = {repeat: journal.short_traces(trial.id, "train", repeat) for repeat in set(firsts.values())}
    return [
        f"{describe(context.site, _with_last_call(trace), 2 * room.trace_characters, with_calls=room.analyses > 0)}\n"
        f"It failed {(~results[:, item]).sum()} of {len(repeats)} times."
        for item, repeat in firsts.items()
        for trace in [each for each in traces[repeat] if each.item == item][:1]
    ]


def _with_last_call(trace: Trace) -> Trace:
    """An agent's last call holds all of its conversation."""
    return trace.model_copy(update={"calls": tuple(call for call in trace.calls if not call["judge"])[-1:]})
