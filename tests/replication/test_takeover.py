"""What must hold across a takeover besides the journal's own entries: jobs, money, outcomes and files."""

import json
import os
import time

import pytest

from conway.context import Runtime
from conway.core.types import Lane, Outcome
from conway.errors import Transient
from conway.integrations import inbox
from conway.journal import faults, ledger, steps, tasks
from conway.journal.db import Journal
from conway.memory import forget
from conway.owner import answers
from conway.replication import carry, config_sync, folders, lag, litestream, replace
from conway.replication.failover import handover, inspector, loose_ends, state
from conway.replication.failover.protocol import Primary, Standby
from conway.replication.failover.state import Permit
from conway.schedule import launch, store
from conway.util.clock import uptime
from tests.support.in_process import job, outcomes, told, work, write_jobs
from tests.support.journals import task, zero_a_page


class Link:
    """Stands in for Litestream and the supervisors: the standby has the journal as it was at the last sync."""

    def __init__(self, primary, standby, monkeypatch):
        self.primary, self.standby, self.is_cut, self.syncs = primary, standby, False, 0
        self.replica = standby.home.run / "replica.db"
        monkeypatch.setattr(litestream, "sync", lambda home, timeout: self.sync())
        gated = Permit("gated", epoch=1, lease=600, until=uptime() + 600)
        self.permits = {primary.home.path: gated, standby.home.path: Permit("open")}
        for module in ("state", "gate"):
            monkeypatch.setattr(f"conway.replication.failover.{module}.permit", lambda home: self.permits[home.path])

    def sync(self):
        if self.is_cut:
            raise Transient("The link is cut")
        self.syncs += 1
        replace.copy(self.primary.home.journal, self.replica)

    def take_over(self):
        handover.install(self.standby, self.replica)
        handover.arrive(self.standby, "standby")

    def report(self):
        asked = json.loads(json.dumps(loose_ends.questions(self.standby.journal)))
        said = loose_ends.answers(self.primary.journal, asked, has_stopped=True)
        loose_ends.settle(self.standby.journal, json.loads(json.dumps(said)))

    def fail_back(self):
        replace.copy(self.standby.home.journal, self.replica)
        handover.install(self.primary, self.replica)
        handover.arrive(self.primary, "primary")


@pytest.fixture
def link(nodes, monkeypatch):
    return Link(*nodes, monkeypatch)


def test_a_change_to_a_job_is_on_the_standby_before_it_is_acknowledged(link):
    command = Runtime(link.primary.home)
    for name in ("pay", "gone"):
        store.add(command, job(name))
    store.switch(command, "pay", False)
    store.remove(command, "gone")
    command.journal.close()
    link.take_over()
    store.sync(link.standby)
    assert not store.find(link.standby, "pay").is_on and not store.find(link.standby, "gone")


def test_a_cut_link_does_not_lift_the_days_ceiling(link, conway, model):
    conway.configure("[budget]\nday_usd = 1\ntask_usd = 5")
    primary, standby, billed = link.primary, link.standby, []
    primary.refresh()
    account = ledger.Account("choose", task(primary))

    def spend(rt, calls):
        for _ in range(calls):
            call_id = ledger.reserve(rt.journal, rt.settings.budget, account, "m", 0.05, rt.today(), "runner")
            cost = 0
            try:
                rt.node.cover(account.task)
                billed.append(cost := 0.004)
            finally:
                ledger.settle(rt.journal, call_id, cost, ledger.Usage())

    spend(primary, 50)
    assert link.syncs <= 10
    link.is_cut = True
    with pytest.raises(Transient):
        spend(primary, 250)
    assert len(billed) > 50
    link.take_over()
    assert ledger.spent_on(standby.journal, standby.today()) >= sum(billed)
    with pytest.raises(ledger.OverBudget):
        spend(standby, 250)
    assert 0.8 < sum(billed) <= 1
    before = ledger.spent_on(standby.journal, standby.today())
    link.report()
    assert sum(billed) <= ledger.spent_on(standby.journal, standby.today()) <= before
    assert loose_ends.questions(standby.journal)["costs"] == []


@pytest.mark.parametrize(
    ("table", "change", "is_corrected"),
    [
        ("marks", "SELECT 1", True),
        ("tasks", "SELECT 1", False),
        ("marks", "UPDATE tasks SET cost_usd = 0", False),
        (None, "UPDATE pulse SET n = n - 1", False),
    ],
)
def test_presumed_spending_is_corrected_only_by_records_that_are_sound(link, table, change, is_corrected):
    primary, standby = link.primary, link.standby
    account = ledger.Account("choose", task(primary))
    for _ in range(2):
        ledger.reserve(primary.journal, primary.settings.budget, account, "m", 0.001, primary.today(), "runner")
        primary.node.cover(account.task)
    link.take_over()
    presumed = ledger.spent_on(standby.journal, standby.today())
    assert presumed > 0.01
    primary.journal.run(change)
    if table:
        primary.journal.close()
        zero_a_page(primary.home.journal, table)
        assert faults.check(primary.home, 10) != "ok"
        primary.journal = Journal(primary.home)
    link.report()
    assert ledger.spent_on(standby.journal, standby.today()) == (0.002 if is_corrected else presumed)


def test_no_model_call_starts_that_the_standby_would_not_count(link, model):
    mine, link.is_cut = task(link.primary), True
    work(link.primary)
    assert not model.requests and tasks.get(link.primary.journal, mine.id).cost_usd == 0


def cut_off_deploy(link):
    mine = task(link.primary, steps=["deploy"], node="any")
    link.primary.journal.update("tasks", mine.id, state="running", runner="primarys", routine_at=0)
    step_id = steps.add(
        link.primary.journal, mine.id, state="executing", runner="primarys", author="owner", tool="bash",
        args={"command": "deploy"}, effect="outside", intent_at=time.time(),
    )  # fmt: skip
    link.sync()
    link.take_over()
    tasks.release(link.standby.journal, "primarys")
    work(link.standby)
    waiting = tasks.get(link.standby.journal, mine.id)
    assert waiting.needs == "resolve" and "may still be running on the primary" in waiting.reason
    link.report()
    assert tasks.get(link.standby.journal, mine.id).needs == "resolve"  # it is still running
    seen = Outcome("Deployed", exit_code=0, receipt="acknowledged")
    steps.save_outcome(link.primary.journal, steps.get(link.primary.journal, step_id), seen, state="executed")
    return mine


def test_the_outcome_that_the_primary_saw_settles_a_step_that_was_cut_off(link):
    mine = cut_off_deploy(link)
    link.report()
    work(link.standby)
    assert tasks.get(link.standby.journal, mine.id).state == "done"
    assert [step.output for step in steps.of_task(link.standby.journal, mine.id)] == ["Deployed"]


def test_the_owner_hears_if_the_primary_contradicts_them(link):
    answers.resolve(link.standby, cut_off_deploy(link).id, happened=False)
    link.report()
    assert "you said that it did not happen" in told(link.standby)[-1]


def run_job(rt):
    run = launch.run_now(rt, "count", force=True)
    rt.journal.update("tasks", run.task_id, runner=None)
    work(rt)
    return tasks.get(rt.journal, run.task_id)


@pytest.fixture
def counting(link, conway):
    (conway.home / "count.md").write_text("---\nnode: any\nsteps: ['echo x >> n; wc -l < n']\n---\nCount")
    write_jobs(conway, job("count", payload={"kind": "task_file", "path": "count.md"}))
    assert run_job(link.primary).result.strip() == "1"
    return conway.home / "work/jobs/count"


def test_a_jobs_folder_follows_the_work_there_and_back(link, counting):
    link.sync()
    link.take_over()
    assert run_job(link.standby).result.strip() == "2"
    link.fail_back()
    assert run_job(link.primary).result.strip() == "3"


@pytest.mark.parametrize(("name", "said"), [("large", "larger than"), ("key", "the secret MY_TOKEN"), (".env", ".env")])
def test_a_job_whose_folder_cannot_follow_waits_for_it(link, counting, conway, name, said):
    conway.configure("[failover]\nfolder_mb = 0.01")
    link.primary.home.env.write_text("MY_TOKEN=made-up-token-value\n")
    link.primary.refresh()
    (counting / name).write_text({"large": "x" * 20_000, "key": "made-up-token-value", ".env": "A=b"}[name])
    carry.sweep(link.primary)
    assert said in carry.left_behind(link.primary.journal)
    link.sync()
    assert b"made-up-token-value" not in link.replica.read_bytes()
    link.take_over()
    waiting = run_job(link.standby)
    assert waiting.state == "queued" and "Waiting for the primary" in waiting.reason and said in waiting.reason
    carry.sweep(link.standby)
    link.fail_back()
    work(link.primary)
    assert tasks.get(link.primary.journal, waiting.id).result.strip() == "2"


def test_attachments_and_the_owners_files_follow_and_links_lead_nowhere(link, conway):
    primary, standby = link.primary, link.standby
    for rt in (primary, standby):
        rt.home.env.write_text("MY_TOKEN=made-up-token-value\n")
        rt.refresh()
    (conway.user / "private").write_text("xqzprivate")
    sent = inbox.prepare(primary, "Read it", [inbox.Attachment("a.jpg", b"\xffxqz")], tasks.Origin("telegram", "1"))()
    os.symlink(conway.user, f"{sent.workdir}/home")
    own = {"AGENTS.md": "Be brief", "MEMORY.md": "Tea", "mcp.json": '"made-up-token-value"', "skills/a/run": "true"}
    (conway.home / "skills/a").mkdir(parents=True)
    for name, text in own.items():
        (conway.home / name).write_text(text)
    (conway.home / "skills/a/run").chmod(0o755)
    carry.sweep(primary)
    link.sync()
    assert not any(word in link.replica.read_bytes() for word in (b"xqzprivate", b"made-up-token-value"))
    link.take_over()
    there = standby.home.path
    assert {name: (there / name).read_text() for name in own} == own and os.access(there / "skills/a/run", os.X_OK)
    assert next(there.glob("work/*/a.jpg")).read_bytes() == b"\xffxqz"

    (conway.home / "AGENTS.md").write_text("Edited on the primary")
    (there / "MEMORY.md").write_text("Coffee")
    carry.sweep(standby)
    link.fail_back()
    assert [(conway.home / name).read_text() for name in ("AGENTS.md", "MEMORY.md")] == [
        "Edited on the primary",
        "Coffee",
    ]
    assert next(conway.home.glob("kept/files-*/MEMORY.md")).read_text() == "Tea"
    answers.cancel(primary, sent.id)
    forget.forget(primary, [sent.id])
    assert not primary.journal.value("SELECT count(*) FROM carried_files WHERE folder LIKE 'work/%'")


@pytest.mark.parametrize("path", [b"../out", b"link/out"])
def test_a_stored_path_cannot_lead_out_of_its_folder(tmp_path, path):
    entries = {b"": (0o40700, 0, b""), b"link": (0o120777, 0, bytes(tmp_path)), path: (0o100600, 0, b"x")}
    with pytest.raises(Exception, match="leads out"):
        folders.write(tmp_path / "folder", {key: folders.Entry(*entry) for key, entry in entries.items()})
    assert not list(tmp_path.iterdir())


def test_a_copy_that_may_lag_fires_no_due_job_and_asks_before_mail(open_runtime, conway, model):
    rt = open_runtime()
    write_jobs(conway, job("pay"))
    store.sync(rt, time.time() - 2 * 86400)
    lag.hold(rt.journal, rt.settings.zone)
    launch.tick(rt)
    assert outcomes(rt, "pay") == [] and told(rt)[0].endswith("\npay")
    mail = inbox.prepare(rt, "Pay this", [], tasks.Origin("gmail", "1", Lane.INBOX))()
    work(rt)
    assert tasks.get(rt.journal, mail.id).reason == lag.ASK and not model.requests
    model.script("There is nothing to pay.")
    answers.approve(rt, mail.id)
    work(rt)
    assert model.requests


def test_a_standby_notices_a_setting_that_it_does_not_know(nodes):
    primary = nodes[0]
    config_sync.Packer(primary, "primary").pack()
    assert inspector._unknown_setting(inspector.settings_in(primary.home.journal)) == ""
    primary.journal.run("UPDATE files SET text = '[budget]\nweek_usd = 1' WHERE name = 'conway.toml'")
    assert "budget.week_usd" in inspector._unknown_setting(inspector.settings_in(primary.home.journal))


def test_the_state_of_a_released_pair_is_still_read(nodes):
    primary, standby = nodes
    (state.folder(primary.home) / "primary.json").write_text("[false, true]".ljust(512))
    (state.folder(standby.home) / "standby.json").write_text('["active", 7, 7, [7, 0], false, 25.0]'.ljust(512))
    assert Primary(**state.saved(primary.home, "primary")) == Primary(promised=True)
    assert Standby(**state.saved(standby.home, "standby")) == Standby("active", 7, 7, (7, 0), False, 25.0)
