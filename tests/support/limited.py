"""Scripts for servers that reject a request which is too large, each with the error that its maker sends."""

from support.scripted import Reply

VLLM_OVERFLOW = (
    "This model's maximum context length is {limit} tokens. However, you requested {total} tokens ({prompt} in the "
    "messages, {cap} in the completion). Please reduce the length of the messages or completion."
)
# Each gives the reply to a request of `prompt` tokens with this `cap`, or None if that is within the `limit`.
LIMITS = {
    "vllm": lambda prompt, cap, limit: (
        prompt + cap > limit
        and Reply(
            VLLM_OVERFLOW.format(limit=limit, total=prompt + cap, prompt=prompt, cap=cap),
            status=400,
            error_fields={"type": "BadRequestError", "code": 400},
        )
    ),
    "llama.cpp": lambda prompt, _, limit: (
        prompt > limit
        and Reply(
            "the request exceeds the available context size, try increasing it",
            status=400,
            error_fields={"type": "exceed_context_size_error", "code": 400},
        )
    ),
    "anthropic": lambda prompt, _, limit: (
        prompt > limit and Reply(f"prompt is too long: {prompt} tokens > {limit} maximum", status=400)
    ),
    "openai": lambda prompt, _, limit: (
        prompt > limit
        and Reply(
            "Your input exceeds the context window of this model.", status=400, error_code="context_length_exceeded"
        )
    ),
    "tokens a minute": lambda prompt, cap, limit: (
        prompt + cap > limit
        and Reply(
            f"Request too large on tokens per min (TPM): Limit {limit}, Requested {prompt + cap}.",
            status=429,
            error_code="rate_limit_exceeded",
        )
    ),
    "output": lambda _, cap, limit: (
        cap > limit and Reply(f"max_tokens is too large: {cap}. This model supports at most {limit}.", status=400)
    ),
}


class Limited:
    """Passes on to `respond` what is within the limit, and lists the other requests in `rejected`."""

    def __init__(self, respond, kind, limit):
        self.respond = respond
        self.kind = kind
        self.limit = limit
        self.rejected = []

    def __call__(self, request):
        cap = 0 if request.cap == float("inf") else request.cap
        if error := LIMITS[self.kind](4 + len(request.text) // 4, cap, self.limit):
            self.rejected.append(request)
            return error
        return self.respond(request)
