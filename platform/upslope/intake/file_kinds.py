"""Telling code, build files and configuration from data, which is everything else."""

import re
from pathlib import Path


def set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


PYTHON = (".py", ".pyi", ".pyw")
JAVASCRIPT = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".vue", ".svelte")
SHELL = (".sh", ".bash", ".zsh")
# Languages whose files refer to each other by a module's or class's name, and not by a path.
NAMED_IMPORTS = (
    (".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".cu", ".cuh", ".inc", ".m", ".mm", ".s", ".asm"),
    (".java", ".kt", ".scala", ".groovy", ".clj"),
    (".cs", ".fs", ".vb"),
    (".ex", ".exs", ".erl"),
    (".f", ".f90", ".f95"),
    (".ml", ".mli"),
    (".pl", ".pm"),
    (".pyx", ".pxd"),
    *((suffix,) for suffix in set_of(".go .rs .rb .php .swift .lua .r .jl .hs .zig .nim .dart .lean .ps1 .awk")),
)
SOURCE = frozenset((*PYTHON, *JAVASCRIPT, *SHELL, *(suffix for family in NAMED_IMPORTS for suffix in family)))
COMPILED = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib|node|wasm|jar|class|a|o|whl)$|(^|/)node_modules/")
BUILD_FILE = re.compile(
    r"(gnu)?makefile.*|justfile|rakefile|gemfile|pipfile|procfile|.*(docker|container)file.*|cmakelists\.txt|meson\.build"
    r"|(build|workspace)(\.bazel)?|pyproject\.toml|setup\.cfg|manifest\.in|(requirements|constraints).*\.(txt|in)"
    r"|(package|package-lock|composer|deno|[tj]sconfig.*)\.jsonc?|pnpm-.*\.yaml|(docker-)?compose.*\.ya?ml"
    r"|(cargo|ruff|uv|rust-toolchain|project|manifest)\.toml|go\.(mod|sum|work)|modules\.txt|pom\.xml|version(\.txt)?"
    r"|environment\.ya?ml|\.[\w-]*(ignore|rc|config|version|versions|attributes|modules|keep)(\.\w+)?"
    r"|.*\.(lock|mk|cmake|gradle|kts|sbt|bzl|[cf]sproj|sln|gemspec|cabal|proto|typed)"
)
SETTINGS = (".yaml", ".yml", ".toml", ".json", ".jsonc", ".json5", ".xml", ".ini", ".cfg", ".conf", ".properties")
SETTINGS_NAME = re.compile(r"(^|[/._-])(conf|configs?|settings)([._-]|/.*\.(ya?ml|toml)$)|\.(ini|cfg|conf|properties)$")
# A longer file of settings probably lists cases, as those of evaluation tools do.
MAX_SETTINGS_BYTES = 4000
DATASETS = set_of(
    ".jsonl .ndjson .csv .tsv .parquet .arrow .feather .xlsx .db .sqlite .sqlite3 .pkl .pickle .npy .npz .log .ipynb "
    ".zip .gz .bak"
)
DOCUMENTS = set_of(
    ".txt .md .mdx .rst .html .pdf .docx .j2 .jinja .jinja2 .hbs .mustache .tmpl .prompt .prompty .sql .yaml .yml .toml"
)
MAX_PROMPT_BYTES = 50_000
MIN_LITERAL_BYTES = 100
LITERAL_SHARE = 0.7
SAMPLED_BYTES = 200_000
_REMARK = re.compile(rb'\n[ \t]*(?:#[^\n]*|//[^\n]*|/\*.*?\*/|""".*?""")', re.DOTALL)
_STRING = re.compile(rb'""".*?"""|\'\'\'.*?\'\'\'|"[^"\n]*"|\'[^\'\n]*\'|`[^`]*`', re.DOTALL)
_KEY_OR_CONSTANT = re.compile(rb"[{,]\s*\w+:|[Tt]rue|[Ff]alse|None|null")
_LITERAL_PUNCTUATION = b"0123456789,:[]{}-"


def suffix_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name[name.rfind(".") :].lower() if "." in name[1:] else ""


def is_data(repo: Path, path: str, size_bytes: int) -> bool:
    """Whether a regular file is data. Source code that is mostly literals is data too."""
    suffix = suffix_of(path)
    if size_bytes == 0 or COMPILED.search(path):
        return False
    if suffix in SOURCE:
        return size_bytes >= MIN_LITERAL_BYTES and _is_mostly_literals(head_of(repo, path, SAMPLED_BYTES))
    if is_build_file(path):
        return False
    if suffix in SETTINGS and size_bytes <= MAX_SETTINGS_BYTES and SETTINGS_NAME.search(path.lower()):
        return False
    return bool(suffix) or not head_of(repo, path, 4).startswith((b"#!", b"\x7fELF"))


def is_build_file(path: str) -> bool:
    return bool(BUILD_FILE.fullmatch(path.rpartition("/")[2].lower()))


def is_dataset(path: str, size_bytes: int) -> bool:
    """Whether a file holds records, and is not one that a person writes, such as code or a prompt."""
    return suffix_of(path) in DATASETS or (size_bytes > MAX_PROMPT_BYTES and suffix_of(path) not in SOURCE)


def head_of(repo: Path, path: str, size_bytes: int) -> bytes:
    """The start of a file, or nothing if it cannot be read. Freezing reports that if the file is to be stored."""
    try:
        with open(f"{repo}/{path}", "rb", buffering=0) as file:  # noqa: PTH123 - there may be 50,000 paths to make
            return file.read(size_bytes)
    except OSError:
        return b""


def _is_mostly_literals(source: bytes) -> bool:
    source = _REMARK.sub(b"", b"\n" + source)
    total = len(source.translate(None, b" \t\r\n"))
    code = _KEY_OR_CONSTANT.sub(b"", _STRING.sub(b"", source)).translate(None, b" \t\r\n" + _LITERAL_PUNCTUATION)
    return total >= MIN_LITERAL_BYTES and len(code) <= (1 - LITERAL_SHARE) * total
