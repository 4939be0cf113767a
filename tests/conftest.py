import os

import pytest

from support.project import Project

MODEL_VARIABLES = ("OPENAI", "ANTHROPIC", "VLLM", "UPSLOPE_HOME", "UPSLOPE_DATABASE", "UPSLOPE_BROKER", "CLAUDE")


@pytest.fixture(autouse=True)
def _no_real_models(monkeypatch, tmp_path_factory):
    """No test can reach a vendor, a real key or the user's own runs."""
    for name in list(os.environ):
        if name.startswith(MODEL_VARIABLES):
            monkeypatch.delenv(name)
    for vendor, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
        monkeypatch.setenv(f"{vendor}_API_KEY", f"dummy-{vendor.lower()}-key-0123456789")
        monkeypatch.setenv(f"{vendor}_BASE_URL", f"http://127.0.0.1:1{path}")
    monkeypatch.setenv("UPSLOPE_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("UPSLOPE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
