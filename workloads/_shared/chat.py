"""One turn of a conversation with tools, through the SDK of the workflow's model.

A message is {"role": "system" | "user" | "assistant" | "tool", "content": text}. An assistant's also has "calls", each
{"id", "name", "arguments"} with the arguments as JSON text, and a tool's has the "id" of the call that it answers.
A tool is {"name", "description", "parameters"}, with a JSON schema.
"""

import json
import os

from llm import HOSTED, THINKING_TOKENS, anthropic_client, openai_client


def chat(messages, tools, *, tool_choice="auto", max_tokens=2000):
    """Returns the assistant's message. With `tool_choice="none"` it can only write text."""
    model, provider = os.environ["UPSLOPE_WORKFLOW_MODEL"], os.environ["UPSLOPE_WORKFLOW_PROVIDER"]
    if provider == "anthropic":
        return chat_anthropic(model, messages, tools, tool_choice, max_tokens + THINKING_TOKENS)
    if provider == "openai":
        return chat_openai(model, messages, tools, tool_choice, max_tokens + THINKING_TOKENS)
    return chat_compatible(model, messages, tools, tool_choice, max_tokens + THINKING_TOKENS * (provider in HOSTED))


def tool_of(function, *parameters):
    """Describes a function whose parameters are all text, by its name and docstring."""
    properties = {name: {"type": "string"} for name in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": function.__name__, "description": function.__doc__, "parameters": schema}


def assistant(text, calls):
    calls = [{"id": id, "name": name, "arguments": arguments} for id, name, arguments in calls]
    return {"role": "assistant", "content": text or "", "calls": calls}


def chat_anthropic(model, messages, tools, tool_choice, max_tokens):
    turns = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] != "system" and (blocks := anthropic_blocks(message)):
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    system = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
    tools = [{"name": t["name"], "description": t["description"], "input_schema": t["parameters"]} for t in tools]
    blocks = (
        anthropic_client()
        .messages.create(
            model=model,
            messages=turns,
            max_tokens=max_tokens,
            **({"system": system} if system else {}),
            **({"tools": tools, "tool_choice": {"type": tool_choice}} if tools else {}),
        )
        .content
    )
    text = "".join(block.text for block in blocks if block.type == "text")
    calls = [(block.id, block.name, json.dumps(block.input)) for block in blocks if block.type == "tool_use"]
    # Anthropic wants a turn's thinking sent back with the results of its calls.
    return assistant(text, calls) | {"thinking": [block.to_dict() for block in blocks if "thinking" in block.type]}


def anthropic_blocks(message):
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["id"], "content": message["content"]}]
    text = [{"type": "text", "text": message["content"]}] if message["content"].strip() else []
    calls = [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": json.loads(call["arguments"])}
        for call in message.get("calls", ())
    ]
    return [*message.get("thinking", ()), *text, *calls] if text or calls else []


def chat_openai(model, messages, tools, tool_choice, max_tokens):
    """Through Responses, since OpenAI's Chat Completions refuses tools while a model reasons."""
    turns = []
    for message in messages:
        if message["role"] == "tool":
            turns.append({"type": "function_call_output", "call_id": message["id"], "output": message["content"]})
        elif message["content"]:
            turns.append({"role": message["role"], "content": message["content"]})
        for call in message.get("calls", ()):
            turns.append(
                {"type": "function_call", "call_id": call["id"], "name": call["name"], "arguments": call["arguments"]}
            )
    tools = [{"type": "function", **tool, "strict": False} for tool in tools]
    reply = openai_client().responses.create(
        model=model,
        input=turns,
        max_output_tokens=max_tokens,
        store=False,
        **({"tools": tools, "tool_choice": tool_choice} if tools else {}),
    )
    calls = [(part.call_id, part.name, part.arguments) for part in reply.output if part.type == "function_call"]
    return assistant(reply.output_text, calls)


def chat_compatible(model, messages, tools, tool_choice, max_tokens):
    """For vLLM, and any other server that speaks Chat Completions."""
    turns = []
    for message in messages:
        turns.append({"role": message["role"], "content": message["content"]})
        if message["role"] == "tool":
            turns[-1]["tool_call_id"] = message["id"]
        if message.get("calls"):
            turns[-1]["tool_calls"] = [
                {"id": call["id"], "type": "function", "function": {key: call[key] for key in ("name", "arguments")}}
                for call in message["calls"]
            ]
    tools = [{"type": "function", "function": tool} for tool in tools]
    reply = openai_client().chat.completions.create(
        model=model,
        messages=turns,
        max_completion_tokens=max_tokens,
        **({"tools": tools, "tool_choice": tool_choice} if tools else {}),
    )
    message = reply.choices[0].message
    return assistant(message.content, [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()])
