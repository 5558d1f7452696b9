"""The process behind the public port: the only part of Conway that a tunnel may expose."""

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from conway import registry
from conway.context import Runtime
from conway.journal import health
from conway.paid import terms
from conway.supervisor.child import attach_to_port
from conway.util import logs

GRACE = 4  # within what the supervisor allows


def build(rt: Runtime) -> Starlette:
    async def active(request: Request) -> Response:
        """Tell deploy/cloudflare/follow.sh whether this node may serve."""
        return Response(status_code=503 if rt.node.held() else 200)

    routes = [Route("/active", active), *(each.webhook(rt) for each in registry.integrations() if each.webhook)]
    if rt.config.sells:
        try:
            routes += registry.load("conway.paid.routes:routes")(rt)
        except Exception as error:  # the webhooks go on, whatever is wrong with sales
            problem = f"Sales could not start: {error}" if terms.is_installed() else terms.NOT_INSTALLED
            health.record(rt.journal, "paid", problem, tell=True)
    app = Starlette(routes=routes)
    app.router.redirect_slashes = False
    return app


def server(app: Starlette) -> uvicorn.Server:
    config = uvicorn.Config(
        app, http="h11", ws="none", log_config=None, access_log=False, server_header=False, proxy_headers=False,
        timeout_graceful_shutdown=GRACE,
    )  # fmt: skip
    return uvicorn.Server(config)


if __name__ == "__main__":
    config, listener = attach_to_port()
    rt = Runtime(config.home, guard_writes=False, config=config)
    logs.configure(rt.mask)
    server(build(rt)).run([listener])
