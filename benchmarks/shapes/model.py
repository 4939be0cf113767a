"""A local model behind a server that makes each different call once, and counts it in full every time."""

import hashlib
import json
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from upslope_evidence.settings import Settings

CONTEXT_TOKENS = 2048
Complete = Callable[[dict[str, Any]], dict[str, Any]]


def local_model(name: str) -> Complete:
    """It has one thread and no prompt cache, so that a call's CPU time depends on neither the load nor the order."""
    import xllamacpp

    from upslope_workers.local.child import settings
    from upslope_workers.local.weights import gguf_file

    params = settings(gguf_file(name, Settings.load().cache / "models"), CONTEXT_TOKENS)
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
    params.cache_ram_mib = 0
    server, opener = xllamacpp.Server(params), urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(body: dict[str, Any]) -> dict[str, Any]:
        whole = {name: value for name, value in body.items() if name not in ("stream", "stream_options")}
        sent, headers = json.dumps(whole | {"cache_prompt": False}).encode(), {"content-type": "application/json"}
        with opener.open(urllib.request.Request(f"{server.listening_address}/v1/chat/completions", sent, headers)) as r:
            return json.load(r)

    return complete


class SharedCalls:
    """`log` keeps the calls, so that an interrupted benchmark makes none again. `seconds` only ever grows."""

    def __init__(self, complete: Complete, log: Path) -> None:
        self.seconds = 0.0
        self.count = 0
        self._complete = complete
        self._log = log
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        self._calls = {call["key"]: call for call in map(json.loads, lines)}

    def answer(self, body: dict[str, Any]) -> dict[str, Any]:
        key = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
        if key not in self._calls:
            began, reply = time.process_time(), self._complete(body)
            self._calls[key] = {"key": key, "request": body, "reply": reply, "seconds": time.process_time() - began}
            with self._log.open("a") as file:
                file.write(json.dumps(self._calls[key]) + "\n")
        self.seconds += self._calls[key]["seconds"]
        self.count += 1
        return self._calls[key]["reply"]

    @contextmanager
    def serving(self) -> Iterator[str]:
        calls = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send({"object": "list", "data": []})

            def do_POST(self) -> None:
                self.send(calls.answer(json.loads(self.rfile.read(int(self.headers["content-length"])))))

            def send(self, reply: dict[str, Any]) -> None:
                self.send_response(200)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def log_message(self, *_: object) -> None:
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/v1"
            finally:
                server.shutdown()
