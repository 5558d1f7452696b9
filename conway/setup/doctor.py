"""Look at every part, in the order in which they depend on each other."""

import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from conway import registry
from conway.context import Runtime
from conway.core import places
from conway.errors import ConwayError, Transient
from conway.interfaces import Connection
from conway.journal import faults, outbox
from conway.models import prices, routes
from conway.owner.delivery import TERMINAL, route
from conway.owner.status import status
from conway.paid.check import check as check_sales
from conway.replication import litestream
from conway.replication.failover import control, state
from conway.schedule import file, store
from conway.settings.home import Home, expand
from conway.settings.load import Config, load
from conway.setup import connections, findings, service
from conway.setup.findings import Finding, attempt
from conway.supervisor import ports
from conway.util.text import dollars, one_line


def examine(home: Home, offline: bool) -> Iterator[Finding]:
    """Run every check. With `offline`, no hosted service is asked."""
    try:
        config = load(home)
    except ConwayError as error:
        yield Finding("settings", "fail", str(error), "Correct that, and run this again to check the rest.")
        yield from (findings.sandboxed(home), findings.journal(home))
        return
    try:
        for finding in _parts(config, offline):
            yield replace(finding, detail=one_line(config.secrets.mask(finding.detail), 1000))
    except (sqlite3.Error, OSError) as error:
        yield Finding("storage", "fail", faults.describe(error), "Correct that, and run this again to check the rest.")


def _parts(config: Config, offline: bool) -> Iterator[Finding]:
    home = config.home
    is_worker = bool(config.settings.worker.name) or service.lock(home.path, service.WORKER).exists()
    only_worker = is_worker and not home.journal.exists()
    yield attempt("settings", partial(_settings, config), f"Correct it in {home.toml}.")
    yield from (findings.sandboxed(home), findings.disk(config), broker := findings.redis(config))
    if config.settings.broker_url and broker.state == "ok":
        yield _workers(config)
    if not only_worker:
        yield (journal := findings.journal(home))
        yield from (_litestream(config, offline), _standby(home))
        # A standby's journal is a copy that nothing may write to, and it gets one only when it takes over.
        if journal.state != "fail" and not _is_standby(home):
            yield from _at_work(home, offline)
    name = service.WORKER if only_worker else service.MAIN
    yield from findings.at_boot(config, name, findings.programs_of(config))
    yield from findings.of_a_mac()


def _is_standby(home: Home) -> bool:
    return state.role(home) == "standby"


def _settings(config: Config) -> str:
    settings = config.settings
    for name, command in settings.commands.items():
        places.of_command(command)
        if command.dir and not command.node and not _is_standby(config.home) and not expand(command.dir).is_dir():
            raise ConwayError(f"commands.{name}.dir: {command.dir} is not a folder that exists")
    budget = settings.budget
    return f"{config.home.path}, {settings.zone}, {dollars(budget.task_usd)} a task, {dollars(budget.day_usd)} a day"


def _workers(config: Config) -> Finding:
    from redis import RedisError

    from conway.execution.remote.ask import connected

    try:
        found = connected(config.settings.broker_url)
    except (ConwayError, RedisError, OSError) as error:
        return Finding("workers", "off", str(error))
    if unconfined := [name for name, worker in found.items() if worker.sandbox_problem]:
        return Finding("workers", "warn", f"No sandbox on {', '.join(unconfined)}", "Run conway doctor there.")
    names = ", ".join(f"{name} on {worker.machine}" for name, worker in found.items())
    return Finding("workers", "ok" if found else "off", names or "none is connected")


def _litestream(config: Config, offline: bool) -> Finding:
    wanted = config.settings.failover
    if not wanted.backup_url and not state.role(config.home):
        return Finding("litestream", "off", "The journal has no backup", "Set failover.backup_url, or add a standby.")
    found = attempt("litestream", partial(litestream.program, config), "deploy/install-litestream ~/.local/bin")
    if found.state != "ok" or offline or state.role(config.home) or not wanted.backup_url:
        return found
    replica = litestream.Replica(wanted.backup_url, wanted.backup_key, wanted.backup_host_key)
    try:
        if litestream.holds_data(config, replica):
            return Finding("litestream", "ok", f"{found.detail}, and the backup can be read")
    except (ConwayError, Transient) as error:
        return Finding("litestream", "fail", str(error), "Correct failover.backup_url, or its credentials in .env.")
    return Finding("litestream", "warn", "The backup is still empty", "It is written while `conway up` runs.")


def _standby(home: Home) -> Finding:
    found = control.status(home)
    if found is None:
        return Finding("standby", "off", "There is none", "conway standby init USER@HOST")
    if not found["armed"] and not (found["active"] and _is_standby(home)):
        fix = "Run `conway status` on both machines. docs/runbook.md says what each state needs."
        return Finding("standby", "fail", found["summary"], fix)
    if not found["armed"]:
        return Finding("standby", "warn", found["summary"], "Bring the primary back, or run conway failback.")
    return Finding("standby", "ok", found["summary"])


def _at_work(home: Home, offline: bool) -> Iterator[Finding]:
    try:
        rt = Runtime(home)
    except ConwayError as error:
        yield Finding("journal", "fail", str(error), "Upgrade and restart Conway, or use another CONWAY_HOME.")
        return
    models = connections.of_models(rt)
    if any(model.is_set_up(rt) for model in models) or "act" in rt.settings.models.model_fields_set:
        yield (priced := attempt("prices", partial(_prices, rt), f"Correct [models] in {home.toml}."))
        yield from (_connection(rt, model, offline or priced.state != "ok") for model in models)
    else:
        yield Finding("models", "fail", "There is no model key, so only routines can run", "conway init")
    yield from (_connection(rt, channel, offline) for channel in connections.SERVICES)
    yield from (
        _login(rt, each.login, offline) for each in registry.integrations() if each.login and each.login.is_set_up(rt)
    )
    if rt.config.sells:
        look = partial(check_sales, rt, offline, status(rt)["ready"])
        yield attempt("sales", look, f"Correct [paid] in {home.toml}, or its key; see docs/paid.md.")
    yield _owner(rt)
    yield attempt("jobs", partial(_jobs, rt), f"Correct it in {file.path(home)}.")
    yield from _cluster(rt)


def _prices(rt: Runtime) -> str:
    names = dict.fromkeys([*routes.candidates(rt, "act"), *routes.candidates(rt, "judge")])
    for name in rt.settings.models.fallback or []:
        routes.candidates(rt, "act", name)  # a task would pass over one that cannot be called
    lines = ["{} ${:g}/${:g}".format(name, *prices.per_million(rt, name)) for name in names]
    return f"{', '.join(lines)} a million tokens in/out"


def _connection(rt: Runtime, connection: Connection, untried: bool) -> Finding:
    if not connection.is_set_up(rt):
        return Finding(connection.name, "off", "not set up")
    if untried:
        return Finding(connection.name, "off", "set up, but not tried")
    return attempt(connection.name, partial(connection.check, rt), f"conway init {connection.name.lower()}")


def _login(rt: Runtime, login: Connection, offline: bool) -> Finding:
    pair = rt.node.status()
    if offline or (pair and not pair["active"]):  # the other node may be using it
        return Finding(login.name, "off", "set up, but not tried")
    return attempt(login.name, partial(login.check, rt), login.where)


def _jobs(rt: Runtime) -> str:
    if problems := store.sync(rt):
        raise ConwayError("; ".join(problems.values()))
    return f"{len(file.read(rt.home).get('jobs', []))} in CRON.json"


def _owner(rt: Runtime) -> Finding:
    fix = "Connect Telegram or Slack with `conway init`, or correct the setting `channel`."
    channel = route(rt, outbox.OWNER)
    if not channel.reaches_owner(rt):
        return Finding("notices", "fail", f"They go to {channel.name}, which cannot reach you", fix)
    if channel is TERMINAL:
        return Finding("notices", "warn", "Approvals and alarms reach only the log and the dashboard", fix)
    return Finding("notices", "ok", f"they go to {channel.name}")


def _cluster(rt: Runtime) -> Iterator[Finding]:
    found = status(rt)
    if not found["up"]:
        yield Finding("cluster", "off", "Conway is not up, so no source is read and no job runs", "conway up")
        return
    if not found["ready"]:
        yield Finding("cluster", "fail", "Its worker is not taking work", "Read its log, and restart Conway.")
    elif found["paused"]:
        yield Finding("cluster", "warn", "Conway is paused", "conway resume")
    else:
        yield Finding("cluster", "ok", ", ".join(found["processes"]))
    for section in ("web", "flower"):
        if getattr(rt.settings, section).enabled and (problem := ports.problem(rt.config, section, wait=5)):
            yield Finding(section, "fail", problem, f"Set another {section}.port in {rt.home.toml}.")
    for part, problem in found["health"].items():
        if problem and part not in ("web", "flower"):
            yield Finding(part, "warn", problem, "The running Conway reports this, and clears it once it works.")
