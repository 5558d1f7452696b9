"""How Celery connects to a broker, for the loop and for the lines to workers alike."""

import ssl
from typing import Any


def connection_options(url: str) -> dict[str, Any]:
    # Left to itself, Celery accepts any certificate.
    verified = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return {
        "broker_url": url,
        "broker_use_ssl": url.lower().startswith("rediss:") and verified,
        "broker_transport_options": {
            "ack_emulation": False,
            "priority_steps": [0],
            "socket_timeout": 10,
            "socket_connect_timeout": 5,
            **({"polling_interval": 0.002} if url.startswith("memory:") else {}),
        },
    }
