"""Claude Code, which speaks Messages."""

from upslope_evidence.editing import Action, Step
from upslope_workers.asking.limits import STREAM_RETRIES
from upslope_workers.editors.adapters.base import Adapter, Command, Reading, Start
from upslope_workers.gateway.wire import Json, as_list, as_object
from upslope_workers.text import as_text

# Each tool's action in the trace, and the argument that says what it was done to.
TOOLS: dict[str, tuple[Action, str]] = {
    "Bash": ("run", "command"),
    "Read": ("read", "file_path"),
    "Edit": ("edit", "file_path"),
}


def command(start: Start) -> Command:
    """--bare leaves out the repository's hooks and MCP servers. With dontAsk, all but the named tools are refused."""
    tools = ",".join(name for name in TOOLS if start.may_edit or name != "Edit")
    argv = ["--bare", "--print", "--output-format=stream-json", "--verbose", f"--model={start.model.model}"]
    argv += ["--setting-sources=", "--permission-mode=dontAsk", f"--tools={tools}", f"--allowedTools={tools}"]
    env = {
        "CLAUDE_CONFIG_DIR": str(start.memory),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(start.reply_tokens),
        "CLAUDE_CODE_MAX_RETRIES": str(STREAM_RETRIES),
        "API_TIMEOUT_MS": str(2**31 - 1),  # The gateway owns time limits.
    }
    if start.context_tokens:
        # The first is for a model that it does not know, and the second for one that it does.
        env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(start.context_tokens)
        env["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = str(start.context_tokens)
    if effort := start.model.effort:
        argv.append(f"--effort={'low' if effort in ('none', 'minimal') else effort}")
    return [*argv, *([f"--resume={start.session}"] if start.session else [])], env


def read(event: Json, reading: Reading) -> None:
    for part in map(as_object, as_list(as_object(event.get("message")).get("content"))):
        if part.get("type") == "text" and event.get("type") == "assistant":
            reading.say(part.get("text"))
        elif part.get("type") == "tool_use":
            tool, given = str(part.get("name")), as_object(part.get("input"))
            action, subject = TOOLS.get(tool, ("other", ""))
            reading.begin(part.get("id"), Step(action=action, tool=tool, text=as_text(given.get(subject, given))))
        elif part.get("type") == "tool_result":
            reading.finish(part.get("tool_use_id"), as_text(part.get("content", "")))
    if event.get("type") == "result":
        reading.session, reading.has_ended = str(event.get("session_id")), True
        if event.get("is_error"):
            reading.error = as_text(event.get("result") or event.get("errors") or event.get("subtype"))


ADAPTER = Adapter("claude", "@anthropic-ai/claude-code@2.1.358", ("anthropic", "vllm"), command, read)
