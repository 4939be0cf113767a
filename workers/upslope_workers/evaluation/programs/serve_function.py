"""Serves one Python function over JSON Lines: `python serve_function.py MODULE:FUNCTION CONCURRENCY MAX_LINE_BYTES`.

It runs inside a sandbox, on the user's interpreter, so it uses only the standard library of Python 3.9.
Nothing here is trusted: the host checks every line.
"""

from __future__ import annotations

import contextvars
import errno
import functools
import importlib
import importlib.machinery
import json
import os
import queue
import sys
import threading
import traceback

TYPE_CHECKING = False  # Importing `typing` would add a tenth to each start.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

ITEM_HEADER = "x-upslope-item"
STARTUP = "start-up"
MAX_LOG_CHARACTERS = 8000
MAX_CAUSES = 20
MAX_LEVELS = 200
REQUEST_LINE = rb"[A-Z]{3,7} /[!-~]{0,8000} HTTP/1\.[01]\r\n"
# How long a thread that has done its work may take to end.
ENDING_SECONDS = 0.05


class Item:
    """`callers` are the threads and tasks that it started and that made calls in its name."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.log = ""
        self.callers: set[Any] = set()

    def has_shared_worker(self) -> bool:
        """A caller that outlives the item may have been serving others too."""
        threads = [caller for caller in self.callers.copy() if isinstance(caller, threading.Thread)]
        for thread in threads:
            thread.join(ENDING_SECONDS)
        return any(caller.is_alive() if caller in threads else not caller.done() for caller in self.callers.copy())


current: contextvars.ContextVar[Item | None] = contextvars.ContextVar("item", default=None)
# The threads through which the running code descends from its item.
lineage: contextvars.ContextVar[tuple[threading.Thread, ...]] = contextvars.ContextVar("lineage", default=())


class ItemLog:
    """Stands in for a standard stream, and files what is printed under the item that printed it."""

    def write(self, text: str) -> int:
        item = current.get()
        if item is None or item.name == STARTUP:
            return self.__getattr__("write")(text)  # type: ignore[no-any-return]
        item.log = (item.log + text)[-MAX_LOG_CHARACTERS:]
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.__stderr__, name)


def before(owner: Any, name: str, prepare: Callable[..., Any]) -> None:
    """Makes a method pass its arguments through `prepare` first."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return method(*(prepare(*arguments) or arguments), **keywords)

    setattr(owner, name, wrapped)


def name_of_call() -> str | None:
    item = current.get()
    if item is None:
        return None
    asyncio = sys.modules.get("asyncio")
    task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
    item.callers.update(lineage.get(), [task] if task else [])
    return item.name


def name_item(headers: Any) -> None:
    name = name_of_call()
    if name:
        headers[ITEM_HEADER] = name


def patch_socket(module: Any) -> None:
    """Covers every client that is written in Python, including those that bring their own HTTP, as DSPy does."""
    import re

    request_line = re.compile(REQUEST_LINE)
    host = os.environ.get("UPSLOPE_GATEWAY_URL", "").partition("//")[2].encode()
    send = module.socket.send
    sendall = module.socket.sendall

    def send_opening(sock: Any, data: Any) -> int:
        """If `data` begins a request to the gateway, sends its first line with our header. Returns the bytes used."""
        line = request_line.match(data) if host and isinstance(data, (bytes, bytearray, memoryview)) else None
        if line is None:
            return 0
        headers = bytes(data[: 8 * MAX_LOG_CHARACTERS]).partition(b"\r\n\r\n")[0].lower()
        name = name_of_call() if host in headers and ITEM_HEADER.encode() not in headers else None
        if name is None:
            return 0
        sendall(sock, line[0] + f"{ITEM_HEADER}: {name}\r\n".encode())
        return line.end()

    def named_send(sock: Any, data: Any, *flags: int) -> int:
        return send_opening(sock, data) or send(sock, data, *flags)

    def named_sendall(sock: Any, data: Any, *flags: int) -> None:
        used = send_opening(sock, data)
        sendall(sock, data[used:] if used else data, *flags)

    module.socket.send = named_send
    module.socket.sendall = named_sendall


def patch_httpx(module: Any) -> None:
    """This and aiohttp may run on uvloop, which has sockets of its own."""
    for client in (module.Client, module.AsyncClient):
        before(client, "_send_single_request", lambda _, request: name_item(request.headers))


def patch_aiohttp(module: Any) -> None:
    before(module.ClientRequest, "send", lambda request, *_: name_item(request.headers))


def patch_thread_pool(module: Any) -> None:
    def carry_item(pool: Any, function: Any, *rest: Any) -> tuple[Any, ...]:
        return (pool, functools.partial(contextvars.copy_context().run, function), *rest)

    before(module.ThreadPoolExecutor, "submit", carry_item)


def patch_thread(thread: Any) -> None:
    context = contextvars.copy_context()
    context.run(lineage.set, (*lineage.get(), thread))
    thread.run = functools.partial(context.run, thread.run)


class PatchOnImport:
    """Makes HTTP clients name the current item, so that the gateway can put each call in the right trace."""

    patches = {
        "httpx": patch_httpx,
        "httpx2": patch_httpx,
        "socket": patch_socket,
        "aiohttp": patch_aiohttp,
        "concurrent.futures.thread": patch_thread_pool,
    }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name in self.patches else None
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), self.patches[name](module))
        return spec


def plain(value: Any) -> Any:
    """Pydantic models, arrays and dataclasses are what workflows most often return besides JSON."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"a {type(value).__name__} is not a JSON value")


def describe(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    return "".join(report.format()).strip()[-MAX_LOG_CHARACTERS:]


def causes_of(error: BaseException) -> list[tuple[str, str | None]]:
    """The system's errors along the exception's chain, each by its name and with its file, if it has one."""
    chain = [error]
    causes: list[tuple[str, str | None]] = []
    for each in chain:
        if isinstance(each, OSError) and isinstance(each.errno, int):
            code = "EAI" if type(each).__name__ == "gaierror" else errno.errorcode.get(each.errno, "")
            path = each.filename if isinstance(each.filename, (str, bytes, os.PathLike)) else None
            causes.append((code, None if path is None else os.fsdecode(path)))
        elif isinstance(each, (MemoryError, ModuleNotFoundError)):
            causes.append(("ENOMEM" if isinstance(each, MemoryError) else "MODULE", None))
        members = each.exceptions if "ExceptionGroup" in type(each).__name__ else ()  # type: ignore[attr-defined]
        linked = (each.__cause__, each.__context__, *each.args, *members)
        chain += [link for link in linked if isinstance(link, BaseException) and all(link is not e for e in chain)]
    return causes[:MAX_CAUSES]


class Server:
    def __init__(self, max_line_bytes: int) -> None:
        # The protocol moves to private descriptors, so that nothing the function prints or reads can disturb it.
        self.requests = os.fdopen(os.dup(0), "rb")
        self.replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.max_line_bytes = max_line_bytes
        self.lock = threading.Lock()
        self.loop: Any = None

    def send(self, reply: dict[str, Any]) -> None:
        try:
            line = json.dumps(reply, default=plain, allow_nan=False, ensure_ascii=False).encode(errors="replace")
        except RecursionError:
            raise ValueError(f"the output is nested more than {MAX_LEVELS} levels deep") from None
        if len(line) >= self.max_line_bytes:
            raise ValueError(f"the output is larger than {self.max_line_bytes} bytes")
        with self.lock:
            self.replies.write(line + b"\n")
            self.replies.flush()

    def settle(self, result: Any) -> Any:
        """All coroutines share one event loop, as they would in a service."""
        if not hasattr(result, "__await__"):
            return result
        import asyncio

        with self.lock:
            if self.loop is None:
                self.loop = asyncio.new_event_loop()
                contextvars.Context().run(threading.Thread(target=self.loop.run_forever, daemon=True).start)

        async def guarded() -> Any:
            try:
                return await result
            except (SystemExit, KeyboardInterrupt) as error:  # These would stop the shared loop.
                raise RuntimeError(repr(error)) from error

        return asyncio.run_coroutine_threadsafe(guarded(), self.loop).result()

    def answer(self, function: Callable[..., Any], request: dict[str, Any]) -> None:
        item = Item(request["id"])
        current.set(item)
        lineage.set(())
        arguments = [request[name] for name in ("item", "output") if name in request]
        try:
            output = self.settle(function(*arguments, **request.get("options", {})))
            self.send({"id": item.name, "output": output, "log": item.log, "shared_worker": item.has_shared_worker()})
        except BaseException as error:  # noqa: BLE001 - whatever the function does is that item's failure
            reply = {"id": item.name, "error": describe(error), "log": item.log, "causes": causes_of(error)}
            signs = {"retry": hasattr(type(error), "upslope_retry"), "shared_worker": item.has_shared_worker()}
            self.send({**reply, **signs})

    def serve(self, function: Callable[..., Any], concurrency: int) -> None:
        """One at a time means on the main thread, where signals and thread-bound objects work."""
        inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

        def work(lines: Any) -> None:
            for line in lines:
                self.answer(function, json.loads(line))

        if concurrency == 1:
            return work(self.requests)
        for _ in range(concurrency):
            threading.Thread(target=work, args=[iter(inbox.get, b"")], daemon=True).start()
        for line in self.requests:
            inbox.put(line)
        return None


def move_generators(stream: int) -> None:
    """Code that seeds a generator as it loads would give the first items of every process the same draws.

    A long-lived application goes on to other draws, so each stream starts elsewhere. Draws made in loading stay.
    """
    import gc

    random = sys.modules.get("random")
    numpy = sys.modules.get("numpy.random")
    torch = sys.modules.get("torch")
    kinds = (*([random.Random] if random else []), *([numpy.Generator, numpy.RandomState] if numpy else []))
    for generator in [each for each in gc.get_objects() if type(each) in kinds] if kinds else ():
        if numpy and type(generator) is numpy.Generator:
            bits = generator.bit_generator
            bits.state = type(bits)([bits.random_raw(), stream]).state
        else:
            generator.seed((int(generator.random() * 2**32) + stream) % 2**32)
    if torch and hasattr(torch, "manual_seed"):
        torch.manual_seed(int(torch.randint(2**32, ())) + stream)


def main(target: str, concurrency: str, max_line_bytes: str) -> None:
    server = Server(int(max_line_bytes))
    sys.stdout = sys.stderr = ItemLog()
    sys.argv[1:] = []
    sys.path[:1] = [os.getcwd()]  # noqa: PTH109 - pathlib is slow to import
    sys.meta_path.insert(0, PatchOnImport())
    for name in PatchOnImport.patches.keys() & sys.modules.keys():
        PatchOnImport.patches[name](sys.modules[name])
    before(threading.Thread, "start", patch_thread)
    os.register_at_fork(after_in_child=lambda: current.set(None))  # A pool of processes may go on to serve others.
    module, _, name = target.partition(":")
    server.send({"loading": True})
    current.set(Item(STARTUP))
    try:
        function = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except BaseException as error:  # noqa: BLE001 - reported to the host
        return server.send({"fatal": describe(error)})
    if "UPSLOPE_STREAM" in os.environ:
        move_generators(int(os.environ["UPSLOPE_STREAM"]))
    server.send({"ready": True})
    return server.serve(function, int(concurrency))  # type: ignore[arg-type]


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
