"""Conway and similar agents on the same scripted tasks: python -m bench.agents [PEERS_DIR [AGENT ...]]"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from bench.provider import ANSWER, Provider
from tests.support.harness import KEY, PROGRAM, end_tree

MODEL = "claude-sonnet-4-6"  # one that every peer knows; all are billed at the same prices
GOAL = "Write the number of lines in data.txt to count.txt"
CHECK = 'test "$(cat count.txt)" = "$(wc -l < data.txt)"'
SHORT = ["ls", "wc -l < data.txt > count.txt", "cat count.txt"]
LONG = [*(f"sed -n '{n * 20 + 1},{n * 20 + 20}p' data.txt" for n in range(22)), *SHORT]
DATA = "".join(f"{n:04} {uuid.uuid5(uuid.NAMESPACE_OID, str(n))} order shipped to the warehouse\n" for n in range(500))
TEN = [*LONG[:7], *SHORT]
MODEL_SECONDS = 2
RUNS = 5
TOKEN = "made-up-token-for-a-gateway-on-loopback"
# nanobot's own commands do not wait on its gateway, which takes messages over a WebSocket.
NANOBOT_CLIENT = f"""
import json
from websockets.sync.client import connect
with connect("ws://127.0.0.1:8765/?token={TOKEN}") as gateway:
    gateway.send({GOAL!r})
    while (event := json.loads(gateway.recv()))["event"] != "turn_end":
        print(event, flush=True)
"""
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HERMES_DISABLE_LAZY_INSTALLS": "1",
    "OPENCLAW_NO_AUTO_UPDATE": "1",
    "OPENCLAW_DISABLE_BONJOUR": "1",
}


@dataclass
class Agent:
    program: Path
    workdir: str
    files: dict
    cold: list  # one task with nothing running
    daemon: list
    warm: list  # one task through the daemon, as a whole command: the client may be another program
    env: dict = field(default_factory=dict)

    @property
    def cold_command(self):
        return [self.program, *self.cold]


def agents(url, peers):
    run = ["run", GOAL, "--workdir", "."]
    keys = {".conway/.env": f"ANTHROPIC_API_KEY={KEY}\nANTHROPIC_BASE_URL={url}"}
    yield "conway", Agent(Path(PROGRAM), "work", keys, run, ["up"], [PROGRAM, *run])
    if peers is None:
        return
    config = {
        "agents": {"defaults": {"model": f"anthropic/{MODEL}"}},
        "providers": {"anthropic": {"apiKey": KEY, "apiBase": url}},
        "channels": {"websocket": {"token": TOKEN}},
    }
    tokenizer = {"TIKTOKEN_CACHE_DIR": str(next(peers.glob("tokenizers/litellm/*/tokenizers")))}
    ask = ["agent", "-s", "cli:SESSION", "-m", GOAL]
    files = {".nanobot/config.json": config}
    program, client = peers / "nanobot/bin/nanobot", [peers / "nanobot/bin/python", "-c", NANOBOT_CLIENT]
    yield "nanobot", Agent(program, ".nanobot/workspace", files, ask, ["gateway"], client, tokenizer)
    config = {
        "model": {"provider": "anthropic", "default": MODEL, "base_url": f"{url}/anthropic"},
        "model_catalog": {"enabled": False},
        "terminal": {"cwd": "~/work"},  # or its gateway would work in the home
    }
    files = {".hermes/config.yaml": config, ".hermes/.env": f"ANTHROPIC_API_KEY={KEY}\nAPI_SERVER_KEY={TOKEN}"}
    client = ["curl", "-fsSN", "--oauth2-bearer", TOKEN, "--json", json.dumps({"input": GOAL, "stream": True})]
    client.append("http://127.0.0.1:8642/v1/responses")
    yield "hermes", Agent(peers / "hermes/bin/hermes", "work", files, ["-z", GOAL], ["gateway", "run"], client)
    config = {
        "agents": {"defaults": {"model": {"primary": f"anthropic/{MODEL}"}}},
        "models": {"catalogRefresh": {"enabled": False}, "providers": {"anthropic": {"baseUrl": url, "apiKey": KEY}}},
        "gateway": {"mode": "local", "bind": "loopback", "auth": {"mode": "token", "token": TOKEN}},
        "update": {"checkOnStart": False},
        "telemetry": {"enabled": False},
    }
    ask = ["agent", "--session-id", "SESSION", "--json", "-m", GOAL]
    program = peers / "openclaw/node_modules/.bin/openclaw"
    files = {".openclaw/openclaw.json": config}
    yield (
        "openclaw",
        Agent(program, ".openclaw/workspace", files, [*ask, "--local"], ["gateway", "run"], [program, *ask]),
    )


class Trial:
    """One agent in a fresh home."""

    def __init__(self, agent, home, provider):
        self.agent, self.provider, self.workdir, self.log = agent, provider, home / agent.workdir, home / "log"
        self.workdir.mkdir(parents=True)
        (self.workdir / "data.txt").write_text(DATA)
        for name, content in agent.files.items():
            (home / name).parent.mkdir(exist_ok=True)
            (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
        path = f"{agent.program.parent}:/usr/local/bin:{os.defpath}"
        self.env = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "SHELL": shutil.which("bash")}
        self.env |= OFFLINE | agent.env

    @contextmanager
    def started(self, command):
        argv = [str(word).replace("SESSION", str(uuid.uuid4())) for word in command]
        with self.log.open("a") as log:
            process = subprocess.Popen(
                argv, cwd=self.workdir, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            yield process
        finally:
            end_tree(process)

    def task(self, argv, commands, cached=False, seconds=0):
        (count := self.workdir / "count.txt").unlink(missing_ok=True)
        self.provider.load(commands, CHECK, cached, seconds)
        typed = time.monotonic()
        with self.started(argv) as process:
            code = process.wait()
            ended = time.monotonic()
            assert code == 0 and count.read_text().strip() == "500", self.log.read_text()[-2000:]
        served = self.provider.served
        acting = [call for call in served if call.acting]
        assert len(acting) == len(commands) + 1, f"{self.agent.program.name} made {len(acting)} calls"
        return {
            "total_s": ended - typed,
            "request_kb": sum(call.size for call in served) / 1000,
            "usd": sum(call.usd for call in served),
            "first_request_s": served[0].arrived - typed,
            "step_ms": 1000 * median(later.arrived - call.answered for call, later in pairwise(acting)),
        }

    def first_words(self, argv):
        """Return the seconds from typing a question to seeing the first word of its answer."""
        self.provider.load([], CHECK, seconds=MODEL_SECONDS)
        start, typed = self.log.stat().st_size, time.monotonic()
        with self.started(argv) as process:
            while ANSWER.split()[0].encode() not in self.log.read_bytes()[start:]:
                assert time.monotonic() - typed < 60, self.log.read_text()[-2000:]
                time.sleep(0.005)
            seen = time.monotonic()
            process.wait()
        return seen - typed

    def help_seconds(self):
        typed = time.monotonic()
        with self.started([self.agent.program, "--help"]) as process:
            process.wait()
        return time.monotonic() - typed


def in_turns(trials, measure, runs=RUNS, pause=0):
    """Return each agent's medians. They take turns, so that a slow minute of the machine's is shared among them."""
    found = {name: [] for name in trials}
    for _ in range(runs):
        for name, trial in trials.items():
            found[name].append(measure(trial))
            time.sleep(pause)
    medians = {name: {key: median(run[key] for run in each) for key in each[0]} for name, each in found.items()}
    print(medians, file=sys.stderr)
    return medians


def with_nothing_running(trial):
    short = trial.task(trial.agent.cold_command, SHORT)
    return {
        "request_kb": short["request_kb"],
        "usd_3_steps": short["usd"],
        "step_ms": short["step_ms"],
        "cold_first_request_s": short["first_request_s"],
        "help_s": trial.help_seconds(),
    }


def costs(trial):
    cold = trial.agent.cold_command
    for _ in range(2):  # a home's first task has nothing to recall, and so a different list of tools
        trial.task(cold, SHORT)
    return {
        "usd_3_steps_cached": trial.task(cold, SHORT, cached=True)["usd"],
        "usd_25_steps": trial.task(cold, LONG)["usd"],
    }


def with_daemon(trial):
    short = trial.task(trial.agent.warm, SHORT)
    return {"warm_first_request_s": short["first_request_s"], "warm_step_ms": short["step_ms"]}


def first_words(trial):
    return {"first_words_s": trial.first_words(trial.agent.warm)}


def three_steps(trial):
    """Time what a user waits for, with a model that takes its time."""
    found = trial.task(trial.agent.warm, SHORT, seconds=MODEL_SECONDS)
    return {"result_3_steps_s": found["total_s"], "paced_request_kb": found["request_kb"], "paced_usd": found["usd"]}


def ten_steps(trial):
    found = trial.task(trial.agent.warm, TEN, seconds=MODEL_SECONDS)
    return {"result_10_steps_s": found["total_s"], "paced_step_ms": found["step_ms"]}


def idle(daemons):
    time.sleep(45)
    families = {
        name: [top := psutil.Process(each.pid), *top.children(recursive=True)] for name, each in daemons.items()
    }

    def total(name, of):
        found = 0
        for process in families[name]:
            with suppress(psutil.NoSuchProcess):
                found += of(process)
        return found

    def cpu(name):
        return total(name, lambda process: sum(process.cpu_times()[:2]))

    before = {name: cpu(name) for name in daemons}
    time.sleep(30)
    return {
        name: {
            "idle_cpu_percent": (cpu(name) - before[name]) / 30 * 100,
            "idle_mib": total(name, lambda process: process.memory_full_info().pss) / 2**20,
        }
        for name in daemons
    }


def measure(trials):
    parts = [in_turns(trials, costs, runs=1), in_turns(trials, with_nothing_running, runs=3)]
    with ExitStack() as stack:
        daemons = {
            name: stack.enter_context(each.started([each.agent.program, *each.agent.daemon]))
            for name, each in trials.items()
        }
        parts.append(idle(daemons))
        # What a daemon does after it has answered must not be timed as part of the next task.
        parts += [in_turns(trials, with_daemon, pause=1), in_turns(trials, first_words, pause=1)]
        parts += [in_turns(trials, three_steps, runs=3, pause=1), in_turns(trials, ten_steps, runs=3, pause=3)]
    return {name: {key: value for part in parts for key, value in part[name].items()} for name in trials}


def enter_offline_namespace():
    """Other people's agents run only where loopback is the whole network."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        os.execvp("unshare", ["unshare", "-n" if os.geteuid() == 0 else "-rn", *sys.orig_argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main():
    peers = Path(sys.argv[1]).resolve() if sys.argv[1:] else None
    enter_offline_namespace()
    known, trials = dict(agents("", peers)), {}
    if unknown := set(sys.argv[2:]) - set(known):
        sys.exit(f"No agent {', '.join(unknown)}. There are: {', '.join(known)}")
    with ExitStack() as stack:
        for name in sys.argv[2:] or known:
            # Each has its own provider, since some go on calling it after they have answered.
            home, provider = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(Provider())
            trials[name] = Trial(dict(agents(provider.url, peers))[name], home, provider)
        found = measure(trials)
    ours, theirs = found.get("conway", {}), [figures for name, figures in found.items() if name != "conway"]
    best = {key: min((peer[key] for peer in theirs), default=0) for key in ours}
    print(json.dumps(found | {"conway_to_best": {key: ours[key] / best[key] for key in ours if best[key]}}))


if __name__ == "__main__":
    main()
