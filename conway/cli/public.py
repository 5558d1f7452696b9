"""The process behind the public port: the only part of Conway that a tunnel may expose."""

import gc
import logging
import os
import socket

import uvicorn
from fastapi import FastAPI

from conway.cluster.child import attach
from conway.journal import health
from conway.runtime import Runtime, logs
from conway.web import webhook

log = logging.getLogger("conway.public")
GRACE = 4  # within what the supervisor allows


def build(rt: Runtime) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.include_router(webhook.router(rt))
    if rt.settings.paid.selling:
        from conway.paid import routes  # needs the extra

        app.include_router(routes.router(rt))
    return app


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    rt = Runtime(attach())
    logs.configure(rt.mask)
    port = rt.settings.paid.port
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        problem = f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Set another as paid.port."
        health.record(rt.journal, "public port", problem, tell=True)
        raise SystemExit(problem) from None
    health.record(rt.journal, "public port", None)
    app = build(rt)
    gc.freeze()
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http="h11",
        ws="none",
        timeout_graceful_shutdown=GRACE,
    )
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
