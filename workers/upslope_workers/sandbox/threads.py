"""Sizes the thread pools of numeric libraries, which by default are as wide as the host."""

import math

from upslope_evidence.experiment import Experiment

# OpenBLAS, MKL, NumExpr and PyTorch all fall back on OMP_NUM_THREADS, so setting that in `run.env` moves them all.
POOL_VARIABLES = (
    "OMP_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "NUMBA_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)
USUAL_ITEM_THREADS = 8
# A program may load several OpenMP runtimes, and each makes a team for every thread that calls it.
POOLS_PER_ITEM_THREAD = 4


def thread_variables(experiment: Experiment, item_threads: int, cpus: float) -> dict[str, str]:
    """Returns variables that keep all of a program's pools within its CPUs and within `sandbox.processes`."""
    allowed = experiment.sandbox.processes // (POOLS_PER_ITEM_THREAD * item_threads)
    cpus = min(cpus, experiment.resources.cpus or math.inf, experiment.sandbox.cpus or math.inf)
    return dict.fromkeys(POOL_VARIABLES, str(max(1, min(math.ceil(cpus), allowed))))
