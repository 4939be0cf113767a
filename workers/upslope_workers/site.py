"""All that one run's jobs need on this host, rebuilt from the evidence store."""

import asyncio
import os
import re
import shutil
import sysconfig
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, closing
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from upslope_evidence.errors import OutageError
from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import Experiment, Split
from upslope_evidence.fleet import Gpu
from upslope_evidence.journal import load_items
from upslope_evidence.leases import Lease
from upslope_evidence.model_spec import ModelSpec, Service
from upslope_evidence.records import SEED, Item
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.capacity import usable_cpus
from upslope_workers.gateway import Gateway, Grant, Permit, check_access
from upslope_workers.jobs import Allowance, EvaluateJob, Job
from upslope_workers.load import Load
from upslope_workers.sandbox import GATEWAY_URL, Launch, Sandbox, open_sandbox
from upslope_workers.sandbox.cuda import check_kind
from upslope_workers.sandbox.layout import NOBODY
from upslope_workers.sandbox.locales import locale_variables
from upslope_workers.sandbox.threads import USUAL_ITEM_THREADS, thread_variables
from upslope_workers.scratch import scratch
from upslope_workers.stand_ins import with_gateway
from upslope_workers.workspace.databases import MountCopies, entries_to_copy
from upslope_workers.workspace.file_times import FileTimes, set_times
from upslope_workers.workspace.folders import open_mount, secrets_under
from upslope_workers.workspace.repository import Repository
from upslope_workers.workspace.scope import Scope
from upslope_workers.workspace.trees import TREE_NAME, Trees
from upslope_workers.workspace.withheld import VisibleTrees, WithheldFiles

LEAST_FREE_BYTES = 5_000_000
LARGE_TREE_FILES = 5000
# The shipped workloads, with their graders and labels, are installed among the default environment's packages.
SHIPPED_DATA = Path(sysconfig.get_path("purelib"), "upslope_data")


@dataclass(frozen=True)
class Site:
    run: str
    start: RunStarted
    experiment: Experiment
    store: Store
    gateway: Gateway
    cache: Path
    repository: Repository
    trees: VisibleTrees
    opened_sandbox: Sandbox | None
    scope: Scope
    mounts: Mapping[str, Path]
    mount_copies: Mapping[str, MountCopies]
    folder: Path
    grader_trees: Trees
    items: Callable[[Split], list[Item]]
    locale: Mapping[str, str]
    load: Load = field(default_factory=Load)
    gpus: tuple[Gpu, ...] = ()

    @property
    def sandbox(self) -> Sandbox:
        assert self.opened_sandbox, "a cluster's controller runs no candidate code"
        return self.opened_sandbox

    def check_disk(self) -> None:
        """What fails on a full disk is not the trial's fault."""
        if shutil.disk_usage(self.cache).free < LEAST_FREE_BYTES:
            raise OutageError(f"The disk that holds {self.cache} is full. Free some space, then resume the run.")

    @asynccontextmanager
    async def for_job(self, job: Job, fence: Lease | None) -> AsyncIterator["Site"]:
        """The site with the files that this job may see. Raises InputError if the seed reads one that it may not."""
        withheld = self.trees.withheld
        await asyncio.to_thread(withheld.refresh)
        if not (isinstance(job, EvaluateJob) and job.trial == SEED):
            yield self
            return
        try:
            yield replace(self, trees=replace(self.trees, scores_the_seed=True))
        finally:
            await asyncio.to_thread(withheld.record, fence)

    def grant(
        self,
        role: str,
        record: str,
        allowance: Allowance,
        models: Sequence[ModelSpec | None],
        trial: str | None = None,
        services: Mapping[str, Service] | None = None,
        model_record: str | None = None,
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
            model_record=model_record and f"{role}/{model_record}",
            family=self.start.fork.root if self.start.fork else None,
        )
        return self.gateway.grant(permit)

    @cached_property
    def _cpus(self) -> float:
        return usable_cpus()

    def launch(
        self,
        argv: Sequence[str],
        tree: Path,
        *,
        readable: Sequence[Path] = (),
        writable: Sequence[Path] = (),
        env: Mapping[str, str] | None = None,
        grant: Grant | None = None,
        item_threads: int = USUAL_ITEM_THREADS,
        is_workflow: bool = False,
    ) -> Launch:
        """A program in `tree`, with the mounts, and with the gateway if it has a grant."""
        mounts = {mount_variable(name): str(path) for name, path in self.mounts.items()}
        # The workflow imports as it does for its owner. Other programs must not find an installed copy of the seed.
        folders = [*self.start.origin.import_path, *(() if is_workflow else ("", "src"))]
        search_path = [(env or {}).get("PYTHONPATH"), *(str(tree / each) for each in folders)]
        imports = {"PYTHONPATH": ":".join(dict.fromkeys(filter(None, search_path)))}
        ours = {"PYTHONUNBUFFERED": "1", **self.locale}
        ours |= thread_variables(self.experiment, item_threads, self._cpus)
        return Launch(
            argv=argv,
            cwd=tree,
            readable=[path for path in (tree, *self.mounts.values(), *readable) if path not in writable],
            writable=writable,
            env=with_gateway({**ours, **(env or {}), **imports, **mounts}, grant.env(GATEWAY_URL) if grant else {}),
            gateway=self.gateway.socket if grant else None,
            gpus=self.gpus,
        )

    def scrub(self, text: str, tree: Path | None = None) -> str:
        """Takes this host's temporary paths out of a text, so that the same work gives the same prompts."""
        folder = re.escape(str(self.folder))
        for name, path in self.mounts.items():
            text = text.replace(str(path), f"${mount_variable(name)}")
            if name in self.mount_copies:
                copy = rf"{folder}/copies/{name}/\d+/[^/]+" + ("" if path.is_dir() else "/" + re.escape(path.name))
                text = re.sub(copy, f"${mount_variable(name)}", text)
        trees = f"{folder}/{TREE_NAME.pattern}" + (f"|{re.escape(str(tree))}" if tree else "")
        return re.sub(f"(?:{trees})(/?)", lambda found: "" if found[1] else ".", text)

    async def stock_trees(self) -> None:
        """A large repository's trees are made while the seed is scored, or before that if its scores are timings."""
        budget, patches = self.experiment.budget, len(self.start.patches)
        if len(await asyncio.to_thread(self.repository.files, self.start.seed)) >= LARGE_TREE_FILES:
            # An edit has one tree, and a second while its commit is checked or tried.
            each = 1 if patches and not self.experiment.checks else 2
            stocking = self.trees.pool.stock(self.start.seed, each * min(budget.concurrency, patches or budget.trials))
            if self.experiment.is_timed:
                await asyncio.shield(stocking)


def mount_variable(name: str) -> str:
    return f"UPSLOPE_MOUNT_{name.upper()}"


@asynccontextmanager
async def open_site(
    run: str,
    start: RunStarted,
    experiment: Experiment,
    store: Store,
    gateway: Gateway,
    settings: Settings,
    *,
    executes: bool,
) -> AsyncIterator[Site]:
    """One that `executes` nothing has no sandbox, no grader and none of the mounts that stay in place."""
    with scratch(settings.cache) as folder:
        repository, sandbox = Repository(folder / "git", store.blobs, start.seed), None
        mounts = {
            name: await asyncio.to_thread(open_mount, store.blobs, name, mount, folder / "mounts")
            for name, mount in start.mounts.items()
            if executes or mount.manifest
        }
        copies = {}
        locale = {}
        if executes:
            locale = locale_variables(start.origin.locale, experiment.run.env)
            repository.output_folders = {f"{name}/" for name in start.origin.output_folders}
            await asyncio.to_thread(_restore_times, start, store, repository, folder / "mounts")
            check_access((), experiment.services)
            (folder / "grader").mkdir()
            hidden = [*start.private, settings.home, settings.cache, *store.database.files, SHIPPED_DATA]
            for path in (mount.path for mount in start.mounts.values() if mount.path):
                hidden += await asyncio.to_thread(secrets_under, path)
            sandbox = await _open_sandbox(start, experiment, repository, folder, hidden, settings.cache)
            copies = await asyncio.to_thread(_copies_of, mounts, hidden, experiment, folder, _owner_for(sandbox))
        trees = _open_trees(repository, folder, sandbox)
        withheld = await asyncio.to_thread(WithheldFiles, run, start, store, repository)
        site = Site(
            run=run,
            start=start,
            experiment=experiment,
            store=store,
            gateway=gateway,
            cache=settings.cache,
            repository=repository,
            trees=VisibleTrees(trees, withheld),
            opened_sandbox=sandbox,
            scope=Scope(experiment.scope),
            mounts=mounts,
            mount_copies=copies,
            locale=locale,
            folder=folder,
            grader_trees=_open_trees(repository, folder / "grader", sandbox),
            items=cache(lambda split: load_items(store, start.splits[split].items)),
        )
        async with aclosing(trees):
            with closing(withheld):
                yield site


def _restore_times(start: RunStarted, store: Store, repository: Repository, mounts: Path) -> None:
    if start.origin.times:
        times = FileTimes.model_validate(store.blobs.get_json(start.origin.times))
        repository.keep_times(start.grader, times.repository)
        for name in (name for name, mount in start.mounts.items() if mount.manifest):
            set_times(mounts / name, times.mounts.get(name, {}))


def _open_trees(repository: Repository, folder: Path, sandbox: Sandbox | None) -> Trees:
    return Trees(repository, folder, confined=bool(sandbox and sandbox.kind != "none"), owner=_owner_for(sandbox))


def _owner_for(sandbox: Sandbox | None) -> tuple[int, int] | None:
    """Or each launch of a container would hand every file over, and so make it look changed."""
    return (NOBODY, NOBODY) if sandbox and sandbox.kind == "docker" and not os.getuid() else None


def _copies_of(
    mounts: Mapping[str, Path], hidden: list[Path], experiment: Experiment, folder: Path, owner: tuple[int, int] | None
) -> dict[str, MountCopies]:
    copies = {}
    for name, path in mounts.items():
        if entries := entries_to_copy(name, path.resolve(), hidden, experiment.sandbox.disk_gb * 2**30):
            copies[name] = MountCopies(path.resolve(), entries, folder / "copies" / name, owner)
    return copies


async def _open_sandbox(
    start: RunStarted, experiment: Experiment, repository: Repository, folder: Path, hidden: list[Path], cache: Path
) -> Sandbox:
    """An environment is built from the seed alone, since an image would keep a copy of the grader."""
    environment, memory_gb = experiment.environment, max(experiment.sandbox.memory_gb, experiment.resources.memory_gb)
    if environment.requirements or environment.pyproject or environment.dockerfile:
        await asyncio.to_thread(repository.check_out, start.seed, folder / "seed")
    config = experiment.sandbox.model_copy(update={"memory_gb": memory_gb})
    sandbox = await open_sandbox(config, environment, project=folder / "seed", hidden=hidden, cache=cache)
    if experiment.resources.gpus:
        check_kind(sandbox)
    return sandbox
