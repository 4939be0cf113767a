"""Making one request of a conversation: streaming it, and trying again when the reply is of no use."""

from dataclasses import replace
from http import HTTPStatus

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from upslope_workers.asking.errors import OutOfContextError, ReplyError
from upslope_workers.asking.history import ContextWindow
from upslope_workers.asking.limits import STREAM_RETRIES, ReplyCaps
from upslope_workers.gateway import Grant
from upslope_workers.gateway.wire import as_object
from upslope_workers.text import clip
from upslope_workers.watch import raise_fault

REFUSAL_RETRIES = 2


class RecoveringModel(WrapperModel):
    """Streams each request, and returns only the reply that is to be used. A retry does not count as a turn.

    `cap` is the output cap of the latest request. Once it has grown, it stays that large for later turns.
    """

    def __init__(self, wrapped: Model, name: str, grant: Grant, caps: ReplyCaps, window: ContextWindow) -> None:
        super().__init__(wrapped)
        self.cap = caps.first
        self._name = name
        self._grant = grant
        self._caps = caps
        self._wanted_cap = caps.first
        self._window = window

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        """Raises the grant's fault, ReplyError, or pydantic-ai's error for a request that keeps failing."""
        settings = model_settings or ModelSettings()
        for _ in range(1 + REFUSAL_RETRIES):
            response = await self._uncut(messages, settings, model_request_parameters)
            if response.finish_reason != "content_filter":
                return response
            if "seed" in settings:
                settings = settings | ModelSettings(seed=settings["seed"] + 1)
        raise ReplyError(f"{self._name} refused to answer, {1 + REFUSAL_RETRIES} times in a row")

    async def _uncut(
        self, messages: list[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> ModelResponse:
        """Asks with more room each time that the reply is cut off, and returns a cut reply only if there is no more."""
        response = await self._answered(messages, settings, parameters)
        assert response
        while response.finish_reason == "length":
            self._wanted_cap = self._caps.after_cut(self._wanted_cap)
            if finished_calls := _with_finished_calls(response):
                return finished_calls
            cut_at = self.cap
            longer = await self._answered(messages, settings, parameters, more_than=cut_at)
            if longer is None:
                self.cap = cut_at
                break
            response = longer
        return response

    async def _answered(
        self,
        messages: list[ModelMessage],
        settings: ModelSettings,
        parameters: ModelRequestParameters,
        more_than: int = 0,
    ) -> ModelResponse | None:
        """Sends a request until it is answered. Returns None once its cap would not be `more_than` so many tokens."""
        rejections = broken_streams = 0
        while True:
            sent, self.cap = self._window.fit(messages, parameters, self._wanted_cap)
            if self.cap <= more_than:
                return None
            try:
                response = await self._stream(sent, settings | ModelSettings(max_tokens=self.cap), parameters)
            except exceptions.ModelAPIError as error:
                raise_fault(self._grant)
                if _is_too_long(error):
                    self._make_room(sent, error)
                elif isinstance(error, exceptions.ModelRequestRejectedError):
                    # No error code says that a cap is over the model's own limit, and a rejection costs nothing.
                    self._wanted_cap = max(self._caps.smallest, self._wanted_cap // 2)
                    rejections += 1
                    if rejections > REFUSAL_RETRIES:
                        raise
                else:
                    broken_streams += 1
                    if broken_streams > STREAM_RETRIES or not _is_broken_stream(error):
                        raise
            else:
                self._window.calibrate(sent, response.usage.input_tokens)
                return response

    async def _stream(
        self, messages: list[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> ModelResponse:
        async with self.wrapped.request_stream(messages, settings, parameters) as stream:
            async for _ in stream:
                pass
        response = stream.get()
        if response.finish_reason == "error":
            raise exceptions.ModelAPIError(self._name, "its reply ended in an error")
        return response

    def _make_room(self, rejected: list[ModelMessage], error: exceptions.ModelAPIError) -> None:
        if not self._window.shrink(rejected, self.cap):
            raise OutOfContextError(
                f"The conversation is too long for {self._name}, even when trimmed. Use a model with a larger context "
                f"window, or serve this one with a larger one. Its server said: {clip(str(error.body), 400)}"
            ) from error


def _with_finished_calls(response: ModelResponse) -> ModelResponse | None:
    """Keeps the tool calls that a cut reply had finished, since they are paid for. None if it finished none."""
    finished = list(response.parts[:-1])
    if not any(isinstance(part, ToolCallPart) for part in finished):
        return None
    return replace(response, parts=finished, finish_reason="tool_call")


def _is_too_long(error: exceptions.ModelAPIError) -> bool:
    """Whether the prompt and cap are over the context window, or over all that the account may use in a minute."""
    return (
        isinstance(error, exceptions.ModelContextWindowExceededError)
        or as_object(error.body).get("type") == "exceed_context_size_error"  # From llama.cpp.
        or (isinstance(error, exceptions.ModelHTTPError) and error.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    )


def _is_broken_stream(error: exceptions.ModelAPIError) -> bool:
    """Any other error has an HTTP status of its own, and the gateway has already retried it."""
    return error.in_stream or not isinstance(error, exceptions.ModelHTTPError)
