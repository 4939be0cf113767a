# What experiments that come through `upslope serve` may use. docs/teams.md has every key. Restart it after a change.
models:
  # On bare nodes, give its own address.
  - {name: "vllm:coder", base_url: "http://vllm:8000/v1", context_tokens: 65536, price: free}
  # - "anthropic:*"
  # - "openai:*"
limits: {budget.usd: 100, resources.gpus: 0}
# self_approval: false
# packages: [numpy, scipy]
# mounts: [/srv/corpus]
