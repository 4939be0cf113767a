"""A script that plays the proposer, ranker, editor and analyst. A hypothesis's title names the code to write."""

import itertools
import json
import re
import threading

from support.project import MAIN, solver
from support.scripted import Reply

PRICE = {"input": 1, "output": 5}


def role_of(request):
    text = json.dumps(request.body)
    for role, mark in (("proposer", "failure_mode"), ("ranker", '"order"'), ("analyst", '"reflection"')):
        if mark in text:
            return role
    return "workflow" if request.text.startswith("WORKFLOW") else "editor"


def structured(request, value):
    return Reply(tool_calls=[("final_result", value)]) if "final_result" in request.tools else json.dumps(value)


class Team:
    """`rounds` holds each round's titles, and the last is repeated. "quarters N" writes `solver(N)`."""

    def __init__(self, *rounds, code=None, **roles):
        self.rounds = itertools.chain(rounds, itertools.repeat(rounds[-1]))
        self.code = code or {}
        self.lock = threading.Lock()
        vars(self).update(roles)

    def __call__(self, request):
        return getattr(self, role_of(request))(request)

    def proposer(self, request):
        with self.lock:
            titles = next(self.rounds)
        best = re.search(r"best trial so far, (\w+)", request.text)[1]
        texts = {
            "mechanism": "Arithmetic.",
            "failure_mode": "Zeros.",
            "design": "Double more.",
            "parent": best,
            "file": MAIN,
        }
        return structured(request, {"hypotheses": [{"title": title, **texts} for title in titles]})

    def ranker(self, request):
        return structured(request, {"order": re.findall(r"^## (h\d+):", request.text, re.MULTILINE)[::-1]})

    def editor(self, request):
        title = re.search(r"Hypothesis to implement: (.*)", request.text)[1]
        code = self.code.get(title) or solver(int(title.split()[1])) + f"# {title}\n"
        if not request.tools:
            return f"Here it is.\n```python\n{code}```\n"
        return Reply(tool_calls=[("write", {"path": MAIN, "content": code}), ("finish", {"summary": title})])

    def analyst(self, request):
        return structured(request, {name: f"Scripted {name}." for name in ("trace", "errors", "cost", "reflection")})

    def workflow(self, request):
        return str(2 * int(re.search(r"WORKFLOW (\d+)", request.text)[1]))


def served(server, name="scripted", **more):
    return {"name": f"vllm:{name}", "base_url": f"{server.url}/v1", "price": PRICE, **more}


def asker(quarters=4, calls=1):
    """Code that asks the workflow's model, and passes on this many of its answers in four."""
    return f"""
import json, os, urllib.request

def ask(text):
    body = {{"model": "worker", "max_tokens": 20, "messages": [{{"role": "user", "content": text}}]}}
    headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]

def answer(item):
    replies = [int(ask(f"WORKFLOW {{item['n']}} for {quarters}, call {{call}}")) for call in range({calls})]
    return replies[0] if item["n"] % 4 < {quarters} else 0
"""
