"""Environments, built from a package index that the tests serve on loopback."""

import asyncio
import functools
import http.server
import os
import subprocess
import sys
import sysconfig
import threading
import zipfile
from pathlib import Path

import pytest

from support.servers import unavailable
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_workers.sandbox import Launch, open_sandbox, run_command
from upslope_workers.sandbox.environment import Interpreter
from upslope_workers.sandbox.requirements import read_requirements

pytestmark = pytest.mark.anyio
on_host = pytest.mark.parametrize("kind", ["bubblewrap", "process"])


def write_wheel(index, version):
    (index / "tiny").mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(index / "tiny" / f"tiny-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", f"VERSION = {version}")
        wheel.writestr(f"tiny-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n")
        wheel.writestr(f"tiny-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"tiny-{version}.dist-info/RECORD", "")


@pytest.fixture(autouse=True)
def index_requests(tmp_path, monkeypatch):
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    for version in (1, 2):
        write_wheel(tmp_path / "index", version)
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    handler = functools.partial(Handler, directory=tmp_path / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield requests
        server.shutdown()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/setup.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    yield tmp_path / "project"
    assert not (tmp_path / "ran").exists()


async def printed(code, environment, project, *, kind="auto", hidden=()):
    cache = project.with_name("cache")
    sandbox = await open_sandbox(SandboxConfig(kind=kind), environment, project=project, hidden=hidden, cache=cache)
    finished = await run_command(sandbox, Launch(["python", "-c", code], project.parent), timeout_seconds=30)
    return finished.output.strip().splitlines()[-1]


def reading(path):
    return f"try: open({str(path)!r}).read(); print('read')\nexcept OSError: print('refused')"


@on_host
async def test_the_default_is_this_interpreter_less_what_is_hidden(project, kind):
    code = "import sys, pytest; print(sys.prefix)"
    assert await printed(code, Environment(), project, kind=kind) == sys.prefix
    secret = Path(pytest.__file__).with_name("__main__.py")
    assert await printed(reading(secret), Environment(), project, kind=kind) == "read"
    code = f"import pytest\n{reading(secret)}"
    assert await printed(code, Environment(), project, kind=kind, hidden=[secret]) == "refused"


@on_host
async def test_no_packages_means_the_standard_library_alone(project, kind, index_requests):
    bare = Environment(packages=[])
    code = "import importlib.metadata, sqlite3, ssl; print(list(importlib.metadata.distributions()))"
    assert await printed(code, bare, project, kind=kind) == "[]"
    base = Path(sysconfig.get_path("purelib", vars={"base": sys.base_prefix}))
    installed = [next(folder.glob("*/*.py"), None) for folder in (base, Path("/usr/lib/python3/dist-packages"))]
    for file in filter(None, installed):
        assert await printed(reading(file), bare, project, kind=kind) == "refused"
    assert index_requests == []


async def test_an_environment_is_built_once_for_each_content(project, index_requests):
    code = "import sys, tiny; print(tiny.VERSION, sys.prefix)"
    together = await asyncio.gather(*(printed(code, Environment(packages=["tiny==1"]), project) for _ in range(3)))
    assert len(set(together)) == 1
    assert together[0].startswith("1 ")
    assert index_requests.count("/tiny/") == 1
    (project / "requirements.txt").write_text("-e .\ntiny==1  # the same\n")
    assert await printed(code, Environment(requirements="requirements.txt"), project) == together[0]
    (project / "pyproject.toml").write_text('[project]\nname = "mine"\ndependencies = ["tiny"]\n')
    assert (await printed(code, Environment(pyproject="pyproject.toml"), project)).startswith("2 ")


async def test_included_files_are_part_of_the_content(project):
    (project / "more").mkdir()
    (project / "requirements.txt").write_text("-r more/base.txt\n")
    (project / "more/base.txt").write_text("-r ../requirements.txt\n--constraint bounds.txt\ntiny \\\n >=1\n")
    for bound, version in (("<2", "1"), ("<3", "2")):
        (project / "more/bounds.txt").write_text(f"tiny{bound}")
        environment = Environment(requirements="requirements.txt")
        assert await printed("import tiny; print(tiny.VERSION)", environment, project) == version


async def test_a_failed_build_is_not_kept(project):
    environment = Environment(packages=["tiny==3"])
    with pytest.raises(InputError, match="tiny==3") as refusal:
        await printed("", environment, project)
    assert refusal.value.key == "environment.packages"
    write_wheel(project.with_name("index"), 3)
    assert await printed("import tiny; print(tiny.VERSION)", environment, project) == "3"


@pytest.mark.parametrize(
    "line", ["./lib", "-e lib", ".[dev]", "/abs", "a.tar.gz", "a @ file:///lib", "a @ ./lib", "-f wheels", "a\n./lib"]
)
def test_local_packages_are_refused(project, line):
    with pytest.raises(InputError, match="outside a sandbox"):
        read_requirements(Environment(packages=[line]), project)


def test_ordinary_requirements_are_accepted(project):
    lines = ["a.b-c[x,y]>=1,<2", "a ; python_version < '4'", "a==1 --hash=sha256:00", "a @ https://example.test/a.whl"]
    lines += ["git+https://example.test/a", "--extra-index-url https://example.test/simple", "jaraco.zipp"]
    assert read_requirements(Environment(packages=lines), project).lines == lines


@pytest.mark.parametrize(
    ("setting", "content", "words"),
    [
        ("pyproject", '[project]\ndynamic = ["dependencies"]', "would run its build code"),
        ("pyproject", "[project", "not valid TOML"),
        ("requirements", "-r absent.txt", "absent.txt cannot be read"),
        ("python", "", "not a working Python 3"),
    ],
)
async def test_bad_environments_name_their_key(project, setting, content, words):
    (project / "file").write_text(content)
    with pytest.raises(InputError, match=words) as refusal:
        await printed("", Environment(**{setting: project / "file"}), project)
    assert refusal.value.key == f"environment.{setting}"


@on_host
@pytest.mark.parametrize("place", [".venv", "."])
async def test_a_virtual_environment_in_the_repository_works_without_showing_it(project, kind, place):
    repository = project.with_name("repository")
    venv = repository / place
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "editable.pth").write_text(str(repository))
    (packages / "installed.py").touch()
    (repository / "grader.py").touch()
    code = f"import installed\n{reading(repository / 'grader.py')}"
    assert await printed(code, Environment(python=venv), project, kind=kind, hidden=[repository]) == "refused"


@on_host
async def test_an_interpreter_other_than_upslopes_own(project, kind):
    system = Path("/usr/bin/python3")
    if not system.exists():
        unavailable("the system has no Python of its own")
    assert await printed("import sys; print(sys.prefix)", Environment(python=system), project, kind=kind) == "/usr"


def test_python_is_on_the_path_whatever_the_interpreter_is_called(tmp_path):
    (tmp_path / "python3.99").symlink_to(Path(sys.executable).resolve())
    path = Interpreter(tmp_path / "python3.99", ()).search_path(tmp_path / "shims")
    script = "for name in python python3; do $name -c 'import sys; print(sys.version)'; done"
    assert subprocess.check_output(["/bin/sh", "-c", script], env={"PATH": path}, text=True) == f"{sys.version}\n" * 2
