"""The Celery app, and the stages that it runs."""
