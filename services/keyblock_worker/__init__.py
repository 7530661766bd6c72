"""The worker service: the Celery application, its tasks, and the `keyblock worker` command."""
