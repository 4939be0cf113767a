"""The paths that are mentioned in settings, and in source code of any language. No grammar is needed for either."""

import re
from collections.abc import Container, Iterator

from upslope.intake.needs.mentions import (
    ABOUT_FILES,
    MAX_PATH_CHARACTERS,
    CommandMention,
    Mention,
    ModuleMention,
    Need,
    PathMention,
)
from upslope.intake.needs.python_mentions import DOTTED_NAME

_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\\n]|\\.)*"|\'(?:[^\'\\\n]|\\.)*\'|`[^`]*`)'
    r"|//go:embed (?P<embedded>[^\n]*)|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|(?<!\S)#(?!include|\[|import)[^\n]*"
)
_PLACEHOLDER = re.compile(r"[$#]?\{[^{}]*\}|%[\d.]*[sdv]|\$\w+")
_OPERAND = r'(?:"[^"\n]*"|\b[A-Za-z_][\w.]*+(?:\[[^\]\n]{0,80}\]|\(\))?)'
_JOIN = re.compile(
    rf"(?:\b\w+\.)?\b(?:[Jj]oin|resolve|Paths\.get|Path\.of|Combine|file\.path|joinpath)"
    rf"\(\s*({_OPERAND}(?:\s*,\s*{_OPERAND})+)\s*\)"
)
_SUM = re.compile(rf"({_OPERAND}(?:\s*\+\s*{_OPERAND})+)")
_CONSTANT = re.compile(r'\b(\w+) *:?= *"([^"\n]*)"')
_RUNS_A_COMMAND = re.compile(r"exec|spawn|system|popen|Command|Process")
_SETTING = re.compile(r"""(?:["']?\b(\w[\w-]{0,60}+)["']? *[:=] *)?(?:"([^"\n]*)"|'([^'\n]*)'|([^\s"',=<>()\[\]]+))""")


def code_without_comments(source: str) -> str:
    """Also writes every string in double quotes, on one line."""

    def rewrite(token: re.Match[str]) -> str:
        if token["embedded"]:
            return "embed " + " ".join(f'"{word}"' for word in token["embedded"].replace('"', "").split())
        text = (token["string"] or "")[1:-1]
        is_path = len(text) <= MAX_PATH_CHARACTERS and not {'"', "\n"} & set(text)
        return f'"{text}"' if text and is_path else " "

    return _TOKEN.sub(rewrite, source)


def mentions_in_code(code: str) -> Iterator[Mention]:
    """`code` comes from `code_without_comments`. Strings that are joined or added count as one path."""
    constants: dict[str, str] = {"__dirname": ".", "import.meta.dirname": ".", "__dir__": "."}
    for _ in range(4):
        constants.update(_CONSTANT.findall(code))
        code = _JOIN.sub(lambda found: _merged(found, "/", constants), code)
        code = _SUM.sub(lambda found: _merged(found, "", constants), code)
        code = re.sub(r"[$#]\{(\w+)\}", lambda found: constants.get(found[1], found[0]), code)
    used = set(re.findall(r"\w+", _CONSTANT.sub("", code)))
    for line in code.splitlines():
        pieces = line.split('"')
        for before, text in zip(pieces[::2], pieces[1::2], strict=False):
            constant = re.search(r"(\w+) *:?= *$", before[-80:])
            is_only_a_prefix = bool(constant and constant[1] not in used and "export" not in before)
            is_about_files = "/" in text or bool(ABOUT_FILES.search(before[-80:]))
            pattern = _PLACEHOLDER.sub("*", text)
            need = Need.POSSIBLE if "*" in pattern else Need.NAMED
            yield PathMention(pattern, need, is_about_files and not is_only_a_prefix)
            if " " in text and _RUNS_A_COMMAND.search(before):
                yield CommandMention(text)


def _merged(found: re.Match[str], separator: str, constants: dict[str, str]) -> str:
    operands = re.findall(_OPERAND, found[1])
    texts = [each[1:-1] if each.startswith('"') else constants.get(each, "*") for each in operands]
    merged = separator.join(texts)
    return found[0] if set(texts) == {"*"} or len(merged) > MAX_PATH_CHARACTERS else f'"{merged}"'


def mentions_in_settings(text: str, used_words: Container[str]) -> Iterator[Mention]:
    """Other programs may share the file, so a value counts for more if the program uses its key."""
    key = ""
    for line in text.splitlines():
        for found in _SETTING.finditer(re.sub(r"(^|\s)#.*", "", line)):
            value = found[2] or found[3] or found[4] or ""
            # The items of a list keep the key above them.
            key = found[1] or (value[:-1] if value.endswith(":") else key)
            pattern = _PLACEHOLDER.sub("*", value)
            need = Need.POSSIBLE if "*" in pattern else Need.NAMED if key in used_words else Need.UNLIKELY
            yield PathMention(pattern, need, "/" in value or key in used_words or bool(ABOUT_FILES.search(key)))
            if DOTTED_NAME.fullmatch(value) and "*" not in value:
                yield ModuleMention(value)
