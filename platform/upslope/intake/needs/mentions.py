"""What the readers of source files report: the paths, modules and commands that a file mentions."""

import enum
import re
from typing import NamedTuple

MAX_PATH_CHARACTERS = 300
# Near one of these words, a plain word such as "docs" is taken for a folder and not for a key or a class name.
ABOUT_FILES = re.compile(
    r"dir|path|folder|root|file|load|read|open|walk|glob|embed|index|store|persist|pretrained|corpus|templates|source",
    re.IGNORECASE,
)


class Need(enum.IntEnum):
    """How sure it is that a program reads a file."""

    UNLIKELY = enum.auto()  # It lies in a folder that is named, or is the value of a setting that nothing uses.
    POSSIBLE = enum.auto()  # It fits a name that is partly known, or is named in code that a framework may call.
    NAMED = enum.auto()


class PathMention(NamedTuple):
    """A path in which `*` stands for unknown text. A leading slash stands for the repository's folder."""

    text: str
    need: Need = Need.NAMED
    may_be_folder: bool = False
    is_written: bool = False


class ModuleMention(NamedTuple):
    """A dotted Python name, which may end in a function's name. It `is_main` if it is run as with `python -m`."""

    name: str
    is_main: bool = False


class CommandMention(NamedTuple):
    text: str


class BaseMention(NamedTuple):
    """A folder from which relative paths or imports may start, such as one that a command changes to."""

    text: str


Mention = PathMention | ModuleMention | CommandMention | BaseMention
