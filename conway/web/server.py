"""The dashboard's process."""

import uvicorn

from conway.context import Runtime
from conway.supervisor.child import attach_to_port
from conway.util import logs
from conway.web.app import build


def main() -> None:
    last_good, listener = attach_to_port()
    rt = Runtime(last_good.home, config=last_good)
    logs.configure(rt.mask)
    config = uvicorn.Config(
        build(rt), log_config=None, access_log=False, server_header=False, date_header=False, proxy_headers=False,
        http="h11", ws="none", lifespan="off", limit_concurrency=200, timeout_graceful_shutdown=1,
    )  # fmt: skip
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
