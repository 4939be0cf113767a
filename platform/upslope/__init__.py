"""Decides what to try and shows what was found."""
