import pytest

from keyblock import Keyblock
from tests.commands import Command
from tests.evaluation.classes import write_photos


@pytest.fixture(scope="session")
def photo_root(tmp_path_factory):
    """`database` has 20 images of each class, and `queries` 10."""
    root = tmp_path_factory.mktemp("photos")
    write_photos(root / "database", range(20))
    write_photos(root / "queries", range(100, 110))
    return root


@pytest.fixture(scope="session")
def library(photo_root):
    with Keyblock(photo_root / "data") as opened:
        yield opened


@pytest.fixture(scope="session")
def command(photo_root):
    return Command({"KEYBLOCK_DATA": str(photo_root / "data")})


@pytest.fixture(scope="session")
def photos(library, photo_root):
    """The collection is shared between tests, which must not modify it."""
    collection = library.collection("photos")
    collection.add(photo_root / "database")
    return collection
