"""The contract of test_providers.py, for LiteLLM, LangChain, LlamaIndex and Ollama's client.

It installs 500 MB and takes half a minute of CPU, so it runs only when it is named: pytest tests/workers/frameworks.py
"""

# ruff: noqa: F811 (An imported fixture is used by its name.)

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import clients
from support.gateway_rig import anyio_backend  # noqa: F401
from support.vendor_rig import run_clients, vendors  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.fixture
def frameworks(tmp_path):
    """An interpreter that has the frameworks."""
    folder, pins = tmp_path / "frameworks", Path(clients.__file__).with_name("frameworks.txt")
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, folder], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", folder, "--no-deps", "-r", pins], check=True)
    yield folder / "bin" / "python"
    shutil.rmtree(folder)


async def test_the_frameworks_run_unchanged(vendors, frameworks):
    await run_clients(vendors, frameworks, "framework_")
