"""Repositories as people have them."""

import json
import subprocess
import unicodedata

import pytest

import upslope
from support.keys import frozen, stored
from support.project import MAIN, Project

KEY = "API_KEY=not-for-any-sandbox"
CAFE = unicodedata.normalize("NFD", "app/café crème.txt")
LOOK = """
import json, os, pathlib

def read(path):
    try:
        return pathlib.Path(path).read_text()
    except OSError:
        return None

def answer(item):
    mounts = [pathlib.Path(os.environ["UPSLOPE_MOUNT_" + name]) for name in ("STORED", "KEPT")]
    seen = {str(path): read(path) for path in pathlib.Path().rglob("*") if not path.is_dir()}
    print(json.dumps(seen | {"mounts": [[read(each / "page"), read(each / ".env")] for each in mounts]}))
    return 2 * item["n"]
"""


def git(folder, *arguments):
    options = ["user.name=Tester", "user.email=tester@example.com", "protocol.file.allow=always"]
    command = ["git", *(word for option in options for word in ("-c", option)), *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout.decode()


@pytest.fixture
def service(tmp_path):
    """A folder of a shallow clone of a monorepo, with a submodule, LFS files, links and secrets."""
    library = Project(tmp_path / "library")
    service = Project(tmp_path / "origin" / "équipe un" / "my service")
    top = tmp_path / "origin"
    (service.root / ".git").rename(tmp_path / "unused.git")
    git(top, "init", "--quiet", "--initial-branch=main")
    git(top, "lfs", "install", "--local")
    (top / ".gitattributes").write_text("*.bin filter=lfs diff=lfs merge=lfs -text\n")
    (top / "shared.txt").write_text("Another team's.\n")
    service.write({CAFE: "old\n", "app/weights.bin": "weights 1\n", "absent.bin": "far away\n", ".env": KEY + "\n"})
    service.write({"eval/.env": KEY, "eval/rubric.txt": "Private.", "keys/prod.txt": KEY, ".gitignore": "*.o\n"})
    service.write(
        {f"{name}/{file}": text for name in ("stored", "kept") for file, text in [("page", "1"), (".env", KEY)]}
    )
    (service.root / "grader.py").rename(service.root / "real_grader.py")
    links = {
        "grader.py": "real_grader.py",
        ".env.local": "keys/prod.txt",
        "inside": "notes.txt",
        "out": "../../shared.txt",
    }
    for link, target in links.items():
        (service.root / link).symlink_to(target)
    for name in ("vendor", "unused"):
        git(service.root, "submodule", "--quiet", "add", library.root, name)
    service.commit()
    service.commit()
    clone = tmp_path / "the clone"
    git(tmp_path, "clone", "--quiet", "--depth=1", "--no-checkout", top.as_uri(), clone)
    git(clone, "lfs", "install", "--local", "--skip-smudge")
    git(clone, "checkout", "--quiet")
    git(clone, "lfs", "pull", "--include=weights.bin")
    service.root = clone / service.root.relative_to(top)
    service.file = service.root / "experiment.yaml"
    git(service.root, "submodule", "--quiet", "update", "--init", "vendor")
    return service


def test_a_folder_of_a_shallow_monorepo_goes_from_a_patch_to_a_branch(service, tmp_path):
    service.write({MAIN: LOOK, CAFE: "new\n", ".env": KEY + "2\n"})
    patch = tmp_path / "change.patch"
    patch.write_text(service.git("diff"))
    service.git("checkout", "--", MAIN, CAFE)
    service.write({"vendor/notes.txt": "Changed in the submodule.\n", "vendor/.env": KEY})
    weights = service.patch({"app/weights.bin": "weights 2\n"})
    patch.write_text(
        patch.read_text()
        + weights.read_text().replace("/app/", "/équipe un/my service/app/").replace(".bin\n", ".bin\t\n")
    )
    mounts = {"stored": service.root / "stored", "kept": {"path": service.root / "kept", "in_place": True}}
    overlay = {"scope": [MAIN, "app/café*", "app/*.bin"], "grade": {"files": ["eval/"]}, "data": {"mounts": mounts}}
    overlay["include"] = ["notes.txt", "absent.bin", "vendor/experiment.yaml", "vendor/data/train.jsonl"]

    run = upslope.improve(service.file, json.loads(json.dumps(overlay, default=str)), patches=[patch])

    assert (run.verdict, run.trials[0].flags) == ("improved", [])
    seen = json.loads(run.journal.traces("t1", "train")[0].log)
    assert (seen[CAFE], seen["app/weights.bin"], seen["inside"]) == ("new\n", "weights 2\n", "Not in scope.\n")
    assert (seen["vendor/notes.txt"], seen["out"], seen["mounts"]) == (
        "Changed in the submodule.\n",
        None,
        [["1", None]] * 2,
    )
    assert not seen.keys() & {"real_grader.py", "keys/prod.txt", "vendor/.git", "eval/.env"}
    assert {text for path, text in seen.items() if ".env" in path} == {"API_KEY=withheld\n"}
    everything = stored(run.journal.store, tmp_path / "opened")
    assert b"Private." in everything and KEY.encode() not in everything
    gaps = [gap.split(": ")[1].split(". ")[0] for gap in run.journal.state.start.origin.gaps]
    assert gaps == ["unused", "vendor.", "out", "absent.bin"]

    branch = run.approve().result
    changed = service.git("diff", "--name-only", "-z", "--relative", "HEAD", branch).split("\0")[:-1]
    assert (changed, service.git("rev-list", "--count", branch)) == ([CAFE, MAIN, "app/weights.bin"], "2\n")
    assert service.git("show", f"{branch}:./app/weights.bin").startswith("version https://git-lfs")


def test_a_folder_that_became_a_link_and_many_files_are_frozen_as_they_are(project):
    project.write({f"docs/{number}.txt": f"Page {number}" for number in range(120)} | {"old/a.txt": "A", "empty": ""})
    project.commit()
    (project.root / "old").rename(project.root / "new")
    (project.root / "old").symlink_to("new")
    start, repository = frozen(project, include=["docs", "old", "notes.txt"])
    files = repository.modes(start.seed)
    assert (files["old"], files["new/a.txt"], files["empty"], "old/a.txt" in files) == (
        "120000",
        "100644",
        "100644",
        False,
    )
    assert (repository.read(start.seed, "docs/119.txt"), start.origin.gaps) == (b"Page 119", ())
    assert repository.files(start.grader).keys() - files.keys() == {"grader.py"}
