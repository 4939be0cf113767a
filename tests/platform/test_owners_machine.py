"""A workflow has its owner's import path, time zone, locale and modification times."""

import os
import shutil

import pytest

from support.project import MAIN
from support.scoring import score
from upslope.intake.import_path import import_path
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment, Workflow
from upslope_evidence.records import Locale
from upslope_workers.sandbox import locales

FUNCTION = {"python": "main:answer"}
SCRIPT = {"command": "python -u ./app/run.py"}
PACKAGE = {"src/pkg/__init__.py": "", "pyproject.toml": "[build-system]\n"}
LOOKS_AROUND = """
import importlib.util, os, time

def answer(item):
    paths = ["app", "app/main.py", os.environ["UPSLOPE_MOUNT_MODELS"] + "/a.bin"]
    times = [os.path.getmtime(path) for path in paths]
    return [time.localtime(0).tm_hour, os.environ["LC_TIME"], bool(importlib.util.find_spec("rules")), *times]
"""


@pytest.mark.parametrize(
    ("run", "files", "folders"),
    [
        (FUNCTION, {"main.py": "from src.rules import A", "src/rules.py": ""}, [""]),
        (FUNCTION, {"main.py": "import types", "src/types.py": "", "tests/t.py": "import rules"}, [""]),
        (FUNCTION, {"main.py": "try: import rules\nexcept ImportError: pass", "src/rules.py": ""}, [""]),
        (FUNCTION, {"main.py": "import src.pkg", "src/__init__.py": ""} | PACKAGE, [""]),
        (FUNCTION, {"main.py": ""} | PACKAGE, ["", "src"]),
        (FUNCTION, {"src/main.py": ""}, ["", "src"]),
        (FUNCTION, {"main/__init__.py": "from . import a", "main/a.py": "import b", "src/b.py": ""}, ["", "src"]),
        (FUNCTION | {"env": {"PYTHONPATH": "lib:/usr"}}, {"main.py": "", "lib/a.py": ""}, ["lib", ""]),
        (SCRIPT, {"app/run.py": "import util", "app/util.py": "", "util.py": "", "src/a.py": ""}, []),
        (SCRIPT, {"app/run.py": "import util", "app/util.py": "from app import other"}, [""]),
        ({"script": "sh run.sh"}, {"run.sh": "python src/a.py", "src/a.py": "import b", "src/b.py": ""}, []),
        ({"script": "python -m pkg"}, {"src/pkg/__main__.py": ""}, ["", "src"]),
        ({"script": "make"}, {"tools/a.py": "import b", "src/b.py": ""}, ["", "src"]),
    ],
)
def test_a_folder_is_on_the_import_path_only_if_the_owner_must_have_it(tmp_path, monkeypatch, run, files, folders):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    experiment = Experiment.model_construct(repo=tmp_path, run=Workflow(**run))
    assert list(import_path(experiment, list(files))) == folders


def test_they_all_reach_the_sandbox(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "XXX-5")
    monkeypatch.setenv("LC_TIME", "POSIX")
    project.write({MAIN: LOOKS_AROUND, "src/rules.py": ""})
    (tmp_path / "models").mkdir()
    (tmp_path / "models/a.bin").touch()
    for seconds, path in enumerate([project.root / "app", project.root / MAIN, tmp_path / "models/a.bin"], 10**9):
        os.utime(path, (seconds, seconds))
    scored = score(project, {}, size=1, mounts={"models": tmp_path / "models"}, sandbox={}, models={})
    assert scored.traces[300].output == [5, "POSIX", False, 10**9, 10**9 + 1, 10**9 + 2]


def test_the_systems_zone_is_recorded_by_name_whether_it_is_a_link_or_a_copy(tmp_path, monkeypatch):
    zone = tmp_path / "zoneinfo" / "Europe" / "Berlin"
    zone.parent.mkdir(parents=True)
    zone.write_bytes(b"TZif\nCET-1\n")
    (tmp_path / "link").symlink_to(zone)
    shutil.copy(zone, tmp_path / "copy")
    monkeypatch.delenv("TZ", raising=False)
    monkeypatch.setattr("zoneinfo.available_timezones", lambda: {"Europe/Berlin"})
    monkeypatch.setattr("zoneinfo.TZPATH", [tmp_path / "zoneinfo"])
    for name, expected in (("link", "Europe/Berlin"), ("copy", "Europe/Berlin"), ("missing", "UTC")):
        monkeypatch.setattr(locales, "LOCALTIME", tmp_path / name)
        assert locales.own_locale().variables["TZ"] == expected


@pytest.mark.parametrize("variables", [{"TZ": "Mars/Olympus"}, {"LANG": "xx_XX.UTF-8"}])
def test_a_machine_that_lacks_what_the_owners_has_refuses_the_run(variables):
    assert locales.locale_variables(Locale(variables=variables), {}) == variables
    with pytest.raises(InputError, match="which this machine lacks"):
        locales.locale_variables(Locale(variables=variables, installed=tuple(variables.values())), {})
