"""Fitting a model's Python into a file, leaving the rest of the file as it was. Nothing here runs the code."""

import ast
import builtins
import sys
import warnings
from collections.abc import Iterable

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Import = ast.Import | ast.ImportFrom
# Small models use these without importing them, as they do whole standard modules.
COMMON_NAMES = {
    "collections": ("Counter", "OrderedDict", "defaultdict", "deque", "namedtuple"),
    "functools": ("cache", "lru_cache", "partial", "reduce"),
    "itertools": ("chain", "combinations", "groupby", "islice", "permutations", "product"),
    "math": ("exp", "log", "sqrt"),
    "typing": ("Any", "Dict", "List", "Optional", "Set", "Tuple"),
}


def definitions(source: str) -> dict[str, str]:
    """The text of each top-level function and class."""
    nodes = _parse(source) or []
    return {node.name: _text(source, node).rstrip("\n") for node in nodes if isinstance(node, Definition)}


def fit(old: str, new: str, *, may_be_whole: bool) -> str:
    """`new` is either the whole file or some definitions for it. If it cannot be parsed, it is returned to crash."""
    old = old.replace("\r\n", "\n").removeprefix("\ufeff")
    old_nodes, new_nodes = _parse(old), _parse(new)
    if old_nodes is None or new_nodes is None:
        return new
    old_names = _bound(old_nodes)
    if may_be_whole and 2 * len(old_names & _bound(new_nodes)) >= len(old_names):
        return _with_imports(new, [])
    merged = _splice(old, old_nodes, new, new_nodes, rebind=may_be_whole)
    merged = _with_imports(merged, [node for node in new_nodes if isinstance(node, Import)])
    is_same = [ast.dump(node) for node in _parse(merged) or []] == [ast.dump(node) for node in old_nodes]
    return old if is_same else merged


def _splice(old: str, old_nodes: list[ast.stmt], new: str, new_nodes: list[ast.stmt], *, rebind: bool) -> str:
    """Replaces namesakes, and puts what they need in front of the first. The rest is usage examples, and is dropped."""
    homes = {name: node for node in old_nodes if not isinstance(node, Import) for name in _bound([node])}
    code = [node for node in new_nodes if not isinstance(node, Import)]
    replacing = [node for node in code if _bound([node]) & homes.keys() and (rebind or isinstance(node, Definition))]
    replaced = {homes[min(_bound([node]) & homes.keys())]: _text(new, node) for node in replacing}
    if not replaced:
        return old
    spare = [node for node in code if node not in replacing and not _bound([node]) & _bound(old_nodes)]
    needed = list(replacing)
    while more := [node for node in spare if node not in needed and _serves(node, needed, replacing)]:
        needed += more
    first = min(replaced, key=lambda node: node.lineno)
    replaced[first] = "".join(_text(new, node) + "\n\n" for node in spare if node in needed) + replaced[first]
    lines = _lines(old)
    for node in sorted(replaced, key=lambda node: -node.lineno):
        lines[_first_line(node) - 1 : node.end_lineno] = [replaced[node]]
    return "".join(lines)


def _serves(node: ast.stmt, needed: list[ast.stmt], replacing: list[ast.stmt]) -> bool:
    """Whether it defines a name that is needed, or is a loop that fills one."""
    if isinstance(node, ast.For) and not _used([node]) & {"print", *_bound(replacing)}:
        return bool(_used([node]) & _bound(needed))
    return bool(_bound([node]) & _used(needed))


def _with_imports(source: str, offered: list[Import]) -> str:
    """Imports each name that is used but never bound: as `offered` does, or else from the standard library."""
    nodes = _parse(source) or []
    every = [inner for node in nodes for inner in ast.walk(node)]
    bound = _bound(every) | {node.arg for node in every if isinstance(node, ast.arg)}
    bound |= {node.id for node in every if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.name for node in every if isinstance(node, ast.ExceptHandler) and node.name}
    known = {name: f"import {name}" for name in sys.stdlib_module_names}
    known |= {name: f"from {module} import {name}" for module, names in COMMON_NAMES.items() for name in names}
    known |= {name: ast.unparse(node) for node in offered for name in _bound([node])}
    missing = sorted({known[name] + "\n" for name in _used(nodes) - bound - vars(builtins).keys() if name in known})
    if not missing or any(isinstance(node, ast.alias) and node.name == "*" for node in every):
        return source
    lines, first = _lines(source), next(node for node in nodes if not _must_lead(node))
    at = _first_line(first) - 1
    return "".join([*lines[:at], *missing, "" if isinstance(first, Import) else "\n\n", *lines[at:]])


def _must_lead(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")


def _parse(source: str) -> list[ast.stmt] | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        if isinstance(node, Definition):
            names.add(node.name)
        elif isinstance(node, Import):
            names |= {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names |= {target.id for target in targets if isinstance(target, ast.Name)}
    return names


def _used(nodes: Iterable[ast.AST]) -> set[str]:
    every = (inner for node in nodes for inner in ast.walk(node))
    return {node.id for node in every if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


def _lines(source: str) -> list[str]:
    """Split as Python counts lines, which `str.splitlines` does not."""
    return [line + "\n" for line in source.removesuffix("\n").split("\n")]


def _text(source: str, node: ast.stmt) -> str:
    return "".join(_lines(source)[_first_line(node) - 1 : node.end_lineno])
