# What `upslope demo` lays over experiment.yaml.
name: demo
models: {default: "local:smollm2"}
budget: {usd: 1, trials: 12, minutes: 7}
