"""The commands that run and inspect a cluster."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from upslope.cli.options import AsJson, print_json

app = typer.Typer()
MonitorAddress = Annotated[
    str | None, typer.Option("--monitor", metavar="[HOST:]PORT", help="Serves /health and /metrics there.")
]


@app.command()
def controller(monitor: MonitorAddress = None) -> None:
    """Drives submitted runs, until it is stopped."""
    from upslope_evidence.settings import Settings, require_cluster_extra
    from upslope_evidence.store import Store

    require_cluster_extra()
    from upslope.service.metrics import serve
    from upslope_workers.cluster.monitor import run_service

    settings = Settings.load()
    run_service(partial(serve, settings, Store.open(settings)), monitor)


@app.command()
def worker(
    slots: Annotated[int | None, typer.Option(min=1, help="Jobs at once. Default: a CPU each, or 4 if more.")] = None,
    cpus: Annotated[float | None, typer.Option(min=0, help="CPUs to offer. Default: all it may use.")] = None,
    memory_gb: Annotated[float | None, typer.Option(min=0, help="Memory to offer. Default: all it may use.")] = None,
    monitor: MonitorAddress = None,
) -> None:
    """Runs jobs for the cluster, on this host's GPUs too, until it is stopped."""
    from upslope_evidence.errors import InputError
    from upslope_evidence.settings import Settings
    from upslope_evidence.store import Store

    settings = Settings.load()
    if not settings.broker_url:
        raise InputError("A worker needs a cluster. Set UPSLOPE_BROKER_URL and UPSLOPE_DATABASE_URL.")
    from upslope_workers.cluster.monitor import run_service
    from upslope_workers.cluster.offer import describe_worker
    from upslope_workers.cluster.worker import serve

    me = describe_worker(slots, cpus, memory_gb)
    run_service(partial(serve, me, settings, Store.open(settings, caching=True)), monitor)


@app.command()
def workers(as_json: AsJson = False) -> None:
    """Lists the cluster's workers and what they are running."""
    from upslope.cli.display import list_workers
    from upslope.cli.output import Output
    from upslope_evidence.board import Board
    from upslope_evidence.settings import Settings
    from upslope_evidence.store import Store

    store = Store.open(Settings.load())
    present, jobs = Board(store.database, store.leases).survey()
    rows = [
        each.model_dump(mode="json")
        | {"jobs": [{"run": job.run, "trial": job.trial, "gpus": job.gpus} for job in jobs if job.worker == each.name]}
        for each in present
    ]
    if as_json:
        print_json(rows)
    else:
        list_workers(rows, sum(job.state == "waiting" for job in jobs), Output())


@app.command()
def fingerprint(path: Annotated[Path, typer.Argument(exists=True)]) -> None:
    """Prints the fingerprint of a mount, to name one that only the workers have."""
    from upslope_workers.workspace.folders import fingerprint as fingerprint_of

    print(fingerprint_of(path))
