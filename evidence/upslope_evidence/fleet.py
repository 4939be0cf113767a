"""Workers, what jobs need of them, and which job goes where next. There is no database in this."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from upslope_evidence.base import Section
from upslope_evidence.experiment import Resources

# A job that has been on this many lost workers is kept apart, so that no bystander is failed along with it.
SUSPECT_DEATHS = 2


class Gpu(Section):
    uuid: str
    name: str
    memory_gb: float
    device: Path
    capabilities: tuple[Path, ...] = ()  # The device files that give access to a MIG instance.


class Worker(Section):
    name: str
    slots: int
    cpus: float
    memory_gb: float
    gpus: tuple[Gpu, ...] = ()


@dataclass(frozen=True)
class Posting:
    """A job as the scheduler sees it. `refusals` maps the workers that cannot run it to their reasons."""

    ticket: str
    run: str
    owner: str
    needs: Resources
    worker: str | None = None
    gpus: tuple[str, ...] = ()
    deaths: int = 0
    refusals: dict[str, str] = field(default_factory=dict)


def suitable(gpus: Sequence[Gpu], needs: Resources) -> list[Gpu]:
    """The smallest first, to keep the large ones for jobs that need them."""
    return sorted((gpu for gpu in gpus if gpu.memory_gb >= needs.gpu_memory_gb), key=lambda gpu: gpu.memory_gb)


def could_serve(worker: Worker, needs: Resources) -> bool:
    """If it were idle."""
    has_gpus = len(suitable(worker.gpus, needs)) >= needs.gpus
    return has_gpus and worker.cpus >= needs.cpus and worker.memory_gb >= needs.memory_gb


def place(postings: Sequence[Posting], workers: Sequence[Worker]) -> Iterator[Posting]:
    """Gives waiting jobs, which come oldest first, a worker and GPUs.

    The next turn goes to the engineer with the fewest jobs running, and then to their run with the fewest.
    """
    active = [posting for posting in postings if posting.worker]
    waiting = [posting for posting in postings if not posting.worker]
    saved: set[str] = set()
    while waiting and len(active) < sum(worker.slots for worker in workers):
        by_owner, by_run = Counter(each.owner for each in active), Counter(each.run for each in active)
        job = min(waiting, key=lambda each: (by_owner[each.owner], by_run[each.run]))
        waiting.remove(job)
        able = [each for each in workers if could_serve(each, job.needs) and each.name not in job.refusals]
        if job.needs != Resources():
            able = [each for each in able if each.name not in saved]
        load = Counter(each.worker for each in active)
        able.sort(key=lambda each: (bool(each.gpus) and not job.needs.gpus, load[each.name] / each.slots))
        if placed := next(filter(None, (_fit(job, each, active) for each in able)), None):
            active.append(placed)
            yield placed
        elif able and job.needs != Resources():
            saved.add(able[0].name)  # Or a stream of small jobs would keep a large one waiting for ever.


def _fit(job: Posting, worker: Worker, active: Sequence[Posting]) -> Posting | None:
    beside = [each for each in active if each.worker == worker.name]
    taken = {uuid for each in active for uuid in each.gpus}  # Two workers on one host see the same devices.
    gpus = [gpu.uuid for gpu in suitable(worker.gpus, job.needs) if gpu.uuid not in taken][: job.needs.gpus]
    fits = (
        len(beside) < worker.slots
        and len(gpus) == job.needs.gpus
        and sum(each.needs.cpus for each in [job, *beside]) <= worker.cpus
        and sum(each.needs.memory_gb for each in [job, *beside]) <= worker.memory_gb
        and not any(job.deaths and each.deaths and max(job.deaths, each.deaths) >= SUSPECT_DEATHS for each in beside)
    )
    return replace(job, worker=worker.name, gpus=tuple(gpus)) if fits else None
