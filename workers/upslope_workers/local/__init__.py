"""The `local:` provider: downloads a small open model and serves it on this machine's loopback."""

from upslope_workers.local.server import SLOTS, serve

__all__ = ["SLOTS", "serve"]
