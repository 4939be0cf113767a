"""The parts of a Python program that can run, given its entry points.

Importing a module does not use all of it. A function or constant that nothing refers to, such as the path of the gold
file in a shared config.py, is not part of the program, and neither is the `__main__` block of an imported module.
"""

import ast
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from upslope.intake.file_kinds import set_of
from upslope.intake.needs.mentions import Need

Function = ast.FunctionDef | ast.AsyncFunctionDef
# Calls that only compute a path. An assignment that makes no other call has no effect until its name is used.
PATH_CALLS = set_of(
    "Path PurePath PosixPath PurePosixPath str fspath join joinpath dirname abspath realpath normpath resolve "
    "absolute expanduser as_posix with_name with_suffix format getenv get cwd getcwd files as_file Field field"
)
# Any other decorator may register its function, so that it is called without being named.
PLAIN_DECORATORS = set_of("cache lru_cache cached_property property staticmethod classmethod dataclass")
REFLECTION = frozenset({"globals", "getmembers", "eval", "exec", "__subclasses__"})


@dataclass(eq=False)
class Module:
    path: str
    imported: dict[str, str] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    waiting: list["Part"] = field(default_factory=list)
    is_reflective: bool = False


@dataclass(eq=False)
class Part:
    """A statement of a module or class. If it has `names`, it runs only when one of them is used.

    `limit` caps the need for the files that it mentions.
    """

    module: Module
    node: ast.AST
    names: tuple[str, ...] = ()
    owner: ast.ClassDef | None = None
    is_registered: bool = False
    limit: Need = Need.NAMED


class PythonCode:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.words: Counter[str] = Counter()
        self._modules: dict[str, Module] = {}
        self._waiting_by_name: dict[str, list[Part]] = defaultdict(list)
        self._started: set[Part] = set()
        self._ready: list[Part] = []
        self._inspected: set[str] = set()

    def add(self, path: str, source: bytes) -> bool:
        """Imports a module. Returns False if it cannot be parsed."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False
        module = self._modules[path] = Module(path, is_reflective=_name_of_module(path) in self._inspected)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module.imported |= {alias.asname or alias.name.partition(".")[0]: alias.name for alias in node.names}
        for node in tree.body:
            self._offer(_part_of(module, node, None))
        return True

    def run_as_main(self, path: str) -> None:
        if module := self._modules.get(path):
            self._use_in(module, "<main>")

    def use_all(self, path: str) -> None:
        module = self._modules.get(path)
        if module and not module.is_reflective:
            module.is_reflective = True
            self._ready += [part for part in module.waiting if "<main>" not in part.names]

    def use(self, name: str) -> None:
        """Marks a name as used in every module, as an attribute or a string may refer to any of them."""
        self.words[name] += 1
        self._ready += self._waiting_by_name.pop(name, [])

    def advance(self) -> Iterator[Part]:
        """Yields each part that is newly found to run."""
        while self._ready:
            part = self._ready.pop()
            if not part.names or self._is_used(part):
                part.limit = Need.NAMED
            else:
                part.limit = Need.POSSIBLE if isinstance(part.node, Function) else Need.UNLIKELY
            if part in self._started:
                continue
            self._started.add(part)
            if isinstance(part.node, ast.ClassDef):
                self._open_class(part, part.node)
                continue
            self.parts.append(part)
            self._note_uses(part)
            yield part

    def _open_class(self, part: Part, node: ast.ClassDef) -> None:
        header = ast.Tuple([*node.bases, *node.decorator_list, *(each.value for each in node.keywords)], ast.Load())
        self._offer(Part(part.module, header))
        for member in node.body:
            self._offer(_part_of(part.module, member, node))

    def _is_used(self, part: Part) -> bool:
        return any(name in part.module.used or name in self.words for name in part.names)

    def _offer(self, part: Part) -> None:
        is_used = not part.names or self._is_used(part)
        if is_used or part.is_registered or (part.module.is_reflective and "<main>" not in part.names):
            self._ready.append(part)
        if not is_used:
            part.module.waiting.append(part)
            for name in part.names:
                self._waiting_by_name[name].append(part)

    def _use_in(self, module: Module, name: str) -> None:
        if name not in module.used:
            module.used.add(name)
            self._ready += [part for part in self._waiting_by_name.get(name, []) if part.module is module]
            if name in module.imported or ("*" in module.imported and name != "<main>"):
                self.use(module.imported.get(name, name))

    def _note_uses(self, part: Part) -> None:
        for node in ast.walk(part.node):
            match node:
                case ast.Name(id=name, ctx=ast.Load()):
                    self._use_in(part.module, name)
                case ast.Attribute(attr=name) | ast.alias(name=name, asname=str()):
                    self.use(name)
                case ast.Constant(value=str(text)) if text.isidentifier():
                    self.use(text)
                case ast.Call():
                    self._note_reflection(part.module, node)

    def _note_reflection(self, module: Module, call: ast.Call) -> None:
        """Code that computes a name may reach any definition of its own module, or of the module that it inspects."""
        name = name_of(call.func)
        is_computed = name == "getattr" and len(call.args) > 1 and not isinstance(call.args[1], ast.Constant)
        if not (is_computed or name == "vars" or (name in REFLECTION and (call.args or name != "eval"))):
            return
        target = name_of(call.args[0]) if call.args else ""
        stem = module.imported.get(target, target).rpartition(".")[2]
        self._inspected.add(stem)
        for path in self._modules:
            if path == module.path or _name_of_module(path) == stem:
                self.use_all(path)


def name_of(node: ast.AST) -> str:
    """The last name in an expression such as `os.path.join` or `app.command()`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Call(func=inner) | ast.Subscript(value=inner):
            return name_of(inner)
    return ""


def _name_of_module(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]


def _part_of(module: Module, node: ast.stmt, owner: ast.ClassDef | None) -> Part:
    # A base class may use a member that the repository never names.
    is_inherited = bool(owner and (owner.bases or owner.name in ("Config", "Meta")))
    match node:
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()]), orelse=[]):
            return Part(module, node, ("<main>",))
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if not node.name.startswith("__"):
            decorators = {name_of(each) for each in node.decorator_list} - PLAIN_DECORATORS
            if decorators == {"command"}:
                return Part(module, node, (node.name, "<main>"), owner)
            if node.name.lower().startswith("test") and "test" in module.path:
                return Part(module, node, (), owner)
            is_subclass = isinstance(node, ast.ClassDef) and bool(node.bases)
            return Part(module, node, (node.name,), owner, is_inherited or is_subclass or bool(decorators))
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            if all(name_of(each) in PATH_CALLS for each in ast.walk(node) if isinstance(each, ast.Call)):
                return Part(module, node, (name,), owner, is_inherited)
    return Part(module, node, (), owner)
