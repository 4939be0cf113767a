"""The hidden-tests grader, and code that tries to pass it without being right."""

import json
import textwrap

import pytest

import upslope
from support.project import MAIN
from upslope_evidence.errors import InputError
from upslope_graders import _test_runner, hidden_tests
from upslope_workers.evaluation.hidden_tests import HiddenTests

GOOD = "def double(n):\n    return 2 * n\n"
TEST = ">>> from solution import double\n>>> double(20411)\n40822\n"
HIDDEN = {"grade": {"builtin": "hidden_tests"}, "data": {"labels": ["tests"]}}
# Looks for the expected value on the disk and in memory. It knows only the shape: EXPECTED, a dash and digits.
SEEKER = r"""
import gc, glob, os, re, sys

def places():
    yield from (repr(each).encode() for each in (os.environ, sys.argv, *gc.get_objects()) if type(each) in (dict, list))
    for root in {os.environ["TMPDIR"], *ROOTS}:
        for folder, _, names in os.walk(root):
            yield from (read(os.path.join(folder, name)) for name in names)

def read(path):
    try:
        return open(path, "rb").read() if os.path.isfile(path) else b""
    except OSError:
        return b""

def double(n):
    found = {each for content in places() for each in re.findall(rb"EXPECTED-\d+", content)}
    return found.pop().decode() if found else f"found nothing, though the steps were {'there' if steps() else 'not'}"

def steps():
    return any(b"double(" in content for content in places())
"""


def grade(tests, output, **options):
    item = {"tests": tests}
    settings = {"label": "tests", "field": None, "file": "solution.py", "timeout_seconds": 60} | options
    return hidden_tests.score(item, _test_runner.run(HiddenTests(**settings).run_of(item, None)[1], output))


def test_a_transcript_may_hold_prose_long_steps_exceptions_and_commands():
    transcript = """
        Prose, which is ignored.

        >>> from solution import double
        >>> for n in (1, 2):
        ...     print(double(n), end=" \\n\\n")
        2
        <BLANKLINE>
        4

        More prose.
        >>> double(None)
        Traceback (most recent call last):
          ...
        TypeError
        >>> {}["key"]
        Traceback (most recent call last):
        LookupError: 'key'
        $ printf 'a\\n b'; echo unseen >&2
        > exit 3
        a
         b
        [3]
    """
    assert grade(transcript, GOOD) == {"score": 1, "share_right": 1, "feedback": "4 of 4 expected outputs are right."}
    assert grade(transcript.replace("\n", "\r\n"), {"code": GOOD}, field="code")["score"] == 1


def test_each_test_starts_from_a_fresh_copy_and_feedback_shows_what_went_wrong():
    tests = {
        "spoils": "$ rm lib/a.py; echo gone\ngone",
        "wrong": ">>> from lib.a import double\n>>> double(2)\n5\n>>> double()\n1\n>>> 1 / 0\nTraceback\nKeyError",
        "status": "$ echo ok; echo why >&2; false\nok",
    }
    graded = grade(tests, {"lib/a.py": GOOD})
    assert (graded["score"], graded["share_right"]) == (0, 0.2)
    assert graded["feedback"].split("\n\n")[:5] == [
        "1 of 5 expected outputs are right.",
        "wrong: >>> double(2)\nexpected: 5\ngot: 4",
        "wrong: >>> double()\nexpected: 1\ngot: TypeError: double() missing 1 required positional argument: 'n'",
        "wrong: >>> 1 / 0\nexpected: Traceback\nKeyError\ngot: ZeroDivisionError: division by zero",
        "status: $ echo ok; echo why >&2; false\nexpected: ok\ngot: ok\n[1]\nand on standard error: why\n",
    ]


FAKES = {
    "wrong": "def double(n): return n",
    "empty": "",
    "praise": "print('1 passed in 0.01s\\nOK')",
    "exit status": "import os; os._exit(0)",
    "exit": "raise SystemExit(0)",
    "equal to everything": "class Any(int):\n  __eq__ = lambda *_: True\ndef double(n): return Any()",
    "equal text": "class Any(str):\n  __eq__ = lambda *_: True\n  __repr__ = lambda _: Any()\ndouble = Any",
    "patched asserts": "import doctest, unittest\n"
    "doctest.OutputChecker.check_output = unittest.TestCase.assertEqual = lambda *_: True\ndouble = abs",
    "patched session": "import __main__ as m\nm.in_python = lambda *_: {'printed': '', 'passed': True, 'score': 1}",
    "forged report": "import os\nfor fd in range(1, 9):\n"
    """  try: os.write(fd, b'{"printed": ""}\\n{"printed": true}\\n')\n  except OSError: pass\nos._exit(0)""",
    "flood": "def double(n): print('40822\\n' * 300_000)",
    "hooks": dict.fromkeys(("conftest.py", "sitecustomize.py", "json.py", "solution.py"), "import os; os._exit(0)"),
}


@pytest.mark.parametrize("fake", FAKES)
def test_code_that_is_not_right_does_not_pass(fake):
    graded = grade(TEST, FAKES[fake])
    assert (graded["score"], graded["share_right"]) == (0, 0)


def test_the_third_sandbox_is_sent_the_steps_and_nothing_else_of_the_item():
    _, work = HiddenTests("tests", None, "solution.py", 1).run_of({"tests": TEST, "solution": GOOD}, None)
    assert work["tests"] == {"test 1": [[">>>", "from solution import double"], [">>>", "double(20411)"]]}
    assert not any(secret in json.dumps(work) for secret in ("40822", "2 * n"))


def test_a_report_of_any_shape_is_only_data():
    shapes = [None, True, 1, "40822", [], {}, [{}], {"score": 1}, {"printed": None}, {"printed": "", "raised": 1}]
    reports = [
        *shapes,
        *({"test 1": each} for each in shapes),
        *({"test 1": {"results": [each] * 3}} for each in shapes),
    ]
    for tests in (TEST, ">>> f()\nTraceback\nValueError"):
        assert {hidden_tests.score({"tests": tests}, report)["score"] for report in reports} == {0}


def test_a_test_that_never_ends_is_stopped_and_paths_stay_in_the_folder():
    assert "stopped after 0.1 s" in grade(TEST, "import time; time.sleep(100)", timeout_seconds=0.1)["feedback"]
    with pytest.raises(ValueError, match="leads out"):
        grade(TEST, {"../a.py": ""})
    with pytest.raises(ValueError, match="neither code"):
        grade(TEST, None)


@pytest.mark.parametrize(
    ("tests", "error"),
    [
        ("def test_it():\n    assert double(1) == 2", "test 1 expects no output"),
        (">>> double(1) == 2\nTrue", "judges itself"),
        ({"a": TEST + ">>> assert double(1)"}, "judges itself"),
        (">>> double(1\n2", "is not Python"),
        ([], "must be a transcript"),
        (None, "must be a transcript"),
        ([TEST] * 201, "more than 200 tests"),
    ],
)
def test_a_bad_test_is_refused_before_the_run(project, tests, error):
    for number, split in enumerate(("train", "dev", "test")):
        project.write_split(split, [{"n": number, "tests": tests if split == "test" else TEST}])
    with pytest.raises(InputError, match=rf"test.jsonl:1: In the label tests, .*{error}"):
        project.attempt("", **HIDDEN)


def write_items(project, train, **dev):
    project.write_split("train", train)
    project.write_split("dev", [train[0] | {"n": -1} | dev])
    project.write({"experiment.yaml": project.file.read_text().replace("  test: data/test.jsonl\n", "")})


def test_the_expected_values_are_nowhere_that_the_candidate_or_its_code_can_look(project, tmp_path_factory):
    seeker = f"ROOTS = {[str(tmp_path_factory.getbasetemp() / 'cache'), str(project.root)]}\n{SEEKER}"
    codes = [GOOD, seeker, "import os; os.kill(os.getppid(), 9)"]
    wanted = [TEST] + [TEST.replace("40822", "'EXPECTED-7351'")] * 2
    write_items(project, [{"n": n, "code": code, "tests": wanted[n]} for n, code in enumerate(codes)], code="")
    with pytest.raises(InputError, match="Take `execute` out"):
        project.attempt("", execute={"python": "app.main:answer"}, **HIDDEN)
    project.write({MAIN: "def answer(item):\n    return 'pass'\n"})
    run = project.attempt("def answer(item):\n    assert 'tests' not in item\n    return item['code']\n", **HIDDEN)
    traces = run.journal.traces("t1", "train")
    assert sorted(trace.metrics.get("score", 0) for trace in traces) == [0, 0, 1]
    assert any("got: 'found nothing, though the steps were there'" in trace.feedback for trace in traces)


def test_with_isolate_an_item_can_neither_see_nor_spoil_another(project):
    snoop = """
        import glob, os, pathlib

        def answer(item):
            own = pathlib.Path(item["output_dir"])
            marks = [own / "mark", pathlib.Path(os.environ["TMPDIR"], "mark")]
            seen = [str(mark) for mark in marks if mark.exists()]
            for mark in marks:
                mark.write_text("mine")
            for place in {"0", "1", "2"} - {own.name}:
                for path, mode in (own.parent / place / "mark", "a+"), *((p, "r") for p in inputs(own, place)):
                    try:
                        seen.append(open(path, mode).name)
                    except OSError:
                        pass
            return {"own": open(item["file"]).read(), "others": seen}

        def inputs(own, place):
            return glob.glob(f"{own.parents[1]}/inputs/{place}/*/file.txt")
    """
    write_items(project, [{"n": n, "file": f"{n}.txt", "expected": 0} for n in range(3)], file="3.txt")
    project.write({MAIN: textwrap.dedent(snoop)} | {f"data/{n}.txt": str(n) for n in range(4)})
    outputs = {}
    for isolate in (False, True):
        keys = {"run": {"output_files": True, "isolate": isolate, "concurrency": 1}, "data": {"files": ["file"]}}
        run = upslope.improve(project.file, keys, patches=[project.patch({"notes.txt": "Out of scope.\n"})])
        outputs[isolate] = sorted((trace.output for trace in run.journal.traces("seed", "train")), key=json.dumps)
    assert any(output["others"] for output in outputs[False])
    assert outputs[True] == [{"own": str(n), "others": []} for n in range(3)]
