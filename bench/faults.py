"""Random kills, cuts, damage and restarts of a primary, a standby and a witness: python -m bench.faults [SEED]

It needs root on Linux, and takes minutes. The timers are the default ones. Effects are counted in a file outside the
nodes, and dollars by the stand-in provider. Before each fault the day's ceiling is set a little above what is spent,
and the pair is given more work than that pays for. It exits with 1 if anything was lost, repeated or overspent.
"""

import ctypes
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import tomlkit

from conway.core.spec import Spec
from conway.errors import ConwayError
from conway.journal import ledger, tasks
from conway.owner import answers
from conway.settings.home import write_text
from tests.support import trio as faults
from tests.support.harness import KEY
from tests.support.pair import Pair
from tests.support.standins.model import Model

SETTINGS = 'min_free_mb = 1\n[failover]\nfailback_after = "1h"\n[budget]\nday_usd = 1'
FAULTS = (
    faults.lose_the_standby, faults.lose_the_primary, faults.lose_the_witness, faults.cut_the_link, faults.blip,
    faults.damage_the_journal, faults.damage_the_replica, faults.restart_the_primary,
    faults.lose_the_witness_and_then_the_primary,
)  # fmt: skip
HEADROOM, QUESTIONS = 0.4, 24
PRICES = {"claude-sonnet-5-5": (2, 10), "claude-haiku-5-5": (0.1, 0.5)}  # dollars for a million tokens, in and out


def provider(network):
    """Start a stand-in on a node's own loopback. It is outside the node's processes, so it outlives them."""

    def start():
        with open(network) as namespace:
            if ctypes.CDLL(None).setns(namespace.fileno(), 0):
                raise OSError("The node's network cannot be entered")
        return Model()

    with ThreadPoolExecutor(1) as pool:
        model = pool.submit(start).result()
    model.output_tokens = 2000
    model.script(lambda turn: time.sleep(0.5) or "Paris.")
    return model


class Till:
    def __init__(self, stack):
        self.stack, self.models = stack, []

    def install(self, trio):
        for node, network in zip((trio.primary, trio.standby), trio.networks, strict=True):
            self.models.append(model := self.stack.enter_context(provider(network)))
            node.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}

    def billed(self):
        turns = [(turn, *PRICES[turn.model]) for model in self.models for turn in model.turns]
        return (
            sum(len(turn.request.body) // 4 * price_in + 2000 * price_out for turn, price_in, price_out in turns) / 1e6
        )


def charged(trio):
    rt = trio.load.runtime(trio.primary)
    return ledger.spent_on(rt.journal, rt.today())


def strike(trio, till, fault, chance):
    billed, spent, toml = till.billed(), charged(trio), trio.primary.home.toml
    settings = tomlkit.parse(toml.read_text())
    settings["budget"]["day_usd"] = spent + HEADROOM
    write_text(toml, tomlkit.dumps(settings))

    def start_spending():
        journal = trio.load.runtime(trio.primary).journal
        with suppress(ConwayError), journal.write(durable=True):
            for _ in range(QUESTIONS):
                tasks.create(journal, "What is the capital of France?", Spec(), tasks.Origin("questions"))
        enough = billed + chance.uniform(0.01, 0.1)
        trio.wait(lambda: till.billed() > enough, "money to be spent")

    took = faults.survive(trio, fault, start_spending)
    last = None
    while last != (last := till.billed()):
        time.sleep(3)
    rt = trio.load.runtime(trio.primary)
    unpaid = rt.journal.rows("SELECT id FROM tasks WHERE source = 'questions' AND state IN ('queued', 'waiting')")
    with rt.journal.write(durable=True):
        for (task_id,) in unpaid:
            answers.cancel(rt, task_id)
    return {
        "fault": fault.__name__, "took_s": round(took, 1), "billed_usd": round(till.billed() - billed, 4),
        "charged_usd": round(charged(trio) - spent, 4), "stopped_by_the_ceiling": len(unpaid),
    }  # fmt: skip


def main(seed):
    chance, rounds = random.Random(seed), []
    with ExitStack() as stack:
        till = Till(stack)
        trio = Pair(stack, with_bucket=True, settings=SETTINGS, prepare=till.install)
        try:
            faults.is_witnessed(trio)
            for fault in chance.sample(FAULTS, len(FAULTS)):
                rounds.append(strike(trio, till, fault, chance))
                print(rounds[-1], file=sys.stderr)
        except BaseException as error:
            error.add_note(trio.primary.log.read_text() + trio.standby.log.read_text())
            raise
        found = {"seed": seed, "faults": len(rounds), **trio.load.tally(), "billed_usd": round(till.billed(), 2)}
        found["tracebacks"] = sum(node.log.read_text().count("Traceback") for node in (trio.primary, trio.standby))
    found["over_the_ceiling_usd"] = sum(max(each["billed_usd"] - HEADROOM, 0) for each in rounds)
    found["uncounted_usd"] = sum(max(each["billed_usd"] - each["charged_usd"], 0) for each in rounds)
    print(json.dumps(found))
    return any(found[name] for name in ("lost", "repeated", "over_the_ceiling_usd", "uncounted_usd", "tracebacks"))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1))
