"""One call from start to finish: replay it, or send it and retry it, and then record it. It outlives its caller."""

import asyncio
import itertools
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace

from upslope_evidence.errors import OutageError, UpstreamError
from upslope_evidence.ledger import Recording
from upslope_workers.gateway.account import Account, call_of
from upslope_workers.gateway.attempt import Attempt, refused_account
from upslope_workers.gateway.health import Control, Streak, backoff_seconds
from upslope_workers.gateway.orders import Order
from upslope_workers.gateway.sender import Sender
from upslope_workers.gateway.streams import Watcher, events_of
from upslope_workers.gateway.vendor_errors import Cause
from upslope_workers.gateway.wire import JSON_TYPE, STREAM_TYPE, Refusal


@dataclass(frozen=True)
class Ending:
    """The last thing that a caller gets: the whole reply, or the rest of a stream."""

    status: int
    content_type: str
    body: bytes

    @classmethod
    def of(cls, refusal: Refusal) -> "Ending":
        return cls(refusal.status, JSON_TYPE, refusal.body)


class Exchange:
    """Puts the events of a stream in `output` as they come, and then always one Ending."""

    def __init__(self, account: Account, order: Order, item: str | None) -> None:
        self.output: asyncio.Queue[bytes | Ending] = asyncio.Queue()
        self.run = account.payer.run
        self._account = account
        self._shared = account.shared
        self._order = order
        item = self._item = account.grant.traffic.attribute(item)
        self._key = account.take_replay_key(order, item)
        self._sender = Sender(account, self._begin_wait)
        self._wait: ExitStack | None = None
        self._streaming = False
        self._is_input_at_fault = False
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._close)
        account.exchanges.add(self)
        self._caller = account.grant.traffic.begin_wait(item, self.task)

    @property
    def is_in_flight(self) -> bool:
        return self._sender.is_in_flight

    def stop(self, refusal: Refusal) -> None:
        """No further attempt is made. One that is under way is read to its end, since it is paid for."""
        self._sender.stop(refusal)

    def abandon(self, *, abort: bool = False) -> None:
        """Nobody waits for the reply now."""
        self._caller.hang_up(was_held=self._wait is not None)
        refusal = Refusal(499, "The call was abandoned: its caller hung up, or its grant ended.")
        self._sender.stop(refusal, abort=abort or self._order.abortable)

    def _close(self, task: asyncio.Task[None]) -> None:
        self._end_wait()
        self._sender.settle()
        self._account.exchanges.discard(self)
        if self._shared.under_way.get(self._key) is task:
            del self._shared.under_way[self._key]
        if task.cancelled() or task.exception():
            cause = "it is closing" if task.cancelled() else type(task.exception()).__name__
            fault = OutageError(f"The gateway could not finish a call to {self._order.upstream.label} ({cause}).")
            self._account.trip(fault)
            self.output.put_nowait(Ending.of(Refusal.of(fault)))

    async def _run(self) -> None:
        try:
            # An earlier grant may still be reading this very reply.
            while earlier := self._shared.under_way.get(self._key):
                self._begin_wait()
                await self._sender.wait(earlier)
            self._shared.under_way[self._key] = self.task
            result = await self._obtain()
        except Refusal as refusal:
            await self._fail(refusal)
            return
        if isinstance(result, Recording):
            self._replay(result)
            return
        recording = result.recording(self._account.payer, self._key)
        await self._record(recording)
        body = result.tail if self._streaming else self._visible(result.content_type, recording.response)
        self.output.put_nowait(Ending(result.status, result.content_type, body))

    async def _obtain(self) -> Attempt | Recording:
        if self._shared.tape:
            return self._shared.tape.answer(self._order, self._item, self._account.payer)
        patience = self._shared.patience_seconds
        deadline = None
        cut: Attempt | None = None
        for number in itertools.count():
            await self._wait_while_down()
            claim = await self._sender.reserve(self._order, self._key)
            if isinstance(claim, Recording):
                return claim
            if not number:
                self._end_wait()
            attempt = await self._sender.send(self._order, claim, self._emit)
            if resized := self._resized(attempt):
                self._begin_wait()
                self._sender.settle()
                self._order = resized
                cut = attempt if attempt.is_answered else cut
                continue
            if cut and attempt.cause in (Cause.MISTAKE, Cause.TOO_LARGE):
                return cut  # The upstream takes no larger cap.
            if attempt.refusal:
                raise attempt.refusal
            if attempt.failure is None:
                return attempt
            self._begin_wait()
            self._sender.settle()
            deadline = deadline or time.monotonic() + patience
            streak = await self._diagnose(attempt, is_out_of_time=time.monotonic() >= deadline)
            if self._streaming:
                break
            backoff = backoff_seconds(0 if streak.answered_controls else number, patience)
            await self._sender.wait(timeout=min(backoff, deadline - time.monotonic()))
        # The caller has part of the reply, so only the caller can start again. Its grant goes on.
        raise Refusal(503, f"{self._order.upstream.label} broke off its reply ({attempt.failure}). Try again.")

    def _resized(self, attempt: Attempt) -> Order | None:
        """The order to send instead, if the output cap that the gateway chose was too small or too large."""
        is_rejected = attempt.status >= 400 and attempt.content_type != STREAM_TYPE
        if not (self._order.resized and (attempt.is_answered or is_rejected)):
            return None
        resized = self._order.resized(attempt.status, bytes(attempt.body), attempt.counted_output)
        if resized and self._streaming:
            raise Refusal(503, "The gateway's own output cap cut off the reply. Try again, and it gets more room.")
        return resized

    async def _diagnose(self, attempt: Attempt, *, is_out_of_time: bool) -> Streak:
        """Raises Refusal once the evidence shows that the input, the account or the upstream is at fault."""
        order = self._order
        health = self._shared.health
        streak = health.note_failure(attempt)
        if streak.blames_input(attempt):
            self._is_input_at_fault = True
            problem = f"{order.upstream.label} answers other calls, but not this one ({attempt.failure})."
            # A 429 would invite the caller to try again.
            status = 413 if attempt.status == 429 else attempt.status
            raise Refusal(status if status >= 400 else 502, problem)
        control = None
        if streak.needs_control(attempt, self._shared.patience_seconds):
            control = await health.target(self.run, order).control(order, self._sender.send_control)
            streak.add_control(control or (Control.DENIED if attempt.cause is Cause.DENIED else Control.FAILED))
        if streak.blames_account:
            health.forget_failures(order)
            raise self._sender.refuse_account(order, refused_account(order, attempt.failure or ""))
        if control is not Control.ANSWERED and is_out_of_time:
            raise self._outage(attempt.failure)
        return streak

    async def _wait_while_down(self) -> None:
        """Holds the call back while even control calls are charged and not answered."""
        patience = self._shared.patience_seconds
        deadline = time.monotonic() + patience
        target = self._shared.health.target(self.run, self._order)
        while target.is_down:
            if time.monotonic() >= deadline:
                raise self._outage(target.failure)
            self._begin_wait()
            await self._sender.wait(timeout=backoff_seconds(0, patience))
            if target.is_down:
                await target.control(self._order, self._sender.send_control)

    def _outage(self, failure: str | None) -> Refusal:
        upstream = self._order.upstream
        return Refusal.of(UpstreamError(f"{upstream.label} at {upstream.address} is failing ({failure})."))

    def _emit(self, events: bytes) -> None:
        self._end_wait()
        self._caller.end()
        self._streaming = True
        self.output.put_nowait(events)

    def _replay(self, recording: Recording) -> None:
        self._learn(recording)
        self._account.grant.add(self._item, call_of(recording, self._order.worst.amount, reused=True))
        body = self._visible(recording.content_type, recording.response)
        self.output.put_nowait(Ending(recording.status, recording.content_type, body))

    def _learn(self, recording: Recording) -> None:
        self._order.learn(recording.input_tokens)
        if recording.status < 300 and not recording.refused:
            self._shared.health.note_answer(self.run, self._order, recording.usd)

    def _visible(self, content_type: str, body: bytes) -> bytes:
        if self._order.hides_usage and content_type.startswith(STREAM_TYPE):
            watcher = Watcher(hides_usage=True)
            return b"".join(event for event in events_of(body) if watcher.see(event))
        return body

    async def _fail(self, refusal: Refusal) -> None:
        if refusal.fault:
            self._account.trip(refusal.fault)
        attempt = self._sender.attempt or Attempt(self._order, self._emit)
        recording = replace(
            attempt.recording(self._account.payer, None),
            status=refusal.status,
            content_type=STREAM_TYPE if self._streaming else JSON_TYPE,
            response=bytes(attempt.body) + error_event(refusal.body) if self._streaming else refusal.body,
            refused=self._is_input_at_fault or attempt.is_refused,
        )
        await self._record(recording)
        self.output.put_nowait(Ending.of(refusal))

    async def _record(self, recording: Recording) -> None:
        self._end_wait()
        if recording.status < 300:
            self._learn(recording)
        else:
            self._account.return_replay_key(self._key)
        await self._account.record(self._item, recording, self._order.worst.amount, self._sender.take_settlement())

    def _begin_wait(self) -> None:
        if self._wait is None:
            self._wait = ExitStack()
            self._wait.enter_context(self._account.grant.waits.during(self._item))

    def _end_wait(self) -> None:
        if self._wait is not None:
            self._wait.close()
            self._wait = None


def error_event(body: bytes) -> bytes:
    return b"event: error\ndata: " + body + b"\n\n"
