"""Each command, page and channel on an empty journal and on one of 1,000,000 steps: `python -m bench.journal [STEPS]`.

Each result is the median milliseconds on the empty journal, the same on the large one, and their ratio. The empty one
has only the few tasks that the flows themselves make, so its lists are shorter too. Flows whose names start with
`conway` are whole processes; the rest run inside this one, and so leave out Python's start-up. Search is by words:
`bench.memory` times meaning. Commands that set Conway up read no history, and `bench.failover` times the standby's.
"""

import json
import statistics
import sys
import time
from collections import defaultdict

from tests.support.flows import IN_PROCESS, measure, processes, site, whole_file
from tests.support.standins.dovecot import Dovecot

ROUNDS = 5
PROCESS_ROUNDS = 3


def compare(groups, *places):
    """The two homes take turns, so that a change in the machine's load falls on both."""
    times = defaultdict(lambda: ([], []))
    for group in groups:
        for column, place in enumerate(places):
            for name, seconds in measure(place, group, time.perf_counter).items():
                times[name][column].append(seconds * 1000)
    medians = {name: map(statistics.median, columns) for name, columns in times.items()}
    return {name: [round(was, 1), round(now, 1), round(now / was, 1)] for name, (was, now) in medians.items()}


def show(figures):
    print(json.dumps(figures).replace("], ", "],\n "))


def main(size):
    with Dovecot() as dovecot, site(dovecot, 0) as empty, site(dovecot, size) as large:
        found = compare([*IN_PROCESS * ROUNDS, *[processes] * PROCESS_ROUNDS, whole_file], empty, large)
        megabytes = large.rt.home.journal.stat().st_size // 10**6
    show({"steps": size, "megabytes": megabytes, "empty_ms, large_ms, ratio": found})


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
