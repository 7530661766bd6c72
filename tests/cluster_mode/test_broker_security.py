"""Celery and redis-py interpret KEYBLOCK_REDIS_URL equally, use no other Redis, and verify its certificate."""

import socket
import subprocess
from contextlib import closing

import pytest
import redis

from keyblock import Keyblock
from keyblock.errors import Invalid, Unavailable
from keyblock.jobs.broker import Broker, translate_redis_errors
from keyblock.settings import Settings
from tests.cluster import Cluster, Program
from tests.cluster_mode.faults import generate_photos
from tests.processes import find_free_port
from tests.requirements import require_program

pytestmark = pytest.mark.cluster

CLIENT_CALLS = {
    "redis-py": lambda broker: broker.read_state(),
    "kombu": lambda broker: broker.app.send_task("task", queue="search", ignore_result=True),
    "result backend": lambda broker: broker.app.backend.store_result("task", 1, "SUCCESS"),
}


def open_broker(redis_url, s3_url="http://127.0.0.1/bucket", **settings):
    return closing(Broker(Settings(redis_url=redis_url, s3_url=s3_url, **settings)))


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """Yield the port of a Redis with a self-signed certificate for 127.0.0.1, and that certificate's path.

    Each test uses its own database number, as Kombu shares connections between URLs that differ only in TLS options.
    """
    directory, port = tmp_path_factory.mktemp("tls"), find_free_port()
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    subprocess.run(
        [require_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key,
         "-out", certificate, "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"],
        check=True, capture_output=True,
    )  # fmt: skip
    command = [
        require_program("redis-server"), "--bind", "127.0.0.1", "--port", 0, "--tls-port", port,
        "--tls-auth-clients", "no",
        "--tls-cert-file", certificate, "--tls-key-file", key, "--save", "", "--dir", directory,
    ]  # fmt: skip

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server = Program(directory, command, {}, is_listening)
    try:
        server.start()
        yield port, certificate
    finally:
        server.kill()


@pytest.mark.parametrize(
    "url",
    [
        "rediss://127.0.0.1:{port}/0",
        "rediss://127.0.0.1:{port}/1?ssl_cert_reqs=required",
        "rediss://localhost:{port}/2?ssl_ca_certs={certificate}",
    ],
)
@pytest.mark.parametrize("client_name", CLIENT_CALLS)
def test_untrusted_or_mismatched_certificate_is_named_as_the_cause(tls_redis, url, client_name):
    port, certificate = tls_redis
    with (
        open_broker(url.format(port=port, certificate=certificate)) as broker,
        pytest.raises(Unavailable, match="certificate is not trusted"),
        translate_redis_errors(),
    ):
        CLIENT_CALLS[client_name](broker)


@pytest.mark.parametrize(
    ("url_suffix", "database"),
    [
        ("127.0.0.1:{port}/3", 3),
        ("127.0.0.1:{port}/4?ssl_ca_certs={certificate}", 4),
        ("127.0.0.1:{port}/0?db=5&ssl_ca_certs={certificate}&protocol=2", 5),
        ("localhost:{port}?db=6&ssl_ca_certs={certificate}&ssl_check_hostname=false&protocol=3", 6),
        ("localhost:{port}/7?ssl_cert_reqs=none&client_name=named&max_connections=20", 7),
    ],
)
def test_url_options_apply_equally_to_all_clients(tls_redis, monkeypatch, url_suffix, database):
    port, certificate = tls_redis
    if "?" not in url_suffix:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    url = "rediss://" + url_suffix.format(port=port, certificate=certificate)
    with open_broker(url) as broker, redis.Redis.from_url(url) as client:
        client.flushall()
        for call in CLIENT_CALLS.values():
            call(broker)

        assert broker.read_state().queue_lengths["search"] == 1
        assert list(client.info("keyspace")) == [f"db{database}"]
        assert client.exists("keyblock:bucket:search", "keyblock:bucket:celery-task-meta-task") == 2
        clients = [entry for entry in client.client_list() if entry["db"] == str(database)]
        assert len(clients) >= 4
        assert {entry["name"] for entry in clients} == {"named" if "client_name" in url else ""}


@pytest.mark.parametrize(
    "url",
    ["nonsense", "unix:///redis.sock", "redis://127.0.0.1?typo=1", "redis://127.0.0.1?decode_responses=1"],
)
def test_unsupported_url_is_rejected(url):
    with pytest.raises(Invalid, match="KEYBLOCK_REDIS_URL must be"):
        open_broker(url)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"s3_url": "http://127.0.0.1/bucket/team/"}, "keyblock:bucket/team:"),
        ({"redis_prefix": "staging:"}, "staging:"),
        ({"redis_prefix": "a[1]*"}, "a%5B1%5D%2A:"),
    ],
)
def test_key_prefix_defaults_to_the_bucket_and_contains_no_glob_character(settings, expected):
    with open_broker("redis://127.0.0.1", **settings) as broker:
        assert broker.prefix == expected


def test_celery_environment_variables_are_ignored(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other_broker:
        other_url = f"redis://127.0.0.1:{other_broker.getsockname()[1]}/0"
        names = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
        variables = {f"CELERY_{name}": other_url for name in names}
        variables |= {
            "CELERY_CONFIG_MODULE": "another_project.config",
            "CELERY_LOADER": "another_project:Loader",
        }
        with (
            Cluster(tmp_path, concurrency=1, extra_env=variables) as cluster,
            Keyblock(server=cluster.url, token=cluster.token) as library,
        ):
            files = generate_photos()[:5]
            assert library.collection("photos").add_bytes(files).indexed == 5
            assert library.collection("photos").search(files[0][1]).matches[0].name == files[0][0]
        other_broker.setblocking(False)
        with pytest.raises(BlockingIOError):
            other_broker.accept()
