"""What snapshots, `diff` and `undo` cost, in a small workdir and in a large one: python -m bench.undo"""

import json
import random
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from conway.execution import operations, protect
from conway.settings.home import Home
from conway.settings.load import load

STEPS = 15
SIZES = {"small": (10, 2_000), "large": (10_000, 20_000)}  # files, and the bytes of each: 200 MB


def fill(folder, files, size):
    """No two files are alike, so each must be stored."""
    source = random.Random(1)
    for number in range(files):
        (parent := folder / str(number // 10)).mkdir(parents=True, exist_ok=True)
        (parent / f"{number}.txt").write_text(source.randbytes(size // 2).hex("\n", 40)[:size])
    time.sleep(protect.SETTLES_IN)  # as the owner's files are older than the task


def measure(config, folder):
    def milliseconds(operation, **args):
        started = time.perf_counter()
        results[operation] = operations.run(config, folder, operation, {"task": folder.name, **args})
        return 1000 * (time.perf_counter() - started)

    results, before, after, steps = {}, [], [], list(range(1, STEPS + 1))
    original = (changed := folder / "0/0.txt").read_text()
    for step in steps:
        before.append(milliseconds("snapshot", name=folder.name if step == 1 else None, step=step))
        assert results["snapshot"] is None, results
        changed.write_text(f"Step {step}\n")
        (folder / f"new-{step}").write_text("New\n")
        after.append(milliseconds("record", step=step))
        time.sleep(0.05)  # the model's turn
    found = {"first_snapshot_ms": before[0], "before_a_step_ms": median(before[1:]), "after_a_step_ms": median(after)}
    found |= {"diff_ms": milliseconds("diff", steps=steps), "undo_ms": milliseconds("undo", steps=steps)}
    assert "+Step" in results["diff"] and changed.read_text() == original and not list(folder.glob("new-*"))
    return {name: round(value, 1) for name, value in found.items()}


def main():
    """Only the snapshots of a folder of the owner's wait for the disk, so a task's own is measured apart.

    A repository's first snapshot also searches each file for credentials, since it saves git's state without them.
    """
    with tempfile.TemporaryDirectory() as temporary:
        config, found = load(Home(Path(temporary).resolve() / "home")), {}
        cases = [("small_task_folder", config.home.work / "1", "small")]
        cases += [(size, config.home.path.with_name(size), size) for size in SIZES]
        subprocess.run(["git", "init", "-q", repository := config.home.path.with_name("repository")], check=True)
        for name, folder, size in [*cases, ("large_repository", repository, "large")]:
            fill(folder, *SIZES[size])
            found[name] = measure(config, folder)
        return found


if __name__ == "__main__":
    print(json.dumps(main()))
