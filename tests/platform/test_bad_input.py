"""Bad input gets one message with the place and the remedy, and nothing is spent."""

import json
import re

import pytest

import upslope
from support.project import EXPERIMENT as WITH_SEARCH
from support.project import MAIN, cli, rows, solver
from support.scripted import ScriptedServer
from support.team import Team, asker, served
from upslope.intake.loading import load, read_layers
from upslope.shipped import shipped

EXPERIMENT = WITH_SEARCH.partition("search:")[0]
GPT = "models: {default: 'openai:gpt-6-luna'}\n"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


def edited(old, new):
    assert old in EXPERIMENT
    return EXPERIMENT.replace(old, new) + GPT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edited("scope:", "scoep:"), r"yaml:2: Unknown key scoep\. Did you mean scope\?"),
        (edited("  labels:", "  Label:"), r"yaml:7: Unknown key data\.Label\. Did you mean labels\?"),
        (EXPERIMENT + "usd: 5\n", r"yaml:10: Unknown key usd\. It belongs under budget"),
        (EXPERIMENT + "models:\n  workflow:\n  - name: openai:a\n    prise: 1\n", r"yaml:13: .*Did you mean price"),
        (edited("  labels: [expected]\n", ""), r"yaml:3: data\.labels is missing\. Add labels: \[expected\]"),
        (
            edited("[expected]", "[expceted]"),
            r"yaml:7: .*train\.jsonl:1 has no field 'expceted'\. Did you mean 'expected'",
        ),
        (edited("data/dev", "data/deev"), r"yaml:5: Cannot read .*deev\.jsonl: No such file"),
        (edited("app/**", "src/**"), r"yaml:2: The scope \['src/\*\*'\] matches no file .* which has app, data"),
        (edited("app/**", "*.py"), r'yaml:2: The scope covers grader\.py.*add "!grader\.py"'),
        (edited('"app/**"', "app/, data/"), r"yaml:2: The scope covers data/dev\.jsonl"),
        (edited("grader:score", "grade:score"), r"yaml:9: There is no grade\.py"),
        (edited("grader:score", "app.main:score"), r"yaml:9: app/main\.py holds both"),
        (edited("app.main:answer", "app/main.py"), r'yaml:8: .*Write "module:function"'),
        (edited('{python: "app.main:answer"}', "app.main:answer"), r"yaml:8: run must be a mapping"),
        (edited("data/test", "data/train"), r"train\.jsonl:1: test item train100 has the same inputs as train item"),
        (edited("  labels", "  mounts: {all: data}\n  labels"), r"yaml:7: The mount all would show .*dev\.jsonl"),
        (edited("  labels", "  mounts: {docs: docs}\n  labels"), r"yaml:7: There is no .*docs"),
        (edited("  train", "\ttrain"), r"yaml:4: This is not valid YAML"),
        (EXPERIMENT + "goal: Again.\n", r"yaml:10: .*duplicate key.*Keep only one"),
        (EXPERIMENT + "budget: {usd: -1}\n", r"yaml:10: budget\.usd cannot be -1\. It must be greater than 0"),
        (EXPERIMENT + "budget: {usd: .inf}\n", r"yaml:10: budget\.usd cannot be inf"),
        (EXPERIMENT + "models: {default: gpt-6-luna}\n", r"yaml:10: .*needs a provider"),
        (EXPERIMENT + "models:\n  default: openai:gpt-unheard-of\n", r"yaml:11: No price is known"),
        (EXPERIMENT + "models: {default: 'vllm:qwen'}\n", r"yaml:10: .*base_url"),
        (EXPERIMENT, r"yaml:1: No model is named for the proposer"),
        (EXPERIMENT + ALIASES, r"yaml: It has over 20000 values"),
        (
            EXPERIMENT + ALIASES.replace("[*", "{<<: [*").replace("]\n", "]}\n")[:-1].replace("[x, x]}", "{x: 1}"),
            "over",
        ),
        (EXPERIMENT + "name: " + "[" * 100_000, r"yaml: It has over 20000 values or 20 levels"),
        (EXPERIMENT + "budget: {usd: 2,50}\n", r"yaml:10: '50' is read as a key with no value"),
        (EXPERIMENT + "budget: {usd:1}\n", r"yaml:10: 'usd:1' is read as a key .* space after each colon"),
        (EXPERIMENT + "checks: [{command: echo a,b}]\n", r"yaml:10: Unknown key checks\.0\.b"),
        (EXPERIMENT + "budget:\ntrails:\n", r"yaml:11: Unknown key trails"),
        (EXPERIMENT + 'repo: "a\\0"\n', r"yaml:10: This has a character that is not text"),
        (EXPERIMENT + f"repo: {'a' * 300}\n", r"yaml:10: repo is too long for a path"),
        (EXPERIMENT + "repo: ~nobody-at-all/x\n", r"yaml:10: There is no folder"),
        (edited("  labels", "  path: all.csv\n  labels"), r"yaml:3: data: give either `path`"),
        ("- a list\n", r"yaml:1: An experiment is a mapping"),
        ("", r"yaml:1: goal is missing"),
    ],
    ids=lambda value: re.sub(r"\W+", "-", value[-24:]),
)
def test_a_bad_experiment_is_refused_before_a_run_begins(project, text, message):
    project.file.write_text(text)
    with pytest.raises(upslope.InputError, match=message):
        project.improve()
    assert upslope.runs() == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"n": 1, "expected": 2}\n{"n": 2,\n', r"train\.jsonl:2: This is not valid JSON"),
        (b'{"n": NaN, "expected": 2}\n', r"train\.jsonl:1: This is not valid JSON"),
        (b'{"n": 1, "expected": 2}\n{"n": 2, "Expected": 4}\n', r"train\.jsonl:2 has no field 'expected'"),
        (b'\n"text"\n', r"train\.jsonl:2: An item must be a JSON object"),
        (b'\n{"n": "caf\xe9"}', r"train\.jsonl:2: This is not UTF-8"),
        (b'{"n": 1e999, "expected": 2}', r"train\.jsonl:1: .*too large"),
        (b'{"n": 1, "expected": 2, "Expected ": 2}', r"train\.jsonl:1: 'Expected ' looks like the label"),
        (b"[" * 5000, r"train\.jsonl:1: .*nested too deeply"),
        (b'[{"n": 1, "expected": 2},\n{"n": 2, "expected": 2}', r"train\.jsonl:2: .*does not end"),
        (b"n,expected\n1,2\n", r"train\.jsonl:1: .*JSON Lines"),
        (b'{"N": 1, "note": "", "expected": 2}', r"dev\.jsonl:1: The dev items have 'n' and no 'N'"),
        (b"\n", r"yaml:4: .*has no items"),
        (
            "\n".join(json.dumps(row | {"id": f"other{row['n']}"}) for row in rows("test")).encode(),
            r"test\.jsonl:1: .*has the same inputs as train item other300 .*nothing is left of test",
        ),
    ],
)
def test_bad_data_is_refused_with_its_line(project, content, message):
    (project.root / "data/train.jsonl").write_bytes(content)
    with pytest.raises(upslope.InputError, match=message):
        project.attempt(solver(4))


def test_files_as_people_save_them_give_the_clean_files_result(project):
    clean = project.attempt(solver(3)).journal.state.start.splits
    for file in (project.file, project.root / "data/train.jsonl"):
        file.write_bytes(b"\xef\xbb\xbf\r\n" + file.read_bytes().replace(b"\n", b"\r\n \r\n"))
    project.write({"data/dev.jsonl": json.dumps(rows("dev")[::-1], indent=2)})
    patch = project.patch(solver(3))
    patch.write_bytes(b"\xef\xbb\xbf" + patch.read_bytes().replace(b"\n", b"\r\n").rstrip())
    saved = upslope.improve(project.file, patches=[patch])
    assert (saved.journal.state.start.splits, saved.best.scores["test"]) == (clean, 0.75)


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        ({MAIN: "import missing_package\n"}, {}, r"(?s)yaml:8: The seed cannot.*missing_package.*environment:"),
        (
            {MAIN: "def answer(item):\n    return item['expected']\n"},
            {},
            r'(?s)yaml:8: .*"app/main.py", line 2.*KeyError',
        ),
        ({"grader.py": "def score(item, output):\n    return 'good'\n"}, {}, r"yaml:9: .*no number for 'score'"),
        ({"grader.py": "def score(:\n"}, {}, r"(?s)yaml:9: .*grader could not start.*SyntaxError"),
        ({}, {"checks": [{"command": "false"}]}, r"the check `false` exited with status 1"),
        ({}, {"run": {"command": "echo Ready; sleep 60", "timeout_seconds": 0.5}}, r"(?s)no reply.*Ready.*flush"),
        ({MAIN: "def answer(item):\n    return 'x' * 4_000_001\n"}, {}, r"larger than 4000000 bytes"),
        ({}, {"run": {"command": "cat /dev/zero"}}, r"a line of more than 4000000 bytes"),
        ({MAIN: asker()}, {}, r"HTTP Error 4"),
    ],
)
def test_a_seed_that_cannot_run_stops_the_run_before_any_spend(project, files, keys, message):
    project.write(files)
    with ScriptedServer(Team([])) as server, pytest.raises(upslope.InputError, match=message):
        project.improve(models={"default": served(server)}, **keys)
    assert (server.requests, upslope.open_run("last").status) == ([], "failed")


def test_a_missing_or_refused_key_is_reported_at_its_line(project, monkeypatch):
    project.file.write_text(EXPERIMENT + GPT)
    with ScriptedServer(Team([]), key="another-dummy-key") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        refused = cli("run", project.file, check=False)
    assert (refused.returncode, server.requests) == (2, [])
    assert re.fullmatch(r"Error: .*yaml:10: .*OPENAI_API_KEY.*\n", refused.stderr)
    assert "dummy-openai" not in refused.stderr
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(upslope.InputError, match=r"yaml:10: .*OPENAI_API_KEY"):
        project.improve()


def test_patches_that_cannot_apply(project):
    stale = project.patch(solver(4))
    project.write({MAIN: solver(2)})
    for patch, message in (
        (stale, "does not apply"),
        (project.file.with_suffix(".no"), "missing"),
        (project.file, "No valid"),
    ):
        with pytest.raises(upslope.InputError, match=message):
            upslope.improve(project.file, patches=[patch])
    run = upslope.improve(project.file, patches=[stale, project.patch(solver(4))])
    assert [trial.status for trial in run.trials] == ["failed", "promoted"]


def test_later_layers_win_and_paths_start_from_their_own_file(project, tmp_path):
    overlay = tmp_path / "elsewhere" / "overlay.yaml"
    overlay.parent.mkdir()
    overlay.write_text("data: {test: held.jsonl}\nrun: {command: ./go}\nbudget: {usd: 9, trials: 7}\n")
    settings = ["budget.usd=1e-1", "data.dev=null", "goal=Fix: this", "models.default.concurrency=2"]
    experiment = load(read_layers([project.root, overlay, "vllm", "anthropic"], settings))
    assert (experiment.data.train, experiment.data.dev) == (project.root / "data/train.jsonl", None)
    assert (experiment.repo, experiment.data.test) == (project.root, overlay.parent / "held.jsonl")
    assert (experiment.run.python, experiment.run.command, experiment.goal) == (None, "./go", "Fix: this")
    assert (experiment.budget.usd, experiment.budget.trials, experiment.budget.minutes) == (0.1, 7, 120)
    assert (experiment.models.default.base_url, experiment.models.default.concurrency) == (None, 2)
    with pytest.raises(upslope.InputError, match=r"^--set budget\.usdd: Unknown key"):
        load(read_layers([project.file], ["budget.usdd=1"]))


@pytest.mark.parametrize("overlay", sorted(shipped("configs").glob("*.yaml")), ids=lambda path: path.name)
def test_every_shipped_config_is_valid(project, overlay):
    assert load(read_layers([project.file, overlay], [])).goal
