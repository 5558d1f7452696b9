"""Takeover, restart and the gate's cost, with and without a witness: python -m bench.failover [JOURNAL_MB]

The timers are the default ones. The link has a round trip of 30 ms, and carries 100 Mbit/s each way.
"""

import json
import os
import queue
import socket
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from conway.context import Runtime
from conway.core.spec import Spec
from conway.journal import steps, tasks
from conway.replication.drill.nodes import LocalPair
from conway.replication.drill.workload import Workload
from conway.replication.failover import commands, handover, state
from tests.support import s3

ROUND_TRIP = 0.030
BYTES_A_SECOND = 12_500_000
JOURNAL_BYTES = int(sys.argv[1] if sys.argv[1:] else 100) * 1_000_000


def delayed(port):
    """A relay that holds every packet for half the round trip. Returns its port."""
    listener = socket.create_server(("127.0.0.1", 0))

    def spawn(work, *args):
        threading.Thread(target=work, args=args, daemon=True).start()

    def read(source, line):
        sent_at = 0
        with suppress(OSError):
            while data := source.recv(1 << 18):
                sent_at = max(sent_at, time.monotonic()) + len(data) / BYTES_A_SECOND
                line.put((sent_at + ROUND_TRIP / 2, data))
        line.put(None)

    def write(target, line):
        with suppress(OSError):
            for due, data in iter(line.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, target in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                spawn(read, source, line := queue.SimpleQueue())
                spawn(write, target, line)

    spawn(accept)
    return listener.getsockname()[1]


def fill(home):
    """Finished steps whose output hardly compresses. One word each keeps the search index out of the measurement."""
    with closing(Runtime(home).journal) as journal, journal.write():
        for _ in range(JOURNAL_BYTES // 400_000):
            task = tasks.create(journal, "Old work", Spec(), tasks.Origin("bench"), state="done")
            for _ in range(20):
                steps.add(journal, task.id, state="done", tool="bash", output=os.urandom(10_000).hex())


def timed(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started


def measure_gate(rt):
    alone = sorted(timed(rt.node.gate) for _ in range(20))
    before = handover.position(rt)[1]
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(timed, [rt.node.gate] * 64))
    return {
        "gate_ms_median": round(statistics.median(alone) * 1000),
        "gate_ms_max": round(alone[-1] * 1000),
        "gate_ms_median_16_at_once": round(statistics.median(together) * 1000),
        "syncs_for_64_gates_16_at_once": handover.position(rt)[1] - before,
    }


def measure(pair, load, has_witness):
    primary, standby = pair.primary, pair.standby

    def is_ready():
        return pair.armed() and (not has_witness or state.saved(primary.home, "primary")["term"])

    def after_a_power_cut(node):
        """Time the gap from the primary's death to a node's next effect."""
        started = time.monotonic()
        primary.cut_power()
        before = load.by(node)
        if node is primary:
            primary.start()
        pair.wait(lambda: load.by(node) > before, f"the {node.name} to work")
        return round(time.monotonic() - started, 1)

    fill(primary.home)
    found = {"journal_mb": round(primary.home.journal.stat().st_size / 1e6), "round_trip_ms": ROUND_TRIP * 1000}
    pair.pair("127.0.0.1", delayed(pair.listen()))
    standby.start()
    primary.start()
    found["armed_s"] = round(timed(lambda: pair.wait(is_ready, "the standby to arm", 600)), 1)
    if not has_witness:
        load.feed(primary, backlog=24)
        pair.wait(lambda: load.by(primary) >= 6, "the primary to work")
        found["restart_s"] = after_a_power_cut(primary)
        load.stop()
        pair.wait(is_ready, "the standby to arm again", 600)
        pair.wait(lambda: load.settled(primary), "the primary to finish")
        found |= measure_gate(load.runtime(primary))

    done = load.by(primary)
    load.feed(primary, backlog=24)
    pair.wait(lambda: load.by(primary) >= done + 12, "the primary to work")
    found["promoted_s"] = after_a_power_cut(standby)
    load.stop()
    pair.wait(lambda: load.settled(standby), "the standby to finish")
    if not has_witness:
        primary.start()
        pair.wait(lambda: primary.status()["phase"] == "active", "the primary to start")
        found["failback_s"] = round(timed(lambda: commands.failback(primary.home, lambda text: None)), 1)
    return found | load.tally()


def run(has_witness):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="conway-bench-", dir="/tmp")))
        bucket = has_witness and stack.enter_context(s3.serving(folder / "s3"))
        settings = f'failover.witness_url = "{bucket.url("witness")}"' if bucket else ""
        pair = stack.enter_context(closing(LocalPair(folder, settings)))
        for node in (pair.primary, pair.standby):
            node.env |= s3.KEYS
        try:
            return measure(pair, stack.enter_context(closing(Workload(folder))), has_witness)
        except BaseException as error:
            error.add_note(pair.primary.log.read_text() + pair.standby.log.read_text())
            raise


if __name__ == "__main__":
    print(json.dumps(run(has_witness=False) | {"with_a_witness": run(has_witness=True)}))
