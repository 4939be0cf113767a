"""The modules, paths and commands that the running parts of a Python program mention."""

import ast
import posixpath
import re
from collections.abc import Iterator

from upslope.intake.file_kinds import set_of
from upslope.intake.needs.mentions import (
    ABOUT_FILES,
    BaseMention,
    CommandMention,
    Mention,
    ModuleMention,
    Need,
    PathMention,
)
from upslope.intake.needs.python_code import PATH_CALLS, Part, PythonCode, name_of
from upslope.intake.needs.python_values import Values

BUILDS_A_PATH = (PATH_CALLS - {"get", "getenv"}) | {"glob", "rglob", "iglob", "get_data", "resource_filename"}
READS_NOTHING = set_of(
    "print debug info warning error exception getattr hasattr isinstance startswith endswith split replace pop "
    "setdefault relative_to relpath basename len mkdir makedirs exists isdir"
)
WRITES = set_of(
    "write_text write_bytes to_csv to_json to_parquet to_pickle savefig save savez dump FileHandler basicConfig "
    "save_model save_pretrained save_local write_index"
)
RUNS_A_COMMAND = set_of("system popen Popen run call check_call check_output create_subprocess_shell")
LISTS_A_FOLDER = frozenset({"iterdir", "walk", "listdir", "scandir", "iter_modules", "walk_packages"})
DOTTED_NAME = re.compile(r"\.*[A-Za-z_*][\w*]*([.:][\w*]+)+")


def imports_of(part: Part) -> Iterator[Mention]:
    for node in ast.walk(part.node):
        if isinstance(node, ast.Import):
            yield from (ModuleMention(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (ModuleMention(package + alias.name.replace("*", "__init__")) for alias in node.names)


class PythonMentions:
    def __init__(self, code: PythonCode) -> None:
        self._code = code
        self._values = Values(code.parts)

    def of(self, part: Part) -> Iterator[Mention]:
        """Only whole paths count. `DATA` in `DATA / "words.txt"` is not a use of the whole folder."""
        pending: list[tuple[ast.AST, bool]] = [(part.node, False)]
        while pending:
            node, is_piece = pending.pop()
            if isinstance(node, ast.Call) and name_of(node) not in BUILDS_A_PATH:
                yield from self._in_call(node, part)
                pending += [(child, True) for child in ast.iter_child_nodes(node)]
            elif isinstance(node, ast.Dict):
                yield from self._in_dict(node, part)
                pending += [(child, True) for child in node.values]
            elif isinstance(node, ast.List | ast.Tuple | ast.Set):
                yield from (found for each in node.elts for found in self._paths(each, part))
                pending += [(child, True) for child in node.elts]
            else:
                is_path = isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp | ast.Call | ast.BoolOp | ast.IfExp)
                if is_path and not is_piece:
                    yield from self._paths(node, part)
                is_text = isinstance(node, ast.Expr | ast.Compare | ast.Subscript | ast.arguments)
                inside = isinstance(node, ast.expr | ast.keyword) and (is_piece or is_path)
                pending += [(child, inside or is_text) for child in ast.iter_child_nodes(node)]

    def _in_dict(self, node: ast.Dict, part: Part) -> Iterator[Mention]:
        """A dictionary of settings may be shared with other programs, which use its other keys."""
        for key, value in zip(node.keys, node.values, strict=True):
            name = str(key.value) if isinstance(key, ast.Constant) else ""
            limit = Need.NAMED if self._code.words[name] > 1 else Need.UNLIKELY
            yield from self._paths(value, part, limit=limit, about=name)

    def _in_call(self, call: ast.Call, part: Part) -> Iterator[Mention]:
        name = name_of(call)
        receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        arguments = [*(("", each) for each in call.args), *((each.arg or "", each.value) for each in call.keywords)]
        texts = [value.text for _, each in arguments for value in self._values.of(each, part)]
        if name in READS_NOTHING or name.endswith(("Error", "Exception")):
            return
        if name in ("chdir", "addsitedir") or (name in ("insert", "append") and _is_on_sys_path(call)):
            yield from map(BaseMention, texts)
            return
        if name in ("import_module", "__import__", "run_module"):
            yield from (ModuleMention(text, name == "run_module") for text in texts[:32])
        if name in RUNS_A_COMMAND and call.args:
            yield from self._commands(call.args[0], part)
        is_written = name in WRITES or (name == "open" and any(re.fullmatch(r"[wax][bt]?", text) for text in texts))
        is_own = name in self._values.functions and name not in LISTS_A_FOLDER
        for keyword, node in arguments[name in ("get", "getenv") :]:
            # What the repository's own function does with a folder shows in its body.
            about = None if is_own or name in ("get", "getenv") else f"{name} {keyword} {name_of(node)}"
            for mention in self._paths(node, part, about=about):
                yield mention._replace(is_written=is_written) if isinstance(mention, PathMention) else mention
        for value in (value for node in receiver for value in self._values.of(node, part) if "/" in value.text):
            yield PathMention(value.text, value.need, name in LISTS_A_FOLDER, is_written)

    def _commands(self, node: ast.expr, part: Part) -> Iterator[Mention]:
        if isinstance(node, ast.List | ast.Tuple):
            words = (self._values.of(each, part)[0].text for each in node.elts)
            yield CommandMention(" ".join(word.lstrip("/") for word in words if word != "*"))
        else:
            yield from (CommandMention(value.text) for value in self._values.of(node, part) if " " in value.text)

    def _paths(
        self, node: ast.AST, part: Part, *, limit: Need = Need.NAMED, about: str | None = None
    ) -> Iterator[Mention]:
        """`about` holds the names around a value that is handed over. Only such a value can be a whole folder."""
        for text, need in self._values.of(node, part):
            may_be_folder = about is not None and ("/" in text or bool(ABOUT_FILES.search(about)))
            yield PathMention(text, min(need, limit), may_be_folder)
            if DOTTED_NAME.fullmatch(text) and "*" not in text and posixpath.splitext(text)[1] != ".py":
                yield ModuleMention(text)


def _is_on_sys_path(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and name_of(call.func.value) == "path"
