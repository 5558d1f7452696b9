"""The routes, and the guard that every request passes."""

import hmac
import re
import secrets
import sqlite3
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.convertors import IntegerConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route

from conway.context import Runtime
from conway.errors import ConwayError
from conway.journal import faults
from conway.owner.answers import Stale
from conway.util.asgi import read_body
from conway.web import actions, chat, files, jobs, logins, monitor, pages, search, settings
from conway.web.once import Once
from conway.web.visit import Missing, Visit

View = Callable[[Visit], Response]
MAX_FORM_BYTES = 1_500_000  # the longest goal, with each character percent-encoded


READ_WITHIN = 120
LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, for `ssh -L`
STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Row(IntegerConvertor):
    regex = "[0-9]{1,18}"  # what SQLite can hold


register_url_convertor("row", Row())


def build(rt: Runtime) -> Starlette:
    once = Once()

    def route(method: str, path: str, view: View, public: bool = False) -> Route:
        async def endpoint(request: Request) -> Response:
            body = await read_body(request, MAX_FORM_BYTES, READ_WITHIN)
            response = await run_in_threadpool(_serve, Visit(rt, request), body, view, public, once)
            for name, value in HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return Route(path, endpoint, methods=[method])

    routes = [
        route("GET", "/", pages.home),
        route("GET", "/chat", chat.page),
        route("GET", "/tasks", pages.task_list),
        route("GET", "/tasks/{id:row}", pages.task),
        route("GET", "/tasks/{id:row}/steps/{n:row}", pages.step),
        route("GET", "/tasks/{id:row}/diff", pages.diff),
        route("GET", "/tasks/{id:row}/files", files.browse),
        route("GET", "/tasks/{id:row}/file", files.preview),
        route("GET", "/tasks/{id:row}/download", files.download),
        route("GET", "/search", search.page),
        route("GET", "/jobs", jobs.page),
        route("GET", "/jobs/edit", jobs.form),
        route("GET", "/settings", settings.page),
        route("GET", "/trends", pages.trends),
        route("GET", "/health", pages.health),
        route("POST", "/chat", chat.say),
        route("POST", "/tasks", actions.add),
        route("POST", "/tasks/{id:row}", actions.answer),
        route("POST", "/tasks/{id:row}/undo", actions.undo),
        route("POST", "/jobs", jobs.press),
        route("POST", "/jobs/edit", jobs.save),
        route("POST", "/settings", settings.save),
        route("POST", "/settings/revoke", settings.revoke),
        route("POST", "/pause", actions.pause),
        route("POST", "/logout", _logout),
        route("GET", "/login", _login, public=True),
        route("GET", "/static/{name}", _static, public=True),
        route("GET", "/healthz", monitor.healthz, public=True),
        route("GET", "/metrics", monitor.metrics, public=True),
        route("GET", "/{rest:path}", _missing),
    ]
    return Starlette(routes=[Mount("/s/{key}", routes=routes), *routes])


def _serve(visit: Visit, body: bytes, view: View, public: bool, once: Once) -> Response:
    rt, headers = visit.rt, visit.request.headers
    try:
        rt.refresh()
        host, own = headers.get("host", "").lower(), rt.settings.web.base_url
        if not LOCAL_HOST.fullmatch(host) and host != own.partition("://")[2]:
            return PlainTextResponse("This is not the dashboard's host name. Behind a proxy, set web.url.", 421)
        is_form = visit.request.method == "POST"
        from_here = headers.get("origin") in (None, f"http://{host}", own)
        if is_form and from_here:
            fields = parse_qsl(body.decode(errors="replace"))
            visit.form = {name: text.replace("\r\n", "\n") for name, text in fields}
        if not public and not visit.signed_in:
            return visit.page("login.html", 401)
        if not is_form:
            return view(visit)
        if not hmac.compare_digest(visit.form.get("csrf", "").encode(), visit.csrf.encode()):
            return visit.refuse("That form did not come from this page. Load the page again.", 403)
        return once.run(visit.form_key, lambda: view(visit))
    except Missing as error:
        return visit.refuse(str(error), 404)
    except Stale as error:
        return visit.refuse(str(error), 409)
    except ConwayError as error:
        return visit.refuse(str(error), 400)
    except sqlite3.Error as error:
        return PlainTextResponse(f"{faults.describe(error)}\n\n{visit.form.get('text', '')}".strip(), 503)


def _login(visit: Visit) -> Response:
    home, query = visit.rt.home, visit.request.query_params
    if not logins.spend(home, "ticket", query.get("ticket", "")):
        return visit.page("login.html", 401, stale="ticket" in query)
    root, task = f"/s/{secrets.token_hex(12)}", visit.number("task")
    response = RedirectResponse(f"{root}/tasks/{task}" if task else f"{root}/", 303)
    visit.set_cookie(response, "session", logins.issue(home, "session", f"{root} "), logins.LIFETIME["session"], root)
    return response


def _logout(visit: Visit) -> Response:
    logins.spend(visit.rt.home, "session", visit.session)
    return RedirectResponse(f"{visit.root}/", 303)


def _static(visit: Visit) -> Response:
    if (name := visit.request.path_params["name"]) not in STATIC:
        return _missing(visit)
    return Response((Path(__file__).with_name("static") / name).read_bytes(), media_type=STATIC[name])


def _missing(visit: Visit) -> Response:
    return visit.refuse("There is no such page.", 404)
