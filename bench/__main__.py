"""Every timed benchmark, one after another: python -m bench [PEERS_DIR]

Each part's figures are one line of JSON. A part that fails is named, and the rest still run.
"""

import json
import subprocess
import sys
import time

import psutil

WITH_PEERS = ("agents", "week")
ALONE = (
    "loop", "undo", "journal", "features", "linear", "channels", "schedule", "workers", "failover", "paid", "memory",
)  # fmt: skip


def figures(name):
    """Run one part, and return what it printed, or None if it failed."""
    argv = [sys.executable, "-m", f"bench.{name}", *(sys.argv[1:] if name in WITH_PEERS else [])]
    try:
        return json.loads(subprocess.check_output(argv))
    except (subprocess.CalledProcessError, json.JSONDecodeError) as error:
        print(f"bench.{name} failed: {error}", file=sys.stderr)
        return None


def main():
    failed = []
    for name in (*WITH_PEERS, *ALONE):
        started, stolen = time.monotonic(), psutil.cpu_times().steal
        if (found := figures(name)) is None:
            failed.append(name)
        else:
            took = time.monotonic() - started
            # On a virtual machine, the share of its cores' time that went to others says how far to trust a timing.
            share = (psutil.cpu_times().steal - stolen) / took / psutil.cpu_count()
            print(json.dumps({name: found, "took_s": round(took), "stolen": round(share, 2)}), flush=True)
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
