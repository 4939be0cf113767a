# A small open model on this machine's CPU. Needs the `local` extra, and downloads 3.4 GB once.
models:
  default: local:smollm2
