"""The quick start's frozen data, its grader, and the scores that its README states."""

import hashlib
import json
import math
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

WORKLOAD = Path(__file__).parents[2] / "workloads/quickstart"
SPLITS = ("train", "dev", "test")
RUN_SEED = """
import json, sys
from pipeline.search import answer
json.dump([answer({"query": query}) for query in json.load(sys.stdin)], sys.stdout)
"""


def rows(name):
    return [json.loads(line) for line in (WORKLOAD / f"data/{name}.jsonl").read_text().splitlines()]


DOCUMENTS = {document["id"]: document for document in rows("corpus/corpus")}
ITEMS = [item for split in SPLITS for item in rows(split)]
ITEM, OTHER = ITEMS[0], ITEMS[1]["expected"]


@pytest.fixture(scope="module")
def score():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UPSLOPE_MOUNT_CORPUS", str(WORKLOAD / "data/corpus"))
        yield runpy.run_path(str(WORKLOAD / "grader.py"))["score"]


def test_the_data_is_frozen():
    data = b"".join((WORKLOAD / f"data/{name}.jsonl").read_bytes() for name in (*SPLITS, "corpus/corpus"))
    assert hashlib.sha256(data).hexdigest() == "27fac1361a1308df606d35ee30ea0198facf51a883f8f8dead9faa0e37bd7d93"


def test_splits_are_disjoint_and_each_item_has_its_own_document():
    assert [len(rows(split)) for split in SPLITS] == [300, 300, 454]
    assert len({item["id"] for item in ITEMS}) == len({item["query"].lower() for item in ITEMS}) == len(ITEMS)
    assert sorted(item["expected"] for item in ITEMS) == list(DOCUMENTS)


def test_no_document_holds_a_docstring_or_its_query():
    for item in ITEMS:
        code = DOCUMENTS[item["expected"]]["code"]
        assert item["query"] not in " ".join(code.split())
        assert not re.search(r':\n\s*r?"""', code)


def test_the_score_falls_with_rank_and_repeats_do_not_help(score):
    right = ITEM["expected"]
    assert score(ITEM, [right] * 10)["score"] == 1
    assert score(ITEM, [OTHER, OTHER, right, right])["score"] == 0.5
    assert score(ITEM, [OTHER] * 9 + [right])["score"] == pytest.approx(1 / math.log2(11))
    assert score(ITEM, [OTHER] * 10 + [right])["score"] == 0


def test_feedback_names_the_expected_function_its_rank_and_the_winner(score):
    expected, winner = DOCUMENTS[ITEM["expected"]]["name"], DOCUMENTS[OTHER]["name"]
    assert score(ITEM, [OTHER, ITEM["expected"]])["feedback"].startswith(
        f"Expected {expected}: ranked 2. First was {winner}. The expected code starts: def {expected}("
    )


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.floats() | st.text() | st.just(OTHER),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_any_wrong_json_scores_zero_with_short_feedback(score, output):
    result = score(ITEM, output)
    assert result["score"] == 0
    assert 0 < len(result["feedback"]) < 400


@pytest.mark.parametrize("patch", [None, "fold-plurals", "split-identifiers", "bm25"])
def test_the_seed_and_each_patch_score_what_the_readme_says(score, tmp_path, patch):
    shutil.copytree(WORKLOAD / "pipeline", tmp_path / "pipeline")
    if patch:
        subprocess.run(["git", "apply", WORKLOAD / f"patches/{patch}.patch"], cwd=tmp_path, check=True)
    queries = json.dumps([item["query"] for item in ITEMS]).encode()
    outputs = iter(
        json.loads(subprocess.check_output([sys.executable, "-S", "-c", RUN_SEED], cwd=tmp_path, input=queries))
    )
    means = [sum(score(item, next(outputs))["score"] for item in items) / len(items) for items in map(rows, SPLITS)]
    label = f"| `patches/{patch}.patch`" if patch else "| `pipeline/search.py`"
    (row,) = [line for line in (WORKLOAD / "README.md").read_text().splitlines() if line.startswith(label)]
    assert row.endswith("".join(f"| {mean:.3f} " for mean in means) + "|")


def test_prepare_refuses_any_other_wheel(tmp_path):
    (tmp_path / "other.whl").write_text("other")
    command = [sys.executable, WORKLOAD / "prepare.py", tmp_path / "other.whl", "--out", tmp_path / "data"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "pip download --no-deps networkx==3.4.2" in result.stderr
    assert not (tmp_path / "data").exists()
