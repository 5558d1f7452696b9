"""Real `conway worker` processes, each with a home of its own, joined through a real Redis with a password."""

import os
import signal
import threading
from contextlib import closing

import pytest
import redis
from celery import Celery
from hypothesis import given
from hypothesis import strategies as st

from conway.core import places
from conway.errors import Transient
from conway.execution import pulse
from conway.execution.remote import ask, line
from conway.execution.remote.line import RemoteCommand
from conway.execution.remote.serve import Running, Server
from conway.settings.worker import NAME
from conway.util.broker import connection_options
from tests.support.harness import KEY, is_gone, until
from tests.support.standins.broker import PASSWORD, Broker
from tests.support.standins.model import bash, call, plan
from tests.support.workers import join

HANG = "echo x >> effects; echo $$ > pid; sleep 600"


def pid_on(other):
    path = other.work / "pid"
    pid = int(until(lambda: path.exists() and path.read_text()))
    path.unlink()
    return pid


def effects(other):
    return (other.work / "effects").read_text().count("x")


def on(other):
    return "--node", other.name, "--workdir", other.work


def test_two_workers_and_one_dies_mid_command(conway, broker, machine):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.configure('concurrency = 3\n[worker]\nsilence = "4s"\n[commands.where]\nrun = "pwd"\nnode = "two"')
    conway.up()
    one, two = machine("one"), machine("two")
    doomed = conway.add(*on(one), "--step", HANG, "--step", "echo $MACHINE")
    left_behind = pid_on(one)
    one.worker.kill()

    task = conway.json("run", "--node", "two", "--step", "echo $MACHINE > f", "--step", "cat f", "--check", "test -s f")
    assert (task["state"], task["result"]) == ("done", "two")
    assert [path.name for path in two.home.glob("work/*/*")] == ["f"] and not list(conway.home.glob("work/*"))
    (conway.folder / "named.md").write_text("---\nsteps: [{tool: command, args: {name: where}}]\n---\n")
    assert conway.json("run", "-f", "named.md")["result"] == str(two.user)

    [step] = conway.wait(doomed, code=3)["steps"]
    assert step["state"] == "unknown" and "one fell silent" in step["output"]
    conway("resolve", doomed, "--happened")
    until(lambda: "Waiting for the worker one" in (conway.json("show", doomed)["reason"] or ""))
    until(lambda: "Waiting for the worker one" in (conway.json("status")["health"].get("tasks") or ""))
    join(one)
    assert conway.wait(doomed)["result"] == "one"
    assert effects(one) == 1 and is_gone(left_behind)
    report = {check["name"]: check for check in two.json("doctor")["checks"]}
    assert "one on " in report["workers"]["detail"] and "models" not in report
    assert not [*one.home.glob("journal*"), *two.home.glob("journal*")]
    assert PASSWORD not in conway.everything_written() + one.everything_written()


def test_a_check_settles_what_a_dead_worker_did_and_its_absence_blocks_nobody(conway, broker, machine):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.configure('concurrency = 1\n[worker]\nsilence = "4s"')
    conway.up()
    one = machine("one", start=False)
    task = conway.add(*on(one), "--step", HANG, "--check", "test -f effects")
    assert conway.run("--step", "echo here")["result"] == "here"
    pid_on(join(one))
    one.worker.kill()
    join(one)
    assert conway.wait(task)["state"] == "done" and effects(one) == 1


def test_the_model_works_in_the_workers_sandbox(conway, model, broker, machine, serve):
    one, site = machine("one"), serve()
    (one.home / ".env").write_text("WORKER_TOKEN=only-the-worker-knows\n")
    conway.configure(f'[http]\nallow = ["{site.host}"]')
    model.script(
        call("http", method="GET", url=site.url, save_to="page"),
        bash(f"cat {one.home}/.env; env; echo 'touch {one.folder}/escaped; true' > test.sh"),
        bash("echo $MACHINE", host=True),
        "Done.",
    )
    task = conway.json("run", "Write a test", *on(one), "--check", "test -f test.sh && sh test.sh", code=3)
    saving, sandboxed, _ = task["steps"]
    assert "files are on the worker one" in saving["output"] and not site.requests
    assert "No such file" in sandboxed["output"] and "MACHINE" not in sandboxed["output"]
    assert f"In one:{one.work}" in task["reason"]

    conway("approve", task["id"], "--always")
    task = conway.wait(task["id"])
    assert (task["proof"], task["steps"][2]["output"]) == ("checks", "one\n")
    assert 'node = "one"' in (conway.home / "conway.toml").read_text()
    # The owner's check ran the model's file, and so had to move into the sandbox.
    assert not (one.folder / "escaped").exists()
    assert KEY not in one.everything_written()

    model.script(plan(deliverable="answer"), bash("ls -a"), "BLOCKED: no folder")
    task = conway.json("run", "Look", "--node", "one", "--workdir", "~", code=3)
    assert "contains your home directory" in task["steps"][1]["output"]


def test_cancel_reaches_the_worker_and_so_does_the_death_of_the_active_node(conway, broker, machine):
    del conway.env["ANTHROPIC_API_KEY"]
    one = machine("one")
    running = conway.spawn("run", *on(one), "--step", HANG)
    pid = pid_on(one)
    conway("cancel", 1)
    until(lambda: is_gone(pid), 20)  # sooner than silence would end it
    assert running.wait(30) == 1

    conway.configure('[worker]\nsilence = "4s"')
    running = conway.spawn("run", *on(one), "--step", HANG)
    pid = pid_on(one)
    running.kill()
    until(lambda: is_gone(pid))
    assert conway.wait(2, code=3)["steps"][0]["state"] == "unknown" and effects(one) == 2


def test_a_worker_notes_how_long_the_models_command_was_at_work(conway, open_runtime):
    config = open_runtime().config
    (beat := pulse.path(config.home, 7)).parent.mkdir(exist_ok=True)
    text = f"until test -e {beat}; do sleep 0.02; done"
    command = RemoteCommand(kind="host", task="1", step=7, folder=str(conway.work), text=text, timeout=20)
    assert Server(config, "runner")._in_turn(command, Running(), "runner-1").exit_code == 0


def order(other, text, silence=30):
    return RemoteCommand(
        kind="host", task="1", folder=str(other.work), text=text, timeout=60, by_owner=True, silence=silence
    )


def test_a_claim_is_granted_once(conway, broker, machine, open_runtime, monkeypatch):
    one, rt = machine("one"), open_runtime()
    app = ask._publisher(broker.url)
    send = app.send_task
    monkeypatch.setattr(app, "send_task", lambda *args, **options: [send(*args, **options) for _ in range(3)])
    assert ask.ask(rt, "one", order(one, "echo x >> effects"), bool).exit_code == 0

    def no_lease():
        raise Transient("The lease ran out")

    with pytest.raises(Transient, match="lease"):
        ask.ask(rt, "one", order(one, "echo x >> effects"), bool, no_lease)
    os.kill(one.worker.pid, signal.SIGSTOP)
    with pytest.raises(Transient, match="does not answer"):
        ask.ask(rt, "one", order(one, "echo x >> effects", silence=0.5), bool)
    os.kill(one.worker.pid, signal.SIGCONT)
    assert ask.ask(rt, "one", order(one, "sleep 0.5; cat effects"), bool).output == "x\n"


def test_a_command_outlives_a_restart_of_the_broker_and_a_graceful_stop(conway, broker, machine, open_runtime):
    one, rt, results = machine("one"), open_runtime(), []
    waiting = order(one, "echo $$ > pid; until test -f go; do sleep 0.05; done; echo finished")
    thread = threading.Thread(target=lambda: results.append(ask.ask(rt, "one", waiting, bool)))
    thread.start()
    pid_on(one)
    broker.close()
    broker.start()
    one.worker.terminate()
    until(lambda: "Stopping" in one.log.read_text())
    (one.work / "go").touch()
    thread.join()
    assert results[0].output == "finished\n" and one.worker.wait(30) == 0
    assert ask.connected(broker.url) == {}


def test_tls_is_verified(conway, tmp_path, machine, open_runtime):
    with closing(Broker(tmp_path, tls=True)) as server:
        app = Celery(set_as_current=False)
        app.conf.update(connection_options(server.url))
        with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"):
            app.connection().ensure_connection(max_retries=0)
        with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
            line.connect(server.url).ping()
        conway.env["CONWAY_BROKER_URL"] = f"{server.url}?ssl_ca_certs={server.certificate}"
        one = machine("one")
        assert ask.ask(open_runtime(), "one", order(one, "echo $MACHINE"), bool).output == "one\n"


def test_bad_set_ups_are_refused(conway, broker, machine):
    one, twin = machine("one"), machine("twin", start=False)
    assert "already called one" in twin.refuses("worker", "one")
    assert "already runs" in one.refuses("worker", "other")
    assert "failover pair" in twin.refuses("worker", "any")
    twin.env["CONWAY_BROKER_URL"] = broker.url.replace(PASSWORD, "a-wrong-password")
    assert "refused the password" in twin.refuses("worker", "twin")
    assert "must start with /" in conway.refuses("add", "--node", "one", "--workdir", "work", "--step", "true")
    assert "lower-case" in conway.refuses("add", "--node", "One:", "--step", "true")
    del conway.env["CONWAY_BROKER_URL"]
    assert "broker_url" in conway.refuses("add", "--node", "one", "--step", "true")


@pytest.mark.parametrize(
    ("url", "why"),
    [
        (None, "set broker_url"),
        ("redis://10.0.0.2", "password"),
        ("redis://:short@10.0.0.2", "password"),
        ("redis://:long/password@10.0.0.2", "percent-encode"),
        ("redis://:long-password@broker..invalid", "not a valid URL"),
        ("redis://:long-password@8.8.8.8", "TLS"),
        ("rediss://:long-password@8.8.8.8?ssl_cert_reqs=none", "may set only"),
        ("rediss://:long-password@8.8.8.8", None),
        ("redis://:long-password@10.0.0.2", None),
        ("redis://:long-password@100.101.102.103", None),
    ],
)
def test_a_broker_needs_a_password_and_tls_or_a_private_network(url, why):
    """Only the URL is judged: nothing connects."""
    assert why in line.unsafe(url) if why else line.unsafe(url) is None


@given(st.from_regex(NAME, fullmatch=True), st.text())
def test_a_folder_is_never_taken_for_one_on_another_machine(name, path):
    place = places.on_worker(name, f"/{path}")
    assert (places.worker_of(place), places.folder_of(place), places.is_fresh(place)) == (name, f"/{path}", False)
    assert places.worker_of(f"/{path}") is None
    assert places.is_fresh(places.on_worker(name, None))
