import io
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from keyblock import Filter, Keyblock
from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.collection import integrity, repair
from keyblock.collection import snapshot as snapshot_module
from keyblock.collection.backup.exporting import stream_archive
from keyblock.collection.backup.restoring import restore_collection
from keyblock.collection.catalog import Catalog
from keyblock.collection.compaction import merge_segments
from keyblock.collection.fields.capture_dates import get_capture_dates
from keyblock.collection.fields.filters import get_allowed_masks
from keyblock.collection.fields.writing import write_field_changes
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.image_records import (
    ImageRecord,
    read_fields_by_id,
    read_image_records,
    write_image_bundles,
)
from keyblock.collection.packs import NO_FILE, read_pack_index, write_pack
from keyblock.collection.segment_record import FIELDS, FILES, Segment
from keyblock.collection.segments import MAX_SEGMENT_ROW_COUNT, delete_rows, write_bundle
from keyblock.collection.snapshot import open_bundle
from keyblock.settings import Settings
from keyblock.storage.columns import RaggedArray
from keyblock.storage.directory import DirectoryStore
from tests.photos import encode_image, make_scene

NAMES = [["é.jpg", "b/2.jpg", "Z.jpg", "b.jpg"], ["😀.jpg", "a.jpg", "\uffff.jpg"]]
"""The names of two segments, neither of which is sorted."""


class SyntheticCollection:
    """A collection of image records without photographs. Each descriptor group has one ragged column."""

    def __init__(self, directory, names_by_segment):
        settings = Settings(data=directory)
        self.store = DirectoryStore(settings.store_directory)
        self.catalog = Catalog(self.store, settings)
        self.handle = CollectionHandle.create(self.store, "photos")
        self.records = {}
        segments = [self.write_segment(names) for names in names_by_segment]
        self.handle.commit(lambda manifest: manifest.segments.extend(segments))

    def write_segment(self, names):
        extents = write_pack(self.handle, [name.encode() for name in names], names, "originals")
        for index, (name, extent) in enumerate(zip(names, extents, strict=True), len(self.records)):
            self.records[name] = ImageRecord(
                id=2**64 - 1 - index,
                name=name,
                sha256=f"{index:064x}",
                width=index,
                height=1,
                format="jpeg",
                taken="1952-03-25" if index % 2 else "",
                camera="Ñ" * (index % 3),
                added=0.5,
                original=extent,
                preview=NO_FILE,
                fields={"label": name} if index == 1 else {},
            )
        keys = write_image_bundles(self.handle, [self.records[name] for name in names])
        points = RaggedArray.from_rows([self.build_points(name) for name in names])
        for tag in self.handle.manifest.model.get_tags().values():
            keys[tag] = write_bundle(self.handle, {"points": points})
        return Segment(row_count=len(names), bundles=keys)

    def build_points(self, name):
        index = self.records[name].width
        return np.full((index % 3, 2), index, np.float32)

    def get_snapshot(self):
        return self.catalog.get_snapshot(self.handle)

    def remove_images(self, *names):
        snapshot = self.get_snapshot()
        self.handle.commit(lambda m: delete_rows(self.handle, m, snapshot, snapshot.require_addresses(names)))

    def set_fields(self, name, fields):
        snapshot = self.get_snapshot()
        changes = {snapshot.require_addresses([name])[0]: fields}
        self.handle.commit(lambda manifest: write_field_changes(self.handle, manifest, snapshot, changes))

    def measure_store_bytes(self):
        return sum(len(self.store.get(info.key)) for info in self.store.list(""))

    def assert_images(self, snapshot, names):
        assert sorted(snapshot.list_names()) == sorted(names)
        addresses = snapshot.require_addresses(names)
        assert snapshot.find_addresses_by_id([self.records[name].id for name in names]) == addresses
        for name, address in zip(names, addresses, strict=True):
            segment, expected = snapshot.segments[address[0]], self.records[name]
            record = read_image_records(segment.get_bundle(FILES))[address[1]]
            assert (
                replace(record, original=expected.original, fields=snapshot.get_fields(address)) == expected
            )
            assert list(snapshot.read_originals([address])) == [name.encode()]
            assert name in read_pack_index(snapshot.collection, record.original.pack).names
            points = segment.get_bundle("views")["points"][address[1]]
            np.testing.assert_array_equal(points, self.build_points(name), strict=True)
        for segment in snapshot.state.segments:
            assert integrity.find_damaged_tags(snapshot.collection, segment, snapshot.state.model) == []
        assert integrity.find_misindexed_names(snapshot.collection, snapshot.state) == []


@pytest.fixture
def photos(tmp_path):
    return SyntheticCollection(tmp_path, NAMES)


def test_unsorted_rows_are_found_by_name_and_id_and_ranked_by_name(photos):
    snapshot = photos.get_snapshot()
    photos.assert_images(snapshot, [*NAMES[0], *NAMES[1]])
    for segment, names in zip(snapshot.segments, NAMES, strict=True):
        assert segment.get_names(segment.name_ranks.argsort()) == sorted(names)
    assert snapshot.find_addresses(["b", "a.jpg", "a.jpg"]) == [None, (1, 1), (1, 1)]
    assert snapshot.find_addresses_by_id([0]) == [None]


def test_names_with_equal_hashes_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot_module, "compute_checksum", len)
    snapshot = SyntheticCollection(tmp_path, NAMES).get_snapshot()
    assert snapshot.find_addresses(["b.jpg", "x.jpg", "Z.jpg", "a.jpg"]) == [(0, 3), None, (0, 2), (1, 1)]


def test_a_merge_keeps_ids_fields_and_ragged_rows_and_drops_deleted_rows(photos):
    photos.remove_images("Z.jpg")
    merged, _ = merge_segments(photos.get_snapshot())
    photos.handle.commit(lambda manifest: setattr(manifest, "segments", [merged]))
    snapshot = photos.get_snapshot()
    photos.assert_images(snapshot, [name for name in photos.records if name != "Z.jpg"])
    fields_by_id = read_fields_by_id(snapshot.segments[0].get_bundle(FIELDS))
    assert fields_by_id == {r.id: r.fields for r in photos.records.values() if r.name != "Z.jpg"}


def test_an_export_keeps_ids_fields_and_ragged_rows_and_drops_deleted_rows(photos):
    photos.remove_images("Z.jpg")
    archive = b"".join(stream_archive(photos.handle, photos.handle.manifest))
    assert b"Z.jpg" not in archive
    restore_collection(photos.store, "copy", io.BytesIO(archive))
    photos.assert_images(
        photos.catalog.get_current_snapshot("copy"), [n for n in photos.records if n != "Z.jpg"]
    )


def test_a_deleted_image_is_not_found_and_its_mask_identifies_it(photos):
    photos.remove_images("Z.jpg")
    snapshot, image_id = photos.get_snapshot(), photos.records["Z.jpg"].id
    assert snapshot.find_addresses(["Z.jpg"]) == snapshot.find_addresses_by_id([image_id]) == [None]
    assert open_bundle(photos.handle, snapshot.state.segments[0].mask_key)["deleted_id"].tolist() == [
        image_id
    ]


@pytest.mark.parametrize(("index", "tag"), [(0, integrity.MASK), (1, integrity.SPARE_MASK)])
def test_a_damaged_mask_is_repaired_from_its_copy(photos, index, tag):
    photos.remove_images("Z.jpg")
    segment = photos.handle.manifest.segments[0]
    photos.store.put(photos.handle.prefix + segment.list_mask_keys()[index], b"damaged")
    assert integrity.find_damaged_tags(photos.handle, segment, photos.handle.manifest.model) == [tag]
    photos.handle.commit(lambda manifest: repair.repair_segment(photos.handle, manifest, segment, [tag]))
    photos.assert_images(photos.get_snapshot(), [name for name in photos.records if name != "Z.jpg"])


def test_a_stale_name_index_is_reported(photos):
    files = dict(photos.get_snapshot().segments[1].get_bundle(FILES))
    key = write_bundle(photos.handle, files | {"name_rank": files["name_rank"][[1, 0, 2]]})
    photos.handle.commit(lambda manifest: manifest.segments[1].bundles.update({FILES: key}))
    assert integrity.find_misindexed_names(photos.handle, photos.handle.manifest) == ["a.jpg", "😀.jpg"]


@pytest.mark.parametrize(("sort", "column"), [("name", "name"), ("-name", "name"), ("-taken", "taken")])
def test_pages_of_unsorted_segments_are_in_order(photos, tmp_path, sort, column):
    records = sorted(photos.records.values(), key=lambda r: (getattr(r, column), r.name), reverse="-" in sort)
    with Keyblock(tmp_path) as library:
        names, cursor = [], None
        while cursor or not names:
            page = library.connection.call(
                ops.LIST_IMAGES, collection="photos", sort=sort, limit=2, cursor=cursor
            )
            names, cursor = names + [image.name for image in page.images], page.next_cursor
    assert names == [record.name for record in records]


@pytest.mark.parametrize(("field_count", "value_bytes"), [(19, 4000), (200, 380)])
def test_76_kb_of_fields_on_one_image_do_not_pad_other_rows(tmp_path, field_count, value_bytes):
    photos = SyntheticCollection(tmp_path, [[f"{row}.jpg" for row in range(MAX_SEGMENT_ROW_COUNT)]])
    fields = {f"note{index}": "x" * value_bytes for index in range(1, field_count)} | {
        "taken": "y" * value_bytes
    }
    size_before = photos.measure_store_bytes()
    photos.set_fields("7.jpg", fields)
    assert photos.measure_store_bytes() - size_before <= 2_000_000
    snapshot, filter = photos.get_snapshot(), Filter(where=["note1!="], taken_to="1960")
    get_allowed_masks(snapshot, Filter(where=["note2!="]))  # This imports the compute kernels.
    tracemalloc.start()
    [mask] = get_allowed_masks(snapshot, filter)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes <= 2_000_000
    assert get_capture_dates(snapshot).columns[0].itemsize <= len("1952-03-25")
    assert np.flatnonzero(mask).tolist() == [7]
    assert snapshot.get_fields((0, 7)) == fields


def test_ids_survive_field_edits_and_replacement_and_a_search_imports_no_compute_kernels(tmp_path):
    with Keyblock(tmp_path) as library:
        photos, catalog = library.collection("photos"), library.connection.backend.catalog

        def list_ids():
            snapshot = catalog.get_current_snapshot("photos")
            return [
                snapshot.get_image_id(address) for address in snapshot.require_addresses(["a.jpg", "b.jpg"])
            ]

        photos.add_bytes(
            [("b.jpg", encode_image(make_scene(96, 64, 0))), ("a.jpg", encode_image(make_scene(96, 64, 1)))]
        )
        image_ids = list_ids()
        table = Upload("fields.csv", io.BytesIO(b"name,id\na.jpg,SKU-1\n"))
        library.connection.call(ops.SET_FIELDS, [table], collection="photos")
        photos.add_bytes([("a.jpg", encode_image(make_scene(96, 64, 2)))], replace=True)
        assert list_ids() == image_ids
        assert len(set(image_ids)) == 2
        assert photos.image("a.jpg").fields == {"id": "SKU-1"}
    # The audit hook also sees attempts to import pandas where it is not installed.
    script = (
        "import sys; from keyblock import Example, Keyblock; attempts = set();"
        "sys.addaudithook(lambda event, args: event == 'import' and attempts.add(args[0]));"
        "Keyblock(sys.argv[1]).collection('photos').search(Example(name='a.jpg'));"
        "print(sorted(attempts & {'pyarrow', 'pyarrow.compute', 'pandas'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "['pyarrow']\n"
