"""Codex, which speaks Responses."""

import json
import re
import shlex

from upslope_evidence.editing import Step
from upslope_workers.asking.limits import STREAM_RETRIES
from upslope_workers.editors.adapters.base import Adapter, Command, Reading, Start
from upslope_workers.gateway.wire import Json, as_list, as_object
from upslope_workers.sandbox import GATEWAY_URL
from upslope_workers.text import as_text

SETTINGS = {
    "model_provider": "upslope",
    "model_providers.upslope.name": "Upslope",
    "model_providers.upslope.base_url": f"{GATEWAY_URL}/v1",
    "model_providers.upslope.env_key": "OPENAI_API_KEY",
    # The gateway owns time limits, and retries whole requests.
    "model_providers.upslope.request_max_retries": 0,
    "model_providers.upslope.stream_max_retries": STREAM_RETRIES,
    "model_providers.upslope.stream_idle_timeout_ms": 2**31 - 1,
    # Its own sandbox cannot start inside ours, which already confines it.
    "sandbox_mode": "danger-full-access",
    "approval_policy": "never",
    "allow_login_shell": False,  # One would reset PATH, and lose the experiment's environment.
    "web_search": "disabled",
    "analytics.enabled": False,
    "check_for_update_on_startup": False,
    "skills.bundled.enabled": False,
    "agents.enabled": False,
    **{f"features.{name}": False for name in ("apps", "goals", "hooks", "image_generation", "multi_agent", "plugins")},
}


def command(start: Start) -> Command:
    argv = ["exec", *(["resume", start.session] if start.session else []), "--json", "--skip-git-repo-check"]
    argv += ["--ignore-user-config", "--ignore-rules", f"--model={start.model.model}"]
    argv += [f"--config={name}={json.dumps(value)}" for name, value in (SETTINGS | _model_settings(start)).items()]
    return [*argv, "-"], {"CODEX_HOME": str(start.memory)}


def _model_settings(start: Start) -> dict[str, object]:
    settings: dict[str, object] = {}
    if window := start.context_tokens:
        settings["model_context_window"] = window
        # vLLM counts the reply's cap against the window, so the history must be compacted well before it is full.
        settings["model_auto_compact_token_limit"] = max(window // 2, window * 9 // 10 - start.model.output_limit)
    if start.model.effort:
        settings["model_reasoning_effort"] = start.model.effort
    return settings


def read(event: Json, reading: Reading) -> None:
    kind, item = event.get("type"), as_object(event.get("item"))
    if kind == "thread.started":
        reading.session = str(event.get("thread_id"))
    elif kind in ("turn.completed", "turn.failed"):
        reading.has_ended = True
        reading.error = as_text(as_object(event.get("error")).get("message")) if kind == "turn.failed" else None
    elif item.get("type") == "agent_message":
        reading.say(item.get("text") if kind == "item.completed" else None)
    elif item and item.get("type") not in ("reasoning", "error", "todo_list"):
        reading.begin(item.get("id"), _step(item))
        if kind == "item.completed":
            reading.finish(item.get("id"), as_text(item.get("aggregated_output", item.get("status", ""))))


def _step(item: Json) -> Step:
    tool = str(item.get("type"))
    if tool == "command_execution":
        return Step(action="run", tool=tool, text=_without_shell(str(item.get("command"))))
    if tool == "file_change":
        paths = (str(as_object(change).get("path")) for change in as_list(item.get("changes")))
        return Step(action="edit", tool=tool, text=", ".join(paths))
    return Step(action="other", tool=tool, text=as_text(item))


def _without_shell(line: str) -> str:
    """Codex reports `ls -l` as `/bin/bash -c 'ls -l'`."""
    try:
        return shlex.split(line)[2] if re.match(r"\S*sh -l?c \S", line) else line
    except ValueError:
        return line


ADAPTER = Adapter("codex", "@openai/codex@0.177.4", ("openai", "vllm"), command, read)
