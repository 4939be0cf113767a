"""Reading a repository's Python, without running it, for what a workflow is likely to be."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path, PurePosixPath

MOST_MODULES = 500
MAX_MODULE_BYTES = 300_000
NOT_WORKFLOWS = re.compile(r"(^|/)(tests?/|docs?/|migrations/|test_|conftest\.py|setup\.py)")
GRADER_NAMES = ("score", "grade")
MODEL_NAME = re.compile(r"(?:openai[:/]|anthropic[:/])?((?:gpt|claude|text-embedding)-[\w.-]+|o\d(?:-[\w.-]+)?)")
TEXT_SUFFIXES = (".txt", ".md", ".j2", ".jinja", ".jinja2", ".prompt", ".tmpl")
PROMPT_SUFFIXES = (*TEXT_SUFFIXES, ".yaml", ".yml")


@dataclass(frozen=True)
class Entry:
    """A function, with its required parameters and their annotations, or a compiled graph, with its state's keys."""

    file: str
    name: str
    parameters: Mapping[str, str]
    is_graph: bool = False
    is_async: bool = False

    @property
    def module(self) -> str:
        return module_of(self.file)

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


def module_of(file: str) -> str:
    return file.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


class Code:
    def __init__(self, repo: Path, paths: Sequence[str]) -> None:
        self._repo, self._paths = repo, paths
        python = (path for path in paths if path.endswith(".py") and re.fullmatch(r"[\w.]+", module_of(path)))
        self._files = {module_of(path): path for path in sorted(python, key=lambda path: path.count("/"))}
        self._trees: dict[str, ast.Module] = {}

    def entries(self) -> list[Entry]:
        files = [file for file in self._files.values() if not NOT_WORKFLOWS.search(file)][:MOST_MODULES]
        return [entry for file in files for entry in self._entries_in(file) if not entry.name.startswith("_")]

    def find(self, target: str) -> Entry | None:
        """A name that is bound in some other way, as by an import, is taken to be a function of the item."""
        module, _, name = target.partition(":")
        if (file := self._files.get(module_of(module))) is None:
            return None
        bound = {getattr(node, key, None) for node in self._nodes([file]) for key in ("id", "name", "asname")}
        other = Entry(file, name, {"item": ""}) if name.partition(".")[0] in bound else None
        return next((entry for entry in self._entries_in(file) if entry.name == name), other)

    def reach(self, file: str) -> list[str]:
        """The file, and those of the repository that it imports, however indirectly, with their packages."""
        found = [file]
        for each in found:
            packages = accumulate(module_of(each).split("."), "{}.{}".format)
            names = (*packages, *self._imports(each))
            found += {self._files[name] for name in names if name in self._files} - set(found)
        return sorted(found)

    def prompts(self, files: Sequence[str]) -> list[str]:
        """Text files that the code names, or that lie in a folder that it names."""
        named = {part for text in self._strings(files) if len(text) < 200 for part in text.split("/")}
        texts = (PurePosixPath(path) for path in self._paths if path.endswith(PROMPT_SUFFIXES))
        return [
            str(path) for path in texts if path.name in named or path.parent.name in named & {"prompts", "templates"}
        ]

    def models(self, files: Sequence[str]) -> list[str]:
        """Those named in Python's strings, or anywhere in other code or in settings that the code reads."""
        others = [file for file in (*files, *self.prompts(files)) if not file.endswith((".py", *TEXT_SUFFIXES))]
        words = [word for file in others for word in re.findall(r"[\w./-]+", self._read(file).decode(errors="ignore"))]
        return models_among([*self._strings(files), *words])

    def _read(self, file: str) -> bytes:
        with suppress(OSError):
            if (self._repo / file).stat().st_size <= MAX_MODULE_BYTES:
                return (self._repo / file).read_bytes()
        return b""

    def _tree(self, file: str) -> ast.Module:
        if file not in self._trees:
            self._trees[file] = ast.Module([], [])
            with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
                self._trees[file] = ast.parse(self._read(file) if file.endswith(".py") else "")
        return self._trees[file]

    def _nodes(self, files: Sequence[str]) -> Iterator[ast.AST]:
        return (node for file in files for node in ast.walk(self._tree(file)))

    def _strings(self, files: Sequence[str]) -> Iterator[str]:
        return (n.value for n in self._nodes(files) if isinstance(n, ast.Constant) and isinstance(n.value, str))

    def _imports(self, file: str) -> Iterator[str]:
        package = file.removeprefix("src/").split("/")
        for node in self._nodes([file]):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = [*(package[: -node.level] if node.level else []), *filter(None, [node.module])]
                yield from (".".join(parts) for parts in (base, *([*base, alias.name] for alias in node.names)))

    def _entries_in(self, file: str) -> Iterator[Entry]:
        body = self._tree(file).body
        builders = {node.name for node in body if isinstance(node, ast.FunctionDef) and _compiles(node)}
        for node in body:
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    every = [*node.args.posonlyargs, *node.args.args]
                    required = every[: len(every) - len(node.args.defaults)] or every[:1]
                    types = {each.arg: ast.unparse(each.annotation) if each.annotation else "" for each in required}
                    yield Entry(file, node.name, types, is_async=isinstance(node, ast.AsyncFunctionDef))
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call):
                    if _compiles(call) or ast.unparse(call.func) in builders:
                        nodes = list(self._nodes(self.reach(file)))
                        is_async = any(isinstance(each, ast.AsyncFunctionDef) for each in nodes)
                        if (keys := _state_keys(nodes)) is not None:
                            yield Entry(file, name, keys, is_graph=True, is_async=is_async)


def models_among(texts: Iterable[str]) -> list[str]:
    """Those of the texts that name a model of OpenAI's or Anthropic's, as PROVIDER:NAME."""
    names = sorted({match[1] for text in texts if (match := MODEL_NAME.fullmatch(text))})
    return [f"{'anthropic' if name.startswith('claude') else 'openai'}:{name}" for name in names]


def _compiles(node: ast.AST) -> bool:
    calls = (ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call))
    return any(call.endswith(".compile") and call != "re.compile" for call in calls)


def _state_keys(nodes: Sequence[ast.AST]) -> dict[str, str] | None:
    """None if they make no LangGraph graph."""
    graphs = (n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func).endswith("StateGraph"))
    states = {ast.unparse(each) for n in graphs for each in (*n.args, *(word.value for word in n.keywords))}
    classes = [node for node in nodes if isinstance(node, ast.ClassDef) and node.name in states]
    fields = (line for each in classes for line in each.body if isinstance(line, ast.AnnAssign))
    keys = {ast.unparse(line.target): ast.unparse(line.annotation) for line in fields}
    has_messages = "MessagesState" in {*states, *(ast.unparse(base) for each in classes for base in each.bases)}
    return keys | ({"messages": "list"} if has_messages else {}) if states else None
