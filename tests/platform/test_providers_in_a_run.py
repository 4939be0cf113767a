"""A whole search with the providers whose formats are least like OpenAI's, for its roles and for the workflow."""

from support import clients
from support.gateway_rig import KEY
from support.project import MAIN
from support.team import Team, role_of
from support.vendor_rig import point_at
from support.vendors import VendorServer
from upslope.intake.env_classes import is_withheld
from upslope_evidence.experiment import Experiment
from upslope_evidence.model_spec import Models

# It loads its settings over the environment, as load_dotenv(override=True) does.
WORKFLOW = """
import json, os, pathlib, urllib.request
os.environ.update(line.split("=", 1) for line in pathlib.Path(".env").read_text().split())

def answer(item):
    url = os.environ["AZURE_OPENAI_ENDPOINT"] + "/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21"
    body = json.dumps({"messages": [{"role": "user", "content": f"WORKFLOW {item['n']}"}]}).encode()
    headers = {"api-key": os.environ["AZURE_OPENAI_API_KEY"]}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        return int(json.load(reply)["choices"][0]["message"]["content"]) * (item["n"] % 4 < QUARTERS)
"""


def test_gemini_and_bedrock_improve_a_workflow_that_calls_azure(project, monkeypatch):
    settings = f"AZURE_OPENAI_ENDPOINT=https://ours.invalid\nAZURE_OPENAI_API_KEY={KEY}\nTOP_K=3\n"
    project.write({MAIN: f"{WORKFLOW}QUARTERS = 1\n", ".env": settings})
    project.commit()
    models = {"default": f"google:{clients.GEMINI}", "editor": {"name": f"bedrock:{clients.BEDROCK}", "effort": "low"}}
    with VendorServer(Team(["all"], code={"all": f"{WORKFLOW}QUARTERS = 4\n"}), KEY) as server:
        point_at(server, monkeypatch)
        summary = project.improve(models=models | {"workflow": ["azure:gpt-4o"]}, budget={"trials": 1}).summary()
    assert (summary.verdict, summary.best.scores["test"], summary.spend.tokens) == ("improved", 1, server.tokens)
    providers = {"v1beta": "google", "model": "bedrock", "openai": "azure"}
    used = [providers[request.path.split("/")[1]] for request in server.requests]
    roles = set(zip(map(role_of, server.requests), used, strict=True))
    assert roles == {("proposer", "google"), ("analyst", "google"), ("editor", "bedrock"), ("workflow", "azure")}
    assert summary.spend.usd > 0


def test_no_sandbox_gets_a_variable_that_would_lead_boto3_past_the_gateway():
    experiment = Experiment.model_construct(models=Models(workflow=[f"bedrock:{clients.BEDROCK}"]))
    names = ("AWS_BEARER_TOKEN_BEDROCK", "AWS_PROFILE", "AWS_REGION")
    assert [is_withheld(name, experiment) for name in names] == [True, True, False]
