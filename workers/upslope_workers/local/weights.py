"""Turns a model's name into a GGUF file on disk, downloading and converting it once."""

import fcntl
import sys
from pathlib import Path

import httpx2
from huggingface_hub import errors, snapshot_download
from huggingface_hub.utils import disable_progress_bars, enable_progress_bars  # type: ignore[attr-defined]

from upslope_evidence.errors import InputError, UpslopeError
from upslope_workers.local.convert import check_supported, convert

ALIASES = {"smollm2": "HuggingFaceTB/SmolLM2-1.7B-Instruct"}

_DESCRIPTION_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]
_WEIGHT_FILES = ["model*.safetensors"]
_CHOICES = "Name local:smollm2, a Hugging Face repository (local:OWNER/MODEL) or a file (local:PATH.gguf)."


def gguf_file(name: str, cache: Path) -> Path:
    """The file to serve for `name`. A model that is already in `cache` needs no network."""
    if name.lower().endswith(".gguf"):
        return _given_file(Path(name).expanduser().absolute())
    repository = ALIASES.get(name, name)
    if repository.count("/") != 1:
        raise InputError(f"There is no model called local:{name}. {_CHOICES}")
    target = cache / f"{repository.replace('/', '--')}.Q4_0.gguf"
    if not target.exists():
        try:
            _prepare(repository, target)
        except OSError as error:
            raise UpslopeError(
                f"Could not store {repository} in {cache}: {error}. Make room there, or make the folder writable."
            ) from error
    return target


def _given_file(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"The model file {path} does not exist. {_CHOICES}")
    return path


def _prepare(repository: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():  # Another process made it while this one waited.
            return
        # The small files come first, so that an unsupported model is refused before its weights are downloaded.
        disable_progress_bars()
        check_supported(repository, _download(repository, _DESCRIPTION_FILES))
        print(f"Downloading {repository} (first use only)", file=sys.stderr)
        if sys.stderr.isatty():
            enable_progress_bars()
        source = _download(repository, _WEIGHT_FILES)
        print(f"Converting it to {target}", file=sys.stderr)
        partial = target.with_suffix(".part")
        convert(source, partial)
        partial.replace(target)


def _download(repository: str, patterns: list[str]) -> Path:
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise InputError(
            f"Hugging Face has no model {repository} that is open to you. {_CHOICES} A gated model needs HF_TOKEN."
        ) from error
    except (OSError, httpx2.HTTPError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UpslopeError(
            f"Could not download {repository}: {cause}\nCheck the name, the network and the free disk space and run "
            "again, or name a file that you have (local:PATH.gguf)."
        ) from error
