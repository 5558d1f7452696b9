"""The beat process: one fixed tick."""

from celery import Celery
from celery.beat import Service

from conway.cluster.child import attach
from conway.runtime import logs
from conway.settings.load import load
from conway.tasks import broker

if __name__ == "__main__":
    config = load(attach())
    logs.configure(config.secrets.mask)
    Service(broker.configure(Celery("conway"), config), scheduler_cls="celery.beat:Scheduler").start()
