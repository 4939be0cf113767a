"""Following a program from its entry points to every file that it may read."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from upslope.intake.file_kinds import JAVASCRIPT, NAMED_IMPORTS, PYTHON, SETTINGS, SHELL, SOURCE, suffix_of
from upslope.intake.needs.commands import mentions_in_command
from upslope.intake.needs.index import FileIndex
from upslope.intake.needs.mentions import (
    MAX_PATH_CHARACTERS,
    BaseMention,
    CommandMention,
    Mention,
    ModuleMention,
    Need,
    PathMention,
)
from upslope.intake.needs.python_code import PythonCode
from upslope.intake.needs.python_mentions import PythonMentions, imports_of
from upslope.intake.needs.text_mentions import code_without_comments, mentions_in_code, mentions_in_settings
from upslope_evidence.experiment import Program

TEMPLATES = (".j2", ".jinja", ".jinja2", ".hbs", ".mustache", ".tmpl", ".prompty", ".in", ".csproj")
MAX_SETTINGS_BYTES = 256_000
# The code nearest to the entry points is read first. What more distant code needs is left to watching.
MAX_TRACED_BYTES = 2_000_000
# A folder with more files than this is a corpus, and what its files mention is not followed.
MOST_SETTINGS_IN_A_MATCH = 50


class Tracer:
    """Add the entry points, then call `finish`. The files in `barred` are noted, but what they mention is not."""

    def __init__(self, index: FileIndex, barred: Container[str] = ()) -> None:
        self._code: set[str] = set()
        self._room_bytes = MAX_TRACED_BYTES
        self._index = index
        self._barred = barred
        self._needs: dict[str, Need] = {}
        self._written: set[str] = set()
        self._written_folders: set[str] = set()
        self._bases = [""]
        self._python = PythonCode()
        self._settings: list[str] = []
        self._words: set[str] = set()
        self._pending: list[tuple[Mention, str]] = []
        self._seen: set[tuple[Mention, str]] = set()
        self._unresolved: list[PathMention] = []
        self._by_word: dict[tuple[str, ...], dict[str, list[str]]] = {}

    def add_program(self, program: Program) -> None:
        self.add_variables(program.env)
        if program.python:
            self._take([ModuleMention(program.python)], "")
        for key in ("command", "script", "build"):
            self.add_command(getattr(program, key, None) or "")

    def add_command(self, command: str) -> None:
        self._take([CommandMention(command)], "")

    def add_variables(self, variables: Mapping[str, str]) -> None:
        self._take(map(BaseMention, variables.get("PYTHONPATH", "").split(":")), "")
        self.add_values((value for name, value in variables.items() if name != "PYTHONPATH"), may_be_folders=True)

    def add_values(self, values: Iterable[str], *, may_be_folders: bool = False) -> None:
        """Adds strings that the program is given, and that may be paths."""
        self._take((PathMention(value, Need.NAMED, may_be_folders or "/" in value) for value in values), "")

    def add_file(self, path: str, *, whole: bool = False) -> None:
        """With `whole`, any function in a Python file may be called."""
        self._reach(path, Need.NAMED)
        if whole:
            self._python.use_all(path)

    def finish(self) -> dict[str, Need]:
        """Each file that the program may read and does not write. One file can reveal more, so this repeats."""
        self._drain()
        progress = None
        while progress != (progress := (len(self._code), len(self._python.parts), len(self._settings))):
            mentions = PythonMentions(self._python)
            for part in self._python.parts:
                self._take((_limited(each, part.limit) for each in mentions.of(part)), part.module.path)
            words = self._words | self._python.words.keys()
            for path in self._settings:
                self._take(mentions_in_settings(self._index.text(path), words), path)
            self._drain()
            self._resolve_loosely()
            self._drain()
        return {path: need for path, need in self._needs.items() if path not in self._written}

    def outputs(self) -> set[str]:
        """After `finish`: the files that the program writes, and those in the folders that it saves something as."""
        return self._written.union(*map(self._index.files_under, self._written_folders))

    def _take(self, mentions: Iterable[Mention], origin: str) -> None:
        for mention in mentions:
            if (mention, origin) not in self._seen:
                self._seen.add((mention, origin))
                self._pending.append((mention, origin))

    def _drain(self) -> None:
        while True:
            for part in self._python.advance():
                self._take(imports_of(part), part.module.path)
            if not self._pending:
                return
            pending, self._pending = self._pending, []
            for mention, origin in pending:
                self._follow(mention, origin)

    def _follow(self, mention: Mention, origin: str) -> None:
        bases = [*self._bases, posixpath.dirname(origin)]
        match mention:
            case PathMention():
                self._follow_path(mention, origin, bases)
            case ModuleMention():
                self._follow_module(mention, origin, bases)
            case CommandMention(text):
                for each in mentions_in_command(text, self._index, self._bases):
                    if isinstance(each, BaseMention):  # The rest of the command starts from there.
                        self._follow(each, origin)
                    else:
                        self._take([each], origin)
            case BaseMention(text):
                found = self._match(text.removeprefix("*/"), bases) if text.strip("*") else []
                self._bases += [path for path in found if path not in self._bases and path not in self._index.sizes]

    def _match(self, pattern: str, bases: Sequence[str]) -> list[str]:
        if not self._index.may_match(pattern):
            return []
        if pattern.startswith("/") and (found := self._index.match(pattern.lstrip("/"))):
            return found
        return list(dict.fromkeys(path for base in bases for path in self._index.match(pattern.lstrip("/"), base)))

    def _follow_path(self, mention: PathMention, origin: str, bases: Sequence[str]) -> None:
        text = re.sub(r"^(sqlite[\w+]*:///|duckdb:///|file:(//)?|@/|@)|\?mode=.*", "", mention.text)
        need = mention.need
        if text.startswith("*/"):  # The folder is not known, so the usual ones are tried.
            text = re.sub(r"^(\*/)+", "", text)
            need = Need.POSSIBLE if "*" in text else Need.NAMED
        if not _could_be_a_path(text):
            return
        found = self._match(text, bases) or self._match_script(text, origin, bases) or self._match_in_image(text)
        if not found and self._index.may_match(text) and "*" not in text.lstrip("./").partition("/")[0]:
            self._unresolved.append(mention._replace(text=re.sub(r"^(\.{0,2}/)+", "", text)))
        self._reach_matches(found, mention._replace(need=need))

    def _match_script(self, text: str, origin: str, bases: Sequence[str]) -> list[str]:
        """JavaScript leaves out a file's ending, or names the file that TypeScript is compiled to."""
        if suffix_of(text) not in JAVASCRIPT and (suffix_of(origin) in PYTHON or (origin and "/" not in text)):
            return []
        stem = re.sub(r"\.[cm]?js$", "", text)
        stems = [stem, re.sub(r"\b(dist|build|out|lib)/", "src/", stem), re.sub(r"\b(dist|build|out)/", "", stem)]
        names = (f"{each}{ending}" for each in [*stems, f"src/{stem}"] for ending in (".*", "/index.*"))
        found = (path for name in names for path in self._match(name, bases))
        return [path for path in found if suffix_of(path) in (*JAVASCRIPT, ".json") and path.count(".") <= 2]

    def _match_in_image(self, text: str) -> list[str]:
        """An image may hold the repository at a path such as /app or /usr/src/app."""
        top = re.match(r"/(usr/src/|opt/|srv/|home/\w+/)?(app|code|src|work\w*|project|repo)/(?=\w)", text)
        return self._index.match(text[top.end() :]) if top else []

    def _resolve_loosely(self) -> None:
        """A path that fits from no known folder may start from any, unless it was also found in full."""
        unresolved, self._unresolved = self._unresolved, []
        for mention in unresolved:
            found = self._index.match_anywhere(mention.text)
            if not any(self._needs.get(path, Need.POSSIBLE) > Need.POSSIBLE for path in found):
                need = mention.need if len(found) == 1 else min(mention.need, Need.POSSIBLE)
                is_plain_word = not suffix_of(mention.text) and not mention.may_be_folder
                self._reach_matches([] if is_plain_word else found, mention._replace(need=need))

    def _reach_matches(self, found: Sequence[str], mention: PathMention) -> None:
        files = [path for path in found if path in self._index.sizes]
        if mention.is_written:
            self._written.update(() if "*" in mention.text else files)
            self._written_folders.update(() if "*" in mention.text else set(found) - {"", *files})
            return
        self._reach_all(files, Need.UNLIKELY if mention.text.endswith("*") else mention.need)
        for folder in (path for path in found if mention.may_be_folder and path not in self._index.sizes):
            self._reach_all(self._index.files_under(folder) if folder else [], Need.UNLIKELY)

    def _follow_module(self, mention: ModuleMention, origin: str, bases: Sequence[str]) -> None:
        dotted = mention.name.lstrip(".")
        names = re.split(r"[.:]", dotted)
        if not names[0].strip("*") and dotted == mention.name:
            return
        if level := len(mention.name) - len(dotted):
            roots = [posixpath.join(posixpath.dirname(origin), *[".."] * (level - 1))]
            self._reach_modules(self._index.match("__init__.py", roots[0]))
        else:
            roots = [*bases, "src"]
            if not any(self._match(names[0] + ending, roots) for ending in ("", ".py")):
                roots = [posixpath.dirname(path) for path in self._packages_called(names[0])]
        for depth in range(1, len(names) + 1):
            stem = "/".join(names[:depth])
            is_main = mention.is_main and depth == len(names)
            endings = (".py", "/__init__.py", "/__main__.py") if is_main else (".py", "/__init__.py")
            found = [path for root in roots for ending in endings for path in self._index.match(stem + ending, root)]
            self._reach_modules(found, is_main=is_main)
        if ":" in dotted or suffix_of(origin) not in PYTHON:
            for name in re.split(r"[.:]", dotted.partition(":")[2] or names[-1]):
                self._python.use(name)

    def _packages_called(self, name: str) -> list[str]:
        """An installed project, or one that changes `sys.path`, imports from folders that cannot be known here."""
        packages = map(posixpath.dirname, self._index.match_anywhere(f"{name}/__init__.py"))
        outermost = [path for path in packages if not self._index.match("../__init__.py", path)]
        return outermost or [
            path for path in self._index.match_anywhere(f"{name}.py") if not self._index.match("../__init__.py", path)
        ]

    def _reach_modules(self, paths: Iterable[str], *, is_main: bool = False) -> None:
        for path in (path for path in paths if path in self._index.sizes):
            self._reach(path, Need.NAMED, is_main=is_main)

    def _reach_all(self, paths: Sequence[str], need: Need) -> None:
        for path in paths:
            self._reach(path, need, is_one_of_many=len(paths) > MOST_SETTINGS_IN_A_MATCH)

    def _reach(self, path: str, need: Need, *, is_main: bool | None = None, is_one_of_many: bool = False) -> None:
        """A Python file that is named by its path is taken to be run as a script."""
        self._needs[path] = max(need, self._needs.get(path, need))
        suffix = suffix_of(path)
        if path in self._barred or (suffix in PYTHON and need is Need.UNLIKELY):
            return
        if suffix in SOURCE or not suffix:
            self._read_code(path)
            if suffix in PYTHON and (is_main or (is_main is None and need > Need.POSSIBLE)):
                self._python.run_as_main(path)
        elif not is_one_of_many and path not in self._settings and self._index.sizes[path] <= MAX_SETTINGS_BYTES:
            is_list = suffix in (".txt", ".lst", ".csv", ".jsonl") and need > Need.POSSIBLE
            if suffix in (*SETTINGS, *TEMPLATES) or is_list or path.endswith("CMakeLists.txt"):
                self._settings.append(path)

    def _read_code(self, path: str) -> None:
        if path in self._code or self._room_bytes <= 0:
            return
        suffix = suffix_of(path)
        source = self._index.source(path)
        shebang = source[:100].partition(b"\n")[0] if source.startswith(b"#!") else b""
        if not suffix and not shebang:
            return
        self._code.add(path)
        self._room_bytes -= len(source)
        if (suffix in PYTHON or b"python" in shebang) and self._python.add(path, source):
            if not suffix:
                self._python.run_as_main(path)
        elif suffix in SHELL or shebang.endswith(b"sh"):
            self._take([CommandMention(self._index.text(path))], path)
        else:
            code = code_without_comments(self._index.text(path))
            words = set(re.findall(r"\w+", code))
            self._words |= words
            self._take(mentions_in_code(code), path)
            self._take((PathMention(f"/{each}", Need.POSSIBLE) for each in self._imported_by_name(path, words)), "")

    def _imported_by_name(self, path: str, words: set[str]) -> list[str]:
        """The files of the same language whose own name, or whose package's name, the file has among its words."""
        suffix = suffix_of(path)
        family = next((each for each in NAMED_IMPORTS if suffix in each), ())
        if family not in self._by_word:
            self._by_word[family] = defaultdict(list)
            for each in self._index.with_suffix(*family):
                folder, name = posixpath.split(each)
                word = posixpath.basename(folder) if name == "mod.rs" or suffix == ".go" else name.partition(".")[0]
                self._by_word[family][word].append(each)
        found = [each for word in words - {"main"} for each in self._by_word[family].get(word, [])]
        if suffix in (".go", ".swift", ".cs"):
            found += [each for each in self._index.files_in(posixpath.dirname(path)) if suffix_of(each) == suffix]
        return [each for each in found if not each.endswith("_test.go")]


def _limited(mention: Mention, limit: Need) -> Mention:
    return mention._replace(need=min(mention.need, limit)) if isinstance(mention, PathMention) else mention


def _could_be_a_path(text: str) -> bool:
    """A text with unknown parts must name a folder or end like a file, or any message would fit some path."""
    if len(text) > MAX_PATH_CHARACTERS or "\n" in text or "://" in text or not text.strip("./*"):
        return False
    return "*" not in text or bool(re.search(r"\w/|\.\w+$", text))
