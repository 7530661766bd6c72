import os

import pytest
from hypothesis import settings

from tests.requirements import require_photo_sets

# The default S3 credential chain would otherwise ask a cloud metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

_MARKERS_BY_DIRECTORY = {
    "dashboard": "browser",
    "cluster_mode": "cluster",
    "encoders": "neural",
    "end_to_end": "slow",
}
_MARKERS_BY_FIXTURE = {"browser": "browser", "servers": "cluster", "data": "slow", "deployment": "slow"}

_MARKERS_BY_FILE = {"test_encoder.py": "neural"} | dict.fromkeys(
    (
        "test_budget.py", "test_evaluate.py", "test_experiments.py", "test_full_disk.py", "test_fuzzing.py",
        "test_installation.py", "test_manual.py", "test_own_account.py", "test_races.py", "test_stalled_clients.py",
    ),
    "slow",
)  # fmt: skip


def pytest_itemcollected(item):
    """Mark each test by what it needs, so that `make test-quick` can leave it out."""
    directory = item.path.parent.name
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    markers = {_MARKERS_BY_DIRECTORY.get(directory), _MARKERS_BY_FILE.get(item.path.name)}
    markers |= {_MARKERS_BY_FIXTURE.get(name) for name in item.fixturenames if name not in parameters}
    markers |= {
        "cluster" for value in parameters.values() if isinstance(value, str) and value in ("cluster", "minio")
    }
    for marker in markers - {None}:
        item.add_marker(marker)
    # Tests that share servers go to one process: those of a file, and the end-to-end tests of one mode.
    mode = parameters.get("settings") if directory == "end_to_end" else None
    item.add_marker(pytest.mark.xdist_group(mode or f"{directory}-{item.path.stem}"))


@pytest.fixture(scope="session")
def data():
    """The directory of labelled photo sets and format samples."""
    return require_photo_sets()
