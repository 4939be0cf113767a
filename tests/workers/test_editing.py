"""Edits keep a file's style, and a model's Python is fitted into the file around it."""

from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from upslope_workers.editors import files
from upslope_workers.editors.python_source import fit
from upslope_workers.editors.rewrite import code_in
from upslope_workers.workspace.scope import Scope

OLD = '''\
"""Search."""
from data import DOCUMENTS  # kept


def words(text):
    return text.split()


INDEX = [words(each) for each in DOCUMENTS]  # kept too
'''


@pytest.fixture
def tree(tmp_path):
    return SimpleNamespace(path=tmp_path, scope=Scope(["*.txt"]), flag=lambda _: None)


@settings(derandomize=True, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    others=st.lists(st.text("ab \t\x0cé", min_size=1, max_size=4), min_size=1, max_size=4),
    at=st.integers(0, 4),
    ending=st.sampled_from(["\n", "\r\n"]),
    models_ending=st.sampled_from(["\n", "\r\n"]),
    final=st.booleans(),
    models_final=st.booleans(),
)
def test_edits_keep_line_endings_and_the_final_newline(tree, others, at, ending, models_ending, final, models_final):
    def saved(*middle):
        return (ending.join([*others[:at], *middle, *others[at:]]) + ending * final).encode()

    file = tree.path / "file.txt"
    file.write_bytes(saved("x", "y"))
    files.replace(tree, "file.txt", f"x{models_ending}y", f"1{models_ending}2{models_ending}3")
    assert file.read_bytes() == saved("1", "2", "3")
    files.write(tree, "file.txt", models_ending.join([*others[:at], "z", *others[at:]]) + models_ending * models_final)
    assert file.read_bytes() == saved("z")


def test_a_failed_edit_echoes_the_lines_as_they_now_read(tree):
    (tree.path / "file.txt").write_text("".join(f"value_{n} = {n}\n" for n in range(100)))
    with pytest.raises(files.FileError, match=r"(?s)not in file\.txt.*\n61\tvalue_60 = 60\n") as error:
        files.replace(tree, "file.txt", "value_60 = 'stale'", "")
    assert "value_5 " not in str(error.value)
    with pytest.raises(files.FileError, match=r"(?s)11 times.*\n10\tvalue_9 = 9"):
        files.replace(tree, "file.txt", "value_9", "")


def test_a_link_does_not_lead_a_tool_out_of_the_tree(tree, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "labels.txt"
    outside.write_text("Secret.")
    (tree.path / "link.txt").symlink_to(outside)
    for use in (lambda: files.read(tree, "link.txt"), lambda: files.write(tree, "link.txt", "x")):
        with pytest.raises(files.FileError, match="outside the repository"):
            use()


def test_a_function_is_replaced_with_what_it_needs_and_without_its_examples():
    new = """\
import nltk
STOP = {"a"}
UNUSED = 1
DOCUMENTS = ["an example"]
def words(text):
    return Counter(w for w in re.split(r"\\W", text) if w not in STOP)
print(words("x"))
"""
    function = 'STOP = {"a"}\n\n\n' + "".join(new.splitlines(keepends=True)[4:6])
    expected = OLD.replace("def words(text):\n    return text.split()\n", function)
    assert fit(OLD, new, may_be_whole=False) == expected.replace(
        "from data", "from collections import Counter\nimport re\nfrom data"
    )


def test_a_whole_file_replaces_the_old_one_and_a_reworded_function_changes_nothing():
    whole = "from data import DOCUMENTS\nINDEX = [set(each) for each in DOCUMENTS]\n"
    assert fit(OLD, whole, may_be_whole=True) == whole
    assert fit(OLD, "def words(text):\n  # Better.\n  return (text).split()\n", may_be_whole=True) == OLD


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("Here:\r\n```python\r\nx = 1\r\n```\r\nUse it:\n```\nx\n```", "x = 1\n"),
        ("````md\n```\ninner\n```\n````", "```\ninner\n```\n"),
        ("```python\nx = 'cut o", None),
        ("No code.", None),
    ],
)
def test_the_code_is_the_longest_closed_block(reply, code):
    assert code_in(reply) == code
