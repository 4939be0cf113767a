"""Finds, pulls or builds the image that containers start from."""

import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

import docker
from docker.errors import APIError, BuildError, ImageNotFound
from docker.utils.build import create_archive, exclude_paths

from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Environment


def find_image(client: docker.DockerClient, environment: Environment, project: Path, hidden: Sequence[Path]) -> str:
    """Returns an id, so that a tag which moves during the run changes nothing."""
    if environment.dockerfile is not None:
        return _built(client, environment.dockerfile, project.resolve(), hidden)
    name = str(environment.image)
    try:
        return _present(client, name) or str(client.images.pull(name).id)
    except APIError as error:
        raise InputError(
            f"The image {name} is not on this host and cannot be pulled. Check its name, or run `docker login`. "
            f"Docker said: {error.explanation}",
            key="environment.image",
        ) from error


def _present(client: docker.DockerClient, name: str) -> str | None:
    try:
        return client.images.get(name).id
    except ImageNotFound:
        return None


def _built(client: docker.DockerClient, dockerfile: Path, project: Path, hidden: Sequence[Path]) -> str:
    key = "environment.dockerfile"
    if not (project / dockerfile).is_file():
        raise InputError(f"{dockerfile} is missing. Name a file that is part of the repository.", key=key)
    names = _context(project, dockerfile, hidden)
    tag = f"upslope-environment:{_digest(project, dockerfile, names)}"
    if image := _present(client, tag):
        return image
    try:
        with tempfile.TemporaryFile() as context:
            create_archive(str(project), names, context)
            built, _ = client.images.build(
                fileobj=context, custom_context=True, dockerfile=str(dockerfile), tag=tag, rm=True, forcerm=True
            )
    except BuildError as error:
        log = "".join(str(entry.get("stream", "")) for entry in error.build_log)
        raise InputError(f"{dockerfile} does not build: {error.msg}\n{log[-2000:]}", key=key) from error
    except APIError as error:
        raise InputError(f"{dockerfile} does not build: {error.explanation}", key=key) from error
    return str(built.id)


def _context(project: Path, dockerfile: Path, hidden: Sequence[Path]) -> list[str]:
    """Without history and hidden files, which `COPY . .` would put into every sandbox."""
    ignore = project / ".dockerignore"
    lines = map(str.strip, ignore.read_text().splitlines()) if ignore.is_file() else ()
    patterns = [line for line in lines if line and not line.startswith("#")]
    secret = [path for path in map(Path.resolve, [project / ".git", *hidden]) if project in path.parents]
    names = exclude_paths(str(project), patterns, str(dockerfile))
    return sorted(name for name in names if not any(map((project / name).is_relative_to, secret)))


def _digest(project: Path, dockerfile: Path, names: Sequence[str]) -> str:
    digest = hashlib.sha256(bytes(dockerfile))
    for name in names:
        path = project / name
        digest.update(repr((name, path.lstat().st_mode, path.is_symlink() and path.readlink())).encode())
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]
