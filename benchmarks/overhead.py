"""What Upslope itself costs: CPU for each trial, and the time that each command takes on a run of that size.

    python benchmarks/overhead.py [TRIALS...]

Each trial is a real edit job, with its work tree and commit, and a real evaluation of 20 items that do nothing, with
both sandboxes. No model is called.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import upslope

ITEMS = 20


def cpu_seconds() -> float:
    """Of the whole machine, which must be otherwise idle: a sandbox's processes are not counted as our children."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def idle_trials(folder: Path, count: int) -> upslope.Run:
    project = Path(tempfile.mkdtemp(dir=folder))
    (project / "main.py").write_text("def answer(item):\n    return 0\n")
    (project / "grader.py").write_text("def score(item, output):\n    return 0\n")
    for split in ("train", "dev"):
        (project / f"{split}.jsonl").write_text("".join(json.dumps({split: n}) + "\n" for n in range(ITEMS)))
    patches = [folder / f"{number}.patch" for number in range(count)]
    for number, patch in enumerate(patches, 1):
        change = f"-    return 0\n+    return {number}\n"
        patch.write_text(f"--- a/main.py\n+++ b/main.py\n@@ -1,2 +1,2 @@\n def answer(item):\n{change}")
    experiment = {
        "goal": "Do nothing.",
        "repo": str(project),
        "scope": ["main.py"],
        "data": {"train": str(project / "train.jsonl"), "dev": str(project / "dev.jsonl"), "labels": []},
        "run": {"python": "main:answer"},
        "grade": {"python": "grader:score"},
    }
    return upslope.improve(experiment, patches=patches)


def command_seconds(*arguments: str) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "upslope", *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    return min(once() for _ in range(3))


def main() -> None:
    for count in map(int, sys.argv[1:] or ["100", "1000"]):
        with tempfile.TemporaryDirectory() as name:
            os.environ["UPSLOPE_HOME"] = f"{name}/home"
            idle_trials(Path(name), 1)  # Imports and the sandbox's probe are paid for once.
            before = cpu_seconds()
            run = idle_trials(Path(name), count)
            each, peak_mb = (cpu_seconds() - before) / count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
            print(f"{count} trials: {each:.3f} s of CPU each, {peak_mb:.0f} MB at most")
            for command in (["--help"], ["runs"], ["show", run.id], ["show", run.id, "--json"], ["diff", run.id, "t1"]):
                print(f"  upslope {' '.join(command).replace(run.id, 'RUN')}: {command_seconds(*command):.2f} s")


if __name__ == "__main__":
    main()
