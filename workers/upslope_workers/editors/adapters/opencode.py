"""OpenCode, which speaks whatever the model's provider does."""

import json

from upslope_evidence.editing import Action, Step
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.editors.adapters.base import Adapter, Command, Reading, Start
from upslope_workers.gateway.wire import Json, as_object
from upslope_workers.sandbox import GATEWAY_URL
from upslope_workers.text import as_text

# Each tool's action in the trace, and the argument that says what it was done to.
TOOLS: dict[str, tuple[Action, str]] = {
    "bash": ("run", "command"),
    "read": ("read", "filePath"),
    "edit": ("edit", "filePath"),
    "write": ("edit", "filePath"),
    "apply_patch": ("edit", "patchText"),
}
CLIENTS = {"anthropic": "@ai-sdk/anthropic", "openai": "@ai-sdk/openai", "vllm": "@ai-sdk/openai-compatible"}
DISABLED = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "PROJECT_CONFIG", "CLAUDE_CODE")
# At each start it fetches its kit for plugins from npm, unless that seems to be installed. It is given no plugins.
FILES = {
    "config/opencode/node_modules/.keep": "",
    "config/opencode/package-lock.json": json.dumps({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}),
}


def command(start: Start) -> Command:
    """It gets no grep or glob tool, since for those it would download ripgrep."""
    model = start.model
    limit = {"context": model.context_limit, "output": start.reply_tokens}
    provider = {
        "npm": CLIENTS[model.provider],
        "options": {"baseURL": f"{GATEWAY_URL}/v1", "apiKey": "{env:OPENAI_API_KEY}", "timeout": False},
        "models": {model.model: {"limit": limit, "options": _effort_options(model)}},
    }
    allowed = ["bash", "read", "external_directory", *(["edit"] if start.may_edit else [])]
    config = {
        "provider": {"upslope": provider},
        "enabled_providers": ["upslope"],
        "permission": {"*": "deny"} | dict.fromkeys(allowed, "allow"),
        "share": "disabled",
        **dict.fromkeys(("snapshot", "formatter", "lsp"), False),
    }
    argv = ["run", "--pure", "--format=json", "--title=Upslope", f"--model=upslope/{model.model}"]
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "XDG_DATA_HOME": str(start.memory)}
    env["XDG_CONFIG_HOME"] = str(start.memory / "config")
    env |= {f"OPENCODE_DISABLE_{name}": "1" for name in DISABLED}
    return [*argv, *([f"--session={start.session}"] if start.session else [])], env


def _effort_options(model: ModelSpec) -> dict[str, str]:
    """Its --variant flag works only for models in its own catalogue, so the option goes straight to the client."""
    if model.effort is None:
        return {}
    if model.provider == "anthropic":
        return {"effort": "low" if model.effort in ("none", "minimal") else model.effort}
    return {"reasoningEffort": model.effort}


def read(event: Json, reading: Reading) -> None:
    kind, part = event.get("type"), as_object(event.get("part"))
    reading.session = str(event.get("sessionID"))
    if kind == "text":
        reading.say(part.get("text"))
    elif kind == "tool_use":
        tool, state = str(part.get("tool")), as_object(part.get("state"))
        (action, subject), given = TOOLS.get(tool, ("other", "")), as_object(state.get("input"))
        reading.begin(part.get("id"), Step(action=action, tool=tool, text=as_text(given.get(subject, given))))
        reading.finish(part.get("id"), as_text(state.get("output", state.get("error", ""))))
    elif kind in ("step_start", "step_finish"):
        reading.has_ended = kind == "step_finish" and part.get("reason") != "tool-calls"
        reading.error = None  # It reports a full context window as an error, and then compacts its history and goes on.
    elif kind == "error":
        error = as_object(event.get("error"))
        reading.has_ended, reading.error = True, as_text(as_object(error.get("data")).get("message") or error)


ADAPTER = Adapter("opencode", "opencode-ai@1.19.5", ("anthropic", "openai", "vllm"), command, read, FILES)
