"""Keys in source files reach no model and no evidence, and a change still applies to the files that hold them."""

import json
import random
import string
import subprocess
from contextlib import closing

import pytest

from support.keys import evidence_of, frozen, made_up, stored
from support.project import MAIN, solver
from support.scripted import Reply, ScriptedServer
from support.team import Team, asker, served
from upslope.review.masked import can_avoid_keys, with_new_hunks
from upslope_evidence.errors import InputError
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.workspace.keys import find_keys
from upslope_workers.workspace.masking import MASK, MissingKeyError, mask, unmask

MODEL_KEY = made_up("sk-proj-")
TOKEN = made_up("ghp_", 36)
BODY = [made_up(length=length) for length in (64, 63, 20)]
PRIVATE_KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "\n".join(BODY) + "\n-----END RSA PRIVATE KEY-----"
CAPITALS = string.ascii_uppercase + string.digits
KEYS = [
    ("client = OpenAI(api_key='{}')", MODEL_KEY),
    ("# old: {}", made_up("sk-ant-api03-", 90)),
    ("aws_access_key_id = {}", made_up("AKIA", 16, CAPITALS)),
    ("aws_secret_access_key = {}", made_up(length=40)),
    ("url: https://maps.example/?key={}&q=1", made_up("AIza", 35)),
    ("login(token={!r})", made_up("hf_", 34)),
    ('{{"apiKey": "{}"}}', made_up(length=32, letters="0123456789abcdef")),
    ('AZURE_OPENAI_KEY = "{}"', made_up(length=32, letters="0123456789abcdef")),
    ('TOKEN = os.getenv("TOKEN", "{}")', made_up(length=30)),
    ('{{"Authorization": "Bearer {}"}}', made_up(length=30)),
    ('"os.environ[\\"COHERE_API_KEY\\"] = \\"{}\\"\\n",', made_up(length=40)),
    ("connect('postgres://app:{}@db/prod')", "tigers-den"),
    (json.dumps({"private_key": PRIVATE_KEY}).replace(BODY[1], "<>").join("{}").replace("<>", "{}"), BODY[1]),
]
NOT_KEYS = f"""
    api_key = "your-api-key-here"; api_key = os.environ["OPENAI_API_KEY"]
    key = "sk-..."; secret = settings.secret_key_2
    <div class="sk-circle-bounce-delay-animation"> task-{made_up(length=30)} hf_hub_download_with_retries_and_backoff
    eos_token = "<|end_of_text|>"; max_token = 10000000000000000; cache_key = "{made_up(length=32)}"
    postgres://user:password@localhost redis://:${{PASSWORD}}@host https://example.com:8080/a@b
    sha256 = "{made_up(length=64, letters="0123456789abcdef")}"; model = "claude-3-5-sonnet-20240620"
    """


@pytest.mark.parametrize(("line", "key"), KEYS, ids=range(len(KEYS)))
def test_a_key_is_masked_and_can_be_put_back(line, key):
    real = f"before\r\n{line.format(key)}\r\nafter".encode()
    for path in ("a.py", "a.js", "a.sh", "a.yaml"):
        masked = mask(path, real).content
        assert key.encode() not in masked
        assert masked.count(b"\n") == 2
        assert mask(path, masked).content == masked
        assert unmask(path, masked, real) == real


def test_placeholders_names_and_checksums_are_left_alone():
    assert [NOT_KEYS[key.start : key.end] for key in find_keys(NOT_KEYS.encode())] == []


def test_an_edited_line_gets_its_own_key_back_and_a_copy_gets_none():
    real = f"a = f('{TOKEN}', 1)\nb = f('{MODEL_KEY}', 1)\nc = f('{made_up('ghp_', 37)}')\n".encode()
    masked = mask("a.py", real).content
    assert unmask("a.py", masked.replace(b", 1)", b", 2)"), real) == real.replace(b", 1)", b", 2)")
    with pytest.raises(MissingKeyError, match=r"a\.py:4"):
        unmask("a.py", masked + f"send('{MASK}')\n".encode(), real)


def test_a_patch_that_avoids_the_keys_applies_to_the_real_file(tmp_path):
    pick = random.Random(0)
    patch = b""
    wanted = {}
    while len(wanted) < 150:
        ending = pick.choice(["\n", "\r\n"])
        old = [pick.choice([f"key = '{TOKEN}'", *"abc", "", f"line {n}"]) for n in range(pick.randrange(1, 14))]
        new = list(old)
        for place in pick.sample(range(len(old) + 1), 2):
            new[place : place + pick.randrange(2)] = pick.sample(["a", "x", ""], pick.randrange(3))
        real, changed = ((ending.join(lines) + pick.choice([ending, ending, ""])).encode() for lines in (old, new))
        masked = mask("", real).content, mask("", changed).content
        if real != changed and masked[0] != real and can_avoid_keys(*masked):
            name = f"f{len(wanted)}"
            header = f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ ".encode()
            patch += with_new_hunks(header, [name], {name: masked})
            wanted[name] = real, changed
    assert MASK.encode() not in patch
    for number, program in enumerate((["git", "apply", "--whitespace=nowarn"], ["patch", "-p1", "--binary", "-s"])):
        (folder := tmp_path / str(number)).mkdir()
        for name, (real, _) in wanted.items():
            (folder / name).write_bytes(real)
        subprocess.run(program, input=patch, cwd=folder, check=True)
        assert {file.name: file.read_bytes() for file in folder.iterdir()} == {n: new for n, (_, new) in wanted.items()}


def test_a_search_shows_no_model_a_key_and_its_branch_keeps_the_users_own(project, tmp_path):
    real = asker(1).replace('os.environ["OPENAI_API_KEY"]', f'"{MODEL_KEY}"') + f"\nT = '{TOKEN}'\n"
    project.write({MAIN: real, "app/deploy.pem": PRIVATE_KEY, "grader.py": f"# {TOKEN}\n" + grader_of(project)})
    project.write({".env": "TOP_K=90"})
    project.commit()
    better = mask(MAIN, real.replace("< 1", "< 4").encode()).content.decode()
    attempts = iter([better.replace("T = ", "U = "), better])

    def editor(_):
        return Reply(tool_calls=[("write", {"path": MAIN, "content": next(attempts)}), ("finish", {"summary": "Ok."})])

    with ScriptedServer(Team(["quarters 4"], editor=editor)) as server:
        models = {"default": served(server), "workflow": [served(server, "worker")]}
        run = project.improve(models=models, budget={"trials": 1}, editor={"shape": "loop"}, goal=f"Use {TOKEN}.")
    assert (run.verdict, run.seed.scores["train"], run.trial("t1").edit.repairs) == ("improved", 0.25, 1)
    sent = json.dumps([request.body for request in server.requests]).encode()
    assert MASK.encode() in sent and b"overrides defaults in the code: TOP_K=90\\n" in sent
    everything = sent + evidence_of(run, tmp_path / "opened") + run.diff()
    assert not [key for key in (MODEL_KEY, TOKEN, *BODY) if key.encode() in everything]
    assert project.git("show", f"{run.approve().result}:{MAIN}") == real.replace("< 1", "< 4")
    subprocess.run(["git", "apply"], input=run.diff(), cwd=project.root, check=True)
    assert (project.root / MAIN).read_text() == real.replace("< 1", "< 4")


def grader_of(project):
    return (project.root / "grader.py").read_text()


@pytest.mark.usefixtures("unconfined")
def test_a_users_patch_may_change_the_line_of_a_key_or_the_one_above(project, tmp_path):
    def code(quarters):
        return f'Q = {quarters}\nKEY, TRIES = "{MODEL_KEY}", {quarters}\nPEM = """{PRIVATE_KEY}"""\n{solver("Q")}'

    project.write({MAIN: code(1)})
    project.commit()
    run = project.attempt(code(4))
    assert run.verdict == "improved"
    assert not [key for key in (MODEL_KEY, *BODY) if key.encode() in evidence_of(run, tmp_path / key)]
    assert project.git("show", f"{run.approve().result}:{MAIN}") == code(4)
    project.write({MAIN: code(1) + "\n\n\n\n# Later.\n"})
    assert run.rebase().verdict == "improved"
    project.write({MAIN: code(1)})
    subprocess.run(["git", "apply"], input=run.diff(), cwd=project.root, check=True)
    assert (project.root / MAIN).read_text() == code(4)


@pytest.mark.usefixtures("unconfined")
def test_a_branch_never_commits_a_key_that_the_user_has_not(project, tmp_path):
    project.write({MAIN: f"{solver(1)}KEY = '{TOKEN}'\n"})
    run = project.attempt(f"{solver(4)}KEY = '{TOKEN}'\n")
    with pytest.raises(InputError, match=r"(?s)main\.py:3 needs a key.*--patch FILE"):
        run.approve()
    project.git("apply", run.approve(patch=tmp_path / "change.patch").result)
    assert (project.root / MAIN).read_text() == f"{solver(4)}KEY = '{TOKEN}'\n"


def test_keys_in_mounted_code_and_in_commands_are_not_stored(project, tmp_path):
    project.write({"../shared/client.py": f"TOKEN = '{TOKEN}'\n"})
    editor = {"command": f"OPENAI_API_KEY={MODEL_KEY} ./edit"}
    start, _ = frozen(project, mounts={"shared": str(tmp_path / "shared")}, editor=editor, run={"env": {"A": TOKEN}})
    with closing(Store.open(Settings.load())) as store:
        everything = start.model_dump_json().encode() + stored(store, tmp_path / "opened")
    assert f"TOKEN = '{MASK}'".encode() in everything
    assert not [key for key in (MODEL_KEY, TOKEN) if key.encode() in everything]


def test_a_model_key_that_the_gateway_cannot_replace_is_refused(project):
    reads = "import json\nclient = dict(api_key=json.load(open('app/config.json'))['key'])\n"
    project.write({"app/config.json": json.dumps({"key": MODEL_KEY}), MAIN: reads + solver(1)})
    with pytest.raises(InputError, match=r"config\.json:1 holds an OpenAI key") as error:
        project.attempt(solver(4), models={"workflow": ["openai:gpt-6-luna"]})
    assert MODEL_KEY not in str(error.value)
