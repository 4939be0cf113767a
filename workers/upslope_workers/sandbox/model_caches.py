"""The models and tokenisers that the host has downloaded, which a sandbox cannot download for itself."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

# Where each library looks by default, below a sandbox's own folder, which is both its HOME and its TMPDIR.
HUB_PLACE = Path(".cache/huggingface/hub")
TIKTOKEN_PLACE = Path("data-gym-cache")


@dataclass(frozen=True)
class ModelCaches:
    """Hugging Face's model repositories and tiktoken's encodings, and nothing else from those libraries' folders.

    Tokens are left out, and so are data sets, which may hold the answers. `links` maps a place in the sandbox's home
    to a path on the host. Links are used instead of variables so that a workflow's own choice of cache still wins.
    """

    links: dict[Path, Path] = field(default_factory=dict)
    readable: tuple[Path, ...] = ()

    @classmethod
    def find(cls) -> Self:
        hub = _hub_folder().resolve()
        models = [entry for entry in _entries(hub) if entry.name.startswith("models--") and entry.is_dir()]
        encodings = [
            entry
            for entry in _entries(_tiktoken_folder().resolve())
            if re.fullmatch("[0-9a-f]{40}", entry.name) and entry.is_file() and not entry.is_symlink()
        ]
        links = {HUB_PLACE / model.name: model.resolve() for model in models}
        links |= {TIKTOKEN_PLACE / encoding.name: encoding for encoding in encodings}
        shared_blobs = [blob for model in models for blob in _shared_blobs(model, hub)]
        return cls(links, (*links.values(), *shared_blobs))

    @property
    def variables(self) -> dict[str, str]:
        """Without this, the Hub's client would try the network for some time before it turns to its cache."""
        return {"HF_HUB_OFFLINE": "1"} if any(place.parent == HUB_PLACE for place in self.links) else {}

    def link_into(self, home: Path) -> None:
        for place, source in self.links.items():
            (home / place).parent.mkdir(parents=True, exist_ok=True)
            (home / place).symlink_to(source)


def _hub_folder() -> Path:
    """Follows the order in huggingface_hub's `constants`."""
    home = os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    folder = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expandvars(os.path.expanduser(folder)))  # noqa: PTH111 - Path raises if there is no home.


def _tiktoken_folder() -> Path:
    """Follows the order in tiktoken's `read_file_cached`."""
    given = os.environ.get("TIKTOKEN_CACHE_DIR") or os.environ.get("DATA_GYM_CACHE_DIR")
    return Path(given) if given else Path(tempfile.gettempdir(), TIKTOKEN_PLACE)


def _shared_blobs(model: Path, hub: Path) -> Iterator[Path]:
    """A model's large files may be links into a store that it shares with the cache's data sets."""
    for blob in _entries(model / "blobs"):
        if blob.is_symlink() and blob.is_file() and blob.resolve().is_relative_to(hub / "blobs"):
            yield blob.resolve()


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(entry for entry in folder.iterdir() if os.access(entry, os.R_OK))
    return []
