import sys
from dataclasses import dataclass

import pytest

from keyblock import Keyblock
from keyblock.api.service import Service
from keyblock.settings import Settings
from keyblock_gateway import app
from keyblock_gateway.access import OWN_ACCOUNT_KEY
from tests.cluster import Cluster
from tests.gateway import kernel_tracing
from tests.gateway.http_helpers import READ_TOKEN, TOKEN
from tests.photos import write_scenes
from tests.processes import GatewayProcess


@pytest.fixture(scope="session")
def photo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    write_scenes(directory, range(24))
    return directory


@pytest.fixture(scope="session")
def gateway(tmp_path_factory, photo_directory):
    """A real server with both tokens, and the collection `photos`, which tests only read."""
    data = tmp_path_factory.mktemp("gateway")
    settings = {"KEYBLOCK_DATA": data, "KEYBLOCK_TOKEN": TOKEN, "KEYBLOCK_READ_TOKEN": READ_TOKEN}
    with GatewayProcess(settings, command=[sys.executable, kernel_tracing.__file__]) as gateway:
        with Keyblock(server=gateway.url, token=TOKEN) as library:
            library.collection("photos").add(photo_directory)
            library.collection("photos").train(enable=["irm", "gabor", "color-names"])
        yield gateway


@dataclass(frozen=True)
class GatewayDeployment:
    """A running gateway with both tokens. Further gateways started with `store_env` share its store."""

    gateway: GatewayProcess
    store_env: dict
    cluster: Cluster | None


@pytest.fixture(scope="session", params=["embedded", pytest.param("cluster", marks=pytest.mark.cluster)])
def deployment(request, tmp_path_factory, photo_directory):
    """A gateway in each mode, with the collection `photos`."""
    directory = tmp_path_factory.mktemp(request.param)
    cluster = Cluster(directory, concurrency=1) if request.param == "cluster" else None
    store_env = {"KEYBLOCK_DATA": directory / "data"} | (cluster.env if cluster else {})
    gateway = GatewayProcess(store_env | {"KEYBLOCK_TOKEN": TOKEN, "KEYBLOCK_READ_TOKEN": READ_TOKEN})
    if cluster:
        cluster.gateway = gateway
    with cluster or gateway:
        with Keyblock(server=gateway.url, token=TOKEN) as library:
            library.collection("photos").add(photo_directory)
        yield GatewayDeployment(gateway, store_env, cluster)


@pytest.fixture
def library(gateway):
    with Keyblock(server=gateway.url, token=TOKEN) as instance:
        yield instance


@pytest.fixture
def service(tmp_path):
    instance = Service(Settings(data=tmp_path))
    yield instance
    instance.close()


@pytest.fixture
def tokenless_client(service):
    """A client of an application in this process, which has no token and no collection."""
    client = app.GatewayApp(service).test_client()
    client.environ_base[OWN_ACCOUNT_KEY] = lambda: True
    return client
