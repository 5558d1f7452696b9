"""The beat process: one fixed tick, and Flower."""

from celery import Celery
from celery.beat import Service

from conway.cluster import flower
from conway.cluster.child import attach
from conway.runtime import logs
from conway.settings.load import load
from conway.tasks import broker

if __name__ == "__main__":
    config = load(attach())
    logs.configure(config.secrets.mask)
    app = broker.configure(Celery("conway"), config)
    service = Service(app, scheduler_cls="celery.beat:Scheduler")
    if config.settings.flower.enabled:
        flower.start(app, config)
    service.start()
