# What `upslope demo` lays over experiment.yaml.
name: demo
models: {default: "local:smollm2"}
run: {timeout_seconds: 5} # The seed takes a millisecond.
budget: {usd: 1, trials: 12, minutes: 7}
