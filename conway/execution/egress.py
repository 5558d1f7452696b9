"""Which hosts a task may read from without asking, once a stranger's text could make it send private data away."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import unquote, urljoin

from conway.context import Runtime, StepContext
from conway.core import places
from conway.core.spec import SHELL_TOOL
from conway.core.types import OWNER_WORDS, Lane, Step, StepKind, Task
from conway.errors import Refused
from conway.execution import shell, start_of_work
from conway.execution.planted import URL
from conway.execution.proxy.policy import REGISTRIES, Network
from conway.interfaces import tool_of
from conway.journal import chats, checks, steps, tasks, turns

if TYPE_CHECKING:
    import httpx

HOST = r"(?<![a-z0-9-])[a-z0-9-]+(?:\.[a-z0-9-]+)+"
LINK = re.compile(r"\]\(([^\s()]+)\)")
REDIRECTED = re.compile(r"HTTP \d+\nurl: (\S+)")
CLOSING = ".,;:!?)]}*"
ATTACHED = "Attached, in the workdir: "
# Anyone can also buy a domain that ends so.
FILE_ENDINGS = (".md", ".py", ".sh", ".rs", ".pl", ".cc", ".so", ".tf", ".zip", ".mov", ".name")
PLAIN_TYPES = {"*/*", "text/html", "text/plain", "text/markdown", "application/json", "application/xml"}


def is_at_risk(ctx: StepContext, counting_memory: bool = True) -> bool:
    """Return whether the task holds both private data and a stranger's text."""
    root = tasks.get(ctx.rt.journal, ctx.task.root_id)
    if root.confidential or _saw_risky_note(ctx, root):
        return True
    return root.has_strangers_text and any(
        _holds_private_data(ctx.rt, each) or (counting_memory and _holds_memories(ctx, each))
        for each in _conversation(ctx, root)
    )


def objection(ctx: StepContext, url: "httpx.URL", host_only: bool = False) -> str | None:
    """Return why the model needs the owner's approval to read this URL, if it does. It does not look up the URL.

    With `host_only`, more than the URL is sent, so a URL that the task has read does not count.
    """
    from conway.execution import addresses

    if addresses.listed(url, ctx.rt.settings.http.allow) or not is_at_risk(ctx):
        return None
    journal, root = ctx.rt.journal, tasks.get(ctx.rt.journal, ctx.task.root_id)
    if chats.follows_private_data(journal, root) and is_named(
        url.host, _owners_words(ctx, root, steps.of_task(journal, root.id))
    ):
        return None  # the mark came with the chat, and the owner has just named this host
    if not root.confidential:  # mail and the Linear workspace allow no exception
        if addresses.listed(url, _owners_hosts(ctx, host_only)):
            return None
        for each in _conversation(ctx, root):
            history = _history(ctx, each)
            if (
                journal.value("SELECT 1 FROM task_hosts WHERE task_id = ? AND host = ?", each.id, url.host)
                or is_named(url.host, _owners_words(ctx, each, history))
                or (not host_only and url.copy_with(fragment=None) in _urls_read(ctx, each, history, url.host))
            ):
                return None
    return f"the task has read private data, and {url.host} is not in http.allow"


def network(ctx: StepContext) -> Network:
    """Return where the task's commands and checks may send anything. A risk leaves only the owner's hosts."""
    if not (ctx.task.spec.network and is_at_risk(ctx)):
        return ctx.task.spec.network
    journal, root = ctx.rt.journal, tasks.get(ctx.rt.journal, ctx.task.root_id)
    if root.confidential:
        return []
    # The owner wrote these commands, or saw them when they were pinned. Outside a URL, much in them looks like a host.
    commands = [str(step.args.get("command")) for step in root.spec.steps if step.tool == SHELL_TOOL]
    commands += [check.spec.run or "" for check in checks.of_task(journal, root.id) if check.author == "owner"]
    named = {host for command in commands for host in re.findall(rf"https?://({HOST})", command.lower())}
    words = _owners_words(ctx, root, _history(ctx, root)).lower()
    named |= {host for host in re.findall(HOST, words) if is_named(host, words)}
    spellings = {f"{start}{host.removeprefix('www.')}" for host in named for start in ("", "www.")}
    return [*shell.granted_hosts(ctx), *sorted(spellings)]


def has_read(ctx: StepContext, url: "httpx.URL") -> bool:
    """Return whether a URL stands verbatim in what the task has read, and so holds nothing of the model's."""
    root = tasks.get(ctx.rt.journal, ctx.task.root_id)
    return any(url in _urls_read(ctx, each, _history(ctx, each), url.host) for each in _conversation(ctx, root))


def could_hold_data(headers: Mapping[str, str]) -> bool:
    return any(name.lower() != "accept" or value not in PLAIN_TYPES for name, value in headers.items())


def note_use(ctx: StepContext, url: "httpx.URL", host_only: bool = False) -> None:
    """Keep a host open for the rest of the task, if it is used before there is a risk, or the owner has approved it.

    One that is reached through a link stays shut, or the link's author could be sent anything next.
    """
    if not is_at_risk(ctx) or (ctx.step.approved and objection(ctx, url, host_only)):
        ctx.rt.journal.run("INSERT OR IGNORE INTO task_hosts VALUES (?, ?, 0)", ctx.task.root_id, url.host)


def note_private_reply(ctx: StepContext, url: "httpx.URL") -> None:
    """Note that a host has told the task what it would not tell everyone."""
    ctx.rt.journal.run("INSERT OR REPLACE INTO task_hosts VALUES (?, ?, 1)", ctx.task.root_id, url.host)


def inherit(rt: Runtime, task: Task, earlier_id: int) -> None:
    """Pass an earlier run's private data on to a run that is shown some of what that one saw."""
    if _holds_private_data(rt, tasks.get(rt.journal, earlier_id)):
        tasks.note_host_output(rt.journal, task)


def is_named(host: str, text: str) -> bool:
    name = re.escape(host.removeprefix("www."))
    may_be_file = host.endswith(FILE_ENDINGS) and host != "docs.rs"
    start = r"(://(www\.)?|\bwww\.)" if may_be_file else r"(?<![\w.@-])(www\.)?"
    return bool(re.search(rf"{start}{name}(?![\w@-]|\.\w)", text, re.I))


def passes_on(step: Step, host: str) -> bool:
    """Return whether a call hands a host's name to a server, which might echo it or redirect to it, data and all."""
    sent = dict(step.args, url=re.sub(r"^\s*\w+://[^/?#]*", "", str(step.args.get("url", ""))))
    return host.lower() in unquote(unquote(json.dumps(sent, ensure_ascii=False))).lower()


def _owners_hosts(ctx: StepContext, host_only: bool) -> list[str]:
    """Return the hosts that have a secret of the owner's, and for a plain download those open to a command."""
    hosts = [host for secret in ctx.rt.settings.secrets.values() for host in secret.hosts]
    return hosts if host_only else [*hosts, *REGISTRIES, *shell.granted_hosts(ctx)]


def _conversation(ctx: StepContext, root: Task) -> list[Task]:
    """Return the task, and the earlier ones that it is told of as a turn of a conversation, newest first."""
    journal = ctx.rt.journal
    earlier = {entry.task_id for entry in chats.before_task(journal, root) or [] if entry.task_id}
    roots = {tasks.get(journal, task_id).root_id for task_id in earlier} - {root.id}
    return [root, *(tasks.get(journal, task_id) for task_id in sorted(roots, reverse=True))]


def _history(ctx: StepContext, root: Task) -> list[Step]:
    journal = ctx.rt.journal
    return [step for member in tasks.family(journal, root) for step in steps.of_task(journal, member.id)]


def _saw_risky_note(ctx: StepContext, root: Task) -> bool:
    """Return whether its job's note is from a run that held both private data and a stranger's text."""
    sql = "SELECT 1 FROM job_memory WHERE job = ? AND is_note_risky AND (note != '' OR noted_by = ?)"
    return bool(root.job and ctx.rt.journal.value(sql, root.job, root.id))


def _holds_memories(ctx: StepContext, root: Task) -> bool:
    memory = ctx.rt.home.memory
    sql = "SELECT 1 FROM tasks JOIN memory_copies ON task_id = tasks.id WHERE root_id = ?"
    return bool((memory.exists() and memory.stat().st_size) or ctx.rt.journal.value(sql, root.id))


def _holds_private_data(rt: Runtime, root: Task) -> bool:
    """Return whether it has the owner's folder, others' files, a private reply, or a host's or a server's output."""
    journal = rt.journal
    if start_of_work.is_owners_folder(journal, root):
        return True
    if journal.value("SELECT 1 FROM task_hosts WHERE task_id = ? AND is_private", root.id):
        return True
    if any(map(_ran_on_host, steps.outside_effects(journal, [member.id for member in tasks.family(journal, root)]))):
        return True
    sql = "SELECT 1 FROM steps WHERE task_id = ? AND author = 'owner' AND (effect = 'outside' OR instr(output, ?))"
    if journal.value(sql, root.id, ATTACHED):
        return True
    called = "FROM tasks JOIN steps ON task_id = tasks.id WHERE root_id = ? AND receipt IS NOT 'rejected'"
    commands = journal.value(f"SELECT group_concat(args ->> 'command', ' ') {called}", root.id) or ""
    named = [host for host in rt.settings.http.allow if is_named(re.sub(r":\d+$", "", host), commands)]
    if named and (places.worker_of(root.workdir) or not all(map(_is_public, named))):
        return True  # the proxy lets a command reach such a host at a private address, and a worker has its own DNS
    tools = journal.rows(f"SELECT tool {called}", root.id)
    servers = {tool.partition("__")[0] for (tool,) in tools if "__" in (tool or "")}
    if any(not journal.get(f"mcp:{name}", {}).get("browser") for name in servers):  # a browser has no logins
        return True
    listings = [turn.survey.get("listing", "") for turn in turns.of_task(journal, root.id)[:1]]
    return any(not text.startswith("Files: none") for text in listings)


def _is_public(host: str) -> bool:
    from conway.execution import addresses

    try:
        return addresses.is_public_host(addresses.parse(f"https://{host}"))
    except Refused:
        return False


def _ran_on_host(effect: Step) -> bool:
    """A command of the model's counts even if it printed nothing, since it can copy a file into the workdir."""
    tool = tool_of(effect)
    # A repeat is asked about too, but without Always, and so are further hosts.
    left_sandbox = effect.args.get("host") or (effect.can_remember and not effect.args.get("hosts"))
    return bool((tool.runs_models_shell and left_sandbox) or (tool.runs_owners_shell and effect.output))


def _owners_words(ctx: StepContext, root: Task, history: list[Step]) -> str:
    """A ticket's text, a sub-task's goal and a quotation may be anyone's, so they name no host."""
    said = [step.output for step in history if step.tool in OWNER_WORDS]
    if root.lane != Lane.INBOX:
        said.append(root.goal)
    said.append(ctx.rt.journal.value("SELECT definition ->> 'when' FROM jobs WHERE id = ?", root.job) or "")
    with suppress(OSError):
        said.append(ctx.rt.home.instructions.read_text(errors="replace"))
    return "\n".join(line for line in "\n".join(said).splitlines() if not line.startswith((">", ATTACHED)))


def _urls_read(ctx: StepContext, root: Task, history: list[Step], host: str) -> Iterator["httpx.URL"]:
    """Yield the URLs in text that the model cannot have written: it could print one with the data in it."""
    journal = ctx.rt.journal
    earlier_runs = "FROM tasks JOIN steps ON task_id = tasks.id WHERE job = ? AND root_id < ?"
    sql = f"SELECT DISTINCT args ->> 'url' {earlier_runs} AND ok AND instr(args ->> 'url', ?)"
    texts = [root.goal, *(url for (url,) in journal.rows(sql, root.job, root.id, host))]  # the host has had those
    sql = f"SELECT 1 {earlier_runs} AND effect != 'read' AND author = 'model' LIMIT 1"
    is_models_folder = tasks.has_own_workdir(journal, root) and journal.value(sql, root.job, root.id)
    has_written = any(  # the turns of a conversation share their folder
        step.intent_at and start_of_work.writes_files(step)
        for earlier in _conversation(ctx, root)[1:]
        for step in steps.of_task(journal, earlier.id)
    )
    for turn in [] if has_written or is_models_folder else turns.of_task(journal, root.id)[:1]:
        shown = turn.survey.get("heads", {}) | {"AGENTS.md": turn.survey.get("instructions") or ""}
        texts += [text for name, text in shown.items() if name not in turn.survey.get("planted", ())]
    for step in sorted(history, key=lambda step: step.id):
        origin = tool_of(step).output_from
        is_given = step.tool in (*OWNER_WORDS, StepKind.WHEN)
        may_be_models = has_written or step.is_planted or (is_models_folder and "__" not in (step.tool or ""))
        is_foreign = is_given or origin in ("url", "search") or (origin == "files" and not may_be_models)
        if step.ok and is_foreign and not passes_on(step, host):
            texts.append(step.output)
            base = found[1] if (found := REDIRECTED.match(step.output)) else str(step.args.get("url"))
            for link in LINK.findall(step.output) if origin == "url" else ():
                with suppress(ValueError):
                    texts.append(urljoin(base, link))
        may_be_stored = origin == "files" and passes_on(step, host)  # by an MCP server, for a later call to give back
        has_written = has_written or may_be_stored or bool(step.intent_at and start_of_work.writes_files(step))
    for url in {url for text in texts for url in URL.findall(text)}:
        yield from _forms(url)


def _forms(found: str) -> Iterator["httpx.URL"]:
    """Yield a URL with and without the punctuation that follows it in a sentence."""
    from conway.execution import addresses

    for text in {found, found.rstrip(CLOSING), found.partition(")")[0], found.rpartition(")")[0]}:
        with suppress(Refused):
            yield addresses.parse(text).copy_with(fragment=None)
