"""Clients, users and a fault-injecting loopback proxy for a test's own MinIO."""

import secrets
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode, urlsplit

import urllib3
from minio import Minio, MinioAdmin
from minio.credentials import AssumeRoleProvider, StaticProvider
from minio.signer import presign_v4
from minio.versioningconfig import VersioningConfig

from keyblock.settings import Settings
from keyblock.storage.s3 import S3Store


def get_endpoint(servers):
    return servers.env["KEYBLOCK_S3_URL"].split("/")[2]


def open_s3_store(servers, data, bucket, address=None, **overrides):
    values = {name.removeprefix("KEYBLOCK_").lower(): value for name, value in servers.env.items()}
    url = f"{address or f'http://{get_endpoint(servers)}'}/{bucket}"
    return S3Store(Settings.parse(values | {"data": data, "s3_url": url} | overrides))


def _get_root_credentials(servers):
    return StaticProvider(servers.env["KEYBLOCK_S3_ACCESS_KEY"], servers.env["KEYBLOCK_S3_SECRET_KEY"])


class BucketAdmin:
    """Creates a bucket, and inspects it with the root credentials."""

    def __init__(self, servers, name=None):
        self.name = name or secrets.token_hex(8)
        self._endpoint, self._credentials = get_endpoint(servers), _get_root_credentials(servers)
        self.client = Minio(endpoint=self._endpoint, credentials=self._credentials, secure=False)
        self.client.make_bucket(bucket_name=self.name)

    def set_versioning(self, status="Enabled"):
        self.client.set_bucket_versioning(bucket_name=self.name, config=VersioningConfig(status))

    def list_versions(self, prefix):
        """Return the versions and the delete markers below `prefix`."""
        return list(
            self.client.list_objects(
                bucket_name=self.name, prefix=prefix, recursive=True, include_version=True
            )
        )

    def list_uploads(self):
        """Return the XML listing of the incomplete multipart uploads of the object `a/b`."""
        query = {"uploads": "", "prefix": "a/b"}
        url = self._sign_bucket_url(query)
        response = urllib3.request("GET", url)
        assert response.status == 200, response.data
        return response.data

    def _sign_bucket_url(self, query):
        url = urlsplit(f"http://{self._endpoint}/{self.name}?{urlencode(sorted(query.items()))}")
        options = {"region": "us-east-1", "date": datetime.now(UTC), "expires": 60}
        return presign_v4(method="GET", url=url, credentials=self._credentials.retrieve(), **options).geturl()

    def read_all_versions(self, prefix):
        return b"".join(
            self.client.get_object(
                bucket_name=self.name, object_name=v.object_name, version_id=v.version_id
            ).read()
            for v in self.list_versions(prefix)
            if not v.is_delete_marker
        )


class MinioUser:
    """A user with every permission except those passed to `deny`."""

    def __init__(self, servers):
        self.access_key, self.secret_key = secrets.token_hex(8), secrets.token_hex(16)
        self._url = f"http://{get_endpoint(servers)}"
        self._admin = MinioAdmin(
            endpoint=get_endpoint(servers), credentials=_get_root_credentials(servers), secure=False
        )
        self._admin.user_add(access_key=self.access_key, secret_key=self.secret_key)
        self.deny()
        self._admin.policy_set(policy_name=self.access_key, user=self.access_key)

    @property
    def settings(self):
        return {"s3_access_key": self.access_key, "s3_secret_key": self.secret_key}

    @property
    def env(self):
        return {f"KEYBLOCK_{name.upper()}": value for name, value in self.settings.items()}

    def deny(self, *actions, resource="*"):
        statements = [{"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}]
        if actions:
            statements.append({"Effect": "Deny", "Action": actions, "Resource": [f"arn:aws:s3:::{resource}"]})
        self._set_policy(statements)

    def restrict_to_prefix(self, bucket, prefix):
        resource = f"arn:aws:s3:::{bucket}"
        condition = {"StringLike": {"s3:prefix": [f"{prefix}/*"]}}
        object_actions = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
        self._set_policy(
            [
                {"Effect": "Allow", "Action": object_actions, "Resource": [f"{resource}/{prefix}/*"]},
                {
                    "Effect": "Allow",
                    "Action": ["s3:ListBucket"],
                    "Resource": [resource],
                    "Condition": condition,
                },
            ]
        )

    def assume_role(self):
        """Return temporary credentials with a session token."""
        keys = {"access_key": self.access_key, "secret_key": self.secret_key}
        return AssumeRoleProvider(sts_endpoint=self._url, **keys).retrieve()

    def _set_policy(self, statements):
        self._admin.policy_add(
            policy_name=self.access_key, policy={"Version": "2012-10-17", "Statement": statements}
        )


@dataclass
class Fault:
    """Fails `count` requests of `method` whose path contains `text`. With `is_applied`, MinIO gets them too."""

    method: str
    text: str
    status: int
    code: str
    count: int = 1000
    is_applied: bool = False
    hit_count: int = 0


@dataclass
class Proxy:
    address: str = ""
    faults: list[Fault] = field(default_factory=list)


@contextmanager
def run_http_server(handler_class, tls=None):
    """Yield the URL of a loopback server. `tls` is an `ssl.SSLContext`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def run_proxy(servers, rewrite_headers=lambda headers: headers, tls=None):
    proxy = Proxy()

    class ProxyHandler(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            matching = (f for f in proxy.faults if f.method == self.command and f.text in self.path)
            fault = next((f for f in matching if f.hit_count < f.count), None)
            if fault is None or fault.is_applied:
                url = f"http://{get_endpoint(servers)}{self.path}"
                response = urllib3.request(
                    self.command, url, body=body, headers=rewrite_headers(dict(self.headers))
                )
                status, headers, content = response.status, response.headers, response.data
            if fault:
                fault.hit_count += 1
                status, content = fault.status, f"<Error><Code>{fault.code}</Code></Error>".encode()
                headers = {"Content-Type": "application/xml", "Content-Length": len(content)}
            self.send_response_only(status)
            for name, value in [*headers.items(), ("Connection", "close")]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request

    with run_http_server(ProxyHandler, tls) as proxy.address:
        yield proxy
