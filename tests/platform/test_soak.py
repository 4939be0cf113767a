"""One run of the soak test. `python benchmarks/soak.py` makes twenty."""

from support.soak import soak


def test_a_run_that_meets_every_fault_and_is_killed_reaches_its_verdict_within_its_budget(tmp_path):
    outcome = soak(tmp_path, seed=3, trials=2)
    assert outcome.problems == [], outcome.log
    assert outcome.faults.total() > 10
