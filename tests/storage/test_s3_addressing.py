"""The URL, prefix, region and TLS certificate of an S3 store."""

import secrets
import socket
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest

from keyblock.errors import Invalid, Unavailable
from keyblock.storage.store import StoreRefused
from tests.storage.minio_support import (
    BucketAdmin,
    MinioUser,
    get_endpoint,
    open_s3_store,
    run_http_server,
    run_proxy,
)


def test_prefixes_separate_objects_probes_and_a_shared_cache(servers, tmp_path):
    (bucket := BucketAdmin(servers)).set_versioning()
    prefixes = ["team/a", "team/ab/", "my%20team"]
    stores = [open_s3_store(servers, tmp_path, f"{bucket.name}/{prefix}") for prefix in prefixes]
    for prefix, store in zip(prefixes, stores, strict=True):
        assert store.list_cached() == set()
        assert store.compare_and_swap("a/b", prefix.encode(), None)
        assert store.get_local_path("a/b").read_bytes() == prefix.encode()

    stores[0].delete(["a/b"])
    stores[0].delete_old_versions("a/")

    assert [store.list_cached() for store in stores] == [set(), {"a/b"}, {"a/b"}]
    assert sorted(version.object_name for version in bucket.list_versions("")) == [
        "my team/a/b", "my team/probe", "team/a/probe", "team/ab/a/b", "team/ab/probe",
    ]  # fmt: skip


def test_permissions_on_the_prefix_are_sufficient(servers, tmp_path):
    bucket, user = BucketAdmin(servers), MinioUser(servers)
    user.restrict_to_prefix(bucket.name, "team")
    store = open_s3_store(servers, tmp_path, f"{bucket.name}/team", s3_region="us-east-1", **user.settings)
    assert store.compare_and_swap("a/b", b"content", None)
    assert [listed.key for listed in store.list("a/")] == ["a/b"]
    store.delete(["a/b"])

    with pytest.raises(StoreRefused, match=r"AccessDenied.*permissions"):
        open_s3_store(servers, tmp_path, f"{bucket.name}/other", **user.settings).get("a/b")


@pytest.mark.parametrize("path", ["", "UPPER", "bucket/../other", "bucket//a", "bucket/a?key=secret-value"])
def test_a_malformed_url_is_rejected(servers, tmp_path, path):
    with pytest.raises(Invalid, match="KEYBLOCK_S3_URL must be") as raised:
        open_s3_store(servers, tmp_path, path)
    assert "secret-value" not in raised.value.message


def test_the_region_is_used_or_discovered_and_a_wrong_one_is_reported(regional_servers, tmp_path):
    bucket = secrets.token_hex(8)
    open_s3_store(regional_servers, tmp_path, bucket, s3_region="eu-west-1").put("a/b", b"content")
    assert open_s3_store(regional_servers, tmp_path, bucket).get("a/b") == b"content"
    with pytest.raises(StoreRefused, match=r"eu-west-1.*KEYBLOCK_S3_REGION"):
        open_s3_store(regional_servers, tmp_path, bucket, s3_region="us-west-2").get("a/b")


def test_an_untrusted_certificate_is_reported_and_ssl_cert_file_trusts_it(servers, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    with run_proxy(servers, tls=tls) as proxy:
        with pytest.raises(Unavailable, match=r"untrusted certificate \(self.signed.*SSL_CERT_FILE"):
            open_s3_store(servers, tmp_path, "bucket", proxy.address).get("a/b")

        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert open_s3_store(servers, tmp_path, "bucket", proxy.address).compare_and_swap("a/b", b"", None)


def test_https_to_a_plain_http_port_is_reported(servers, tmp_path):
    with pytest.raises(Unavailable, match=r"TLS.*scheme"):
        open_s3_store(servers, tmp_path, "bucket", f"https://{get_endpoint(servers)}").get("a/b")


def test_an_unknown_host_is_reported(servers, tmp_path, monkeypatch):
    def fail_lookup(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)
    with pytest.raises(Unavailable, match=r"localhost:1 has an unknown host name"):
        open_s3_store(servers, tmp_path, "bucket", "http://localhost:1").get("a/b")


@pytest.mark.parametrize("status", [200, 403])
def test_a_server_that_is_not_s3_is_reported(servers, tmp_path, status):
    class PageHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(b"<!doctype html><p>A web console")

    with run_http_server(PageHandler) as url, pytest.raises(Unavailable, match=r"not S3's.*KEYBLOCK_S3_URL"):
        open_s3_store(servers, tmp_path, "bucket", url).get("a/b")
