"""Logs as JSON lines on standard error, with the ids of the current request and job."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType

_CONTEXT_IDS: ContextVar[Mapping[str, object]] = ContextVar("ids", default=MappingProxyType({}))
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_VERBOSE_LOGGERS = ("celery", "faiss", "kombu", "urllib3")


def configure_logging(is_interactive: bool = False) -> None:
    """Configure the root logger. At an interactive terminal, it logs only warnings, as plain text."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        logging.Formatter("keyblock: %(message)s") if is_interactive else JsonLinesFormatter()
    )
    logging.basicConfig(
        level=logging.WARNING if is_interactive else logging.INFO, handlers=[handler], force=True
    )
    logging.captureWarnings(True)
    for name in _VERBOSE_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING if name == "celery" else logging.ERROR)


@contextmanager
def bind_context_ids(**ids: object) -> Iterator[None]:
    """Add `ids`, such as `request` or `job`, to each line that this thread logs inside the block."""
    token = _CONTEXT_IDS.set({**_CONTEXT_IDS.get(), **ids})
    try:
        yield
    finally:
        _CONTEXT_IDS.reset(token)


def get_context_ids() -> Mapping[str, object]:
    """Return the ids of the enclosing logging contexts."""
    return _CONTEXT_IDS.get()


class JsonLinesFormatter(logging.Formatter):
    """Formats each record as one JSON object. A caller adds keys with `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _URL_CREDENTIALS.sub("", record.getMessage()),
            **_CONTEXT_IDS.get(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = _URL_CREDENTIALS.sub("", self.formatException(record.exc_info))
        return json.dumps(line)
