goal: >-
  Code search. Each query is one English sentence that describes one of about 1,000 Python functions from a graph
  library. A document holds a function's id, name and source code, without docstring or comments. Return the ids of the 10
  best documents, with the described function as near the top as possible. The score is NDCG@10.
scope: ["pipeline/**"]
exclude: [patches/, README.md, prepare.py, "*.yaml"] # The example patches would give the search its ideas.
data:
  train: data/train.jsonl
  dev: data/dev.jsonl
  test: data/test.jsonl
  labels: [expected]
  mounts: {corpus: data/corpus}
run: {python: "pipeline.search:answer"}
grade: {python: "grader:score"}
environment: {packages: []} # The standard library only: an installed networkx would hold the answers.
