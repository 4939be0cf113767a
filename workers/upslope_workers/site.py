"""All that one run's jobs need on this host, rebuilt from the evidence store."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import Experiment, Split
from upslope_evidence.journal import load_items
from upslope_evidence.model_spec import ModelSpec, Service
from upslope_evidence.records import Item, Revision
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.gateway import Gateway, Grant, Permit
from upslope_workers.jobs import Allowance
from upslope_workers.sandbox import GATEWAY_URL, Launch, Sandbox, open_sandbox
from upslope_workers.scratch import scratch
from upslope_workers.workspace.folders import open_mount
from upslope_workers.workspace.repository import Repository
from upslope_workers.workspace.scope import Scope


@dataclass(frozen=True)
class Site:
    run: str
    start: RunStarted
    experiment: Experiment
    store: Store
    gateway: Gateway
    cache: Path
    repository: Repository
    sandbox: Sandbox
    scope: Scope
    mounts: Mapping[str, Path]
    grader_tree: Path
    items: Callable[[Split], list[Item]]

    def grant(
        self,
        role: str,
        record: str,
        allowance: Allowance,
        models: Sequence[ModelSpec | None],
        trial: str | None = None,
        services: Mapping[str, Service] | None = None,
    ) -> AbstractAsyncContextManager[Grant]:
        permit = Permit(
            run=self.run,
            role=role,
            record=f"{role}/{record}",
            usd=allowance.usd,
            tokens=allowance.tokens,
            models=tuple(model for model in models if model),
            services=services or {},
            trial=trial,
            trial_tokens=allowance.trial_tokens,
        )
        return self.gateway.grant(permit)

    def launch(
        self,
        argv: Sequence[str],
        tree: Path,
        *,
        readable: Sequence[Path] = (),
        writable: Sequence[Path] = (),
        env: Mapping[str, str] | None = None,
        grant: Grant | None = None,
    ) -> Launch:
        """A program in `tree`, with the mounts, and with the gateway if it has a grant."""
        mounts = {f"UPSLOPE_MOUNT_{name.upper()}": str(path) for name, path in self.mounts.items()}
        return Launch(
            argv=argv,
            cwd=tree,
            readable=[path for path in (tree, *self.mounts.values(), *readable) if path not in writable],
            writable=writable,
            env={"PYTHONUNBUFFERED": "1", **(env or {}), **mounts, **(grant.env(GATEWAY_URL) if grant else {})},
            gateway=self.gateway.socket if grant else None,
        )

    def scrub(self, text: str, tree: Path) -> str:
        """Takes this host's temporary paths out of a text, so that the same work gives the same prompts."""
        for name, path in self.mounts.items():
            text = text.replace(str(path), f"$UPSLOPE_MOUNT_{name.upper()}")
        return text.replace(f"{tree}/", "").replace(str(tree), ".")

    async def check_out(self, revision: Revision, folder: Path, name: str = "tree") -> Path:
        await asyncio.to_thread(self.repository.check_out, revision, folder / name, folder / f"{name}.index")
        return folder / name


@asynccontextmanager
async def open_site(
    run: str, start: RunStarted, experiment: Experiment, store: Store, gateway: Gateway, settings: Settings
) -> AsyncIterator[Site]:
    with scratch(settings.cache) as folder:
        repository = Repository(folder / "git", store.blobs, start.seed)
        await asyncio.to_thread(repository.check_out, start.grader, folder / "grader", folder / "grader.index")
        mounts = {
            name: await asyncio.to_thread(open_mount, store.blobs, name, mount, folder / "mounts")
            for name, mount in start.mounts.items()
        }
        hidden = [*start.private, settings.home, settings.cache, *store.database.files]
        project = folder / "seed"  # An image is built from it, so it must not hold the grader.
        if experiment.environment.requirements or experiment.environment.pyproject or experiment.environment.dockerfile:
            await asyncio.to_thread(repository.check_out, start.seed, project, folder / "seed.index")
        sandbox = await open_sandbox(
            experiment.sandbox, experiment.environment, project=project, hidden=hidden, cache=settings.cache
        )
        yield Site(
            run=run,
            start=start,
            experiment=experiment,
            store=store,
            gateway=gateway,
            cache=settings.cache,
            repository=repository,
            sandbox=sandbox,
            scope=Scope(experiment.scope),
            mounts=mounts,
            grader_tree=folder / "grader",
            items=cache(lambda split: load_items(store, start.splits[split].items)),
        )
