"""Which job goes to which worker."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from upslope_evidence.experiment import Resources
from upslope_evidence.fleet import Gpu, Posting, Worker, place


def worker(name, slots=8, gpus=(), cpus=8):
    cards = [Gpu(uuid=f"GPU-{size}", name="Card", memory_gb=size, device="/dev/null") for size in gpus]
    return Worker(name=name, slots=slots, cpus=cpus, memory_gb=32, gpus=cards)


def job(ticket, run="run", owner="owner", on=None, deaths=0, held=(), **needs):
    return Posting(ticket, run, owner, Resources(**needs), on, held, deaths)


def placed(postings, *workers):
    return {each.ticket: each for each in place(postings, workers)}


NEEDS = st.fixed_dictionaries({"gpus": st.integers(0, 2), "cpus": st.integers(0, 5), "memory_gb": st.integers(0, 20)})
WORKERS = st.tuples(st.integers(1, 4), st.sets(st.sampled_from([16, 24, 40, 80])), st.integers(1, 8))


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(NEEDS, st.sampled_from([0, 30])), max_size=12), st.lists(WORKERS, max_size=3))
def test_nothing_is_given_out_twice(needs, shapes):
    workers = [worker(str(number), *shape) for number, shape in enumerate(shapes)]
    jobs = [job(str(number), **each, gpu_memory_gb=memory) for number, (each, memory) in enumerate(needs)]
    result = placed(jobs, *workers).values()
    assert set(Counter(uuid for each in result for uuid in each.gpus).values()) <= {1}
    for host in workers:
        here, sizes = [each for each in result if each.worker == host.name], {g.uuid: g.memory_gb for g in host.gpus}
        assert len(here) <= host.slots and sum(each.needs.cpus for each in here) <= host.cpus
        assert sum(each.needs.memory_gb for each in here) <= host.memory_gb
        assert all(sum(sizes[u] >= each.needs.gpu_memory_gb for u in each.gpus) == each.needs.gpus for each in here)


def test_engineers_share_evenly_however_many_runs_and_jobs_each_has():
    many = [job(f"a{run}{n}", run=f"a{run}", owner="a") for run in range(3) for n in range(5)]
    few = [job(f"b{n}", run="b", owner="b") for n in range(5)]
    assert Counter(each.run for each in placed(many + few, worker("w", 6)).values()) == {
        "b": 3,
        "a0": 1,
        "a1": 1,
        "a2": 1,
    }


def test_scarce_things_are_kept_for_the_jobs_that_need_them():
    result = placed(
        [job("cpu"), job("any", gpus=1), job("large", gpu_memory_gb=60)], worker("g", gpus=[80, 24]), worker("c")
    )
    assert [(each.worker, each.gpus) for each in result.values()] == [("c", ()), ("g", ("GPU-24",)), ("g", ("GPU-80",))]


def test_small_jobs_do_not_starve_a_large_one():
    jobs = [job("running", on="w", held=("GPU-40",), gpus=1), job("large", owner="b", gpus=2), job("small", gpus=1)]
    assert set(placed([*jobs, job("plain")], worker("w", gpus=[40, 80]))) == {"plain"}


def test_a_job_that_has_lost_two_workers_is_kept_from_others_that_have_lost_any():
    jobs = [job("suspect", on="w", deaths=2), job("bystander", deaths=1), job("fresh")]
    assert set(placed(jobs, worker("w"))) == {"fresh"}
