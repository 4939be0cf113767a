"""Our own calls to models. Like everyone's, they go through the gateway."""

import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

from upslope_evidence.model_spec import ModelSpec
from upslope_workers.asking.errors import CutOffError, OutOfTurnsError, ReplyError
from upslope_workers.asking.limits import reply_caps, with_served_window
from upslope_workers.gateway import Grant
from upslope_workers.gateway.providers import Connection, provider_of
from upslope_workers.site import Site
from upslope_workers.text import clip
from upslope_workers.watch import raise_fault

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from upslope_workers.asking.history import ContextWindow
    from upslope_workers.asking.recovery import RecoveringModel

__all__ = ["Conversation", "Question", "ReplyError"]


@dataclass(frozen=True)
class Question:
    """A prompt, with the tools and the number of turns that the model has for answering it.

    `max_tokens` is the first output cap where a short reply is expected. `sampling` holds settings that only a
    self-served model is sent, since hosted ones refuse most of them. The first `shared_characters` of the prompt are
    the same in other conversations.
    """

    prompt: str
    tools: Sequence[Callable[..., Any]] = ()
    turns: int = 2
    max_tokens: int | None = None
    sampling: dict[str, Any] = field(default_factory=dict)
    shared_characters: int = 0


class Conversation:
    """A series of questions to one model. Each request repeats the one before until the context window is full."""

    def __init__(self, site: Site, spec: ModelSpec, grant: Grant, instructions: str, name: str) -> None:
        self._site = site
        self._spec = spec
        self._grant = grant
        self._instructions = instructions
        self._seed = f"{site.experiment.search.seed}/{name}"
        self._history: list[Any] = []
        self._window: ContextWindow | None = None

    @overload
    async def ask(self, question: Question, output: type[str]) -> str: ...

    @overload
    async def ask(self, question: Question, output: object) -> Any: ...

    async def ask(self, question: Question, output: Any) -> Any:
        """`output` is the reply's type, or a function that ends the turn. Raises ReplyError or the grant's fault."""
        import pydantic_ai as ai

        ai.BANNER_ENABLED = False  # The banner also checks for updates over the network.
        if output is not str and not self._spec.uses_tools:
            output = ai.NativeOutput(output, template=False)
        tools = [ai.Tool(tool, sequential=True) for tool in question.tools]
        async with _model(self._site, self._spec, self._grant) as plain_model:
            model = await self._recovering(plain_model, question)
            agent = ai.Agent(model, output_type=output, instructions=self._instructions or None, tools=tools, retries=2)
            try:
                result = await agent.run(
                    self._with_cache_point(question),
                    message_history=self._history,
                    model_settings=self._settings(question) | self._effort(model),
                    usage_limits=ai.UsageLimits(request_limit=question.turns),
                )
            except ai.AgentRunError as error:
                raise_fault(self._grant)
                raise self._explained(error, question, model.cap) from error
        self._history = result.all_messages()
        return result.output

    async def _recovering(self, model: "Model", question: Question) -> "RecoveringModel":
        from upslope_workers.asking.history import ContextWindow
        from upslope_workers.asking.recovery import RecoveringModel

        spec = await with_served_window(self._spec)
        if self._window is None:
            published = model.context_window if spec.hosted else None
            tokens = spec.context_tokens or published or spec.context_limit
            self._window = ContextWindow(tokens, is_certain=spec.context_tokens is not None)
        # The caps go by the budget that the run began with, so that a resumed run repeats its calls exactly.
        caps = reply_caps(spec, self._site.start.experiment.budget, question.max_tokens, thinks=self._thinks(model))
        return RecoveringModel(model, spec.name, self._grant, caps, self._window)

    def _thinks(self, model: "Model") -> bool:
        if self._spec.effort:
            return self._spec.effort not in ("none", "minimal")
        return bool(model.profile.get("thinking_enabled_by_default") or model.profile.get("thinking_always_enabled"))

    def _explained(self, error: Exception, question: Question, cap: int) -> ReplyError:
        """Puts pydantic-ai's error in our own words, since its advice names settings that an experiment lacks."""
        from pydantic_ai import exceptions

        name = self._spec.name
        if isinstance(error, exceptions.UsageLimitExceeded):
            return OutOfTurnsError(f"{name} gave no usable reply in {question.turns} turns")
        if isinstance(error, exceptions.OutputTokenLimitExceeded):
            return CutOffError(
                f"The reply of {name} was cut off at {cap:,} tokens. "
                "Give that model a larger `max_output_tokens`, or a lower `effort`."
            )
        if isinstance(error, exceptions.ToolRetriesExceeded | exceptions.OutputRetriesExceeded):
            return ReplyError(f"{name} gave no usable reply, even when told what was wrong: {_cause_of(error)}")
        return ReplyError(f"{name} gave no usable reply: {clip(str(error), 400)}")

    def _with_cache_point(self, question: Question) -> Any:
        """A vendor's cache can serve the start of a prompt to another conversation only if its end is marked."""
        from pydantic_ai import CachePoint

        shared = question.prompt[: question.shared_characters]
        own = question.prompt[question.shared_characters :]
        if self._spec.hosted and question.tools and shared and own and not self._history:
            return [shared, CachePoint(), own]
        return question.prompt

    def _settings(self, question: Question) -> Any:
        if self._spec.hosted:
            return {"cache": bool(question.tools), "openai_store": False}
        seed = zlib.crc32(f"{self._seed}/{len(self._history)}".encode()) >> 1
        return {"seed": seed, "extra_body": question.sampling}

    def _effort(self, model: "Model") -> dict[str, Any]:
        effort = self._spec.effort
        if effort is None:
            return {}
        if not (model.profile.get("supports_thinking") or model.profile.get("thinking_always_enabled")):
            # pydantic-ai would drop `thinking` for a name that it does not know, such as a new or self-served model's.
            return {"openai_reasoning_effort": effort}
        return {"thinking": False if effort == "none" else effort}


def _cause_of(error: BaseException) -> str:
    return clip(" ".join(str(error.__cause__ or "it was not in the form asked for").split()), 400)


@asynccontextmanager
async def _model(site: Site, spec: ModelSpec, grant: Grant) -> AsyncIterator["Model"]:
    import httpx2

    from upslope_workers.asking.transport import StreamingTransport

    transport = StreamingTransport(uds=str(site.gateway.socket), verify=False)
    async with httpx2.AsyncClient(transport=transport, timeout=None, trust_env=False) as http:
        yield provider_of(spec).client(Connection(site.gateway.socket, grant.token, http))
