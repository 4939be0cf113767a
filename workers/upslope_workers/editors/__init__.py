"""Editors write a trial's patch, and the edit job checks it."""
