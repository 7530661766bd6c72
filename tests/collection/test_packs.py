import pytest

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.packs import NO_FILE, read_files, read_pack_index, write_pack
from keyblock.errors import Damaged
from keyblock.storage.directory import DirectoryStore


@pytest.fixture
def collection(tmp_path):
    return CollectionHandle.create(DirectoryStore(tmp_path), "photos")


@pytest.mark.parametrize("file_count", [3, 2000])
def test_pack_index_lists_kind_names_and_extents(collection, file_count):
    files = [b"x" * index for index in range(file_count)]
    names = [f"año/{index}.jpg" for index in range(file_count)]
    extents = write_pack(collection, files, names, "previews")
    assert extents[0] == NO_FILE
    assert read_pack_index(collection, extents[1].pack) == ("previews", ["", *names[1:]], extents)
    assert list(read_files(collection, extents)) == files


@pytest.mark.parametrize("offset", [0, 8, 11, 40])
def test_corrupt_pack_index_raises_damaged_and_leaves_files_readable(collection, offset):
    extents = write_pack(collection, [b"first", b"second"], ["a", "b"], "originals")
    path = collection.store.get_local_path(collection.prefix + extents[0].pack)
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
    with pytest.raises(Damaged):
        read_pack_index(collection, extents[0].pack)
    assert list(read_files(collection, extents)) == [b"first", b"second"]
