"""The dashboard and Flower as `conway up` starts them, in real Chromium."""

import socket
import subprocess
import sys

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from conway.daemon.events import censored
from tests.support.harness import KEY, free_port, until
from tests.support.standins.model import ToolCall, believing_judge, plan, verdict


@pytest.fixture
def ports(conway):
    ports = {"web": free_port(), "flower": free_port()}
    for name, port in ports.items():
        conway.env |= {f"CONWAY_{name.upper()}__ENABLED": "true", f"CONWAY_{name.upper()}__PORT": str(port)}
    return ports


def test_the_owner_adds_approves_watches_and_marks_a_task_by_keyboard(conway, model, ports, page):
    command = f"until test -e {conway.work}/go; do sleep 0.05; done; touch made; echo '<b>it is made</b>'"
    model.script(plan("test -f made"), ToolCall("bash", {"command": command, "host": True}, "On the host."), "Made.")
    # One call may grade the command and the report together, so the report's verdict quotes the command too.
    model.judge = lambda turn: verdict(evidence="<b>it is made</b>") if turn.last_tool == "message" else believing_judge
    conway.up()
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(conway("open").stdout.strip())
    expect(page.get_by_text("Nothing needs you")).to_be_visible()

    # What is being typed outlasts a live update.
    page.keyboard.type("/Make ")
    conway.add("--step", "true")
    expect(page.locator("#task-1 .state")).to_have_text("done")
    page.keyboard.type("it")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Make it")

    expect(page.locator(".ask pre")).to_contain_text(command)
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(approve := page.get_by_role("button", name="Approve")).to_be_enabled()
    approve.press("Enter")
    expect(page.locator("#step-2 .state")).to_have_text("executing")
    (conway.work / "go").touch()
    expect(page.locator("#result")).to_contain_text("the model's checks went from failing to passing")
    expect(page.locator("#step-2 mark")).to_have_text("<b>it is made</b>")
    expect(page.locator("#step-2 .thought")).to_have_text("On the host.")
    expect(page.locator(".change dd")).to_have_text(["fails", "passes"])
    expect(page.locator(".ask")).to_have_count(0)
    page.get_by_role("button", name="Right").press("Enter")
    expect(page.get_by_role("button", name="Right")).to_have_attribute("aria-pressed", "true")

    for name in ("Chat", "Tasks", "Jobs", "Trends", "Health", "Settings", "Home"):
        page.get_by_label("Pages").get_by_role("link", name=name).press("Enter")
        expect(page).to_have_title(f"{name} · Conway")
        page.wait_for_load_state()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    assert not errors and all(url.startswith(f"http://127.0.0.1:{ports['web']}/") for url in requests)

    assert "[task 2] From the dashboard: Task 2 is approved." in conway.log.read_text()
    conway("open", "--reset")
    expect(page.locator("#offline")).to_be_visible()


@pytest.mark.parametrize("scripts", [True, False])
def test_a_double_click_approves_one_request(conway, model, ports, page, scripts):
    model.each_task(plan(), ToolCall("bash", {"command": "true", "host": True}), "It ran.")
    conway.up()
    ids = [conway.add(f"Task {n}") for n in range(3)]
    until(lambda: [conway.state(task_id) for task_id in ids] == ["waiting"] * 3)
    page = page.context.browser.new_page(java_script_enabled=scripts)
    page.goto(conway("open").stdout.strip())
    # Time stands still for animations, so the second click comes at once however busy the machine is.
    browser = page.context.new_cdp_session(page)
    browser.send("Animation.enable")
    browser.send("Animation.setPlaybackRate", {"playbackRate": 0})
    page.get_by_role("button", name="Approve").first.press("Enter")
    expect(page.locator("#notice")).to_contain_text("is approved")
    page.wait_for_load_state()
    box = page.get_by_role("button", name="Approve").first.bounding_box()
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    page.reload()
    assert conway.sql("SELECT count(*) FROM steps WHERE state = 'held'") == [(2,)]


def test_another_port_gets_no_cookie_and_a_plain_link_still_arrives_signed_in(conway, ports, page, serve):
    conway.up()
    conway.add("Say hello", "--step", "true")
    page.goto(conway("open").stdout.strip())
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    other = serve()
    for path in ("/", "/tasks/1", "/s/", "/s/guess/"):
        page.goto(other.url + path)
    assert not any(
        request.headers["Cookie"] or request.headers["Referer"]
        for request in other.requests
        if "favicon" not in request.path
    )
    page.goto(f"http://127.0.0.1:{ports['web']}/tasks/1#step-1")
    expect(page.get_by_role("heading", level=1)).to_have_text("Say hello")
    assert page.url.endswith("/tasks/1#step-1")


def test_flower_names_each_stage_behind_its_login_and_a_taken_port_is_one_line(conway, ports, page):
    assert "not up" in conway.refuses("open")
    with socket.create_server(("127.0.0.1", ports["web"])):
        conway.up()
        until(lambda: "Cannot listen" in conway.log.read_text())
        login = conway.json("open", "--flower")
        flower = httpx.Client(base_url=login["url"].removesuffix("/tasks"), trust_env=False, timeout=30)
        assert flower.get("/tasks").status_code == flower.get("/api/tasks").status_code == 401
        flower.auth = (login["user"], login["password"])
        worker = until(lambda: flower.get("/workers?json=1").json()["data"])[0]["hostname"]
        assert conway.run("--step", "echo printed-$((6 * 7))")["result"] == "printed-42"
    conway("open")
    assert conway.log.read_text().count("Cannot listen") == 1 and "started again" not in conway.log.read_text()
    assert httpx.get(f"http://127.0.0.1:{ports['web']}/healthz", trust_env=False, timeout=30).text == "ok\n"

    stages = {(f"conway.{name}", "task 1, step 1", "SUCCESS") for name in ("choose", "execute", "evaluate")}
    until(lambda: stages <= {(t["name"], t["args"], t["state"]) for t in flower.get("/api/tasks").json().values()})
    page.context.set_extra_http_headers({"Authorization": flower.get("/tasks").request.headers["authorization"]})
    page.goto(conway("open", 1).stdout.strip())
    page.get_by_role("link", name="In Flower").click()
    expect(page.get_by_role("cell", name="task 1, step 1")).to_have_count(3)
    for query, count in (("task 11", 0), ("task 1", 3)):
        page.get_by_role("searchbox").fill(query)
        expect(page.get_by_role("cell", name="task 1, step 1")).to_have_count(count)
    for path in ("/api/tasks", "/tasks", f"/worker/{worker}", "/api/workers", "/broker"):
        response = flower.get(path)
        assert response.status_code == 200 and "printed" not in response.text and KEY not in response.text, path
    assert flower.post(f"/api/worker/shutdown/{worker}").status_code == 403
    assert flower.post("/api/task/send-task/conway.tick").status_code == 403
    flower.close()
    processes = psutil.Process(conway.cluster.pid).children()
    listening = {tuple(c.laddr) for p in processes for c in p.net_connections() if c.status == "LISTEN"}
    assert listening == {("127.0.0.1", port) for port in ports.values()}


def test_flower_keeps_only_the_kind_of_a_failure():
    event = {"type": "task-failed", "exception": f"OSError('{KEY}')", "traceback": KEY, "result": KEY}
    assert censored(event) == {"type": "task-failed", "exception": "OSError"}


def test_the_dashboard_loads_neither_celery_nor_a_model_sdk():
    code = "import sys, conway.web.server; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"celery", "anthropic", "google.genai", "fastapi", "numpy"} & set(loaded)
