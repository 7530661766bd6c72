"""One cluster serves all these tests, and is restored before each."""

import secrets
from contextlib import suppress

import pytest

from keyblock import Keyblock, KeyblockError
from tests.cluster import Cluster, wait_until
from tests.cluster_mode.faults import (
    RECOVERY_TIMEOUT_SECONDS,
    FaultSwitches,
    PausedImport,
    compute_rankings,
    generate_photos,
)


@pytest.fixture(scope="session")
def fault_switches(tmp_path_factory):
    return FaultSwitches(tmp_path_factory.mktemp("faults"))


@pytest.fixture
def faults(fault_switches):
    yield fault_switches
    fault_switches.disable_all()


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory, fault_switches):
    with Cluster(tmp_path_factory.mktemp("cluster"), extra_env=fault_switches.env) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def remote_library(shared_cluster):
    with Keyblock(server=shared_cluster.url, token=shared_cluster.token) as library:
        yield library


@pytest.fixture
def cluster(shared_cluster, remote_library):
    """Return the cluster with one worker, recovered from any earlier test's outage."""

    def is_recovered():
        shared_cluster.start()
        with suppress(KeyblockError):
            return remote_library.collections() and len(remote_library.workers().workers) == 1

    while len(shared_cluster.workers) > 1:
        shared_cluster.workers.pop().kill()
    wait_until(is_recovered, RECOVERY_TIMEOUT_SECONDS)
    return shared_cluster


@pytest.fixture
def empty_collection(cluster, remote_library):
    return remote_library.collection(f"test-{secrets.token_hex(4)}")


@pytest.fixture
def indexed_collection(cluster, remote_library):
    """Return a cluster collection of `generate_photos`, which tests must not modify."""
    collection = remote_library.collection("indexed")
    if not collection.create().images:
        collection.add_bytes(generate_photos())
    return collection


@pytest.fixture
def paused_import(remote_library, empty_collection, faults):
    return PausedImport(remote_library, empty_collection, faults)


@pytest.fixture(scope="session")
def embedded_collection(tmp_path_factory):
    """Yield an embedded collection of `generate_photos`."""
    with Keyblock(tmp_path_factory.mktemp("embedded")) as library:
        collection = library.collection("photos")
        collection.add_bytes(generate_photos())
        yield collection


@pytest.fixture(scope="session")
def assert_matches_embedded(embedded_collection):
    """Return an assertion that a collection has each photo once, and ranks them as the embedded mode does."""
    expected = compute_rankings(embedded_collection)

    def assert_matches(collection):
        assert [image.name for image in collection.images()] == sorted(name for name, _ in generate_photos())
        assert compute_rankings(collection) == expected

    return assert_matches
