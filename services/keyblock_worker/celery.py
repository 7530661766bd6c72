"""The application that `celery -A keyblock_worker` loads."""

import os

from keyblock.jobs.runner import SINGLE_THREAD_ENVIRONMENT
from keyblock.settings import Settings

os.environ.update(SINGLE_THREAD_ENVIRONMENT)  # This precedes NumPy's import, as a fork loses thread pools.

from keyblock_worker.application import create_worker_app

app = create_worker_app(Settings.load())
