"""Starting runs on a team's server."""

import io
import os
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from upslope.intake.freeze import freeze
from upslope.intake.layers import Layers
from upslope.launch import Launch, Listener, located
from upslope.remote.staging import Staging
from upslope.remote.store import RemoteStore
from upslope.remote.wire import LINK, Submission, Tree
from upslope.run import Run
from upslope_evidence.blobs import Blobs
from upslope_evidence.errors import InputError, UpslopeError
from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import AgentConfig, Environment, Experiment
from upslope_evidence.journal import Journal
from upslope_evidence.records import Revision
from upslope_evidence.settings import Settings
from upslope_workers.sandbox.requirements import read_requirements
from upslope_workers.sandbox.view import Access, system_view
from upslope_workers.scratch import scratch
from upslope_workers.text import storable
from upslope_workers.workspace.repository import Repository


@dataclass(frozen=True)
class RemoteLaunch(Launch):
    """The server has the run already, so there is nothing to submit, and to drive it is to wait for it."""

    def drive(self, on_event: Listener | None = None) -> Run:
        self.run.journal.listeners += [on_event] if on_event else []
        try:
            self.run.wait()
        except KeyboardInterrupt:
            self.run.stop()
            raise
        if (end := self.run.journal.state.end) and end.status == "failed":
            raise UpslopeError(end.reason)
        return self.run


def send(experiment: Experiment, layers: Layers, patches: Sequence[Path], settings: Settings) -> Launch:
    store = RemoteStore(settings)
    with located(layers), scratch(settings.cache) as folder:
        blobs = Staging(folder / "blobs")
        start = freeze(experiment, layers.files, patches, blobs, settings)
        submission = _submission(start, blobs, folder)
        store.client.post("/api/submissions/check", json=submission.model_dump(mode="json", include={"experiment"}))
        _pack(submission, blobs.folder, folder / "upload.tar")
        with (folder / "upload.tar").open("rb") as upload:
            reply = store.client.post("/api/submissions", content=upload, headers={"Content-Type": "application/x-tar"})
    return RemoteLaunch(Run(Journal(store, reply.json()["run"], catch_up=False), settings), layers)


def ask(run: Run, action: str, body: dict[str, Any]) -> Launch:
    store = run.journal.store
    assert isinstance(store, RemoteStore)
    reply = store.client.post(f"/api/runs/{quote(run.id)}/{action}", json=body)
    if action == "fork":
        return RemoteLaunch(Run(Journal(store, reply.json()["run"]), run.settings), Layers())
    run.journal.refresh()
    return RemoteLaunch(run, Layers())


def _submission(start: RunStarted, blobs: Staging, folder: Path) -> Submission:
    repository = Repository(folder / "git", blobs, start.seed)
    files, public = _tree(repository, start.grader, blobs, folder / "tree"), repository.modes(start.seed)
    for pack in {start.seed.pack, start.grader.pack}:
        (blobs.folder / pack).unlink()
    portable = {
        "environment": _spelt_out(start.experiment.environment, folder / "tree"),
        "editor": _without_system_mounts(start.experiment.editor),
        "proposer": _without_system_mounts(start.experiment.proposer),
    }
    return Submission(
        experiment=start.experiment.model_copy(update=portable),
        seed={path: file for path, file in files.items() if path in public},
        grader={path: file for path, file in files.items() if path not in public},
        splits={split: dataset.items for split, dataset in start.splits.items()},
        mounts=start.mounts,
        origin=start.origin,
        patches=start.patches,
        duplicates={split: dataset.left_out.duplicates for split, dataset in start.splits.items()},
    )


def _tree(repository: Repository, revision: Revision, blobs: Blobs, folder: Path) -> Tree:
    repository.check_out(revision, folder)
    tree: dict[str, Any] = {}
    for path, mode in repository.modes(revision).items():
        if path != storable(path):
            raise InputError(f"The name {path!a} is not UTF-8. Rename the file, or name it in `exclude`.", key="repo")
        file = folder / path
        tree[path] = mode, blobs.put(os.fsencode(file.readlink()) if mode == LINK else file.read_bytes())
    return tree


def _spelt_out(environment: Environment, seed: Path) -> Environment:
    """A requirements file can include any other file, so the server reads none."""
    if (found := read_requirements(environment, seed)) is None:
        return environment
    if found.constraints:
        raise InputError("A server takes no constraints file. Pin the versions in the requirements.", key=found.key)
    return Environment(packages=tuple(found.lines))


def _without_system_mounts(agent: AgentConfig) -> AgentConfig:
    """Freezing mounts a command's program, even `sh`. A sandbox sees the system's programs without that."""
    mounts = tuple(path for path in agent.mounts if system_view().access(path.resolve()) is Access.HIDDEN)
    return agent.model_copy(update={"mounts": mounts})


def _pack(submission: Submission, blobs: Path, target: Path) -> None:
    text = submission.model_dump_json().encode()
    head = tarfile.TarInfo("submission.json")
    head.size = len(text)
    with tarfile.open(target, "w", format=tarfile.GNU_FORMAT) as archive:
        archive.addfile(head, io.BytesIO(text))
        for file in blobs.iterdir():
            archive.add(file, file.name)
