"""Celery beat, on a thread of the worker's process. A process of its own would load Celery once more, for 40 MiB."""

from celery import Celery
from celery.beat import EmbeddedService, Scheduler

from conway.tasks.broker import TICK


class TickScheduler(Scheduler):  # type: ignore[misc]
    """Sends the tick at a steady pace. Celery's scheduler would fall silent when the clock is set back."""

    def tick(self) -> float:
        self.apply_entry(self.schedule["tick"])
        return TICK


def start(app: Celery) -> None:
    EmbeddedService(app, thread=True, scheduler_cls=TickScheduler).start()
