import pytest

from keyblock.api import operations as ops
from keyblock.client.collection import Collection
from keyblock.collection.catalog import Catalog
from keyblock.errors import Damaged
from keyblock.storage.bundle import Bundle
from tests.jobs.harness import COLLECTION_NAME, Harness, make_photo, make_photos

CORRUPTIONS = {
    "flip": lambda path: path.write_bytes(flip_bit(path.read_bytes())),
    "truncate": lambda path: path.write_bytes(path.read_bytes()[:30]),
    "delete": lambda path: path.unlink(),
}
REBUILDABLE_OBJECTS = [
    "files",
    "spare-files",
    "blocks",
    "views",
    "colour",
    "codes",
    "complexity",
    "codebook",
    "counts",
    "preview",
]


def flip_bit(data):
    """Flip a bit of the last byte that is not padding."""
    offset = len(data.rstrip(b"\0")) - 1
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


@pytest.fixture
def populated(harness):
    harness.run_import(make_photos(range(5)), make_photos(range(5, 9)))
    harness.set_fields(**{"p001.jpg": "Oslo"})
    harness.run_until_idle()
    return harness


def corrupt_object(harness, kind, corruption):
    """Damage an object of the first segment or of the model, and replace the catalog's caches."""
    collection = harness.collection
    segment, model = collection.manifest.segments[0], collection.manifest.model
    files = Bundle(harness.store, collection.prefix + segment.bundles["files"])
    keys = {tag.partition(":")[0]: key for tag, key in segment.bundles.items()}
    keys |= {column: max(files[column]["pack"].tolist()).decode() for column in ("original", "preview")}
    keys |= {"codebook": model.codebook.key, "counts": model.counts.key, "mask": segment.mask_key}
    keys["spare-mask"] = segment.spare_mask_key
    path = harness.store.get_local_path(collection.prefix + keys[kind])
    (CORRUPTIONS.get(corruption) or corruption)(path)
    harness.catalog = harness.service.catalog = Catalog(harness.store, harness.settings)
    return path


def test_intact_collection_has_no_problem(populated):
    report = Collection(populated, COLLECTION_NAME).check()
    assert (report.images, report.damaged, report.problems) == (9, 0, [])


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("kind", REBUILDABLE_OBJECTS)
def test_damage_never_changes_results_and_is_repaired_without_loss(populated, clock, kind, corruption):
    expected_answers, thumbnail = (
        populated.get_query_results(),
        populated.call_on_collection(ops.GET_THUMBNAIL, name="p003.jpg").read(),
    )
    corrupt_object(populated, kind, corruption)
    assert populated.call(ops.LIST_COLLECTIONS).collections[0].images == 9
    try:
        assert populated.get_query_results() == expected_answers
    except Damaged as error:
        assert "keyblock check" in error.message
    report = Collection(populated, COLLECTION_NAME).check()
    assert report.damaged == len(report.problems) > 0
    assert all(p.name.startswith(("p00", "every image")) for p in report.problems)
    repair_report = Collection(populated, COLLECTION_NAME).check(repair=True)
    assert (repair_report.damaged, repair_report.repaired) == (0, report.damaged)
    assert populated.get_query_results() == expected_answers
    assert populated.call_on_collection(ops.GET_THUMBNAIL, name="p003.jpg").read() == thumbnail
    assert Collection(populated, COLLECTION_NAME).check().problems == []
    clock.now += 601  # Maintenance backs off after it has failed on damage.
    populated.run_until_idle()
    assert not populated.list_orphan_keys()


def corrupt_one_original(path):
    path.write_bytes(path.read_bytes().replace(make_photo(2), flip_bit(make_photo(2))))


@pytest.mark.parametrize(
    ("corruption", "lost_seeds"), [(corrupt_one_original, [2]), ("truncate", range(5)), ("delete", range(5))]
)
def test_repair_drops_only_the_images_with_damaged_originals(populated, corruption, lost_seeds):
    corrupt_object(populated, "original", corruption)
    corrupt_object(populated, "colour", "flip")
    with pytest.raises(Damaged):
        populated.call_on_collection(ops.GET_ORIGINAL, name="p002.jpg").read()
    report = Collection(populated, COLLECTION_NAME).check(repair=True)
    assert [p.name for p in report.problems if p.status == "failed"] == [
        name for name, _ in make_photos(lost_seeds)
    ]
    assert populated.list_names() == [
        name for name, _ in make_photos(range(9)) if name not in dict(make_photos(lost_seeds))
    ]
    assert Collection(populated, COLLECTION_NAME).check().problems == []
    assert populated.run_import(make_photos(range(9))).counts["indexed"] == len(lost_seeds)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_fields_cost_no_image_and_are_reported_as_lost(populated, corruption):
    corrupt_object(populated, "fields", corruption)
    with pytest.raises(Damaged):
        populated.get_query_results()
    [problem] = Collection(populated, COLLECTION_NAME).check(repair=True).problems
    assert problem.status == "failed" and "set them again" in problem.reason
    assert len(populated.list_names()) == 9
    assert Collection(populated, COLLECTION_NAME).check().problems == []


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("kinds", [["mask"], ["spare-mask"], ["mask", "spare-mask"]], ids="+".join)
def test_damaged_mask_revives_only_images_whose_removal_has_no_other_record(
    tmp_path, clock, kinds, corruption
):
    harness = Harness(tmp_path, grace=600, purge_hours=24)
    harness.run_import(make_photos(range(9)))
    for name in ("p003.jpg", "p004.jpg"):
        harness.call_on_collection(ops.REMOVE_IMAGES, names=[name])
    harness.run_until_idle()
    for kind in kinds:
        corrupt_object(harness, kind, corruption)
    report, is_lost = Collection(harness, COLLECTION_NAME).check(repair=True), len(kinds) == 2
    assert report.problems and all(("remove them again" in p.reason) == is_lost for p in report.problems)
    assert "p003.jpg" not in harness.list_names()
    assert len(harness.list_names()) == 7 + is_lost
    assert Collection(harness, COLLECTION_NAME).check().problems == []


def test_repair_deletes_a_job_with_a_damaged_report(harness):
    job = harness.run_import([("broken.jpg", make_photo(1)[:40]), *make_photos([1])])
    [report] = (info for info in harness.collection.list_objects("jobs/") if "/report-" in info.key)
    CORRUPTIONS["flip"](harness.store.get_local_path(harness.collection.prefix + report.key))
    assert [p.name for p in Collection(harness, COLLECTION_NAME).check(repair=True).problems] == [
        f"job {job.id}"
    ]
    assert Collection(harness, COLLECTION_NAME).check().problems == []
