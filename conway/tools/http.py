"""The `http` tool: who may be contacted, with which secrets, and what the model is shown."""

import hashlib
import json
import re
import uuid
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import quote, unquote, urlsplit

from pydantic import BeforeValidator, ConfigDict, Field

from conway.context import Runtime, StepContext
from conway.core.types import Outcome, Receipt, Step, Task
from conway.errors import Refused, Transient, Unanswered
from conway.execution import egress, workdir
from conway.interfaces import Intent, Tool
from conway.settings.strict import Strict
from conway.tools import pages
from conway.util import retry

if TYPE_CHECKING:
    import httpx

    from conway.execution.fetch import HttpResponse

PLACEHOLDER = re.compile(r"\{\{secret:([\w-]+)\}\}")
RESERVED = {"host", "content-length", "transfer-encoding", "connection", "upgrade"}
MAX_WAITS = 3  # then the busy answer is the step's outcome, and the model or the owner decides
MAX_UPLOAD = 50_000_000


def _as_text(body: Any) -> Any:
    return json.dumps(body) if isinstance(body, dict | list) else body


class Args(Strict):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    method: Annotated[
        Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda m: str(m).upper())
    ]
    url: str = Field(max_length=8000)
    headers: dict[str, str] = Field(default_factory=dict)
    body: Annotated[str | None, BeforeValidator(_as_text)] = None
    body_file: str | None = None
    save_to: str | None = Field(None, description="a workdir file, for the raw body")
    whole: bool = Field(False, description="a page with its menus, or a raw feed")

    @property
    def writes(self) -> bool:
        return self.method not in ("GET", "HEAD")


def assess(ctx: StepContext, args: Args) -> Intent:
    from conway.execution import addresses

    request = _request(ctx, args)
    if args.save_to:
        workdir.confine(ctx.workdir, args.save_to, writing=True)
    body = args.body or ""
    if args.body_file:
        body = (
            f"[{args.body_file}: {len(request.content):,} bytes, SHA-256 {hashlib.sha256(request.content).hexdigest()}]"
        )
    head = f"{args.method} {args.url}"
    shown = "\n".join([head, *(f"{name}: {value}" for name, value in args.headers.items()), "", body]).strip()

    why = None
    if not ctx.by_owner and not addresses.listed(request.url, ctx.rt.settings.http.allow):
        if args.writes:
            why = f"it writes to {request.url.host}, which is not in http.allow"
        elif objection := egress.objection(ctx, request.url, egress.could_hold_data(args.headers)):
            why = objection  # before any lookup: a host's name can carry data too
        elif not addresses.is_public_host(request.url):
            why = f"{request.url.host} is a private address, and is not in http.allow"
    effect: Any = "outside" if args.writes else "local" if args.save_to else "read"
    return Intent(effect, shown, why, f"{args.method} {request.url} {_canonical(request.content)}", can_remember=True)


def run(ctx: StepContext, args: Args) -> Outcome:
    try:
        page = exchange(ctx, args, granted=ctx.by_owner or ctx.step.approved is not None)
    except Unanswered as error:
        if args.writes:
            raise
        return Outcome(str(error), ok=False)
    if page.private_url or _has_login(args):
        egress.note_private_reply(ctx, page.private_url or _plain_url(args))
    if page.status == 429 or (page.status == 503 and not args.writes):
        wait = retry.retry_after(page.headers)
        if ctx.step.waits < MAX_WAITS and (wait or 0) <= retry.MAX_BACKOFF:
            raise Transient(f"The server answered {page.status}", wait)
    ok = page.status // 100 == 2 and (args.writes or not page.cut)
    lines = [f"HTTP {page.status}"]
    if page.redirected_to:
        lines.append(f"url: {page.redirected_to}")
    lines += [f"{name}: {page.headers[name]}" for name in ("location", "link", "retry-after") if name in page.headers]
    try:
        if page.cut:
            lines.append(f"The body is incomplete: {page.cut}")
        if args.save_to and ok and not page.cut:
            if secret := ctx.rt.secrets.found_in(page.body):  # a server may echo one, and the model can read the file
                raise Refused(f"{args.save_to} was not saved: the response holds the value of the secret {secret}.")
            workdir.write(ctx.workdir, args.save_to, page.body)
            lines.append(f"Saved {len(page.body):,} bytes to {args.save_to}")
        else:
            lines.append(pages.shown(ctx.rt, page, args.whole))
    except Refused as error:
        lines.append(str(error))
        ok = ok and args.writes
    return Outcome("\n".join(lines).strip(), ok, receipt=_receipt(page.status) if args.writes else None)


def exchange(ctx: StepContext, args: Args, granted: bool) -> "HttpResponse":
    """Make the request. `granted` extends `http.allow` by this request's own host."""
    from conway.execution import addresses, fetch

    rt, request = ctx.rt, _request(ctx, args)
    origin = (request.url.raw_host, addresses.port(request.url))

    def trusted(url: "httpx.URL") -> bool:
        is_origin = (url.raw_host, addresses.port(url)) == origin
        return (granted and is_origin) or addresses.listed(url, rt.settings.http.allow)

    def vet(url: "httpx.URL") -> None:
        if rt.mask(text := unquote(str(url))) != text:
            raise Refused("The redirect's URL holds a secret, so it was not followed")
        # A server chooses where it redirects to, unless the request told it, or gave it something to pass on.
        has_own_accept = egress.could_hold_data({"accept": request.headers.get("accept", "*/*")})
        is_same_site = f".{url.host}".endswith(f".{request.url.host.removeprefix('www.')}")
        if (
            ctx.task.confidential
            or egress.passes_on(replace(ctx.step, args=vars(args)), url.host)
            or (not is_same_site and (has_own_accept or (request.url.query and not egress.has_read(ctx, request.url))))
        ):
            guard(url, has_own_accept, f". The server redirects to {url}")

    def guard(url: "httpx.URL", host_only: bool, remark: str = "") -> None:
        if not trusted(url) and (objection := egress.objection(ctx, url, host_only)):
            raise Refused(objection[0].upper() + objection[1:] + remark)

    has_own_headers = egress.could_hold_data(args.headers)
    guard(request.url, has_own_headers)
    egress.note_use(ctx, request.url, has_own_headers)
    if args.writes:
        key = uuid.uuid5(uuid.NAMESPACE_URL, f"{ctx.task.created_at} {ctx.step.id}")
        request.headers.setdefault("idempotency-key", str(key))
    return fetch.fetch(request, rt.settings.http, trusted, vet)


def _plain_url(args: Args) -> "httpx.URL":
    from conway.execution import addresses

    return addresses.parse(PLACEHOLDER.sub("", args.url))


def _has_login(args: Args) -> bool:
    names = {name.lower() for name in args.headers}
    sent = "\n".join([args.url, *args.headers.values(), args.body or ""])
    return bool(PLACEHOLDER.search(sent) or names & {"authorization", "cookie"})


def _request(ctx: StepContext, args: Args) -> "httpx.Request":
    import httpx

    from conway.execution import addresses

    url = _plain_url(args)

    def secret(match: re.Match[str]) -> str:
        declared, value = ctx.rt.settings.secrets.get(match[1]), ctx.rt.secrets.get(match[1])
        if declared is None or value is None:
            raise Refused(f"There is no secret {match[1]}")
        if not addresses.listed(url, declared.hosts):
            raise Refused(f"The secret {match[1]} may not be sent to {url.host}")
        if url.scheme != "https" and any(map(addresses.is_public, addresses.resolve(url))):
            raise Refused("A secret goes to a public host only over https")
        return value

    if PLACEHOLDER.search(re.split(r"[/?#]", args.url.partition("//")[2])[0].rpartition("@")[2]):
        raise Refused("A secret cannot be part of the host's name")
    if reserved := RESERVED & {name.lower().strip() for name in args.headers}:
        raise Refused(f"The header {reserved.pop()} cannot be set")
    if (args.body and args.body_file) or (not args.writes and (args.body or args.body_file)):
        raise Refused("Give either body or body_file, and only with a method that writes")
    content = PLACEHOLDER.sub(secret, args.body or "").encode()
    if args.body_file:
        content = workdir.read(ctx.workdir, args.body_file, MAX_UPLOAD)
    filled = addresses.parse(PLACEHOLDER.sub(lambda match: quote(secret(match), safe=":"), args.url))
    try:
        headers = httpx.Headers({name: PLACEHOLDER.sub(secret, value) for name, value in args.headers.items()})
    except UnicodeError:
        raise Refused("Headers must be ASCII") from None
    if content[:1] in (b"{", b"["):
        headers.setdefault("content-type", "application/json")
    return httpx.Request(args.method, filled.copy_with(fragment=None), headers=headers, content=content)


def _canonical(content: bytes) -> str:
    """The same JSON, spaced or ordered another way, is the same write."""
    try:
        return json.dumps(json.loads(content), sort_keys=True)
    except (ValueError, RecursionError):
        return hashlib.sha256(content.strip()).hexdigest()


def _receipt(status: int) -> Receipt:
    if status // 100 == 2:
        return "acknowledged"
    return "rejected" if status // 100 == 4 or status in (307, 308, 501, 503) else "doubtful"


def about(rt: Runtime) -> str:
    secrets = [
        f" {{{{secret:{name}}}}} works for {', '.join(s.hosts)}." for name, s in rt.settings.secrets.items() if s.hosts
    ]
    return (
        "Fetch a URL or call an API. Returns the status and the body, a page as text. A write may need approval."
        + "".join(secrets)
    )


def remember(document: Any, task: Task, step: Step) -> str:
    url = urlsplit(step.args["url"].strip())
    host = url.netloc.rpartition("@")[2].lower().removesuffix(":")
    if url.port is None:  # a bare host would allow every port
        host += ":443" if url.scheme == "https" else ":80"
    if host not in (allowed := document.setdefault("http", {}).setdefault("allow", [])):
        allowed.append(host)
    return f"{host} is now in http.allow."


HTTP = Tool("http", about, Args, run, assess, remember=remember, can_run_early=True, output_from="url")
