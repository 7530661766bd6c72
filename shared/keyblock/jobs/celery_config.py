"""The Celery configuration that senders and workers share, derived from `KEYBLOCK_REDIS_URL`."""

from typing import Any
from urllib.parse import quote, urlsplit

import redis
from celery import Celery
from celery.loaders.app import AppLoader
from kombu.utils.url import as_url

from keyblock.errors import Invalid
from keyblock.settings import Settings

_TIMEOUTS = {"socket_timeout": 3.5, "socket_connect_timeout": 3.5}
_KOMBU_OPTION_PREFIXES = ("socket_", "client_name", "health_check_interval", "retry_on_timeout")


class _IsolatedLoader(AppLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """Ignore CELERY_CONFIG_MODULE."""


class _IsolatedCelery(Celery):  # type: ignore[misc]
    """Ignores CELERY_BROKER_URL and related variables, which may be meant for another application."""

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self.conf.get("broker_url"), **options)

    connection_for_read = connection_for_write


def create_redis_client(settings: Settings) -> redis.Redis:
    try:
        pool = redis.ConnectionPool.from_url(_get_redis_url(settings), max_connections=4096, **_TIMEOUTS)
        pool.make_connection()  # This validates the URL's options without connecting.
        if {"path", "decode_responses"} & pool.connection_kwargs.keys():
            raise ValueError("unix sockets and decode_responses are not supported")
    except (ValueError, TypeError, redis.RedisError) as error:
        message = f"KEYBLOCK_REDIS_URL must be redis(s)://:password@host:port/database: {error}"
        raise Invalid(message, "invalid_setting") from None
    return redis.Redis.from_pool(pool)


def get_key_prefix(settings: Settings) -> str:
    """Return the prefix of every Redis key and channel. By default each bucket has its own."""
    prefix = settings.redis_prefix or f"keyblock:{urlsplit(settings.s3_url or '').path.strip('/')}"
    return quote(prefix.removesuffix(":"), safe=":/") + ":"  # Kombu uses it in glob patterns.


def create_celery_app(settings: Settings) -> Any:
    """redis-py parses the URL, because Kombu rejects most of its options. Kombu negotiates `protocol` itself."""
    url = urlsplit(redis_url := _get_redis_url(settings))
    options = _TIMEOUTS | redis.connection.parse_url(redis_url)  # type: ignore[no-untyped-call]
    address = [options.get("host", "localhost"), *map(options.get, ("port", "username", "password"))]
    base_url = as_url(url.scheme, *address, path=str(options.get("db", 0)))
    tls_options = {name: value for name, value in options.items() if name.startswith("ssl_")}
    tls_options = {"ssl_cert_reqs": "required", **tls_options} if url.scheme == "rediss" else {}
    prefix_option = {"global_keyprefix": get_key_prefix(settings)}
    app = _IsolatedCelery("keyblock", loader=_IsolatedLoader, set_as_current=False, fixups=[])
    app.backend_cls = f"{base_url}?{url.query}"  # Unlike `result_backend`, no variable overrides this.
    app.conf.update(
        broker_url=base_url,
        broker_use_ssl=tls_options,
        broker_pool_limit=256,
        broker_transport_options={
            "health_check_interval": 5,
            **{name: value for name, value in options.items() if name.startswith(_KOMBU_OPTION_PREFIXES)},
            **prefix_option,
            "max_retries": 0,
            # The scheduler resends lost steps. The visibility timeout would also redeliver running ones.
            "ack_emulation": False,
            "priority_steps": [0],
        },
        task_publish_retry=False,
        redis_backend_use_ssl=tls_options,
        **{f"redis_{name}": seconds for name, seconds in _TIMEOUTS.items()},
        result_backend_transport_options={**prefix_option, "retry_policy": {"max_retries": 0}},
        result_expires=60,
    )
    return app


def _get_redis_url(settings: Settings) -> str:
    assert settings.redis_url
    return settings.redis_url.get_secret_value()
