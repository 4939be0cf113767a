"""Runs programs that nobody has reviewed. docs/security.md says what each kind of sandbox guarantees."""

from upslope_workers.sandbox.base import GATEWAY_URL, Exit, Launch, Process, Sandbox
from upslope_workers.sandbox.choice import open_sandbox
from upslope_workers.sandbox.command import Finished, run_command

__all__ = ["GATEWAY_URL", "Exit", "Finished", "Launch", "Process", "Sandbox", "open_sandbox", "run_command"]
