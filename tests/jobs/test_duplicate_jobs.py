"""The duplicates job between its steps, and its results after later writes."""

from keyblock.api import operations as ops
from keyblock.jobs.steps import duplicates
from tests.jobs.harness import COLLECTION_NAME, make_photo, make_photos
from tests.photos import encode_image
from tests.search.verify.documents import draw_invoice
from tests.search.verify.scenes import draw_textured_scene

PHOTO = draw_textured_scene(0, 320, 240)
ORIGINAL, LEFT, RIGHT = encode_image(PHOTO), encode_image(PHOTO[:, :290]), encode_image(PHOTO[:, 30:])


def list_groups(harness, job):
    return harness.call(ops.LIST_DUPLICATES, job=job.id).groups


def test_an_empty_collection_has_no_groups(harness):
    harness.run_import()
    assert list_groups(harness, harness.run_job(ops.FIND_DUPLICATES)) == []


def test_batches_are_merged_and_pages_list_copies_before_similar_images(harness, monkeypatch):
    monkeypatch.setattr(duplicates, "_MIN_STEP_IMAGE_COUNT", 2)
    originals = make_photos(range(3))
    invoices = [(f"{text}.png", encode_image(draw_invoice(text), "PNG")) for text in ("1056", "1066")]
    harness.run_import(
        originals + invoices, [(f"new/{name}", data) for name, data in originals], [("z.jpg", make_photo(2))]
    )
    job = harness.run_job(ops.FIND_DUPLICATES, similar=True)

    first = harness.call(ops.LIST_DUPLICATES, job=job.id, limit=2)
    second = harness.call(ops.LIST_DUPLICATES, job=job.id, limit=2, cursor=first.next_cursor)

    assert (job.counts, job.done) == ({"groups": 3}, job.total)
    assert [len(group) for group in first.groups + second.groups] == [3, 2, 2]
    assert (first.similar, second.similar, second.next_cursor) == ([], [["1056.png", "1066.png"]], None)
    assert (first.total, first.similar_total) == (3, 1)
    assert harness.call(ops.LIST_DUPLICATES, job=job.id, similar=False).similar == []


def test_identical_files_are_grouped_without_being_decoded(harness, monkeypatch):
    harness.run_import([(f"{index:03}.jpg", make_photo(1)) for index in range(100)])
    monkeypatch.delattr("keyblock.search.verify.copy_verification.iterate_frames")
    assert list_groups(harness, harness.run_job(ops.FIND_DUPLICATES)) == [harness.list_names()]


def test_of_identical_files_the_original_is_suggested(harness):
    harness.run_import(
        [
            ("Copy of photocopy.jpg", make_photo(1)),
            ("z/long-name.jpg", make_photo(2)),
            ("b.jpg", make_photo(4)),
        ]
    )
    harness.run_import(
        [("scans/photocopy.jpg", make_photo(1)), ("a.jpg", make_photo(2)), ("annotated.jpg", make_photo(4))]
    )
    harness.set_fields(**{"annotated.jpg": "Oslo"})
    kept = {group[0] for group in list_groups(harness, harness.run_job(ops.FIND_DUPLICATES))}
    assert kept == {"scans/photocopy.jpg", "z/long-name.jpg", "annotated.jpg"}


def test_without_the_original_only_identical_files_stay_grouped(harness):
    harness.run_import([("a.jpg", ORIGINAL), ("left.jpg", LEFT), ("left2.jpg", LEFT), ("right.jpg", RIGHT)])
    job = harness.run_job(ops.FIND_DUPLICATES)
    assert list_groups(harness, job) == [["a.jpg", "left.jpg", "left2.jpg", "right.jpg"]]

    harness.run_import([("a.jpg", make_photo(1))], replace=True)

    assert list_groups(harness, job) == [["left.jpg", "left2.jpg"]]
    assert harness.call(ops.REMOVE_DUPLICATES, job=job.id, names=["left2.jpg", "right.jpg"]).removed == 1
    assert harness.list_names() == ["a.jpg", "left.jpg", "right.jpg"]


def test_a_pending_upload_blocks_the_removal_of_its_group(harness):
    harness.run_import([("a.jpg", ORIGINAL), ("b.jpg", ORIGINAL)])
    job = harness.run_job(ops.FIND_DUPLICATES)
    harness.send_part(
        harness.call_on_collection(ops.START_IMPORT, replace=True).id, [("a.jpg", make_photo(1))]
    )

    removal = harness.call(ops.REMOVE_DUPLICATES, job=job.id, names=["b.jpg"])

    assert (removal.removed, [image.code for image in removal.skipped]) == (0, ["upload_pending"])
    assert harness.list_names() == ["a.jpg", "b.jpg"]


def test_a_removal_that_loses_a_race_is_checked_again(harness, monkeypatch):
    harness.run_import([("a.jpg", ORIGINAL), ("b.jpg", ORIGINAL)])
    job = harness.run_job(ops.FIND_DUPLICATES)
    swap = harness.store.compare_and_swap

    def remove_other_copy_first(*arguments):
        monkeypatch.setattr(harness.store, "compare_and_swap", swap)
        assert harness.call(ops.REMOVE_DUPLICATES, job=job.id, names=["a.jpg"]).removed == 1
        return swap(*arguments)

    monkeypatch.setattr(harness.store, "compare_and_swap", remove_other_copy_first)
    assert harness.call(ops.REMOVE_DUPLICATES, job=job.id, names=["b.jpg"]).removed == 0
    assert harness.list_names() == ["b.jpg"]


def test_a_damaged_original_is_not_kept_in_place_of_an_intact_copy(harness):
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        harness.run_import([(name, ORIGINAL)])
    harness.run_job(ops.FIND_DUPLICATES)
    snapshot = harness.catalog.get_current_snapshot(COLLECTION_NAME)
    extent = snapshot.get_extent(snapshot.require_addresses(["a.jpg"])[0])
    with harness.store.get_local_path(harness.collection.prefix + extent.pack).open("r+b") as pack:
        pack.seek(extent.offset + 500)
        pack.write(b"damage")
    assert list_groups(harness, harness.run_job(ops.FIND_DUPLICATES)) == [["b.jpg", "c.jpg"]]
