"""Every test that takes `library` or `command` runs on one machine, and again through a cluster's gateway."""

import secrets

import pytest

from keyblock import Keyblock
from tests.commands import Command
from tests.photos import write_scenes


@pytest.fixture(scope="package", params=["embedded", "cluster"])
def settings(request, tmp_path_factory):
    data_setting = {"KEYBLOCK_DATA": str(tmp_path_factory.mktemp("data"))}
    if request.param == "embedded":
        yield data_setting
        return
    from tests.cluster import Cluster

    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield data_setting | {"KEYBLOCK_SERVER": cluster.url, "KEYBLOCK_TOKEN": cluster.token}


@pytest.fixture(scope="package")
def library(settings):
    with Keyblock(*(settings.get(f"KEYBLOCK_{name}") for name in ("DATA", "SERVER", "TOKEN"))) as client:
        yield client


@pytest.fixture(scope="package")
def command(settings):
    return Command(settings)


@pytest.fixture
def new_collection(library):
    """A collection that does not exist yet."""
    return library.collection(f"test-{secrets.token_hex(4)}")


@pytest.fixture(scope="session")
def scene_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    write_scenes(directory, range(150))
    return directory


@pytest.fixture(scope="package")
def scenes(library, scene_directory):
    """150 images in two segments, which tests only read."""
    collection = library.collection("scenes")
    collection.add(scene_directory)
    collection.train(enable=["irm", "gabor", "color-names"])
    return collection


@pytest.fixture(scope="package")
def wang(library, data):
    collection = library.collection("wang")
    collection.add(data / "wang/database")
    return collection
