"""Making one request of a conversation: streaming it, and trying again when the reply is of no use."""

from dataclasses import replace

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from upslope_workers.asking.errors import OutOfContextError, ReplyError
from upslope_workers.asking.history import ContextWindow
from upslope_workers.asking.limits import ReplyCaps
from upslope_workers.gateway import Grant
from upslope_workers.gateway.wire import as_object
from upslope_workers.watch import raise_fault

CAP_GROWTH = 4
REFUSAL_RETRIES = 1
# The gateway retries what it can. These are for the errors that it has to pass on, in the middle of a stream.
ERROR_RETRIES = 2


class RecoveringModel(WrapperModel):
    """Streams each request, and returns only the reply that is to be used. A retry does not count as a turn.

    `cap` is the output cap of the latest request. Once it has grown, it stays that large for later turns.
    """

    def __init__(self, wrapped: Model, name: str, grant: Grant, caps: ReplyCaps, window: ContextWindow) -> None:
        super().__init__(wrapped)
        self.cap = caps.first
        self._name = name
        self._grant = grant
        self._wanted_cap = caps.first
        self._largest_cap = caps.largest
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
        raise ReplyError(f"{self._name} refused to answer, and refused again when asked once more")

    async def _uncut(
        self, messages: list[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> ModelResponse:
        """Asks with more room each time that the reply is cut off, and returns a cut reply only if there is no more."""
        response = await self._answered(messages, settings, parameters)
        while response.finish_reason == "length":
            cut_at = self.cap
            self._wanted_cap = min(self._largest_cap, CAP_GROWTH * self._wanted_cap)
            if finished_calls := _with_finished_calls(response):
                return finished_calls
            if self._window.fit(messages, parameters, self._wanted_cap)[1] <= cut_at:
                break
            try:
                response = await self._answered(messages, settings, parameters)
            except exceptions.ModelRequestRejectedError:
                # The request was accepted with the smaller cap, so the larger one is more than the model allows.
                self.cap = self._wanted_cap = self._largest_cap = cut_at
                break
        return response

    async def _answered(
        self, messages: list[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> ModelResponse:
        """Repeats a failed request unchanged, so that a resumed run finds the reply that came in the end."""
        errors = 0
        while True:
            sent, self.cap = self._window.fit(messages, parameters, self._wanted_cap)
            try:
                response = await self._stream(sent, settings | ModelSettings(max_tokens=self.cap), parameters)
            except exceptions.ModelAPIError as error:
                raise_fault(self._grant)
                if _is_overflow(error):
                    self._make_room(sent)
                    continue
                errors += 1
                is_rejected = isinstance(error, exceptions.ModelRequestRejectedError)
                if errors > (REFUSAL_RETRIES if is_rejected else ERROR_RETRIES):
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

    def _make_room(self, rejected: list[ModelMessage]) -> None:
        if not self._window.shrink(rejected, self.cap):
            raise OutOfContextError(
                f"The conversation does not fit the context window of {self._name}, even when trimmed. "
                "Use a model with a larger window, or serve this one with a larger one."
            )


def _with_finished_calls(response: ModelResponse) -> ModelResponse | None:
    """Keeps the tool calls that a cut reply had finished, since they are paid for. None if it finished none."""
    finished = list(response.parts[:-1])
    if not any(isinstance(part, ToolCallPart) for part in finished):
        return None
    return replace(response, parts=finished, finish_reason="tool_call")


def _is_overflow(error: exceptions.ModelAPIError) -> bool:
    """Also recognises llama.cpp's type of error for this, which pydantic-ai does not."""
    is_from_llama_cpp = as_object(error.body).get("type") == "exceed_context_size_error"
    return is_from_llama_cpp or isinstance(error, exceptions.ModelContextWindowExceededError)
