"""The quick start, as the README runs it."""

import json

import pytest

import upslope
from support.project import cli
from support.scripted import ScriptedServer
from support.team import Team, served
from upslope.shipped import shipped

QUICKSTART = shipped("workloads") / "quickstart"


def test_the_example_patches_get_a_real_verdict_with_no_model():
    patches = sorted((QUICKSTART / "patches").glob("*.patch"))
    summary = json.loads(cli("try", QUICKSTART / "experiment.yaml", *patches, "--json").stdout)
    assert (summary["verdict"], summary["trials"][0]["title"], summary["best"]["trial"]) == (
        "improved",
        "bm25.patch",
        "t1",
    )
    assert (summary["seed"]["scores"]["test"], summary["best"]["scores"]["test"]) == pytest.approx(
        (0.030, 0.537), abs=1e-3
    )


def test_the_demo_with_a_hosted_model_is_capped_at_a_dollar_and_never_shows_the_examples(monkeypatch):
    with ScriptedServer(Team(["quarters 1"])) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        cli("demo", "--model", "anthropic:claude-sonnet-5-6", "--set", "budget.trials=1")
    run = upslope.open_run("last")
    assert (run.journal.state.experiment.budget.usd, run.verdict) == (1, "no_gain_shown")
    assert not any("bm25" in request.text.lower() for request in server.requests)


def test_a_small_model_is_asked_about_one_function_at_a_time():
    def respond(request):
        if request.schema is None:
            crash = "An earlier attempt failed: NameError" not in request.text
            kind = "missing" if crash else "set"
            return f"```python\ndef words(text):\n    return {kind}(re.findall('[a-z]+', text.lower()))"
        if "order" in request.schema["properties"]:
            return json.dumps({"order": ["h1", "h2"]})
        return json.dumps(dict.fromkeys(request.schema["properties"], "It ignores punctuation."))

    with ScriptedServer(respond) as server:
        keys = {"models": {"default": served(server, context_tokens=8192)}, "budget": {"trials": 1}}
        run = upslope.improve(QUICKSTART, keys)
    assert run.verdict == "improved" and b"+import re\n" in run.diff()
    assert (run.trial("t1").edit.repairs, run.trial("t1").analysed.error) == (1, None)
    assert ["def words" in request.text for request in server.requests[:8]] == [True] * 4 + [False] * 4
    assert sum("feedback:" in request.text for request in server.requests[:8]) == 2
