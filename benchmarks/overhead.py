"""What Upslope itself costs: CPU for each trial, and the time that each command takes on a run of that size.

    python -m benchmarks.overhead [TRIALS...]

Each trial is a real edit job, with its work tree and commit, and a real evaluation of 20 items that do nothing, with
both sandboxes. No model is called.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.idle import try_idle_patches

ITEMS = 20


def cpu_seconds() -> float:
    """Of the whole machine, which must be otherwise idle: a sandbox's processes are not counted as our children."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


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
            try_idle_patches(Path(name), 1)  # Imports and the sandbox's probe are paid for once.
            before = cpu_seconds()
            run = try_idle_patches(Path(name), count, items=ITEMS)
            each, peak_mb = (cpu_seconds() - before) / count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
            print(f"{count} trials: {each:.3f} s of CPU each, {peak_mb:.0f} MB at most")
            for command in (["--help"], ["runs"], ["show", run.id], ["show", run.id, "--json"], ["diff", run.id, "t1"]):
                print(f"  upslope {' '.join(command).replace(run.id, 'RUN')}: {command_seconds(*command):.2f} s")


if __name__ == "__main__":
    main()
