import shutil

import numpy as np
import pyarrow as pa
import pytest

from keyblock.collection.image_records import build_field_column
from keyblock.collection.packs import Extent, build_extent_column
from keyblock.errors import Damaged
from keyblock.storage.bundle import Bundle, encode_bundle, read_verified_bundle
from keyblock.storage.columns import RaggedArray, build_text_column, take_text
from keyblock.storage.directory import DirectoryStore

ARRAYS = {
    "vectors": np.arange(24, dtype=np.float16).reshape(2, 3, 4),
    "bin_major": np.arange(15, dtype=np.uint16).reshape(3, 5).copy("F"),
    "strided": np.arange(20, dtype=np.uint64)[::3],
    "flags": np.array([True, False, True]),
    "extents": build_extent_column([Extent("0123456789abcdef", 1, 2, 2**64 - 1)]),
    "dates": np.array(["1952-03", ""], np.bytes_),
    "empty": np.empty((0, 7), np.float32),
    "scalar": np.array(2.5),
}
ARROW_ARRAYS = {
    "text": pa.array(["", "Łódź", "x" * 50, "unused"])[:3],
    "field": build_field_column([None, "Oslo", "Oslo", "", "Bergen"]),
    "number": pa.array([1.5, None]),
    "boolean": pa.array([None, True]),
    "list": pa.array([["a", "b"], None, []]),
}


@pytest.fixture
def store(tmp_path):
    return DirectoryStore(tmp_path / "store")


def corrupt_bytes(path, content):
    path.write_bytes(path.read_bytes().replace(content, bytes(len(content))))


def test_arrays_keep_their_dtype_shape_and_order_and_are_not_copied(store):
    store.put("key", encode_bundle(ARRAYS))
    bundle = Bundle(store, "key")
    assert list(bundle) == list(ARRAYS)
    for name, expected in ARRAYS.items():
        np.testing.assert_array_equal(bundle[name], expected, strict=True)
        assert not bundle[name].flags.writeable
    assert bundle["bin_major"].flags.f_contiguous
    assert bundle["vectors"].flags.c_contiguous


def test_a_bundle_is_a_standard_arrow_file_with_typed_columns(store):
    store.put("key", encode_bundle(ARROW_ARRAYS | ARRAYS))
    table = pa.ipc.open_file(store.get("key")).read_all()
    table.validate(full=True)
    assert table["strided"][0].as_py() == ARRAYS["strided"].tolist()
    for name, expected in ARROW_ARRAYS.items():
        assert Bundle(store, "key")[name].equals(expected)
        assert table[name][0].values.equals(expected)


@pytest.mark.parametrize("item_shape", [(), (32,), (2, 3)])
@pytest.mark.parametrize("item_counts", [[3, 0, 1], [0, 0]])
def test_ragged_rows_keep_their_lengths(store, item_shape, item_counts):
    rows = [np.random.default_rng(count).random((count, *item_shape), np.float32) for count in item_counts]
    store.put("key", encode_bundle({"points": RaggedArray.from_rows(rows)}))
    stored = Bundle(store, "key")["points"]
    assert len(stored) == len(rows)
    for index, expected in enumerate(rows):
        np.testing.assert_array_equal(stored[index], expected, strict=True)


@pytest.mark.parametrize("values", [["", "Łódź", "x"], ["", ""], ["a", "a", "", "", "b", "a"]])
@pytest.mark.parametrize("build_column", [build_text_column, build_field_column])
def test_text_is_read_by_row_index(store, build_column, values):
    store.put("key", encode_bundle({"text": build_column(values)}))
    assert take_text(Bundle(store, "key")["text"], np.arange(len(values))[::-1]) == values[::-1]


def test_a_bundle_may_have_no_columns(store):
    store.put("key", encode_bundle({}))
    assert dict(Bundle(store, "key")) == read_verified_bundle(store, "key") == {}


def test_damage_to_any_byte_is_detected_and_never_changes_a_column(store):
    columns = {"field": ARROW_ARRAYS["field"], "flags": ARRAYS["flags"]}
    store.put("key", encode_bundle(columns))
    path, content = store.get_local_path("key"), store.get("key")
    variants = [content[:length] for length in range(0, len(content), 97)]
    variants += [
        content[:i] + bytes([content[i] ^ 1 << i % 8]) + content[i + 1 :] for i in range(len(content))
    ]
    for variant in variants:
        path.write_bytes(variant)
        with pytest.raises(Damaged):
            read_verified_bundle(store, "key")
        try:
            stored = dict(Bundle(store, "key"))
        except Damaged:
            continue
        assert {n: c.tolist() for n, c in stored.items()} == {n: c.tolist() for n, c in columns.items()}


def test_a_damaged_column_does_not_affect_the_others(store):
    store.put("key", encode_bundle(ARRAYS))
    corrupt_bytes(store.get_local_path("key"), ARRAYS["vectors"].tobytes())
    bundle = Bundle(store, "key")
    assert bundle["flags"].tolist() == [True, False, True]
    with pytest.raises(Damaged, match="key is damaged"):
        bundle["vectors"]


def test_out_of_bounds_offsets_with_valid_checksums_are_damage(store):
    offsets = np.array([0, 1, 2], np.int32)
    text = pa.Array.from_buffers(pa.string(), 2, [None, pa.py_buffer(offsets), pa.py_buffer(b"ab")])
    offsets[1] = 1 << 30
    store.put("key", encode_bundle({"name": text}))
    with pytest.raises(Damaged):
        Bundle(store, "key")["name"]


@pytest.mark.parametrize("content", [b"ARROW1", ARRAYS["vectors"].tobytes()], ids=["header", "column"])
def test_a_damaged_cached_copy_is_fetched_again(store, tmp_path, content):
    cached_path = tmp_path / "cached"

    class CachingStore:
        def get_local_path(self, key):
            return (
                cached_path if cached_path.exists() else shutil.copy(store.get_local_path(key), cached_path)
            )

        def evict_cached(self, key):
            cached_path.unlink()

    store.put("key", encode_bundle(ARRAYS))
    corrupt_bytes(CachingStore().get_local_path("key"), content)
    np.testing.assert_array_equal(Bundle(CachingStore(), "key")["vectors"], ARRAYS["vectors"])
