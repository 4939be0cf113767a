"""The routes that start a run, or start one again."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from upslope.intake.history import fit_to_store
from upslope.launch import open_new, take_up
from upslope.remote.wire import Draft, Resumption, Started
from upslope.server.access import Engineer
from upslope.server.records import OpenRun
from upslope.server.uploads import receive
from upslope.server.vetting import vet, vet_changes
from upslope_workers.scratch import scratch

router = APIRouter(prefix="/api", tags=["submissions"])
TAR_BODY = {"requestBody": {"required": True, "content": {"application/x-tar": {}}}}


@router.post("/submissions/check", status_code=204)
def check(draft: Draft, request: Request, _: Engineer) -> None:
    """Whether the server would allow this experiment, before its files are sent."""
    vet(draft.experiment, request.app.state.policy)


@router.post("/submissions", status_code=201, openapi_extra=TAR_BODY)
async def submit(request: Request, caller: Engineer) -> Started:
    """Starts a run from a frozen experiment, as `upslope submit` packs it."""
    server = request.app.state
    request.state.max_body_bytes = server.policy.upload_mb * 10**6

    def start(folder: Path) -> Started:
        with (folder / "upload").open("rb") as upload:
            first = receive(upload, caller.name, server.policy, server.store.blobs, folder)
        first = fit_to_store(first, server.store, server.settings)
        return Started(run=open_new(first, server.store, server.settings).submit().id)

    # A person's uploads are taken one at a time, which bounds the disk and memory that each can use.
    async with server.uploading.setdefault(caller.name, asyncio.Lock()):
        with scratch(server.settings.cache) as folder:
            with (folder / "upload").open("wb") as upload:
                async for chunk in request.stream():
                    await run_in_threadpool(upload.write, chunk)
            return await run_in_threadpool(start, folder)


@router.post("/runs/{run}/resume")
def resume(caller: Engineer, found: OpenRun, body: Resumption, request: Request) -> Started:
    """Hands a run back to the controller, with these `--set` values."""
    caller.check_may_steer(found.journal)
    vetting = vet_changes(request, found.journal.state)
    take_up(found, body.settings, finish=body.finish, here=False, vet=vetting, by=caller.name).submit()
    return Started(run=found.id)
