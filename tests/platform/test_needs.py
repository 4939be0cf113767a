"""Which data files a program needs, from its source alone. Every project also has files that it must not be given."""

import textwrap

import pytest

from upslope.intake.file_kinds import is_data, suffix_of
from upslope.intake.needs import FileIndex
from upslope.intake.needs.tracer import Tracer
from upslope.intake.roles import facts_of
from upslope_evidence.experiment import Workflow

OTHERS = {
    "data/all.jsonl": "{}",
    "results/old.json": "{}",
    "test/gold.txt": "x",
    "NOTES.md": "x",
    "make_splits.py": "open('data/all.jsonl')",
}
MAIN = {"python": "app.main:answer"}
# For each project: how it is run, its code, and the data files that it needs.
PROJECTS = {
    "pathlib": (
        MAIN,
        {
            "app/main.py": """
                from pathlib import Path
                DATA = Path(__file__).resolve().parents[1] / "data"
                def answer(item):
                    '''Scored on data/all.jsonl.'''
                    reply = {"data": item["results"], "kind": "test"}
                    print("data", "results/old.json")
                    return (DATA / "words.txt").read_text() + Path(__file__).with_name("p.md").read_text()
            """
        },
        ["data/words.txt", "app/p.md"],
    ),
    "a prompt for a rare kind of item": (
        MAIN,
        {
            "app/main.py": """
                import os
                HERE = os.path.dirname(os.path.abspath(__file__))
                def answer(item):
                    if item["kind"] == "rare":
                        return open(os.path.join(HERE, "..", "prompts", f"{item['lang']}.txt")).read()
                    return open("templates/%s.j2" % item["kind"]).read() + open("x/" + item["y"] + ".md").read()
            """
        },
        ["prompts/de.txt", "prompts/fr.txt", "templates/a.j2", "x/b.md"],
    ),
    "globs and folders": (
        MAIN,
        {
            "app/main.py": """
                import glob, pathlib
                from llama_index.core import SimpleDirectoryReader
                PAGES = [page.read_text() for page in sorted(pathlib.Path("docs").rglob("*.md"))]
                INDEX = SimpleDirectoryReader("kb").load_data()
                def answer(item):
                    return glob.glob("data/*.txt"), sqlalchemy.create_engine("sqlite:///db/shop.db")
                MODEL = joblib.load("/app/models/ranker.pkl")
            """
        },
        ["docs/a.md", "docs/deep/b.md", "kb/c.pdf", "data/d.txt", "db/shop.db", "models/ranker.pkl"],
    ),
    "a shared module of paths": (
        MAIN,
        {
            "app/__init__.py": "",
            "app/paths.py": """
                import json, pathlib
                ROOT = pathlib.Path(__file__).parent.parent
                DATA = ROOT / "data"
                GOLD = DATA / "all.jsonl"
                def load(name):
                    return json.loads((DATA / name).read_text())
                def evaluate():
                    return load("all.jsonl")
            """,
            "app/main.py": """
                from . import paths
                class Bot:
                    def __init__(self, folder=paths.ROOT / "prompts"):
                        self.folder = folder
                    def ask(self):
                        return (self.folder / "ask.txt").read_text()
                    def report(self):
                        return open("results/old.json")
                def answer(item):
                    return paths.load("synonyms.json"), Bot().ask()
                def main():
                    open(paths.GOLD)
                if __name__ == "__main__":
                    main()
            """,
        },
        ["data/synonyms.json", "prompts/ask.txt"],
    ),
    "settings that name files and classes": (
        MAIN | {"env": {"GLOSSARY": "terms/en.csv"}},
        {
            "app/main.py": "import yaml\nCONFIG = yaml.safe_load(open('app.yaml'))\ndef answer(item): CONFIG['prompt']",
            "app.yaml": "prompt: prompts/v2.j2  # not NOTES.md\nsplit: test\ncorpus_dir: kb\ntool: tools.look:Look\n",
            "prompts/v2.j2": "{% include 'style.txt' %}",
            "tools/look.py": "class Look:\n    def __init__(self):\n        open('tools/table.csv')",
        },
        ["app.yaml", "prompts/v2.j2", "prompts/style.txt", "kb/a.txt", "terms/en.csv", "tools/table.csv"],
    ),
    "package data, plugins and dispatch by name": (
        MAIN,
        {
            "src/app/main.py": """
                import importlib, importlib.resources, subprocess, sys
                def on_refund():
                    return importlib.resources.files("app.assets").joinpath("refund.txt").read_text()
                def answer(item):
                    importlib.import_module(f"app.plugins.{item['tool']}")
                    subprocess.run([sys.executable, "bin/helper.py", "--words", "data/w.txt"])
                    return globals()["on_" + item["kind"]]()
            """,
            "src/app/plugins/rates.py": "RATES = open('rates.csv').read()",
            "bin/helper.py": "if __name__ == '__main__':\n    open('bin/stop.txt')",
        },
        ["src/app/assets/refund.txt", "rates.csv", "data/w.txt", "bin/stop.txt"],
    ),
    "node": (
        {"command": "npm start"},
        {
            "package.json": '{"scripts": {"start": "node dist/main.js", "eval": "node eval.js data/all.jsonl"}}',
            "eval.js": "read('results/old.json')",
            "src/main.ts": """
                import { table } from './lib/table';  // Don't read data/all.jsonl
                const DATA = path.join(__dirname, '..', 'data');
                const words = fs.readFileSync(path.join(DATA, 'words.txt'));
                stream.on('data', (kind) => fs.readFileSync(`prompts/${kind}.md`));
                const pages = fs.readdirSync('docs');
            """,
            "src/lib/table.ts": "import rows from '../rows.json';",
        },
        ["data/words.txt", "prompts/a.md", "docs/b.md", "src/rows.json"],
    ),
    "make and C": (
        {"build": "make", "command": "./solver"},
        {
            "Makefile": "SRC = main.c\nsolver: $(SRC)\n\tcc -o $@ $(SRC)\neval:\n\t./solver < data/all.jsonl\n",
            "main.c": '#include "words.h"\n/* fopen("NOTES.md") */',
            "words.h": "",
            "words.c": 'FILE *f = fopen("data/words.txt", "r");',
            "score.c": 'FILE *f = fopen("test/gold.txt", "r");',
        },
        ["data/words.txt"],
    ),
    "go": (
        {"command": "go run ./cmd/serve"},
        {
            "cmd/serve/main.go": 'import "shop/internal/kb"',
            "cmd/eval/main.go": 'os.Open("data/all.jsonl")',
            "internal/kb/load.go": '//go:embed pages/*.md\nvar x = os.Open(filepath.Join("data", "stop.txt"))',
        },
        ["internal/kb/pages/a.md", "data/stop.txt"],
    ),
    "a shell script and checks": (
        {"script": "sh run.sh", "build": "ruff check . && pytest checks"},
        {
            "run.sh": "# cat NOTES.md\ncd tool && python train.py --config=small.json",
            "tool/train.py": "import json\nif __name__ == '__main__':\n    open('vocab.txt')",
            "checks/test_it.py": "def test_it():\n    open('checks/sample.txt')",
            "test/test_gold.py": "def test_it():\n    open('test/gold.txt')",
        },
        ["tool/small.json", "tool/vocab.txt", "checks/sample.txt"],
    ),
}


def trace(folder, run, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    tracer = Tracer(FileIndex(folder, facts_of(folder, files)))
    tracer.add_program(Workflow(**run))
    return tracer.finish()


@pytest.mark.parametrize("name", PROJECTS)
def test_a_program_needs_what_it_reads_and_nothing_else(tmp_path, name):
    run, code, needed = PROJECTS[name]
    needs = trace(tmp_path, run, OTHERS | dict.fromkeys(needed, "x") | code)
    data = {path for path in needs if suffix_of(path) not in (".py", ".ts", ".js", ".c", ".h", ".go", ".sh")}
    assert data == set(needed)


def test_a_file_that_is_written_is_not_needed(tmp_path):
    code = """
        import os
        LOG = "log.txt"
        def answer(item):
            open(LOG, "a").write(open("a.txt").read() + open(os.getenv("B", "b.txt")).read())
    """
    needs = trace(tmp_path, MAIN, {"app/main.py": code, "a.txt": "x", "b.txt": "x", "log.txt": "x"})
    assert needs.keys() == {"app/main.py", "a.txt", "b.txt"}


def test_source_that_is_broken_or_refers_to_itself_is_still_traced(tmp_path):
    code = "import old\na = b / 'x'\nb = a / a\ndef answer(item):\n    return answer(b) + " + "'x' + " * 300 + "a"
    files = {"app/main.py": code, "old.py": "print open('words.txt').read()", "words.txt": "x"}
    assert "words.txt" in trace(tmp_path, MAIN, files)


def test_data_is_whatever_is_not_code_or_a_build_or_settings_file(tmp_path):
    table = {f"question number {n}": n for n in range(20)}
    function = "def add(first, second):\n    return first + second  # 'Adds'\n" * 9
    data = dict.fromkeys(["a.ipynb", "run.log", "a.db", "a.pkl", "README.md", "cases.yaml", "cache/9f"], "x")
    data |= {"gold.py": f'"""The answers."""\nGOLD = {table}', "gold.js": f"export default {table};"}
    data |= {"ids.py": f"def label(n):\n    return {list(range(99))}[n]", "evalconfig/config.yaml": "- case\n" * 999}
    others = dict.fromkeys(["Makefile", "package.json", "requirements-dev.txt", ".gitignore", "conf/db.yaml"], "x")
    others |= {"a.py": f'"""{"Words. " * 400}"""\n{function}', "a.go": function, "run": "#!/bin/sh", "empty.txt": ""}
    for name, text in (data | others).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert {name for name, text in (data | others).items() if is_data(tmp_path, name, len(text))} == data.keys()
