"""The questions of `conway init`. Each answer is tried and stored as it is given, so Ctrl-C loses nothing."""

import os
from collections.abc import Callable
from functools import partial

from conway.context import Runtime
from conway.errors import ConwayError, Refused, Unavailable
from conway.interfaces import Changes, Connection, Terminal
from conway.settings.load import read_env
from conway.setup import connections, trial
from conway.setup.findings import Finding, attempt

FAULTS = (ConwayError, Refused, Unavailable)


def set_up(rt: Runtime, owner: Terminal | None, connection: Connection, asked_for: bool) -> Finding | None:
    return talk_about(rt, owner, connection, asked_for) if owner else adopt(rt, connection)


def adopt(rt: Runtime, connection: Connection) -> Finding | None:
    """Store and check the keys that the environment has, for a set-up with no terminal."""
    if not connection.is_set_up(rt):
        return None

    def look() -> str:
        variables, changes = _given(rt, connection)
        if variables or changes:
            trial.connect(rt, connection, variables, changes)
        return connection.check(rt)

    return attempt(connection.name, look, f"Correct it, and run conway init {connection.name.lower()}")


def _given(rt: Runtime, connection: Connection) -> tuple[dict[str, str], Changes]:
    """What this shell has for it that the files lack."""
    stored, names = read_env(rt.home), [*connection.keys, *connection.variables]
    variables = {key: text for key in names if (text := os.environ.get(key, "").strip()) and text != stored.get(key)}
    return variables, trial.from_environment(rt, connection.section or connection.name.lower())


def talk_about(rt: Runtime, owner: Terminal, connection: Connection, asked_for: bool) -> Finding | None:
    """Set up a connection by asking. One that works is left alone, unless the owner asked for it by name."""
    name = connection.name
    check = partial(attempt, name, partial(connection.check, rt), f"conway init {name.lower()}")
    variables, changes = _given(rt, connection)
    if (keys := [key for key in connection.keys if key in variables]) and owner.confirm(
        f"{name}: this shell has {keys[0]}. Try it, and store it?", True
    ):
        _tried(owner, partial(trial.connect, rt, connection, variables, changes))
    if connection.is_set_up(rt):
        _follow_up(rt, owner, connection)
        if (found := check()).state == "ok" and not asked_for:
            return found
        owner.tell(f"{name}: {found.detail}", None if found.state == "ok" else "red")
        if not owner.confirm("Enter its key again?", asked_for):
            return found
    else:
        is_first_model = connection.section == "models" and not connections.has_model(rt)
        if not (asked_for or owner.confirm(f"Connect {name}?", is_first_model)):
            return None
    _enter(rt, owner, connection)
    if not connection.is_set_up(rt):
        return None
    _follow_up(rt, owner, connection)
    return check()


def _enter(rt: Runtime, owner: Terminal, connection: Connection) -> None:
    owner.tell(f"It takes {connection.where}")
    variables, changes = _given(rt, connection)
    while key := owner.ask("Paste it (hidden; empty skips)", secret=True).strip("'\""):
        variable, more = connection.ask_details(rt, owner, key)
        entered = {name: text for name, text in variables.items() if name not in connection.keys}
        entered[variable or connection.keys[0]] = key
        if _tried(owner, partial(trial.connect, rt, connection, entered, {**changes, **more})):
            return


def _follow_up(rt: Runtime, owner: Terminal, connection: Connection) -> None:
    _tried(owner, lambda: trial.store(rt, connection.finish(rt, owner)))


def basics(rt: Runtime, owner: Terminal) -> None:
    """Ask for the time zone and the day's budget.

    A value that stays as it is is not written, so the time zone goes on following the machine.
    """
    for name, question, now in (
        ("timezone", "Your time zone", str(rt.settings.zone)),
        ("budget.day_usd", "The most to spend on models in a day, in dollars", f"{rt.settings.budget.day_usd:g}"),
    ):
        while (answer := owner.ask(question, now).removeprefix("$")) != now:
            if _tried(owner, partial(trial.store, rt, {name: answer})):
                break


def _tried(owner: Terminal, action: Callable[[], None]) -> bool:
    try:
        action()
    except FAULTS as error:
        owner.tell(f"Not stored. {error}", "red")
        return False
    return True
