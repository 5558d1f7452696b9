"""Poll each source when it is due."""

import logging
import time
from collections import Counter

from conway.agent.retry import backoff
from conway.errors import ConwayError, Transient
from conway.journal import health
from conway.runtime import Runtime
from conway.tasks import registry

log = logging.getLogger(__name__)
_due_at: dict[str, float] = {}
_failures: Counter[str] = Counter()


def request(rt: Runtime, name: str) -> None:
    """Ask, from any process, for a poll now. A webhook does."""
    with rt.journal.write():
        rt.journal.put(f"poll:{name}", True)
        rt.journal.announce()


def due(rt: Runtime) -> list[str]:
    sources = [source.name for source in registry.SOURCES if source.every(rt) is not None]
    return [
        name
        for name in sources
        if _due_at.get(name, 0) <= time.time() or (not _failures[name] and rt.journal.get(f"poll:{name}"))
    ]


def ingest(rt: Runtime, name: str) -> None:
    source = next(source for source in registry.SOURCES if source.name == name)
    started = time.time()
    if rt.journal.get(f"poll:{name}"):
        rt.journal.put(f"poll:{name}", False)
    try:
        source.poll(rt)
    except Exception as error:
        if not isinstance(error, Transient | ConwayError):
            log.exception("Polling %s failed inside Conway", name)
        _failures[name] += 1
        wait = backoff(_failures[name], error.retry_after if isinstance(error, Transient) else None)
        _due_at[name] = time.time() + (wait if isinstance(error, Transient) else max(wait, source.every(rt) or 0))
        health.record(rt.journal, name, str(error), tell=isinstance(error, ConwayError))
    else:
        _failures[name] = 0
        _due_at[name] = started + (source.every(rt) or 0)
        health.record(rt.journal, name, None)
