"""Running an item or a start-up again when the vendor, and not the code, may have spoilt it."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from upslope_evidence.errors import UpstreamError
from upslope_workers.evaluation.answer import Answer
from upslope_workers.evaluation.usage import Usage
from upslope_workers.gateway import Grant
from upslope_workers.load import Load

PAUSES_SECONDS = (0.25, 1, 4)
ATTEMPTS = 3
# The gateway may need twice its patience to tell an input that cannot be answered from an outage.
PATIENCE_MULTIPLE = 2.5
# It is told whether to run with no other item of its job beside it.
Attempt = Callable[[bool], Awaitable[Answer]]


class Retries:
    """An outage is waited out, and is never a result. Any other failure gets a few attempts.

    If it lasts, the result is excused, unless it was an error that the model gave for this input while it answered
    other calls. Such an error is a mistake in the request, and later items that get it are given only one more attempt.
    Nor is a client excused that gives up on a reply with nothing else running, from a model that is answering.
    """

    def __init__(self, grant: Grant, patience_seconds: float, *, is_enabled: bool) -> None:
        self._grant = grant
        self._outage_seconds = PATIENCE_MULTIPLE * patience_seconds
        self._is_enabled = is_enabled
        self._mistakes: set[tuple[str, int]] = set()

    async def run(self, name: str, attempt: Attempt, load: Load | None = None) -> Answer:
        """Only a workflow's items have a `load`, and can be tried with nothing else running. Raises UpstreamError."""
        began = time.monotonic()
        outage_ends = None
        failures = 0
        alone = False
        earlier: list[Answer] = []
        gave_up_at = None
        for number in itertools.count():
            if load and gave_up_at:
                answer, is_too_impatient = await self._try_unloaded(name, attempt, load, gave_up_at)
                if is_too_impatient:
                    return _combined(earlier, answer)
            elif load:
                async with load.shared(partial(self._grant.waits.during, name)):
                    answer = await attempt(alone)
                    load.note_abandoned(wait.task for wait in answer.usage.unanswered)
            else:
                answer = await attempt(alone)
            usage = answer.usage
            if not (answer.met_trouble and self._is_enabled):
                break
            gave_up_at = (gave_up_at or _hung_up_at(usage)) if _timed_out(answer) else None
            if usage.met_outage:
                outage_ends = outage_ends or time.monotonic() + self._outage_seconds
                if time.monotonic() >= outage_ends:
                    raise UpstreamError("A model or service is failing, or keeps its callers waiting.")
            elif usage.is_uncertain and not alone:
                alone = True
            elif (failures := failures + 1) >= self._attempts_for(answer):
                break
            earlier.append(answer)
            # A reply that came too late, or that declined to answer, must not come back from the record.
            if usage.met_outage or not (answer.gave_up or any(call.status < 300 for call in usage.errors)):
                usage.rewind()
            if usage.met_outage or not self._is_known_mistake(answer):
                with self._grant.waits.during(name):
                    await asyncio.sleep(PAUSES_SECONDS[min(number, len(PAUSES_SECONDS) - 1)])
                    await self._wait_out_silence(usage)
        answer = _combined(earlier, answer)
        return replace(answer, excuse=answer.excuse or self._excuse(answer, began))

    async def _try_unloaded(self, name: str, attempt: Attempt, load: Load, gave_up_at: float) -> tuple[Answer, bool]:
        """Also says whether it gave up again, though the model answered just before and then answered this call."""
        waiting = partial(self._grant.waits.during, name)
        async with load.alone(waiting, self._outage_seconds) as is_quiet:
            was_answering = self._answered_since(gave_up_at)
            began = time.monotonic()
            answer = await attempt(True)
            calls = [wait.task for wait in answer.usage.unanswered]
            load.note_abandoned(calls)
            if not (is_quiet and was_answering and _timed_out(answer)):
                return answer, False
            with waiting():
                _, open_calls = await asyncio.wait(calls, timeout=self._outage_seconds)
            return answer, not open_calls and self._answered_since(began)

    def _answered_since(self, moment: float) -> bool:
        return max(self._grant.traffic.answered_at.values(), default=0) > moment

    async def _wait_out_silence(self, usage: Usage) -> None:
        """A vendor that has stopped answering looks like a slow reply, so the next attempt waits for a sign of life."""
        began = time.monotonic()
        calls = [wait.task for wait in usage.unanswered if not wait.was_held]
        while calls and not any(call.done() for call in calls) and time.monotonic() - began < self._outage_seconds:
            await asyncio.wait(calls, timeout=PAUSES_SECONDS[0], return_when=asyncio.FIRST_COMPLETED)
            if self._answered_since(began):
                return

    def _attempts_for(self, answer: Answer) -> int:
        """Only an error is free and quick to ask for again."""
        if answer.gave_up or answer.usage.refusal or self._is_known_mistake(answer):
            return 2
        return ATTEMPTS if answer.usage.errors else 1

    def _is_known_mistake(self, answer: Answer) -> bool:
        return not answer.gave_up and all((call.model, call.status) in self._mistakes for call in answer.usage.errors)

    def _excuse(self, answer: Answer, began: float) -> str | None:
        usage = answer.usage
        if usage.blocks:
            return f"the gateway blocked a call: {usage.blocks[-1]}"
        if usage.refusal:
            return f"{usage.refusal.model} refused a call"
        if answer.gave_up:
            return "it gave up waiting for a reply"
        answered_at = self._grant.traffic.answered_at
        self._mistakes |= {(call.model, call.status) for call in usage.errors if answered_at.get(call.model, 0) > began}
        if self._is_known_mistake(answer):
            return None
        return f"{usage.errors[-1].model} answered a call with status {usage.errors[-1].status}"


def _timed_out(answer: Answer) -> bool:
    """Whether its only trouble was that its own client gave up on a reply that the model was working on."""
    usage = answer.usage
    return answer.gave_up and answer.ending != "stall" and not (usage.met_outage or usage.errors or usage.blocks)


def _hung_up_at(usage: Usage) -> float:
    return min(wait.began + wait.seconds for wait in usage.unanswered)


def _combined(earlier: Sequence[Answer], last: Answer) -> Answer:
    """A process may keep what an earlier attempt worked out, and that must not make the item look cheaper.

    If the errors never changed, the first attempt counts. Otherwise the last one also pays for the calls that it did
    not make again, and takes at least as long as any attempt worked.
    """
    if not earlier:
        return last
    if last.usage.errors and _trouble(earlier[0]) == _trouble(last):
        return earlier[0]
    made = {call.request for call in last.usage.calls}
    answered = (call for answer in earlier for call in answer.usage.calls if call.status < 300 and not call.refused)
    spared = {call.request: call for call in answered if call.request not in made}
    worked = (answer.seconds - sum(wait.seconds for wait in answer.usage.unanswered) for answer in earlier)
    usage = replace(last.usage, calls=[*spared.values(), *last.usage.calls])
    return replace(last, usage=usage, seconds=max(last.seconds, *worked))


def _trouble(answer: Answer) -> object:
    errors = [(call.model, call.status) for call in answer.usage.errors]
    return errors, answer.gave_up, answer.usage.is_uncertain, answer.error is None
