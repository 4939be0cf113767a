"""Leaving out the checks on luck and on the seed, which start half of a small run's processes.

The tests in `tests/verdict` and `tests/released` keep them, as does any that starts the installed command.
"""

VARIABLE = "TESTS_LEAVE_OUT_CHECKS"
FOLDERS_WITH_CHECKS = ("verdict", "released")


def leave_out_checks(monkeypatch):
    """The variable passes this on to forked commands."""
    monkeypatch.setenv(VARIABLE, "1")
    monkeypatch.setattr("upslope.search.noise.RECHECKS", 0)
    monkeypatch.setattr("upslope.search.controller.can_compare", lambda _: False)
