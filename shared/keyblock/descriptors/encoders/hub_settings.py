"""Settings that the Hugging Face client reads from the environment when it is imported."""

import os

MAX_TIMEOUT_SECONDS = 2_000_000
"""`poll` takes a 32-bit count of milliseconds, and the client raises OverflowError for a longer timeout."""

_TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")


def configure_hub_client() -> None:
    """Disable telemetry and cap the timeouts. Call this before importing huggingface_hub or transformers."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    for variable in _TIMEOUT_VARIABLES:
        if int(os.environ.get(variable, "0")) > MAX_TIMEOUT_SECONDS:
            os.environ[variable] = str(MAX_TIMEOUT_SECONDS)
