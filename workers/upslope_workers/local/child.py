"""The process behind `serve`. It reports one JSON line, an address or an error, and lives until its input closes."""

import json
import os
import sys
import threading
from pathlib import Path

import xllamacpp

from upslope_evidence.errors import InputError, UpslopeError
from upslope_workers.capacity import usable_cpus
from upslope_workers.local.server import SLOTS
from upslope_workers.local.weights import gguf_file

_LOG_ERRORS_ONLY = 1
_MAX_THREADS = 8  # Generation is bound by memory bandwidth, and trials need cores too.
_PROMPT_CACHE_MIB = 2048  # Earlier prompts, so that proposer, editor and analyst do not evict each other.


def settings(model: Path, context_tokens: int) -> xllamacpp.CommonParams:
    params = xllamacpp.CommonParams()
    params.model.path = str(model)
    params.model_alias = {model.stem}
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = _LOG_ERRORS_ONLY
    params.n_parallel = SLOTS
    params.n_ctx = context_tokens * SLOTS
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = max(1, min(int(usable_cpus()), _MAX_THREADS))
    params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_ENABLED
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    return params


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(name: str, cache: str, context_tokens: str, log_descriptor: str) -> None:
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as report:
        os.dup2(int(log_descriptor), sys.stdout.fileno())
        try:
            model = gguf_file(name, Path(cache))
        except UpslopeError as error:
            print(json.dumps({"error": str(error), "bad_input": isinstance(error, InputError)}), file=report)
            return
        # Progress is over, and llama.cpp's own output would break up the live display.
        os.dup2(int(log_descriptor), sys.stderr.fileno())
        try:
            server = xllamacpp.Server(settings(model, int(context_tokens)))
        except RuntimeError as error:
            sys.exit(str(error))
        print(json.dumps({"address": server.listening_address}), file=report)
    watcher.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
