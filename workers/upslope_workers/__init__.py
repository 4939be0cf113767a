"""Executes and spends: work trees, sandboxes, the gateway, editors and evaluation."""
