"""The files that a shell command uses, including those that its tools find by convention."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from upslope.intake.file_kinds import set_of
from upslope.intake.needs.index import FileIndex
from upslope.intake.needs.mentions import BaseMention, CommandMention, Mention, ModuleMention, Need, PathMention
from upslope.intake.needs.python_mentions import DOTTED_NAME

_PACKAGING = "pyproject.toml setup.py setup.cfg MANIFEST.in"
_JVM = "src/main **/src/main"
_JAVASCRIPT_TESTS = "**/*.test.* **/*.spec.* **/__tests__ **/__snapshots__ test"
# What each tool reads without being told.
CONVENTIONS = {
    "pip": _PACKAGING,
    "poetry": _PACKAGING,
    "uv": _PACKAGING,
    "cargo": "Cargo.toml build.rs src/main.rs src/lib.rs */src/main.rs */src/lib.rs",
    "cmake": "**/CMakeLists.txt",
    "dotnet": "**/*.csproj **/Program.cs",
    "go": "*.go",
    "mvn": _JVM,
    "mvnw": _JVM,
    "gradle": _JVM,
    "gradlew": _JVM,
    "sbt": _JVM,
}
# What each test runner collects, unless the command names its tests.
TESTS = {
    "pytest": "**/test_*.py **/*_test.py **/cassettes **/snapshots **/__snapshots__",
    "unittest": "**/test*.py",
    "jest": _JAVASCRIPT_TESTS,
    "vitest": _JAVASCRIPT_TESTS,
    "mocha": _JAVASCRIPT_TESTS,
    "--test": _JAVASCRIPT_TESTS,
    "go test": "**/*_test.go **/testdata",
    "cargo test": "tests",
    "mvn test": "**/src/test",
    "gradle test": "**/src/test",
}
# These pass over data files, or only name a folder.
READS_NO_DATA = set_of("ruff mypy flake8 pylint black pyright eslint prettier echo mkdir rm WORKDIR")
_VARIABLE = re.compile(r"\$\{[^{}]*\}|\$\([^()]*\)|\$\w+")
_WORD = re.compile(r""""([^"\n]*)"|'([^'\n]*)'|([^\s"'<>()\[\],=]+)""")


def mentions_in_command(command: str, index: FileIndex, bases: Sequence[str]) -> Iterator[Mention]:
    """`command` may be a whole shell script or Dockerfile. `bases` are the folders in which it may run."""
    command = re.sub(r"(?m)(^|\s)#.*", "", command.replace("\\\n", " "))
    for simple in re.split(r"&&|[|;\n]", _VARIABLE.sub("*", command)):
        words = ["".join(groups) for groups in _WORD.findall(simple)]
        if READS_NO_DATA.isdisjoint(words[:3]):
            yield from _in_words(words)
            yield from _by_convention(words, index, bases)


def _in_words(words: Sequence[str]) -> Iterator[Mention]:
    for before, word in pairwise(["", *words]):
        if before in ("cd", "-C", "--prefix", "PYTHONPATH"):
            yield from map(BaseMention, word.split(":"))
        elif before == "-m" or DOTTED_NAME.fullmatch(word) or before in ("import", "from"):
            yield ModuleMention(word, is_main=before == "-m")
        if before in ("-c", "-e") and " " in word:
            yield CommandMention(word)
        elif before not in ("cd", "-C", "--prefix", "PYTHONPATH", "-m"):
            # A word such as `test` in `npm test` is a subcommand, even if a folder has that name.
            may_be_folder = "/" in word or before not in ("npm", "run", "make", "go", "cargo", "yarn", "pnpm")
            yield PathMention(word.replace("...", "**"), Need.POSSIBLE if "*" in word else Need.NAMED, may_be_folder)


def _by_convention(words: Sequence[str], index: FileIndex, bases: Sequence[str]) -> Iterator[Mention]:
    for place, word in enumerate(words):
        tool, rest = posixpath.basename(word), words[place + 1 :]
        patterns = CONVENTIONS.get(tool, "").split()
        if tests := TESTS.get(tool) or TESTS.get(" ".join([tool, *rest[:1]])):
            named = [each.partition("::")[0] for each in rest]
            named = [each for each in named if each != "test" and any(index.match(each, base) for base in bases)]
            patterns += [f"{each}/{pattern}" for each in named or ["."] for pattern in tests.split()]
            patterns += [*named, "**/conftest.py"] if tool == "pytest" else []
        yield from (PathMention(f"./{pattern}", Need.POSSIBLE, may_be_folder=True) for pattern in patterns)
        if tool == "make":
            for path in _find(index, bases, "Makefile", "makefile", "GNUmakefile"):
                yield from _in_makefile(index.text(path), rest)
        elif tool in ("npm", "yarn", "pnpm", "bun") or (tool == "node" and rest[:1] == ["."]):
            for path in _find(index, bases, "package.json"):
                yield from _in_package(index.text(path), rest)
        elif place == 0 or words[place - 1] == "run":
            for path in _find(index, bases, "pyproject.toml"):
                with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
                    yield ModuleMention(str(tomllib.loads(index.text(path))["project"]["scripts"][tool]))


def _find(index: FileIndex, bases: Sequence[str], *names: str) -> list[str]:
    return [path for base in bases for name in names for path in index.match(name, base)]


def _in_package(text: str, words: Sequence[str]) -> Iterator[Mention]:
    with suppress(ValueError, AttributeError, RecursionError):
        package = json.loads(text)
        names = {prefix + word for word in words for prefix in ("", "pre", "post")}
        yield from (CommandMention(str(script)) for name, script in package.get("scripts", {}).items() if name in names)
        yield PathMention(f"./{package.get('main', 'index.js')}")


def _in_makefile(text: str, words: Sequence[str]) -> Iterator[Mention]:
    """Only the targets that are asked for count, since another may well be the one that evaluates."""
    text = text.replace("\\\n", " ")
    variables = dict(re.findall(r"(?m)^(\w+) *[:?+]?= *(.*)", text))
    for _ in range(3):
        text = re.sub(r"\$[({](\w+)[)}]", lambda found: variables.get(found[1], found[0])[:2000], text)
    text = re.sub(r"\$\((?:wildcard|shell) ([^()]*)\)", r"\1", text)
    rules = re.findall(r"(?m)^([^\s#.=:][^\n=:]*):(?!=)(.*(?:\n+\t.*)*)", text)
    targets = {target for names, _ in rules for target in names.split()}
    wanted = [word for word in words if word in targets] or [names.split()[0] for names, _ in rules[:1]]
    for target in wanted:
        for names, body in rules:
            if target in names.split() or "%" in names:
                wanted += [word for word in body.split() if word in targets and word not in wanted]
                yield CommandMention(body.replace("%", "*").replace("\t@", "\t"))
