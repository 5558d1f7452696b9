"""`conway up` on a real Redis with real workers, and what it makes of being killed."""

import os
import signal
import socket
import threading

import httpx
import pytest
import redis
from celery import Celery

from conway.supervisor.ports import Port
from conway.supervisor.processes import Child, Supervisor
from conway.tasks import broker
from tests.support.harness import after, free_port, is_gone, until
from tests.support.standins.model import bash, call, plan
from tests.support.standins.server import Response

EFFECT_THEN_HANG = "echo x >> effects; echo $$ > pid; sleep 600"


def effects(conway):
    return (conway.work / "effects").read_text().count("x")


def pid_in(conway, name="pid"):
    return int(until(lambda: (conway.work / name).exists() and (conway.work / name).read_text()))


def add(conway, *args):
    return conway.add(*args, "--workdir", conway.work)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, "down"])
def test_a_graceful_stop_lets_the_running_command_finish(conway, how):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.up()
    status = conway.json("status")
    assert status["ready"] and {"redis", "worker"} == set(status["processes"])
    assert "already up" in conway.refuses("up")
    task = add(
        conway, "--step", "echo $$ > pid; until test -f go; do sleep 0.05; done; echo x >> effects", "--step", "true"
    )
    pid_in(conway)
    conway.spawn("down") if how == "down" else conway.cluster.send_signal(how)
    until(lambda: "Stopping" in conway.log.read_text())
    (conway.work / "go").touch()
    assert conway.cluster.wait(30) == 0
    assert all(map(is_gone, status["processes"].values()))
    assert conway.wait(task)["state"] == "done" and effects(conway) == 1


def test_whatever_dies_is_started_again(conway):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.up()
    for name in ("redis", "worker"):
        conway.kill(name)
        assert conway.run("--step", "echo ok")["result"] == "ok"


def test_status_shows_a_port_that_is_taken_until_it_is_free(conway):
    def problems():
        return {part: text for part, text in conway.json("status")["health"].items() if part in ("web", "flower")}

    with socket.create_server(("127.0.0.1", 0)) as web, socket.create_server(("127.0.0.1", 0)) as flower:
        for name, taken in (("WEB", web), ("FLOWER", flower)):
            conway.env |= {f"CONWAY_{name}__ENABLED": "true", f"CONWAY_{name}__PORT": str(taken.getsockname()[1])}
        conway.up()
        until(lambda: len(problems()) == 2)
        assert f"web: Cannot listen on port {web.getsockname()[1]}" in conway("status").stdout
        web.close()
        until(lambda: list(problems()) == ["flower"])
        conway("down")
        assert not problems()


def test_the_dashboard_and_flower_start_at_a_first_request_even_with_broken_settings(conway):
    ports = {"WEB": free_port(), "FLOWER": free_port()}
    for name, port in ports.items():
        conway.env |= {f"CONWAY_{name}__ENABLED": "true", f"CONWAY_{name}__PORT": str(port)}
    conway.up()
    conway.run("--step", "true")
    assert set(conway.json("status")["processes"]) == {"redis", "worker"}
    metrics, login = ((conway.home / f"{name}.password").read_text() for name in ("metrics", "flower"))
    conway.configure("[broken")
    with httpx.Client(trust_env=False, timeout=30) as client:
        web, flower = (f"http://127.0.0.1:{port}" for port in ports.values())
        found = client.get(f"{web}/metrics", headers={"authorization": f"Bearer {metrics}"}).text
        assert "conway_ready 1.0" in found and 'conway_healthy{part="settings"} 0.0' in found
        stages = client.get(f"{flower}/api/tasks", auth=("conway", login)).json().values()
        assert ("conway.execute", "task 1, step 1") in {(each["name"], each["args"]) for each in stages}


def test_flower_says_at_once_that_its_broker_is_down(conway):
    port = free_port()
    conway.env |= {"CONWAY_FLOWER__ENABLED": "true", "CONWAY_FLOWER__PORT": str(port)}
    conway.configure(f'broker_url = "redis://127.0.0.1:{free_port()}/0"')
    conway.spawn("up")
    until((conway.home / f"run/flower-{port}.lock").exists)
    response = httpx.get(f"http://127.0.0.1:{port}/tasks", trust_env=False, timeout=20)
    assert response.status_code == 503 and "broker_url" in response.text


def test_a_server_that_ends_well_waits_for_the_next_caller_and_one_that_fails_gives_up_its_port(open_runtime):
    home = open_runtime().home
    port = Port(home, "web", free_port())
    child = Child("web", ["true"], port=port, on_demand=True)
    supervisor = Supervisor(home, [child])
    supervisor.tend()
    assert port.listener and not child.process
    with socket.create_connection(("127.0.0.1", port.number)):
        until(lambda: supervisor.tend() or child.process)
        port.listener.accept()[0].close()
    until(lambda: supervisor.tend() or not child.process)
    assert port.listener and not child.failures

    child.argv = ["false"]
    with socket.create_connection(("127.0.0.1", port.number)):
        until(lambda: supervisor.tend() or not port.listener)
    assert child.failures
    supervisor.stop()


def test_a_worker_that_stops_consuming_is_replaced(conway):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.configure('stalled_after = "5s"')
    conway.up()
    os.kill(frozen := conway.pid("worker"), signal.SIGSTOP)
    assert conway.run("--step", "echo ok")["result"] == "ok"
    assert is_gone(frozen)


def test_a_killed_supervisor_leaves_nothing_in_the_way(conway):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.up()
    old = conway.json("status")["processes"]
    conway.cluster.kill()
    until(lambda: is_gone(old["worker"]))
    conway.up()
    assert is_gone(old["redis"]) and conway.run("--step", "echo ok")["result"] == "ok"


def test_kill_9_before_during_and_after_each_stage_loses_no_task_and_repeats_no_effect(conway, model, serve):
    """Six tasks stand at the six states of a step when the worker is killed. A trigger holds each in place."""
    release = threading.Event()
    site = serve(lambda request: after(release, Response("ok")) if request.path == "/executing" else Response("ok"))
    slow = serve(lambda request: after(release, Response("ok")) if len(slow.requests) == 2 else Response("ok"))
    conway.configure(f'concurrency = 6\n[http]\nallow = ["{site.host}", "{slow.host}"]')

    def actor(turn):
        if turn.goal == "choosing" and turn.steps_so_far == 1:
            release.wait(60)
        if turn.goal == "evaluating" and turn.steps_so_far == 0:
            return plan({"url": slow.url})  # a guard, which is run again after the effect
        return [plan(), call("http", method="POST", url=f"{site.url}/{turn.goal}"), "Posted."][turn.steps_so_far]

    model.actor = actor
    conway.up()
    for event in ("INSERT", "UPDATE OF state"):
        conway.sql(
            f"CREATE TRIGGER hold_{event[:6]} AFTER {event} ON steps WHEN new.n = 2 "
            "AND new.state IN ('new', 'chosen', 'executed') "
            "AND new.state = (SELECT goal FROM tasks WHERE id = new.task_id) "
            "BEGIN UPDATE steps SET due_at = 1e12 WHERE id = new.id; END"
        )
    states = ["new", "choosing", "chosen", "executing", "executed", "evaluating"]
    ids = {state: conway.add(state) for state in states}
    standing = "SELECT count(*) FROM steps s JOIN tasks t ON t.id = task_id WHERE n = 2 AND s.state = goal"
    until(lambda: conway.sql(standing) == [(6,)] and len(site.requests) == 3 and len(slow.requests) == 2)
    conway.kill("worker")
    for statement in ("DROP TRIGGER hold_INSERT", "DROP TRIGGER hold_UPDATE", "UPDATE steps SET due_at = 0"):
        conway.sql(statement)
    release.set()

    lost = conway.wait(ids["executing"], code=3)
    assert (lost["state"], lost["steps"][-1]["state"]) == ("waiting", "unknown")
    conway("resolve", lost["id"], "--happened")
    assert [conway.wait(task)["proof"] for task in ids.values()] == ["receipt"] * 6
    assert sorted(request.path for request in site.requests) == sorted(f"/{state}" for state in states)
    assert conway.sql("SELECT count(*) FROM calls WHERE state = 'lost' AND cost_usd > 0") == [(1,)]


def test_a_killed_run_leaves_an_unknown_step_and_no_process(conway):
    run = conway.spawn("run", "--workdir", conway.work, "--step", f"test -f pid || {{ {EFFECT_THEN_HANG}; }}")
    command = pid_in(conway)
    run.kill()
    assert conway.wait(1, code=3)["steps"][0]["state"] == "unknown"
    until(lambda: is_gone(command))
    assert "does not wait for that" in conway.refuses("retry", 1)
    conway("resolve", 1, "--not-happened")
    assert [step["state"] for step in conway.wait(1)["steps"]] == ["interrupted", "done"]


@pytest.mark.parametrize(
    ("first", "code"), [("true", 0), ("touch effects", 3)], ids=["flipped by it", "flipped before"]
)
def test_only_a_check_that_the_lost_step_made_pass_settles_it(conway, first, code):
    steps = ["--step", first, "--step", EFFECT_THEN_HANG]
    run = conway.spawn("run", "--workdir", conway.work, *steps, "--check", "test -f effects")
    pid_in(conway)
    run.kill()
    conway.wait(1, code=code)
    assert effects(conway) == 1


def test_an_interrupted_sandbox_step_goes_back_to_the_model(conway, model):
    model.script(plan("test -f made"), bash(EFFECT_THEN_HANG), bash("touch made"), "Made.")
    run = conway.spawn("run", "Make it", "--workdir", conway.work)
    pid_in(conway)
    run.kill()
    assert conway.wait(1)["steps"][1]["state"] == "interrupted"
    assert effects(conway) == 1 and "[interrupted]" in model.asked("actor")[2].text
    assert "Conflicts" not in conway("undo", 1).stdout and not any(conway.work.iterdir())


def test_repeated_failure_is_counted_across_a_restart_and_told_once(conway, model):
    release = threading.Event()
    model.each_task(plan(), bash("if then"), bash("if then"), lambda turn: after(release, bash("if then")))
    conway.up()
    task = conway.add("Fix it")
    until(lambda: len(model.asked("actor")) == 4)
    conway.kill("worker")
    release.set()
    assert len(conway.wait(task, code=1)["steps"]) == 4
    until(lambda: conway.sql("SELECT count(*) FROM outbox WHERE closed_at") == [(1,)])
    assert conway.log.read_text().count(f"Task {task} failed") == 1


def test_redelivery_and_a_wiped_redis_neither_repeat_nor_lose_a_step(conway, open_runtime):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.up()
    long = "echo x >> effects; echo $$ > pid; until test -f go; do sleep 0.05; done"
    task = add(conway, "--step", long, "--step", "echo x >> effects")
    pid_in(conway)
    rt = open_runtime()
    with broker.configure(Celery(), rt.config) as app:
        for stage in ("choose", "execute", "evaluate") * 3:
            app.send_task(f"conway.{stage}", (1,))
    with redis.Redis(unix_socket_path=str(rt.home.sockets / "redis.sock")) as server:
        until(lambda: server.llen(broker.queue_name(rt.config)) == 0)
        server.flushall()
    conway.kill("redis")
    (conway.work / "go").touch()
    assert len(conway.wait(task)["steps"]) == 2 and effects(conway) == 2


def test_two_runs_and_an_up_do_not_disturb_each_other(conway):
    del conway.env["ANTHROPIC_API_KEY"]
    step = f"cd {conway.work}; echo x >> effects; until test -f go; do sleep 0.05; done"
    runs = [conway.spawn("run", "--step", step, "--step", f"echo x >> {conway.work}/effects") for _ in range(2)]
    until(lambda: (conway.work / "effects").exists() and effects(conway) == 2)
    conway.up()
    assert conway.run("--step", "echo ok")["result"] == "ok"
    (conway.work / "go").touch()
    assert [run.wait(30) for run in runs] == [0, 0] and effects(conway) == 4


def test_cancel_ends_a_running_command_and_pause_holds_new_ones(conway):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.up()
    task = add(conway, "--step", EFFECT_THEN_HANG)
    command = pid_in(conway)
    same_folder = add(conway, "--step", "true")
    assert conway.json("run", "--step", "true")["state"] == "done" and conway.state(same_folder) == "queued"
    conway("pause")
    conway("cancel", task)
    until(lambda: is_gone(command))
    tick = conway.home / "run/tick"
    for _ in range(2):
        tick.unlink()
        until(tick.exists)
    assert (conway.wait(task, code=1)["state"], conway.state(same_folder)) == ("cancelled", "queued")
    conway("resume")
    conway.wait(same_folder)


def test_ctrl_c_cancels_a_run(conway):
    run = conway.spawn("run", "--workdir", conway.work, "--step", EFFECT_THEN_HANG)
    command = pid_in(conway)
    run.send_signal(signal.SIGINT)
    assert run.wait(20) == 130 and conway.state(1) == "cancelled"
    until(lambda: is_gone(command))


def test_no_step_starts_below_the_disk_floor(conway):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.configure("min_free_mb = 1_000_000_000")
    task = conway.add("--step", "true")
    conway.up()
    until(lambda: "of disk is free" in conway.log.read_text())
    assert conway.state(task) == "queued"
    conway.configure("")
    conway.wait(task)
