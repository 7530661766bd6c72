import io

from keyblock import Filter, Keyblock
from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.collection.fields.writing import write_field_changes
from tests.photos import encode_image, make_scene

CELLS = ["25.03.1952", "01.02.1952", "1961", "unknown"]


def test_an_unnormalized_taken_field_sets_capture_dates_and_survives_a_csv_round_trip(tmp_path):
    with Keyblock(tmp_path) as library:
        scans = library.collection("scans")
        scans.add_bytes(
            [(f"{seed}.jpg", encode_image(make_scene(96, 64, seed))) for seed in range(len(CELLS))]
        )
        catalog = library.connection.backend.catalog
        handle = catalog.open_collection("scans")

        def store_cells(manifest):
            snapshot = catalog.get_snapshot(handle)
            addresses = snapshot.require_addresses([f"{seed}.jpg" for seed in range(len(CELLS))])
            changes = {address: {"Taken": cell} for address, cell in zip(addresses, CELLS, strict=True)}
            write_field_changes(handle, manifest, snapshot, changes)

        handle.commit(store_cells)
        export = Upload("export.csv", io.BytesIO(scans.images_csv().read()))

        assert library.connection.call(ops.SET_FIELDS, [export], collection="scans").changed == 0
        assert [image.fields["Taken"] for image in scans.images()] == CELLS
        dated = scans.images(Filter(taken_to="1952"), sort="taken")
        assert [image.taken for image in dated] == ["1952-02-01", "1952-03-25"]
