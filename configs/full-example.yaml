# Every section, with its usual keys at their defaults unless a comment says otherwise. docs/experiment.md has the rest.
# Paths start from this file's folder.
name: support-bot                      # starts the run's id; default: the repository's name
goal: Answer each customer's question correctly, citing the manual.  # required
domain: support                        # default: follows from the goal; runs that name the same one share lessons
repo: .
scope: ["pipeline/**", "prompts/*.md"] # required; gitignore syntax
include: [data/synonyms.csv]           # default: none; data that candidates see although the seed does not read it
exclude: [notebooks/]                  # default: none; files that no sandbox or model sees

data:                                  # without it, repeats of one evaluation are the samples
  train: data/train.jsonl
  dev: data/dev.jsonl                  # without it, a third of train is set aside
  test: data/test.jsonl                # without it, the verdict is in_sample
  labels: [expected]                   # required with data; fields that candidates never see
  group: customer                      # default: none; related items count as one in the verdict
  files: [screenshot]                  # default: none; fields that name files or folders
  mounts:                              # default: none
    manual: data/manual                # found through $UPSLOPE_MOUNT_MANUAL
    index: {path: /srv/index, in_place: true}

run:                                   # required
  python: pipeline.main:answer         # or command: "node answer.js"
  timeout_seconds: 300
  concurrency: 8
  output_files: false
  env: {LOG_LEVEL: info}               # default: none; never secrets
grade:                                 # required
  python: grader:score
  files: [rubrics/]                    # default: none; more files that only the grader sees
# execute: {python: runner:execute}    # default: none; runs an output that is a program, in a third sandbox
checks:                                # default: none
  - {command: "pytest -q", timeout_seconds: 300}

objective:
  metric: score                        # or another of the grader's metrics, or seconds, tokens, usd
  direction: maximize
  at_most: {tokens: 4000}              # default: none; limits on means, as is at_least
  also: {tokens: minimize}             # default: none; for "as good but cheaper", see keep
repeats: 1
gate: {no_regression: false}           # true promotes a trial only if no item gets worse
# rules: {file: rules.md}              # default: none; use the overlay `rules`

models:                                # default: none
  default: anthropic:claude-sonnet-5-6 # proposer, ranker, editor, analyst and judge override it
  analyst: anthropic:claude-haiku-5-5
  workflow:                            # the only models that candidates may call
    - name: vllm:qwen
      base_url: http://gpu1:8000/v1
      price: {input: 0.1, output: 0.4} # dollars per million tokens
      concurrency: 32
services:                              # default: none
  search: {url: "https://search.example.com/v1", secret_env: SEARCH_KEY, usd_per_call: 0.005}

budget:
  usd: 5
  tokens: 100000000
  trials: 20
  minutes: 120
  concurrency: 4
  trial: {tokens: 2000000, seconds: 1800}
search: {hypotheses: 8, dispatch: 4, rank: true, analyse: true, worth: true, finalists: 3, seed: 0}
solve: {attempts: 2, order: parallel, roles: {system_prompt: ["pipeline/prompts/**"]}}  # Only for `upslope solve`.
# On by default too: search.race, rescore, reuse, overlap, carry, dedupe, specialists, thrift and memory.
proposer: auto                         # or claude-code, codex, opencode, or {command: "..."}; so may the editor be
editor: {kind: auto, shape: auto, approve: [], turns: 25, tool_calls: 200, repairs: 2}
sandbox: {kind: auto, memory_gb: 4, disk_gb: 2, processes: 512}
resources: {gpus: 0}                   # what each job has to itself; also gpu_memory_gb, cpus and memory_gb
environment: {requirements: requirements.txt}  # default: the interpreter that runs Upslope
