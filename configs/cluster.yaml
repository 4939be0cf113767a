# A wider, longer search, for `upslope submit`. It leaves budget.usd as it is: raise that yourself.
budget: {trials: 100, minutes: 480, concurrency: 16}
search: {hypotheses: 24, dispatch: 16}
# What each trial has to itself. If it runs a model of its own: {gpus: 1, gpu_memory_gb: 40, cpus: 4, memory_gb: 32}
resources: {cpus: 1, memory_gb: 4}
