"""Upslope's command as a real process, forked from one that has done the imports, which take most of a test's time."""

import multiprocessing
import os
import subprocess
import sys

import pytest

from support import economy
from upslope.cli import main

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("upslope.cli.commands", "upslope.launch", "upslope.cli.display", "upslope.cli.progress", "alembic.command"),
        *("upslope_workers.cluster.worker", "upslope_workers.cluster.dispatcher", "upslope_workers.gateway.pricing"),
        *(
            "pydantic_ai.models.openai",
            "pydantic_ai.providers.vllm",
            "openai.resources.chat",
            "psycopg",
            "pytest",
            "celery.apps.worker",
        ),
    ]
)


class Forked:
    """As much of `subprocess.Popen` as the tests use. `stdout` and `stderr` are the paths of files."""

    def __init__(self, arguments, *, cwd, env, stdout, stderr):
        self.args = [str(each) for each in arguments]
        self._process = FORKS.Process(target=_become, args=(self.args, cwd, dict(env), stdout, stderr))
        self._process.start()

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _become(arguments, cwd, env, stdout, stderr):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if economy.VARIABLE in env:
        economy.leave_out_checks(pytest.MonkeyPatch())
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1, closefd=False) for number in (1, 2))
    sys.argv = ["upslope", *arguments]
    main()
