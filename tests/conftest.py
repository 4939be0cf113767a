import gc
import os
from contextlib import closing

import pytest

from support import economy
from support.fleet import Fleet, PaidRun
from support.offline import ADDRESS_VARIABLES, OFFLINE
from support.project import Project
from support.servers import Postgres, Redis, running

MODEL_VARIABLES = ("OPENAI", "ANTHROPIC", "VLLM", "UPSLOPE_HOME", "UPSLOPE_DATABASE", "UPSLOPE_BROKER", "CLAUDE")
MODEL_VARIABLES += ("UPSLOPE_SERVER", "UPSLOPE_TOKEN")
MODEL_VARIABLES += ("AWS_", "AZURE_", "GOOGLE_", "GEMINI_", "OPENROUTER_", "OLLAMA_", "LANGCHAIN_", "LANGSMITH_")


def pytest_collection_finish():
    """Every full collection would otherwise walk all that the test modules have imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _no_real_models(monkeypatch, tmp_path_factory):
    """No test can reach a vendor, a real key or the user's own runs."""
    for name in list(os.environ):
        if name.startswith(MODEL_VARIABLES):
            monkeypatch.delenv(name)
    for vendor, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
        monkeypatch.setenv(f"{vendor}_API_KEY", f"dummy-{vendor.lower()}-key-0123456789")
        monkeypatch.setenv(f"{vendor}_BASE_URL", f"http://127.0.0.1:1{path}")
    for name, value in (OFFLINE | dict.fromkeys(ADDRESS_VARIABLES, "http://127.0.0.1:1")).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("UPSLOPE_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("UPSLOPE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def _checks_only_where_they_are_tested(request, monkeypatch):
    if request.path.parent.name not in economy.FOLDERS_WITH_CHECKS:
        economy.leave_out_checks(monkeypatch)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def unconfined(project):
    """For tests of what the search decides, where a sandbox would only add a third to the time."""
    project.write({"experiment.yaml": project.file.read_text() + "sandbox: {kind: none}\n"})
    project.commit()


@pytest.fixture
def paid(project):
    with PaidRun.serving(project) as paid:
        yield paid


@pytest.fixture(scope="session")
def postgres():
    with running(Postgres) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/evidence.db"
    else:
        with request.getfixturevalue("postgres").database() as url:
            yield url


@pytest.fixture
def machine(tmp_path):
    """For Upslope's processes on one machine, with SQLite."""
    with closing(Fleet(tmp_path / "machine")) as fleet:
        yield fleet


@pytest.fixture
def cluster(postgres, tmp_path, monkeypatch):
    with running(Redis) as redis, postgres.database() as url:
        monkeypatch.setenv("UPSLOPE_DATABASE_URL", url)
        monkeypatch.setenv("UPSLOPE_BROKER_URL", redis.url)
        with closing(Fleet(tmp_path / "cluster")) as fleet:
            fleet.redis, fleet.postgres = redis, postgres
            yield fleet
