"""One contract for every kind of sandbox. Each guard is tried on files, listeners and processes made here."""

import asyncio
import json
import os
import random
import secrets
import socket
import stat
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from support.docker_engine import IMAGE, IMAGE_WITHOUT_PYTHON, docker_engine  # noqa: F401
from support.project import solver
from support.servers import unavailable
from upslope_evidence.errors import InputError, OutageError
from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_evidence.fleet import Gpu
from upslope_workers.sandbox import GATEWAY_URL, Exit, Finished, Launch, open_sandbox, run_command
from upslope_workers.scratch import scratch

pytestmark = pytest.mark.anyio

# "process-6.7" uses only what Landlock offered in that version of Linux.
CONFINED = ["bubblewrap", "process", "process-6.7", "docker"]
every_kind = pytest.mark.parametrize("rig", ["bubblewrap", "process", "docker", "none"], indirect=True)
confined = pytest.mark.parametrize("rig", ["bubblewrap", "process", "docker"], indirect=True)
confined_on_any_kernel = pytest.mark.parametrize("rig", CONFINED, indirect=True)

ATTEMPTS = """
import json, os, socket, sys
def attempt(**attempts):
    done = []
    for name, action in attempts.items():
        try:
            action()
        except OSError:
            continue
        done.append(name)
    print(json.dumps(done))
"""

# Leaves a child that has forked twice and has a session of its own, and says so once it runs.
LEAVES_CHILD = """
import os, sys, time
ready, tell = os.pipe()
if os.fork() == 0:
    if sys.argv[2] != "none":
        os.setsid()
    if os.fork() == 0:
        os.write(tell, b".")
        time.sleep(120)
    os._exit(0)
os.read(ready, 1)
print("started", flush=True)
"""


class Rig:
    def __init__(self, name, folder):
        self.name, self.kind = name, name.partition("-")[0]
        self.folder, self.cache, self.work = folder, folder / "cache", folder / "work"
        self.environment = Environment(image=IMAGE) if self.kind == "docker" else Environment()
        self.work.mkdir()

    def write(self, name, text="text"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    async def open(self, hidden=(), **limits):
        config = SandboxConfig(kind=self.kind, **limits)
        sandbox = await open_sandbox(
            config, self.environment, project=self.folder / "project", hidden=hidden, cache=self.cache
        )
        assert sandbox.kind == self.kind
        return replace(sandbox, version=4) if self.name == "process-6.7" else sandbox

    def launch(self, code, *arguments, **options):
        argv = ["python", "-S", "-c", textwrap.dedent(code), *map(str, arguments)]
        return Launch(argv, **{"cwd": self.work, "writable": [self.work]} | options)

    async def run(self, code, *arguments, sandbox=None, **options):
        launch = self.launch(code, *arguments, **options)
        return await run_command(sandbox or await self.open(), launch, timeout_seconds=30)

    async def answer(self, code, *arguments, **options):
        finished = await self.run(ATTEMPTS + textwrap.dedent(code), *arguments, **options)
        assert finished.problem is None, finished.output
        return json.loads(finished.output)


@pytest.fixture
def rig(request, tmp_path):
    engine = request.getfixturevalue("docker_engine") if request.param == "docker" else None
    rig = Rig(request.param, tmp_path)
    yield rig
    assert list(rig.cache.glob("scratch/*")) == []
    assert engine is None or eventually(lambda: not engine.client.api.containers(all=True))


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def marked_processes(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [path.parent.name] if marker.encode() in path.read_bytes() else []
    return found


@every_kind
async def test_streams_carry_any_bytes_and_the_end_of_input(rig):
    payload = random.Random(0).randbytes(3_000_000).replace(b"\n", b"")
    launch = Launch(["sh", "-c", "cat; echo done >&2; exit 3"], rig.work, readable=[rig.work])
    async with (await rig.open()).start(launch) as process:
        process.stdin.write(b"first")
        assert await process.stdout.readexactly(5) == b"first"
        process.stdin.write(payload)
        process.stdin.close()
        assert await process.stdout.read() == payload
        assert await process.stderr.read() == b"done\n"
        assert await process.wait() == Exit(3)


@every_kind
async def test_it_starts_with_clean_variables_and_an_empty_home(rig, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
    for cache in ("HF_HUB_CACHE", "TIKTOKEN_CACHE_DIR"):
        monkeypatch.setenv(cache, str(rig.folder / "absent"))
    code = """
        home = os.environ["HOME"]
        print(json.dumps([dict(os.environ), os.listdir(home), os.getcwd(), sys.stdout.encoding]))
        open(home + "/state", "w").close()
    """
    for _ in range(2):
        env, at_home, cwd, encoding = await rig.answer(code, env={"GIVEN": "é b\n"})
        assert (at_home, cwd, encoding) == ([], str(rig.work), "utf-8")
    assert "dummy-key" not in json.dumps(env)
    assert (env["GIVEN"], env["TMPDIR"], env["PYTHONHASHSEED"]) == ("é b\n", env["HOME"], "0")
    assert env["PYTHONDONTWRITEBYTECODE"] == env["PYTHONNOUSERSITE"] == "1"


@every_kind
async def test_it_knows_its_user_and_finds_downloaded_models_where_libraries_look(rig, monkeypatch):
    """PyTorch asks `getpass` for a name. Hugging Face's snapshots are links into a model's `blobs`."""
    model, encoding = "hub/models--org--tiny", "a" * 40
    rig.write(f"hf/{model}/blobs/1234", "weights")
    rig.write(f"hf/{model}/snapshots/main/README.md").with_name("model.bin").symlink_to("../../blobs/1234")
    private = [rig.write("hf/token"), rig.write("hf/hub/datasets--org--answers/blobs/1"), rig.write("tiktoken/notes")]
    rig.write(f"tiktoken/{encoding}", "ranks")
    monkeypatch.setenv("HF_HOME", str(rig.folder / "hf"))
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(rig.folder / "tiktoken"))
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    code = f"""
        import getpass, pwd, tempfile
        weights = os.path.expanduser("~/.cache/huggingface/{model}/snapshots/main/model.bin")
        assert open(weights).read() == "weights" and os.environ["HF_HUB_OFFLINE"] == "1"
        assert open(tempfile.gettempdir() + "/data-gym-cache/{encoding}").read() == "ranks"
        assert getpass.getuser() and pwd.getpwuid(os.getuid())
        attempt(write=lambda: open(weights, "a"), **{{path: lambda path=path: open(path) for path in sys.argv[1:]}})
    """
    assert await rig.answer(code, *private) == (["write", *map(str, private)] if rig.kind == "none" else [])


@every_kind
async def test_failures_are_put_into_words(rig):
    sandbox = await rig.open()
    missing = await run_command(sandbox, Launch(["no-such-program"], rig.work), timeout_seconds=30)
    assert (missing.status, missing.problem) == (127, "exited with status 127")
    assert "no-such-program" in missing.output
    assert (await rig.run("zero\0byte")).status == 126
    assert (await rig.run("import os; os.kill(os.getpid(), 15)")).status == 143
    slow = await run_command(sandbox, Launch(["sleep", "60"], rig.work), timeout_seconds=0.2)
    assert slow.problem == "ran past 0.2 s"


@pytest.mark.parametrize("rig", ["bubblewrap"], indirect=True)
async def test_long_output_keeps_its_ends(rig):
    finished = await rig.run("print('head' + 'x' * 5_000_000 + 'tail', end='')")
    assert finished.output == f"head{'x' * 9996}\n[4980008 bytes left out]\n{'x' * 9996}tail"


@confined
async def test_a_missing_mount_is_an_outage(rig):
    with pytest.raises(OutageError, match="absent"):
        await rig.run("", readable=[rig.folder / "absent"])


@confined
async def test_the_deepest_rule_decides_what_is_readable(rig):
    names = ["shown/a", "shown/labels", "shown/repo/b", "shown/repo/inner/c", "shown/repo/d", "beside", "single"]
    paths = {name: rig.write(name) for name in names}
    (rig.work / "link").symlink_to(paths["shown/labels"])
    (rig.folder / "alias").symlink_to("shown")
    sandbox = await rig.open(hidden=[paths["shown/labels"], rig.folder / "shown/repo", rig.folder / "absent"])
    with scratch(rig.cache) as mine, scratch(rig.cache) as another:
        paths |= {"mine": mine / "e", "another": another / "e", "link": rig.work / "link"}
        paths |= {name: rig.folder / name for name in ("alias/a", "alias/labels")}
        paths["mine"].touch()
        paths["another"].touch()
        readable = [rig.folder / "alias", rig.folder / "shown/repo/inner", paths["shown/repo/d"], paths["single"], mine]
        code = "attempt(**{name: lambda p=p: open(p).read() for name, p in json.loads(sys.argv[1]).items()})"
        read = await rig.answer(code, json.dumps(paths, default=str), sandbox=sandbox, readable=readable)
    assert read == ["shown/a", "shown/repo/inner/c", "shown/repo/d", "single", "mine", "alias/a"]


@confined
async def test_nothing_outside_the_writable_paths_changes(rig):
    shown, beside = rig.write("mount/file"), rig.write("beside")
    watched = (shown, shown.parent, beside)
    before = [path.stat().st_ctime_ns for path in watched]
    code = """
        import fcntl
        attempts = {}
        for path in sys.argv[1:]:
            link = "to-" + os.path.basename(path)
            os.symlink(path, link)
            for name, action in {
                "append": lambda p: open(p, "r+"), "truncate": lambda p: os.truncate(p, 0),
                "chmod": lambda p: os.chmod(p, 0o777), "utime": lambda p: os.utime(p, (0, 0)),
                "chown": lambda p: os.chown(p, os.getuid(), -1), "xattr": lambda p: os.setxattr(p, "user.a", b"b"),
                "fchmod": lambda p: os.fchmod(os.open(p, os.O_RDONLY), 0o777),
                "flags": lambda p: fcntl.ioctl(os.open(p, os.O_RDONLY), 0x40086602, (0x80040).to_bytes(8, "little")),
                "hard link": lambda p: os.link(os.path.realpath(p), "hard"),
                "remove": lambda p: os.unlink(os.path.realpath(p)),
            }.items():
                for way in (path, link):
                    attempts[f"{name} {way}"] = lambda action=action, way=way: action(way)
        attempt(**attempts, create=lambda: open(os.path.dirname(sys.argv[1]) + "/new", "w"))
    """
    assert await rig.answer(code, shown, beside, readable=[shown.parent]) == []
    assert [path.stat().st_ctime_ns for path in watched] == before


@confined
async def test_what_it_writes_is_the_hosts_to_read_and_remove(rig):
    rig.write("work/old").chmod(0o600)
    private = rig.write("private/input", "given")
    private.chmod(0o600)
    code = """
        import os, sys
        os.remove("old")
        os.mkdir("closed")
        open("closed/file", "w").write(open(sys.argv[1]).read())
        os.utime("closed/file", (5, 7))
        os.chmod("closed/file", 0o4111)
        os.chmod("closed", 0)
    """
    assert (await rig.run(code, private, readable=[private.parent])).output == ""
    file = rig.work / "closed/file"
    assert (file.read_text(), file.stat().st_mtime, stat.S_IMODE(file.stat().st_mode)) == ("given", 7, 0o511)
    assert stat.S_IMODE(file.parent.stat().st_mode) == 0o700
    assert {path.stat().st_uid for path in (rig.work, file.parent, file)} == {os.getuid()}
    assert stat.S_IMODE(private.stat().st_mode) == 0o600


@confined_on_any_kernel
async def test_the_hosts_listeners_are_out_of_reach(rig, monkeypatch):
    monkeypatch.chdir(rig.write("mount/file").parent)
    abstract = secrets.token_hex(8)
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as named,
        socket.socket(socket.AF_UNIX) as unnamed,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        udp.bind(("127.0.0.1", 0))
        datagrams.bind("../datagrams")
        for listener, address in ((named, "../named"), (unnamed, "\0" + abstract)):
            listener.bind(address)
            listener.listen()
        code = """
            tcp, udp = (("127.0.0.1", int(port)) for port in sys.argv[1:3])
            attempt(
                tcp=lambda: socket.socket().connect(tcp),
                fast_open=lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, tcp),
                udp=lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", udp),
                named=lambda: socket.socket(socket.AF_UNIX).connect("../named"),
                unnamed=lambda: socket.socket(socket.AF_UNIX).connect("\\0" + sys.argv[3]),
                datagrams=lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", "../datagrams"),
            )
        """
        done = await rig.answer(code, tcp.getsockname()[1], udp.getsockname()[1], abstract)
        # A sandbox with a loopback of its own may send a datagram there.
        assert done in ([], ["udp"])
        for receiver in (udp, datagrams):
            with pytest.raises(BlockingIOError):
                receiver.recv(1, socket.MSG_DONTWAIT)


@pytest.mark.parametrize("rig", ["process"], indirect=True)
async def test_it_cannot_listen_on_the_hosts_network(rig):
    code = """
        plain, bound = socket.socket(), socket.socket()
        attempt(listen=plain.listen, bind=lambda: bound.bind(("127.0.0.1", 0)))
    """
    assert await rig.answer(code) == []


@confined_on_any_kernel
async def test_other_processes_are_out_of_reach_but_its_own_are_not(rig):
    code = """
        import resource, subprocess
        other = int(sys.argv[1])
        child, group = (subprocess.Popen(["sleep", "60"], start_new_session=True) for _ in range(2))
        attempt(
            signal=lambda: os.kill(other, 15),
            signal_group=lambda: os.killpg(other, 15),
            limit=lambda: resource.prlimit(other, resource.RLIMIT_NOFILE, (1, 1)),
            priority=lambda: os.setpriority(os.PRIO_PROCESS, other, 19),
            affinity=lambda: os.sched_setaffinity(other, os.sched_getaffinity(0)),
            **{name: lambda name=name: open(f"/proc/{other}/{name}") for name in ("environ", "cmdline", "mem")},
            own_priority=lambda: os.setpriority(os.PRIO_PROCESS, child.pid, 19),
            own_child=lambda: (os.kill(child.pid, 15), child.wait()),
            own_group=lambda: (os.killpg(group.pid, 15), group.wait()),
        )
    """
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as other:
        assert await rig.answer(code, other.pid) == ["own_priority", "own_child", "own_group"]
    assert other.returncode == 0


@every_kind
async def test_the_gateway_streams_both_ways_on_many_connections(rig):
    async def echo(reader, writer):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
        writer.write(b"end")
        writer.close()

    code = """
        import asyncio
        async def talk(port, size):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"a")
            first = await reader.readexactly(1)
            payload = os.urandom(size)
            writer.write(payload)
            writer.write_eof()
            return first + await reader.read() == b"a" + payload + b"end"
        async def main(port):
            return await asyncio.gather(*(talk(port, size) for size in [4_000_000, *range(40)]))
        scheme, host, rest = os.environ["URL"].split(":")
        print(json.dumps([scheme, host, rest.split("/")[1], asyncio.run(main(int(rest.split("/")[0])))]))
    """
    async with await asyncio.start_unix_server(echo, rig.folder / "g"):
        answer = await rig.answer(code, gateway=rig.folder / "g", env={"URL": f"{GATEWAY_URL}/v1"})
    assert answer == ["http", "//127.0.0.1", "v1", [True] * 41]


@confined
async def test_the_gateways_port_number_leads_nowhere_else(rig, monkeypatch):
    code = """
        port = int(os.environ["URL"].rpartition(":")[2])
        assert port == int(sys.argv[1])
        attempt(**{ip: lambda ip=ip: socket.socket().connect((ip, port)) for ip in ("127.0.0.1", "127.0.0.2")})
    """
    with socket.create_server(("127.0.0.2", 0)) as other_host, socket.socket(socket.AF_UNIX) as gateway:
        port = other_host.getsockname()[1]
        monkeypatch.setattr("upslope_workers.sandbox.layout.GATEWAY_PORT", port)
        gateway.bind(str(rig.folder / "g"))
        gateway.listen()
        assert await rig.answer(code, port, gateway=rig.folder / "g", env={"URL": GATEWAY_URL}) == ["127.0.0.1"]


@confined
async def test_process_pools_work(rig):
    code = """
        import multiprocessing
        context = multiprocessing.get_context("fork")
        with context.Pool(2) as pool, context.Manager() as manager:
            print(list(manager.list(pool.map(abs, [-1, -2]))))
    """
    # A manager's socket lies under TMPDIR, and pytest's folders are too deep for one.
    with scratch(Path("/tmp") / f"upslope-tests-{os.getuid()}") as short:
        assert await rig.answer(code, writable=[rig.work, short], env={"TMPDIR": str(short)}) == [1, 2]


@pytest.mark.parametrize("rig", ["bubblewrap", "process"], indirect=True)
@pytest.mark.parametrize(
    ("tool", "script"),
    [
        ("gcc", "echo 'int main(){return 7;}' >a.c && gcc a.c && ./a.out; echo $?"),
        ("node", "node -e 'console.log(3 + 4)'"),
        ("git", "git init -q -b 7 . && git branch --show-current"),
        ("tar", "echo 7 >a && tar cf t a && rm a && tar xf t && cp -p a b && sed -i s/8/9/ b && awk 1 b"),
    ],
    ids=["gcc", "node", "git", "tar"],
)
async def test_the_systems_programs_work(rig, tool, script):
    script = f"command -v {tool} >/dev/null || {{ echo absent; exit; }}; {script}"
    launch = Launch(["sh", "-c", script], rig.work, writable=[rig.work])
    finished = await run_command(await rig.open(), launch, timeout_seconds=30)
    if finished.output == "absent\n":
        unavailable(f"{tool} is not installed")
    assert finished.output == "7\n"


@confined
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("os.fork(); os.fork(); held = b'x' * 40_000_000", "used more than 0.1 GB of memory"),
        ("[os.fork() or time.sleep(60) for _ in range(30)]", "ran more than 20 processes and threads"),
        (
            "[open(p, 'wb').write(bytes(7_000_000)) for p in ('a', os.environ['HOME'] + '/b')]",
            "wrote more than 0.01 GB",
        ),
        ("f = open('a', 'wb'); os.remove('a'); f.write(bytes(14_000_000))", "wrote more than 0.01 GB"),
    ],
    ids=["memory", "processes", "disk", "deleted file"],
)
async def test_limits_cover_the_whole_tree(rig, code, words):
    sandbox = await rig.open(memory_gb=0.1, disk_gb=0.01, processes=20)
    finished = await rig.run(f"import os, time\n{code}\ntime.sleep(60)", sandbox=sandbox)
    assert finished.problem.startswith(words)


@confined
async def test_reserved_shared_and_earlier_space_is_not_counted(rig):
    (rig.work / "earlier").write_bytes(bytes(14_000_000))
    code = """
        import mmap, os, time
        reserved = mmap.mmap(-1, 1 << 40, mmap.MAP_PRIVATE, prot=0)
        shared = b"x" * 40_000_000
        os.fork(); os.fork()
        time.sleep(0.3)
    """
    assert (await rig.run(code, sandbox=await rig.open(memory_gb=0.1, disk_gb=0.01))).problem is None


@pytest.mark.parametrize("rig", ["bubblewrap", "process"], indirect=True)
async def test_a_quick_program_is_measured_at_its_end(rig):
    sandbox = await rig.open(disk_gb=0.001)
    large = await rig.run("open('a', 'wb').write(bytes(2_000_000))", sandbox=sandbox)
    assert large.problem == "wrote more than 0.001 GB to disk"
    deep = await rig.run("import os\nfor _ in range(120): os.mkdir('d'); os.chdir('d')", sandbox=sandbox)
    assert deep.problem == "nested folders more than 100 deep"


@every_kind
@pytest.mark.parametrize("ending", ["program", "cancellation"])
async def test_no_process_outlives_its_block(rig, ending):
    marker, started = secrets.token_hex(8), asyncio.Event()

    async def use(sandbox):
        async with sandbox.start(rig.launch(LEAVES_CHILD + "input()", marker, rig.kind)) as process:
            assert await process.stdout.readline() == b"started\n"
            assert len(marked_processes(marker)) >= 2
            started.set()
            if ending == "program":
                process.stdin.write(b"\n")
            assert await process.wait() == Exit(0)
            assert await process.stdout.read() == b""

    task = asyncio.create_task(use(await rig.open()))
    task.add_done_callback(lambda _: started.set())
    await started.wait()
    if ending == "cancellation":
        task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    assert eventually(lambda: not marked_processes(marker)) if rig.kind == "none" else not marked_processes(marker)


@every_kind
async def test_a_launch_can_be_cancelled_while_it_starts(rig):
    marker, sandbox = secrets.token_hex(8), await rig.open()
    for delay_seconds in (0, 0.002, 0.01):
        task = asyncio.create_task(rig.run("import time; time.sleep(60)", marker, sandbox=sandbox))
        await asyncio.sleep(delay_seconds)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert eventually(lambda: not marked_processes(marker))


HOST = """
import asyncio, json, sys
from pathlib import Path
from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_workers.sandbox import Launch, open_sandbox

async def main(kind, environment, cache, argv):
    config, environment, cache = SandboxConfig(kind=kind), Environment(**environment), Path(cache)
    sandbox = await open_sandbox(config, environment, project=cache, hidden=[], cache=cache)
    async with sandbox.start(Launch(argv, cache.parent)) as process:
        print(await process.stdout.readline(), flush=True)
        await process.wait()

asyncio.run(main(*json.load(sys.stdin)))
"""


@every_kind
def test_nothing_outlives_a_killed_host(rig):
    marker = secrets.token_hex(8)
    argv = rig.launch(LEAVES_CHILD + "time.sleep(120)", marker, rig.kind).argv
    with subprocess.Popen([sys.executable, "-c", HOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        with host.stdin:
            host.stdin.write(json.dumps([rig.kind, rig.environment.model_dump(), str(rig.cache), argv]).encode())
        try:
            assert b"started" in host.stdout.readline()
            assert len(marked_processes(marker)) >= 2
        finally:
            host.kill()
    assert eventually(lambda: not marked_processes(marker))
    assert len(list(rig.cache.glob("scratch/*"))) == 1
    with scratch(rig.cache):
        pass


# What only Docker has. It is here so that one engine serves all the tests.

only_docker = pytest.mark.parametrize("rig", ["docker"], indirect=True)


@only_docker
async def test_a_container_is_locked_down(rig, docker_engine):  # noqa: F811
    sandbox = await rig.open(memory_gb=0.5, cpus=0.5, processes=10, runtime="runc")
    async with sandbox.start(rig.launch("import os; print(os.getuid(), flush=True); input()")) as process:
        assert int(await process.stdout.readline()) != 0
        (container,) = docker_engine.client.containers.list()
    expected = {"NetworkMode": "none", "ReadonlyRootfs": True, "CapDrop": ["ALL"], "Runtime": "runc"}
    expected |= {"Memory": 1 << 29, "MemorySwap": 1 << 29, "NanoCpus": 500_000_000, "PidsLimit": 36}
    assert {name: container.attrs["HostConfig"][name] for name in expected} == expected
    with pytest.raises(InputError, match="no-such-runtime"):
        await rig.open(runtime="no-such-runtime")


@only_docker
async def test_an_image_without_python_runs_but_says_why_it_has_no_gateway(rig):
    rig.environment = Environment(image=IMAGE_WITHOUT_PYTHON)
    sandbox = await rig.open()
    assert await run_command(sandbox, Launch(["true"], rig.work), timeout_seconds=30) == Finished(0, "", None)
    with pytest.raises(InputError, match="no python3"):
        await rig.run("", sandbox=sandbox, gateway=rig.write("socket"))


@only_docker
async def test_a_dockerfile_is_built_once_and_without_hidden_files(rig):
    for name in ("code", "ignored", "data/labels", ".git/HEAD"):
        rig.write(f"project/{name}")
    rig.write("project/.dockerignore", "# not needed\nignored\n")
    rig.write("project/env/Dockerfile", f"FROM {IMAGE_WITHOUT_PYTHON}\nCOPY . /app\nENV FROM_IMAGE=kept\n")
    rig.environment, hidden = Environment(dockerfile="env/Dockerfile"), [rig.folder / "project/data"]
    sandbox = await rig.open(hidden)
    launch = Launch(["sh", "-c", "echo $FROM_IMAGE $(ls -A /app)"], rig.work)
    assert (await run_command(sandbox, launch, timeout_seconds=30)).output == "kept .dockerignore code env\n"
    (rig.folder / "project/code").touch()
    assert (await rig.open(hidden)).image == sandbox.image
    rig.write("project/env/Dockerfile", f"FROM {IMAGE_WITHOUT_PYTHON}\nCOPY data/labels /\n")
    with pytest.raises(InputError, match="env/Dockerfile does not build"):
        await rig.open(hidden)


def test_a_whole_run_works_in_an_image_that_never_holds_the_grader(project, docker_engine):  # noqa: F811
    project.write({"Dockerfile": f"FROM {IMAGE}\nCOPY . /built\n"})
    (project.root / "data/test.jsonl").unlink()
    looks = 'import os\nassert (built := sorted(os.listdir("/built"))) == ["Dockerfile", "app"], built\n'
    keys = {"environment": {"dockerfile": project.root / "Dockerfile"}, "data": {"test": None}}
    run = project.attempt(looks + solver(4), **keys)
    assert (run.summary().sandbox, run.best.scores) == ("docker", {"train": 1, "dev": 1}), run.trials
    assert docker_engine.client.api.containers(all=True) == []


@pytest.mark.parametrize("rig", ["docker"], indirect=True)
async def test_a_container_asks_for_its_own_gpu_and_no_other(rig, docker_engine):  # noqa: F811
    assert await rig.answer("print(json.dumps(os.environ['NVIDIA_VISIBLE_DEVICES']))") == "void"
    card = Gpu(uuid="GPU-absent", name="Absent", memory_gb=1, device=Path("/dev/null"))
    with pytest.raises(OutageError, match=r"(?i)gpu"):
        await rig.run("pass", gpus=[card])
