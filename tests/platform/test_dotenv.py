"""The settings in a project's .env reach its workflow, and the secrets do not."""

import json
import os
import random
import subprocess
import sys

import pytest
from dotenv import dotenv_values
from ruamel.yaml import YAML

from support.in_process import command
from support.keys import evidence_of, frozen, made_up
from support.project import MAIN
from support.scripted import ScriptedServer
from support.team import Team, asker, served
from upslope.cli import init
from upslope.intake.env_classes import Class, classify
from upslope.intake.env_settings import UnclassedError, read_settings
from upslope.intake.files import survey
from upslope.intake.loading import load, read_layers
from upslope.review.words import origin_in_words
from upslope_evidence.errors import InputError
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway.providers import provider_of
from upslope_workers.sandbox import GATEWAY_URL
from upslope_workers.stand_ins import with_gateway

MODEL_KEY = made_up("sk-proj-")
PASSWORD = "correct horse"
OPAQUE = made_up(length=24)
SETTINGS = """
    TOP_K=90 TEMPERATURE=0.2 MAX_TOKENS=512 MODEL=gpt-4o-mini-2024-07-18 USE_AUTH=true PASSWORD_MIN_LENGTH=12
    EMBEDDER=sentence-transformers/all-MiniLM-L6-v2 LLM=meta-llama/Meta-Llama-3.1-8B-Instruct TOKENIZER=cl100k_base
    SORT_KEY=score KEYWORDS=refund,invoice REDIS_URL=redis://localhost:6379/0 API_VERSION=2024-02-15-preview
    LOG_LEVEL=INFO PROMPT_FILE=prompts/v2.txt SEED=1234567 maxOutputTokens=300 AWS_REGION=eu-west-1 OPENAI_ORG_ID=
    GGUF=Qwen2.5-7B-Instruct-Q4_K_M.gguf BEDROCK_MODEL=anthropic.claude-3-5-sonnet-20240620-v1:0 TOKEN_LIMIT=4000
    TUNED=ft:gpt-4o-mini-2024-07-18:acme::9xKq2aB1
    PATTERN=^[A-Z]{2}\\d+$ SUPPORT_EMAIL=help2@shop.example
    """
SECRETS = f"""
    DB_PASSWORD=hunter DB_PASS={OPAQUE} JWT_SECRET=abc COHERE_API_KEY=x1 apiKey=short HF_TOKEN=abc SENTRY_DSN=x
    DATABASE_URL=postgres://app:tiger@db/prod ANYTHING={made_up("ghp_")} PIN_SECRET=123456 PGPASSWORD=1234
    SEARCH=https://search.example/v1?key=abc CONNECTION=Server=db;Pwd=tiger AUTH={OPAQUE} NOTION_TOKEN=your-token-here
    """
DOUBTFUL = f"TENANT={OPAQUE} KEY=blue ADMIN_PASS=letmein LOGIN=Tr0ub4dor&3 APP_ID=3f2b8c1e-9d4a-4b7e-8c2f-1a6d5e9b0c73"
GETENV = "import os\ndef answer(item):\n    return os.getenv('TOP_K', '10')\n"
LOAD = "from dotenv import load_dotenv\n"
PYDANTIC = """
from pydantic_settings import BaseSettings, SettingsConfigDict
class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_file=(".env", ".env.prod"))
    top_k: int = 10
    db_password: str
    openai_api_key: str
def answer(item):
    return Settings().top_k
"""
OWN_PARSER = """
def answer(item):
    found = dict(line.strip().split("=", 1) for line in open("config/app.env") if line[0] != "#")
    return found["OPENAI_API_KEY"] and found["TOP_K"]
"""
ENV = f"# Old: {OPAQUE}\nTOP_K=90\nDB_PASSWORD='{PASSWORD}'\nOPENAI_API_KEY={MODEL_KEY}\n"


def settings_of(project, **overlay):
    paths, origin = survey(project.root)
    return read_settings(load(read_layers([project.file, overlay], [])), paths, origin.prefix)


@pytest.mark.parametrize(("kind", "lines"), [("setting", SETTINGS), ("secret", SECRETS), ("unknown", DOUBTFUL)])
def test_variables_are_classed_by_name_and_value(kind, lines):
    found = {line: classify(*line.split("=", 1)) for line in lines.split()}
    assert found == dict.fromkeys(found, Class(kind))


def test_no_generated_value_passes_for_a_setting():
    pick = random.Random(0)
    for letters in ("0123456789abcdef", "abcdefghijklmnopqrstuvwxyz0123456789", made_up(length=500) + "+/"):
        values = ["".join(pick.choices(letters, k=pick.randrange(24, 64))) for _ in range(300)]
        assert [value for value in values if classify("THING", value) is Class.SETTING] == []


@pytest.mark.parametrize(
    "files",
    [
        {MAIN: f"{LOAD}load_dotenv(override=True)\n{GETENV}", ".env": ENV},
        {MAIN: GETENV, ".env": ENV},
        {MAIN: GETENV, "serve.py": f"{LOAD}load_dotenv('.env.prod')", ".env.prod": ENV, ".env.test": "TOP_K=1"},
        {MAIN: f"{LOAD}{GETENV}if __name__ == '__main__':\n    load_dotenv()\n", ".env": ENV},
        {MAIN: GETENV, "app/__init__.py": f"{LOAD}load_dotenv()", "app/.env": ENV, ".env": "TOP_K=1"},
        {MAIN: f"{LOAD}load_dotenv()\n{GETENV}", "../.env": ENV},
        {MAIN: f"{LOAD}load_dotenv('../.env')\n{GETENV}", "../.env": ENV, ".env": "TOP_K=1"},
        {MAIN: f"{LOAD}load_dotenv('@HERE/../app.env')\n{GETENV}", "../app.env": ENV},
        {MAIN: f"{LOAD}load_dotenv()\n{GETENV}", ".envrc": "layout python\nN=9\nexport TOP_K=${N}0", ".env": "TOP_K=1"},
        {MAIN: PYDANTIC, ".env": ENV.replace("90", "1"), ".env.prod": "top_k=90"},
        {MAIN: OWN_PARSER, "config/app.env": ENV, ".gitignore": "config/"},
        {MAIN: PYDANTIC, "app/.env": ENV},
        {MAIN: f"try:\n    import absent\n    load_dotenv()\nexcept ImportError:\n    pass\n{GETENV}", ".env": ENV},
        {MAIN: f"{LOAD}load_dotenv('.env.example')\n{GETENV}", ".env.example": ENV, ".env.sample": "TOP_K=1"},
    ],
    ids=[
        "dotenv",
        "shell",
        "main",
        "guard",
        "package",
        "above",
        "named",
        "absolute",
        "direnv",
        "pydantic",
        "parser",
        "below",
        "optional",
        "template",
    ],
)
def test_the_workflow_gets_its_settings_however_it_reads_them(project, tmp_path_factory, files):
    project.write({name: text.replace("@HERE", str(project.root)) for name, text in files.items()})
    env = settings_of(project)
    tree = tmp_path_factory.mktemp("tree")
    code = {
        path: (project.root / path).read_text().replace(str(project.root), "/absent") for path in survey_of(project)
    }
    for path, content in ({path: text.encode() for path, text in code.items()} | env.contents).items():
        (tree / path).parent.mkdir(exist_ok=True)
        (tree / path).write_bytes(content)
    program = [sys.executable, "-c", "__file__ = 'x.py'; from app.main import answer; print(answer(None))"]
    assert subprocess.check_output(program, cwd=tree, env=env.variables["run"]) == b"90\n"
    assert not [secret for secret in (MODEL_KEY, PASSWORD, OPAQUE) if secret in repr(env)]


def survey_of(project):
    return survey(project.root)[0]


def test_values_are_read_from_the_copy_as_from_the_original(project, tmp_path):
    text = (
        '\ufeffexport A=plain # why\r\nB=\'single # kept\'\nC="two\nlines \\"quoted\\""\nD=${A}-x\n  E = spaced out \n'
        'F=\nG=café\nH={"a": [1, 2]}\nA=again\nnot a line\nI="tab\\t" # comment\nJ=${MISSING:-fallback}\nK=$5 each\n'
    )
    (project.root / ".env").write_text(text)
    env = settings_of(project)
    (tmp_path / "copy").write_bytes(env.contents[".env"])
    original = dotenv_values(project.root / ".env", encoding="utf-8-sig")
    assert dotenv_values(tmp_path / "copy") == original == env.variables["run"] == env.records[0].settings


def test_a_secret_does_not_get_out_through_another_variable(project, monkeypatch):
    monkeypatch.setenv("SHELL_PASSWORD", "from-the-shell")
    key = f"-----BEGIN PRIVATE KEY-----\n{made_up(length=64)}\n{made_up(length=30)}==\n-----END PRIVATE KEY-----"
    lines = ["DB_PASSWORD=tigers-den", "A=user ${DB_PASSWORD}", "B=${SHELL_PASSWORD}", f"C={key}", "D=1 # tigers-den"]
    project.write({".env": "\n".join(lines)})
    env = settings_of(project)
    assert not [text for text in ("tigers-den", "from-the-shell", *key.split()[3:5]) if text in repr(env)]
    project.write({".env": "DB_PASSWORD=tigers-den\nARGUMENTS=-p tigers-den"})
    with pytest.raises(UnclassedError, match=r"ARGUMENTS \(\.env:2\)"):
        settings_of(project)


def test_a_path_into_the_repository_leads_into_the_sandboxes_copy(project):
    project.write({".env": f"A={project.root}/notes.txt\nB=${{PWD}}/app\nC={project.root}-other\nPATH=/mine"})
    assert settings_of(project).variables["run"] == {"A": "./notes.txt", "B": "./app", "C": f"{project.root}-other"}


def test_a_setting_that_leads_out_of_the_repository_needs_a_mount(project):
    project.write(
        {".env": "WORDS=../words.txt\nLOG_DIR=..\nOTHER=../words.txt", "../words.txt": "", MAIN: "getenv('WORDS')"}
    )
    words = project.root.parent / "words.txt"
    with pytest.raises(InputError, match=rf"WORDS in \.env leads to {words}"):
        settings_of(project)
    env = settings_of(project, mounts={"words": {"path": str(words), "in_place": True}})
    assert env.variables["run"]["WORDS"] == str(words)


def test_a_file_that_only_a_setting_names_is_in_the_seed(project):
    code = f"{LOAD}import os\nload_dotenv()\ndef answer(item):\n    return open(os.environ['WORDS']).read()\n"
    project.write(
        {
            MAIN: code,
            ".env": "WORDS=lists/new.csv\nUNUSED=lists/old.csv",
            "lists/new.csv": "a,b\n",
            "lists/old.csv": "c,d\n",
        }
    )
    start, repository = frozen(project)
    assert [path for path in repository.files(start.seed) if path.endswith(".csv")] == ["lists/new.csv"]


def test_another_providers_key_and_address_become_the_gateways(project):
    address = "https://acme.openai.azure.com"
    lines = f"AZURE_OPENAI_API_KEY={OPAQUE}\nAZURE_OPENAI_ENDPOINT={address}\nMY_URL={address}/\nOPENAI_API_VERSION=v7"
    project.write({".env": lines, MAIN: f"{LOAD}load_dotenv(override=True)"})
    model = ModelSpec(name="azure:gpt-6-luna", base_url=address)
    env = settings_of(project, models={"workflow": [model.model_dump(exclude_unset=True)]})
    granted = provider_of(model).variables(GATEWAY_URL, "token") | {"OPENAI_API_KEY": "token"}
    assert env.contents == {".env": b"OPENAI_API_VERSION=v7\n"}
    assert with_gateway(env.variables["run"], granted) == granted | {"MY_URL": GATEWAY_URL, "OPENAI_API_VERSION": "v7"}


def test_what_cannot_be_classed_is_refused_until_the_user_says(project):
    project.write({".env": f"\nTENANT={OPAQUE}\n", "deploy/.env": f"OTHER={OPAQUE}x", "deploy/up.txt": ""})
    with pytest.raises(UnclassedError, match=r"secrets: TENANT \(\.env:2\)\.") as error:
        settings_of(project)
    assert OPAQUE not in str(error.value)
    assert settings_of(project, dotenv={"settings": ["TENANT"]}).variables["run"] == {"TENANT": OPAQUE}
    assert OPAQUE not in repr(settings_of(project, dotenv={"secrets": ["TENANT"]}))
    assert settings_of(project, exclude=["/.env"]).variables["run"] == {}


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({".env": "TOP_K=1", ".env.local": "TOP_K=2"}, "TOP_K differs between .env and .env.local"),
        ({"serve.py": 'load_dotenv(f".env.{stage}")', ".env.a": "A=1", ".env.b": "B=1"}, "loads one of .env.a, .env.b"),
        ({".envrc": "export TOP_K=$(cat k)"}, ".envrc:1 sets TOP_K by a command"),
        ({MAIN: "open('../.env')", "../.env": "TOP_K=1"}, "no sandbox can reach it"),
        ({".env": "A=\0"}, "is not UTF-8 text"),
    ],
)
def test_a_value_that_cannot_be_known_is_refused(project, files, problem):
    project.write(files)
    with pytest.raises(InputError, match=problem):
        settings_of(project)


def test_init_asks_about_a_doubtful_variable_and_finds_the_model(project, monkeypatch):
    project.file.unlink()
    project.write({".env": f"TENANT={OPAQUE}\nMODEL=gpt-6-luna"})
    flags = ["init", str(project.root), "--goal", "Double.", "--model", "local"]
    assert "--set 'dotenv.secrets=[TENANT]'" in command(*flags).stderr
    replies = iter(["perhaps", "Secret"])
    monkeypatch.setattr(init, "_is_attended", lambda: True)
    monkeypatch.setattr(init, "_ask", lambda question, guess: next(replies) if "TENANT" in question else guess)
    assert command(*flags).status == 0
    written = YAML(typ="safe").load(project.file)
    assert (written["dotenv"], written["models"]["workflow"]) == ({"secrets": ["TENANT"]}, ["openai:gpt-6-luna"])


def test_a_run_scores_the_real_app_and_keeps_no_secret(project, tmp_path):
    reads = f"{LOAD}import os\nload_dotenv(override=True)\nprint(dict(os.environ), open('.env').read())\n"
    code = reads + asker().replace("< 4", "< int(os.getenv('QUARTERS', '1'))")
    real = f"QUARTERS=3\nOPENAI_BASE_URL=https://api.openai.com/v1\n{ENV}"
    project.write({MAIN: code, ".env": real, ".gitignore": ".env"})
    project.commit()
    lower = code.replace("int(os.getenv('QUARTERS', '1'))", "2")
    unloaded = code.replace("load_dotenv(override=True)", "")
    with ScriptedServer(Team([])) as server:
        run = project.attempt(lower, unloaded, models={"workflow": [served(server, "worker")]}, search={"race": False})
    assert [each.scores["train"] for each in (run.seed, *run.trials)] == [0.75, 0.5, 0.25]
    assert run.verdict != "improved"
    assert "Settings from .env: QUARTERS=3, TOP_K=90." in origin_in_words(run.journal.state.start)
    everything = evidence_of(run, tmp_path / "opened")
    assert b"TOP_K" in everything
    assert not [secret for secret in (MODEL_KEY, PASSWORD, OPAQUE) if secret.encode() in everything]


def test_node_reads_the_settings(project):
    serve = """
        require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
          const { id, item } = JSON.parse(line);
          console.log(JSON.stringify({ id, output: item.n * Number(process.env.FACTOR ?? 1) }));
        });
        """
    project.write({"app/main.js": serve, ".env": "FACTOR=2 # doubles\n"})
    overlay = project.overlay(run={"command": "node --env-file=.env app/main.js"})
    report = json.loads(command("doctor", os.fspath(project.file), os.fspath(overlay), "--json").stdout)
    assert sum(": score 1" in each["text"] for each in report["findings"] if each["subject"] == "seed") == 3


def test_a_patch_that_changes_a_setting_is_refused(project):
    project.write({".env": "TOP_K=90\n"})
    with pytest.raises(InputError, match=r"changes TOP_K in \.env"):
        project.attempt({".env": "TOP_K=50\n", MAIN: GETENV})
