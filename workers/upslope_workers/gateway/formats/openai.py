"""OpenAI's API, which most other servers speak too, with the routes that vLLM and llama.cpp add to it."""

from upslope_workers.gateway.formats.route import Route, words

# Sampling settings of vLLM and llama.cpp, which the vendors ignore or reject by themselves.
SAMPLING = words(
    "top_k min_p typical_p repetition_penalty repeat_penalty min_tokens stop_token_ids ignore_eos skip_special_tokens "
    "include_stop_str_in_output structured_outputs grammar json_schema chat_template_kwargs add_generation_prompt "
    "continue_final_message prompt_logprobs include_reasoning cache_prompt cache_salt"
)
_GENERATING = SAMPLING | words(
    "model stream stream_options temperature top_p top_logprobs tools tool_choice parallel_tool_calls metadata user "
    "safety_identifier prompt_cache_key prompt_cache_options prompt_cache_retention service_tier reasoning"
)
_CHAT = _GENERATING | words(
    "messages max_tokens max_completion_tokens n stop seed frequency_penalty presence_penalty logit_bias logprobs "
    "response_format reasoning_effort verbosity functions function_call modalities"
)
_RESPONSES = _GENERATING | words(
    "input instructions max_output_tokens max_tool_calls text include truncation client_metadata"
)
_POOLING = SAMPLING | words(
    "model input messages encoding_format dimensions user task truncate_prompt_tokens add_special_tokens normalize "
    "use_activation embed_dtype endianness"
)
_SCORE = SAMPLING | words(
    "model query queries documents text_1 text_2 top_n truncate_prompt_tokens use_activation user"
)

HELLO = [{"role": "user", "content": "Hello."}]
INPUT_ONLY = ("openai", "embeddings")

CHAT = Route(
    "chat",
    "openai",
    "chat/completions",
    _CHAT,
    ("openai", "chat"),
    {"messages": HELLO},
    caps=("max_tokens", "max_completion_tokens"),
    thinking=("reasoning.max_tokens",),
)
RESPONSES = Route(
    "responses",
    "openai",
    "responses",
    _RESPONSES,
    ("openai", "responses"),
    {"input": HELLO},
    turns="input",
    caps=("max_output_tokens",),
)
INPUT_TOKENS = Route("input_tokens", "openai", "responses/input_tokens", _RESPONSES, None, {"input": HELLO}, "input")
EMBEDDINGS = Route("embeddings", "openai", "embeddings", _POOLING, INPUT_ONLY, {"input": "Hello."})
ROUTES = (
    CHAT,
    RESPONSES,
    INPUT_TOKENS,
    EMBEDDINGS,
    Route("pooling", "openai", "pooling", _POOLING, INPUT_ONLY, {"input": "Hello."}, under_v1=False),
    Route("score", "openai", "score", _SCORE, INPUT_ONLY, {"text_1": "Hello.", "text_2": "Hi."}, under_v1=False),
    Route("rerank", "openai", "rerank", _SCORE, INPUT_ONLY, {"query": "Hello.", "documents": ["Hi."]}, under_v1=False),
)
