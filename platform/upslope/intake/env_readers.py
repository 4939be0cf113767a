"""Working out, from its code, how a program comes by the variables in .env.

A program that loads the files itself needs only to find them, and a candidate that breaks its loading then loses them,
as it would in real use. Any other program counts on a shell, a service manager or a main module that Upslope does not
run, so its variables must be set for it.
"""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from upslope.intake.grader import files_of
from upslope.starter.code import MAX_MODULE_BYTES, NOT_WORKFLOWS, Code
from upslope_evidence.experiment import Program
from upslope_workers.workspace.masking import JAVASCRIPT

SOURCE_ENDINGS = (".py", ".sh", "Makefile", "package.json", *JAVASCRIPT)
MAX_LINE_CHARACTERS = 500
_MENTION = re.compile(r"""dotenv|env[_-]file|loadEnvFile|(?:["'`/]|(?:source|\.) )[\w./-]*(?<!process)\.env\b""")
_SETS_VARIABLES = re.compile(
    r"load_dotenv\(|dotenv/config|dotenv[\"')]*\.config\(|loadEnvFile\(|--env-file|dotenv run"
    r"|(?:source|(?:^|\s)\.) +\S*\.env\b"
)
_READS_VALUES = re.compile(r"dotenv_values\(|env_file\b")
_OPENS_FILE = re.compile(r"""open\(\s*["']\.env["']""")
_COMPUTED_NAME = r"""\.env\.[{$%"']|dotenv-flow|@next/env"""
_ABSOLUTE_PATH = re.compile(r"""(?:(home\(\))\s*/\s*["']|(?<![\w}).])(?<!\+ ["'])(?=~?/))([\w~./-]*\.env\b[\w.-]*)""")
_COMMENT = ("#", "//", "*")


class Sources:
    """A repository's code, read only as far as it speaks of .env files."""

    def __init__(self, repo: Path, paths: Sequence[str]) -> None:
        self.repo = repo
        self.paths = paths
        self.code = Code(repo, paths)

    def text(self, path: str) -> str:
        with suppress(OSError), (self.repo / path).open("rb") as file:
            return file.read(MAX_MODULE_BYTES).decode(errors="replace")
        return ""

    @cached_property
    def _lines(self) -> list[str]:
        sources = (path for path in self.paths if path.endswith(SOURCE_ENDINGS) and not NOT_WORKFLOWS.search(path))
        return [line for path in sources for line in _mentions_in(self.text(path))]

    def mention(self, pattern: str = "") -> bool:
        """Whether some line that speaks of a .env file, or of a library that reads one, matches the pattern."""
        return any(re.search(pattern, line) for line in self._lines)


class Reader:
    """One program, with the files that it runs. For a command, those are the ones it names and the `others` given."""

    def __init__(self, sources: Sources, program: Program, others: Sequence[str] = ()) -> None:
        self._sources = sources
        self.repo = sources.repo
        self._is_imported = bool(program.python)
        self.command = program.command or getattr(program, "script", None) or ""
        entries = files_of(program, sources.paths, sources.repo) if program.python or self.command else set()
        is_python = bool(entries) and all(path.endswith(".py") for path in entries)
        reached = {path for entry in entries for path in sources.code.reach(entry)}
        self.files = sorted(reached if is_python else reached.union(others))
        self._folders = {".", *(str(folder) for path in self.files for folder in PurePosixPath(path).parents)}

    @cached_property
    def code(self) -> str:
        return "\n".join([self.command, *map(self._sources.text, self.files)])

    @cached_property
    def _mentions(self) -> list[tuple[str, str]]:
        """Each line of its code that speaks of .env, with its file. The command has no file."""
        own = ((path, self._sources.text(path)) for path in self.files if path.endswith(SOURCE_ENDINGS))
        return [(path, line) for path, text in (("", self.command), *own) for line in _mentions_in(text)]

    def _code_that_runs(self, *, only_at_start: bool) -> Iterator[str]:
        yield from (line for path, line in self._mentions if not path.endswith(".py"))
        for path in {path for path, _ in self._mentions if path.endswith(".py")}:
            source = self._sources.text(path)
            yield from _python_code(source, only_at_start=only_at_start, in_main=not self._is_imported)

    @cached_property
    def may_load(self) -> bool:
        """Whether it has code that reads the files, though perhaps in a function that is never called."""
        return any(_MENTION.search(text) for text in self._code_that_runs(only_at_start=False))

    @cached_property
    def always_loads(self) -> bool:
        at_start = self._code_that_runs(only_at_start=True)
        if any(_SETS_VARIABLES.search(text) or _OPENS_FILE.search(text) for text in at_start):
            return True
        reads_values = any(_READS_VALUES.search(line) for _, line in self._mentions)
        return reads_values and not self._sources.mention(_SETS_VARIABLES.pattern)

    def may_use(self, file: str) -> bool:
        """Whether this .env file lies where loaders look, or the project's code may load it by name."""
        path = PurePosixPath(file)
        is_usual = path.name in (".env", ".envrc") or (path.name == ".env.local" and not self._sources.mention())
        is_near = str(path.parent) in self._folders
        return file.startswith("../") or (is_usual and is_near) or self.names(file) or self.may_compute(file)

    def names(self, file: str) -> bool:
        path = PurePosixPath(file)
        if path.name == ".env":
            return self._is_mentioned(rf"\b{re.escape(path.parent.name)}\W+\.env(?![\w.-])")
        return self._is_mentioned(rf"(?<![\w.]){re.escape(path.name)}(?![\w.-])")

    def loads_by_name(self, file: str) -> bool:
        """Whether its own code hands this file to a loader, and does not merely speak of it."""
        name = PurePosixPath(file).name
        return any(name in line and re.search(r"dotenv\w*\(|env.file|path:|open\(", line) for _, line in self._mentions)

    def reads_variable(self, name: str) -> bool:
        """Whether its code has the name, or the name without a prefix, as a class of settings does."""
        pattern = re.compile(rf"\b({re.escape(name)}|{re.escape(name.partition('_')[2] or name)})\b", re.IGNORECASE)
        return bool(pattern.search(self.code))

    def may_compute(self, file: str) -> bool:
        """Whether code makes up such a name while it runs, as f".env.{stage}" does."""
        return PurePosixPath(file).name.startswith(".env.") and self._is_mentioned(_COMPUTED_NAME)

    def _is_mentioned(self, pattern: str) -> bool:
        return self._sources.mention(pattern) or bool(re.search(pattern, self.command))

    def lines_naming_a_file_above(self) -> list[tuple[str, str]]:
        """The lines that lead up from the repository to a .env file, each with its file."""
        return [(path, line) for path, line in self._mentions if ".env" in line and _leads_above(path, line)]

    def absolute_files(self) -> dict[Path, tuple[str, str]]:
        """The existing .env files that it names by an absolute path or from the home folder, with where it does."""
        named = {
            Path(os.path.expanduser(f"~/{name}" if home else name)): (path, line)  # noqa: PTH111 - never raises
            for path, line in self._mentions
            for home, name in _ABSOLUTE_PATH.findall(line)
        }
        return {file: place for file, place in named.items() if os.path.isfile(file)}  # noqa: PTH113 - nor does this


def _mentions_in(text: str) -> list[str]:
    if not any(word in text for word in (".env", "dotenv", "env_file", "env-file", "loadEnvFile")):
        return []
    lines = (line.strip() for line in text.splitlines() if "env" in line.lower() and len(line) < MAX_LINE_CHARACTERS)
    return [line for line in lines if _MENTION.search(line) and not line.startswith(_COMMENT)]


def _leads_above(path: str, line: str) -> bool:
    steps = len(re.findall(r"""\.\./|["']\.\.["']""", line))
    if not re.search(r"__file__|__dirname|import\.meta", line):
        return steps > 0
    steps += max(0, len(re.findall(r"\.parent\b|dirname\(", line)) - 1)
    steps += sum(map(int, re.findall(r"\.parents\[(\d)\]", line)))
    return steps > path.count("/")


def _python_code(source: str, *, only_at_start: bool, in_main: bool) -> Iterator[str]:
    """A module's calls and assignments, or only those that are sure to run at its start if .env exists."""
    pending: list[ast.AST] = []
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        pending.append(ast.parse(source))
    while pending:
        match node := pending.pop():
            case ast.Call() | ast.Assign() | ast.arguments():
                yield ast.unparse(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda() | ast.Try() if only_at_start:
                pass
            case ast.If(test=test) if not in_main and "__name__" in ast.unparse(test):
                pass
            case ast.If(test=test) if only_at_start and not re.search("exists|is_?file|__name__", ast.unparse(test)):
                pass
            case _:
                pending += ast.iter_child_nodes(node)
