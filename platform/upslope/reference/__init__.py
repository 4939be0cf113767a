"""Checks that the seed does as well in a sandbox as it does for its owner. docs/reference-run.md describes it."""
