"""How each of an evaluation's programs is started, and how an item is laid out for it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from upslope_evidence.errors import OutageError
from upslope_evidence.experiment import Experiment, Program, Workflow
from upslope_evidence.records import Hash, Item
from upslope_workers.evaluation.answer import MAX_LINE_BYTES
from upslope_workers.gateway import Grant
from upslope_workers.sandbox import GATEWAY_URL, Launch
from upslope_workers.sandbox.running import finish
from upslope_workers.site import Site, mount_variable
from upslope_workers.workspace.folders import restore_folder

PROGRAMS = Path(__file__).parent / "programs"
# Gives a launch, and holds the folders that it may write in until its process has ended.
Launcher = Callable[[], AbstractAsyncContextManager[Launch]]


def concurrency_of(program: Program, experiment: Experiment) -> int:
    """Timings need the machine to themselves, and most commands read one line at a time."""
    timed = program is experiment.run and experiment.is_timed
    return program.concurrency or (1 if timed or not program.python else 8)


def launch_of(
    site: Site,
    program: Program,
    tree: Path,
    *,
    env: Mapping[str, str],
    readable: Sequence[Path],
    writable: Sequence[Path] = (),
    grant: Grant | None = None,
) -> Launch:
    argv = ["sh", "-c", str(program.command)]
    if program.python:
        settings = (concurrency_of(program, site.experiment), MAX_LINE_BYTES)
        argv = ["python", str(PROGRAMS / "serve_function.py"), program.python, *map(str, settings)]
    # A command that may call nothing needs no bridge to the gateway, and so no Python in its image.
    can_call = grant and (program.python or grant.permit.models or grant.permit.services)
    if can_call and program.command and concurrency_of(program, site.experiment) > 1:
        env = {**env, "NODE_OPTIONS": f'{env.get("NODE_OPTIONS", "")} --require "{PROGRAMS / "name_items.cjs"}"'}
    return site.launch(
        argv,
        tree,
        readable=[PROGRAMS, *readable],
        writable=writable,
        env=env,
        grant=grant if can_call else None,
        item_threads=concurrency_of(program, site.experiment),
        is_workflow=isinstance(program, Workflow),
    )


@asynccontextmanager
async def with_layers(site: Site, launch: Launch) -> AsyncIterator[Launch]:
    """Lets the program write in its tree, which must be its alone, and in copies of the mounts that hold databases."""
    writable = list(dict.fromkeys([*launch.writable, launch.cwd]))
    env = dict(launch.env)
    with ExitStack() as stack:
        for name, copies in site.mount_copies.items():
            lending = asyncio.ensure_future(asyncio.to_thread(stack.enter_context, copies.lend()))
            try:
                await finish(lending)
            except OSError as error:
                raise OutageError(f"The mount {name} cannot be copied to {site.cache}: {error}") from error
            folder, mount = lending.result()
            writable.append(folder)
            env[mount_variable(name)] = str(mount)
        readable = [path for path in launch.readable if path != launch.cwd]
        yield replace(launch, readable=readable, writable=writable, env=env)


def for_one_item(launch: Launch, name: str) -> Launch:
    """Puts the item in the gateway's addresses, so that any client in any language files its calls under it."""
    env = {
        variable: value
        if variable == "UPSLOPE_GATEWAY_URL"
        else value.replace(GATEWAY_URL, f"{GATEWAY_URL}/item/{name}")
        for variable, value in launch.env.items()
    }
    return replace(launch, env=env)


def fields_of(
    site: Site, item: Item, folder: Path, *, with_labels: bool, outputs: Hash | None = None
) -> dict[str, Any]:
    """The item as a sandbox gets it, with its files laid out under `folder`."""
    blobs = site.store.blobs
    data = site.experiment.data
    fields = {k: v for k, v in item.fields.items() if with_labels or not data or k not in data.labels}
    for number, (name, manifests) in enumerate(item.files.items()):
        if name in fields:
            paths = [restore_folder(blobs, m, folder / f"{number}-{n}") for n, m in enumerate(manifests)]
            is_list = isinstance(fields[name], list)
            if data and data.file_names:
                paths = list(map(_named_as, paths, fields[name] if is_list else [fields[name]]))
            fields[name] = list(map(str, paths)) if is_list else str(paths[0])
    return fields | ({"output_dir": str(restore_folder(blobs, outputs, folder))} if outputs else {})


def _named_as(path: Path, written: object) -> Path:
    """Gives a restored file the last name of its path in the data."""
    name = Path(str(written)).name
    return path if name in ("", "..") else path.rename(path.with_name(name))
