"""The strings and paths that a Python expression may stand for, following variables, arguments and return values."""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, product
from typing import NamedTuple

from upslope.intake.file_kinds import set_of
from upslope.intake.needs.mentions import MAX_PATH_CHARACTERS, Need
from upslope.intake.needs.python_code import Function, Module, Part, name_of

MOST_VALUES = 64
MAX_DEPTH = 40
JOINS = frozenset({"Path", "PurePath", "PosixPath", "PurePosixPath", "join", "joinpath"})
SAME_AS_ARGUMENT = set_of("str fspath abspath realpath normpath as_file sorted list tuple Field field")
SAME_AS_RECEIVER = set_of("resolve absolute expanduser as_posix strip rstrip values")
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%(\(\w+\))?[\d.]*[sd]")


class Value(NamedTuple):
    """`*` stands for unknown text, and a leading slash for the repository's folder."""

    text: str
    need: Need = Need.NAMED


UNKNOWN = Value("*", Need.POSSIBLE)
# An expression, with the part in which it stands. None is a value that cannot be known.
Binding = tuple[ast.AST | None, Part]


class Values:
    """The order of statements is ignored: a variable has every value that is assigned to it anywhere."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.functions: dict[str, list[tuple[Function, Part]]] = defaultdict(list)
        self._variables: dict[tuple[Part | Module, str], list[Binding]] = defaultdict(list)
        self._attributes: dict[str, list[Binding]] = defaultdict(list)
        self._calls: dict[str, list[tuple[ast.Call, Part]]] = defaultdict(list)
        self._passed_on: set[str] = set()
        self._known: dict[ast.AST, list[Value]] = {}
        self._depth = 0
        for part in parts:
            self._collect(part)
        for name, functions in self.functions.items():
            for function, part in functions:
                self._bind_parameters(name, function, part)

    def _collect(self, part: Part) -> None:
        assigned: dict[ast.AST, ast.AST | None] = {}
        called: set[ast.AST] = set()
        for node in ast.walk(part.node):
            match node:
                case ast.Assign(targets=targets, value=value):
                    assigned |= dict.fromkeys(targets, value)
                case ast.AnnAssign() | ast.NamedExpr():
                    assigned[node.target] = node.value
                case ast.For() | ast.comprehension():
                    assigned[node.target] = node.iter
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    name = part.owner.name if part.owner and node.name == "__init__" else node.name
                    self.functions[name].append((node, part))
                case ast.Call():
                    called.add(node.func)
                    self._calls[name_of(node)].append((node, part))
                case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                    self._bind(node, assigned.get(node), part)
                case ast.Name() | ast.Attribute() if node not in called:
                    self._passed_on.add(name_of(node))

    def _bind(self, target: ast.Name | ast.Attribute, value: ast.AST | None, part: Part) -> None:
        name = name_of(target)
        if isinstance(target, ast.Attribute):
            self._attributes[name].append((value, part))
        elif isinstance(part.node, Function):
            self._variables[part, name].append((value, part))
        else:
            self._variables[part.module, name].append((value, part))
            # A class's attribute is often only a default, which settings replace.
            self._attributes[name] += [(value, part), (None, part)] if part.owner else [(value, part)]

    def _bind_parameters(self, name: str, function: Function, part: Part) -> None:
        spec = function.args
        positional = [each.arg for each in (*spec.posonlyargs, *spec.args) if each.arg not in ("self", "cls")]
        defaults: dict[str, ast.AST | None] = dict(zip(positional[::-1], spec.defaults[::-1], strict=False))
        defaults |= dict(zip((each.arg for each in spec.kwonlyargs), spec.kw_defaults, strict=True))
        calls = self._calls.get(name, [])
        for parameter in {*positional, *defaults}:
            bindings = self._variables[part, parameter]
            if not calls or name in self._passed_on:
                bindings += [(None, part), (defaults.get(parameter), part)]
            for call, caller in calls[:MOST_VALUES]:
                given = dict(zip(positional, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
                bindings.append((given[parameter], caller) if parameter in given else (defaults.get(parameter), part))
                if None in given or len(calls) > MOST_VALUES:
                    bindings.append((None, part))

    def of(self, node: ast.AST | None, part: Part) -> list[Value]:
        if node is None or self._depth > MAX_DEPTH:
            return [UNKNOWN]
        if node not in self._known:
            self._known[node] = [UNKNOWN]  # The answer for an expression that depends on itself.
            self._depth += 1
            values = list(dict.fromkeys(self._evaluate(node, part)))
            self._depth -= 1
            self._known[node] = values if 0 < len(values) <= MOST_VALUES else [*values[:MOST_VALUES], UNKNOWN]
        return self._known[node]

    def _union(self, bindings: Iterable[Binding]) -> list[Value]:
        return [value for node, part in islice(bindings, 4 * MOST_VALUES) for value in self.of(node, part)]

    def _combine(self, nodes: Sequence[ast.AST], part: Part, join: Callable[[list[str]], str]) -> list[Value]:
        choices = list(islice(product(*(self.of(node, part) for node in nodes)), MOST_VALUES + 1))
        if len(choices) > MOST_VALUES:
            choices.append(tuple(each[0] if len(each := self.of(node, part)) == 1 else UNKNOWN for node in nodes))
        values = [Value(join([each.text for each in choice]), min(each.need for each in choice)) for choice in choices]
        return [value for value in reversed(values) if len(value.text) <= MAX_PATH_CHARACTERS]

    def _evaluate(self, node: ast.AST, part: Part) -> list[Value]:
        match node:
            case ast.Constant(value=str(text)) if len(text) <= MAX_PATH_CHARACTERS:
                return [Value(text, Need.POSSIBLE if "*" in text else Need.NAMED)]
            case ast.Name(id="__file__"):
                return [Value(f"/{part.module.path}")]
            case ast.Name(id="__name__" | "__package__"):
                return [Value(posixpath.dirname(f"/{part.module.path}"))]
            case ast.Name(id=name):
                own = self._variables.get((part, name)) or self._variables.get((part.module, name))
                is_imported = name in part.module.imported or "*" in part.module.imported
                imported = self._attributes.get(part.module.imported.get(name, name), []) if is_imported else []
                return self._union(own or imported)
            case ast.Attribute(attr="parent", value=inner):
                return _up(self.of(inner, part), 1)
            case ast.Subscript(value=ast.Attribute(attr="parents", value=inner), slice=ast.Constant(value=int(level))):
                return _up(self.of(inner, part), min(level, MAX_DEPTH) + 1)
            case ast.Attribute(attr=name, value=inner):
                is_known = name_of(inner) in ("self", "cls") or name_of(inner) in part.module.imported
                return self._union(self._attributes.get(name, [])) + ([] if is_known else [UNKNOWN])
            case ast.Subscript(value=inner, slice=key):
                # Which value a constant key picks is settled where the dictionary is written.
                need = Need.UNLIKELY if isinstance(key, ast.Constant) else Need.POSSIBLE
                return [*(Value(value.text, need) for value in self.of(inner, part) if value != UNKNOWN), UNKNOWN]
            case ast.FormattedValue(value=inner) | ast.Await(value=inner):
                return self.of(inner, part)
            case ast.JoinedStr(values=[_, *_]):
                return self._combine(node.values, part, _concatenated)
            case ast.BinOp(op=ast.Add() | ast.Div()):
                join = _joined if isinstance(node.op, ast.Div) else _concatenated
                return self._combine([node.left, node.right], part, join)
            case ast.BinOp(op=ast.Mod()):
                return _filled(self.of(node.left, part))
            case ast.IfExp():
                return self._union([(node.body, part), (node.orelse, part)])
            case ast.BoolOp(values=items) | ast.List(elts=items) | ast.Tuple(elts=items) | ast.Dict(values=items):
                return self._union((each, part) for each in items)
            case ast.Call():
                return self._evaluate_call(node, part)
        return [UNKNOWN]

    def _evaluate_call(self, call: ast.Call, part: Part) -> list[Value]:
        name, arguments = name_of(call), call.args
        receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        if name in ("cwd", "getcwd") or (name in JOINS and not arguments):
            return [Value("/")]
        if name in JOINS and not (receiver and isinstance(receiver[0], ast.Constant)):
            return self._combine([*receiver, *arguments] if name == "joinpath" else arguments, part, _joined)
        if name in ("glob", "rglob", "iglob") and arguments:
            return self._evaluate_glob(call, receiver, part)
        if name in ("files", "get_data", "resource_filename", "resource_string") and arguments:
            return self._combine(arguments, part, lambda texts: _joined([texts[0].replace(".", "/"), *texts[1:]]))
        if name in ("with_name", "with_suffix") and receiver and arguments:
            ending = r"[^/]*$" if name == "with_name" else r"\.[^./]*$"
            return self._combine([*receiver, arguments[0]], part, lambda texts: re.sub(ending, "", texts[0]) + texts[1])
        if name == "dirname" and arguments:
            return _up(self.of(arguments[0], part), 1)
        if name == "format" and receiver:
            return _filled(self.of(receiver[0], part))
        if name in ("getenv", "get"):
            return [*self._union((each, part) for each in arguments[1:]), UNKNOWN]
        if name in SAME_AS_ARGUMENT or name in SAME_AS_RECEIVER:
            same = receiver if name in SAME_AS_RECEIVER else [*arguments, *(each.value for each in call.keywords)]
            return self._union((each, part) for each in same[:1])
        bodies = ((node, owner) for each, owner in self.functions.get(name, [])[:4] for node in ast.walk(each))
        return self._union((node.value, owner) for node, owner in bodies if isinstance(node, ast.Return))

    def _evaluate_glob(self, call: ast.Call, receiver: list[ast.expr], part: Part) -> list[Value]:
        is_function = not receiver or name_of(receiver[0]) == "glob"
        folder = [each.value for each in call.keywords if each.arg == "root_dir"] if is_function else receiver
        between = ["**"] if name_of(call) == "rglob" else []
        values = self._combine([*folder, call.args[0]], part, lambda texts: _joined([*texts[:-1], *between, texts[-1]]))
        return [Value(re.sub(r"\?|\[.+?\]", "*", value.text), Need.POSSIBLE) for value in values]


def _concatenated(texts: list[str]) -> str:
    return re.sub(r"\*{3,}", "*", "".join(texts))


def _joined(texts: list[str]) -> str:
    """The result always has a slash, which marks it as a path."""
    joined = posixpath.join(*texts)
    return joined if "/" in joined else f"./{joined}"


def _up(values: Iterable[Value], levels: int) -> list[Value]:
    return [
        UNKNOWN if value.text == "*" else value._replace(text=posixpath.normpath(value.text + "/.." * levels) + "/")
        for value in values
    ]


def _filled(values: Iterable[Value]) -> list[Value]:
    return [Value(_PLACEHOLDER.sub("*", value.text), Need.POSSIBLE) for value in values]
