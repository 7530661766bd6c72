from contextlib import contextmanager

import pytest

from tests.cluster import Servers


@contextmanager
def run_minio(directory):
    servers = Servers(directory)
    try:
        servers.minio.start()
        yield servers
    finally:
        servers.kill()


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """A running MinIO, without Redis. Tests that share it use their own buckets and users."""
    with run_minio(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture
def regional_servers(servers, tmp_path, monkeypatch):
    """A second MinIO in the region eu-west-1. The `servers` parameter gives its tests the `cluster` marker."""
    monkeypatch.setenv("MINIO_SITE_REGION", "eu-west-1")
    with run_minio(tmp_path / "servers") as regional:
        yield regional
