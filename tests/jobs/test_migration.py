import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.client.collection import Collection
from keyblock.collection.migration import upgrade
from keyblock.errors import Conflict, Damaged, NotFound, StorageFull, Unavailable
from keyblock.storage.checksums import prepend_checksum, strip_checksum
from keyblock.storage.store import StoreRefused
from tests.fixtures.loading import assert_expected_answers, extract_fixture
from tests.fixtures.make_fixture import FIXTURE_DIRECTORY
from tests.jobs.harness import COLLECTION_NAME, Harness, make_photo

MANIFEST_KEY = f"manifests/{COLLECTION_NAME}"


class InterceptedStore:
    """Calls `before_write(key)` before each write, with the key None for a deletion."""

    def __init__(self, store, before_write):
        self._store, self._before_write = store, before_write

    def __getattr__(self, method_name):
        def call_method(*arguments):
            if method_name in ("put", "compare_and_swap", "delete"):
                self._before_write(None if method_name == "delete" else arguments[0])
            return getattr(self._store, method_name)(*arguments)

        return call_method


class SimulatedKill(BaseException):
    pass


def open_intercepted(directory, before_write):
    return Harness(directory / "data", wrap=lambda store: InterceptedStore(store, before_write))


@pytest.fixture
def expected(tmp_path):
    """Fills the directory of `harness` with the format-1 fixture."""
    return extract_fixture(1, tmp_path)


def read_old_manifest(harness):
    return json.loads(strip_checksum(harness.store.get(MANIFEST_KEY), COLLECTION_NAME))


def write_old_manifest(harness, manifest):
    harness.store.put(MANIFEST_KEY, prepend_checksum(json.dumps(manifest, separators=(",", ":")).encode()))


def get_object_path(harness, manifest, key):
    return harness.store.get_local_path(f"data/{COLLECTION_NAME}/{manifest['incarnation']}/{key}")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("format_number", [1, 2])
def test_saved_data_directory_opens_with_its_images_rankings_and_jobs(
    harness, tmp_path, clock, format_number
):
    clock.now += 60
    expected = extract_fixture(format_number, tmp_path)
    jobs = expected["jobs"]
    assert_expected_answers(harness, expected)
    info = harness.call_on_collection(ops.GET_COLLECTION)
    assert (info.encoder, info.settings.grid, info.settings.nblock) == ("tests/quadrants", 4, "tri")
    original = harness.call_on_collection(ops.GET_ORIGINAL, name="p002.jpg").read()
    result = harness.call_on_collection(
        ops.SEARCH, examples=[{"image": original}], method="neural", rerank=False
    )
    assert (result.matches[0].name, result.matches[0].distance) == ("p002.jpg", pytest.approx(0, abs=0.01))
    assert harness.call(ops.GET_RESULTS, job=jobs["batch"]).read().decode() == expected["batch_results"]
    for role, name in (("archived", "notes.txt"), ("retryable", "broken.jpg")):
        assert name in [problem.name for problem in harness.call(ops.LIST_PROBLEMS, job=jobs[role]).problems]
    duplicates = harness.call(ops.LIST_DUPLICATES, job=jobs["duplicates"])
    assert {"copy.jpg", "p001.jpg"} in [set(group) for group in duplicates.groups + duplicates.similar]

    assert harness.call(ops.GET_JOB, job=jobs["open_import"], wait=1).counts["indexed"] == 3
    assert harness.list_names()[-3:] == ["p010.jpg", "p011.jpg", "p012.jpg"]
    harness.call(ops.RETRY_JOB, job=jobs["retryable"])
    assert harness.call(ops.GET_JOB, job=jobs["retryable"], wait=1).counts["failed"] == 1
    batch = harness.call(ops.GET_JOB, job=jobs["open_batch"])
    assert "start it again" in batch.error.message if format_number == 1 else batch.state == "done"
    snapshot = harness.catalog.get_current_snapshot(COLLECTION_NAME)
    assert len(set(map(snapshot.get_image_id, snapshot.require_addresses(harness.list_names())))) == 12
    assert Collection(harness, COLLECTION_NAME).check().problems == []
    assert not harness.list_orphan_keys()
    assert b"Secret" not in harness.read_stored_bytes()


def test_migration_completes_the_model_of_the_first_release(harness, expected):
    snapshot = harness.catalog.get_current_snapshot(COLLECTION_NAME)
    assert len(snapshot.model.counts.near_copy_index.strings) == 8
    assert snapshot.model.profile is not None
    assert "too small" in harness.call_on_collection(ops.GET_COLLECTION).complexity_reason


def test_saved_export_of_format_1_imports_and_searches(harness):
    collection = Collection(harness, COLLECTION_NAME)
    collection.import_archive(FIXTURE_DIRECTORY / "format-1.tar.xz")
    assert (collection.check().images, collection.check().problems, harness.list_orphan_keys()) == (
        3,
        [],
        set(),
    )
    assert harness.call_on_collection(ops.GET_IMAGE, name="p001.jpg").fields == {"place": "Oslo"}
    examples = [{"image": harness.call_on_collection(ops.GET_ORIGINAL, name="p002.jpg").read()}]
    for method in ("fused", "vsm", "color64", "lab"):
        best = harness.call_on_collection(ops.SEARCH, examples=examples, method=method, rerank=False).matches[
            0
        ]
        assert (best.name, best.distance) == ("p002.jpg", pytest.approx(0, abs=0.05))


def test_migrated_collection_exports_and_imports(harness, expected):
    archive = io.BytesIO(harness.call_on_collection(ops.EXPORT_COLLECTION).read())
    harness.call(ops.IMPORT_COLLECTION, [Upload("archive.tar", archive)], collection="copy")
    assert_expected_answers(harness, expected, "copy")


def test_migration_copies_no_original_and_deletes_the_old_bundles(harness, expected, monkeypatch):
    monkeypatch.setattr("keyblock.imaging.decode.open_frames", None)
    old, old_bytes = read_old_manifest(harness), harness.read_stored_bytes()
    old_keys = {key for segment in old["segments"] for key in segment["bundles"].values()}
    assert harness.manifest.format == 2
    original = harness.call_on_collection(ops.GET_ORIGINAL, name="p002.jpg").read()
    assert harness.read_stored_bytes().count(original) == old_bytes.count(original) == 1
    assert old_keys.isdisjoint(info.key for info in harness.collection.list_objects())
    assert not list(harness.collection.list_objects("migration/"))


def test_migration_that_is_killed_at_any_write_resumes(tmp_path, clock, expected):
    written_keys, original = [], shutil.copytree(tmp_path / "data", tmp_path / "original")
    open_intercepted(tmp_path, written_keys.append).call_on_collection(ops.GET_COLLECTION)
    resumed_write_counts = set()
    # Consecutive writes of one kind leave equivalent states, so every fourth and the last three are tried.
    for kill_index in {*range(0, len(written_keys), 4), *range(len(written_keys))[-3:]}:
        shutil.rmtree(tmp_path / "data")
        shutil.copytree(original, tmp_path / "data")
        remaining_writes = iter(range(kill_index))

        def kill_at_write_limit(key, remaining_writes=remaining_writes):
            if next(remaining_writes, None) is None:
                raise SimulatedKill

        with pytest.raises(SimulatedKill):
            open_intercepted(tmp_path, kill_at_write_limit).call_on_collection(ops.GET_COLLECTION)
        resumed_keys = []
        assert_expected_answers(open_intercepted(tmp_path, resumed_keys.append), expected)
        resumed_write_counts.add(len(resumed_keys))
    assert any(0 < count < len(written_keys) for count in resumed_write_counts)


@pytest.mark.parametrize("overtaken_write_index", [0, 15, -3])
def test_migration_that_another_process_overtakes_loses_no_later_write(
    tmp_path, clock, overtaken_write_index
):
    extract_fixture(1, tmp_path / "count")
    expected = extract_fixture(1, tmp_path)
    written_keys, other = [], Harness(tmp_path / "data")
    open_intercepted(tmp_path / "count", written_keys.append).call_on_collection(ops.GET_COLLECTION)
    countdown = iter(range(overtaken_write_index % len(written_keys), -999, -1))

    def migrate_concurrently(key):
        if next(countdown) == 0:
            other.call_on_collection(ops.REMOVE_IMAGES, names=["p004.jpg"])

    assert open_intercepted(tmp_path, migrate_concurrently).call_on_collection(ops.GET_COLLECTION).images == 8
    assert other.call(ops.LIST_DUPLICATES, job=expected["jobs"]["duplicates"]).similar
    assert Collection(other, COLLECTION_NAME).check().problems == []
    assert not other.list_orphan_keys()


@pytest.mark.parametrize("error_type", [StorageFull, StoreRefused])
def test_full_or_read_only_store_names_the_cause_and_loses_nothing(harness, tmp_path, expected, error_type):
    original_files, remaining_writes = read_files(tmp_path / "data"), iter(range(14))

    def refuse_write(key):
        if next(remaining_writes, None) is None:
            raise error_type("the cause")

    with pytest.raises(error_type, match=f"cannot migrate '{COLLECTION_NAME}'.*unchanged: the cause"):
        open_intercepted(tmp_path, refuse_write).call_on_collection(ops.GET_COLLECTION)
    assert original_files.items() <= read_files(tmp_path / "data").items()
    assert_expected_answers(harness, expected)


def test_requests_share_one_migration_and_a_server_reports_its_progress(harness, expected, monkeypatch):
    may_continue, segment_ids, convert_segment = threading.Event(), [], upgrade.convert_segment

    def convert_when_allowed(collection, segment, *arguments):
        segment_ids.append(segment.id)
        may_continue.wait()
        return convert_segment(collection, segment, *arguments)

    monkeypatch.setattr(upgrade, "convert_segment", convert_when_allowed)
    harness.catalog.migrations.timeout_seconds = 0.01
    for _ in range(3):
        with pytest.raises(Unavailable, match="being migrated to format 2"):
            harness.call_on_collection(ops.GET_COLLECTION)
    harness.catalog.migrations.timeout_seconds = None
    with ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(harness.call_on_collection, ops.GET_COLLECTION) for _ in range(3)]
        may_continue.set()
    assert [future.result().images for future in futures] == [9] * 3
    assert len(segment_ids) == 2


@pytest.mark.parametrize("group", ["files", "views", "codes", "codebook", "counts"])
def test_damaged_derived_bundle_is_migrated_and_repaired_without_loss(harness, expected, group):
    old = read_old_manifest(harness)
    keys = {tag.partition(":")[0]: key for tag, key in old["segments"][0]["bundles"].items()}
    keys |= {part: old["model"][part]["key"] for part in ("codebook", "counts")}
    write_old_manifest(harness, old | {"jobs": []})
    get_object_path(harness, old, keys[group]).write_bytes(b"damaged")
    collection = Collection(harness, COLLECTION_NAME)
    assert bool(collection.check().damaged) == (group != "files")
    assert collection.check(repair=True).damaged == 0
    assert collection.check().problems == []
    assert {image.name: image.fields for image in collection.images()} == {
        image["name"]: image["fields"] for image in expected["images"]
    }


def test_resumed_import_does_not_replace_an_image_of_a_later_import(harness, expected):
    old = read_old_manifest(harness)
    retryable = next(job for job in old["jobs"] if job["retries"])
    listing = json.dumps(
        [["p005.jpg", len(make_photo(20)), upgrade.compute_checksum(make_photo(20))]]
    ).encode()
    harness.store.put(f"data/{COLLECTION_NAME}/{old['incarnation']}/{'0' * 16}", make_photo(20) + listing)
    extent = ["0" * 16, len(make_photo(20)), len(listing), upgrade.compute_checksum(listing)]
    retryable["retries"][0]["args"]["listing"] = extent
    retryable |= {"args": {"replace": True}, "created": retryable["created"] - 1}
    write_old_manifest(harness, old)
    harness.call(ops.RETRY_JOB, job=expected["jobs"]["retryable"])
    harness.run_until_idle()
    originals = harness.read_originals()
    assert originals["p005.jpg"] != make_photo(20) and make_photo(20) in originals.values()


def test_calibration_is_kept_only_with_a_basis(harness, expected):
    old = read_old_manifest(harness)
    curve = {"confidences": [0, 1], "precisions": [0, 1], "error": 0.1}
    basis = {"settings": old["model"]["settings"], "encoder_id": old["model"]["encoder"]["id"], "images": 9}
    old["calibrations"] = {"lab": curve, "vsm": curve | {"basis": basis | {"changes": old["changes"]}}}
    write_old_manifest(harness, old)
    info = harness.call_on_collection(ops.GET_COLLECTION)
    assert (info.calibrations, list(info.dropped_calibrations)) == (["vsm"], ["lab"])


def test_tombstone_of_format_1_stays_deleted_and_its_name_is_reusable(harness, expected):
    write_old_manifest(harness, read_old_manifest(harness) | {"deleted": True, "segments": [], "jobs": []})
    assert harness.run_import([("a.jpg", make_photo(1))]).counts["indexed"] == 1
    assert harness.list_names() == ["a.jpg"]


def test_damaged_manifest_of_format_1_is_salvaged(harness, expected):
    harness.store.put(MANIFEST_KEY, b"")
    with pytest.raises(Damaged, match="--repair"):
        harness.call_on_collection(ops.GET_COLLECTION)
    Collection(harness, COLLECTION_NAME).check(repair=True)
    hashes = {image.name: image.sha256 for image in Collection(harness, COLLECTION_NAME).images()}
    assert {image["name"]: image["sha256"] for image in expected["images"]}.items() <= hashes.items()


def test_only_a_higher_format_is_refused_as_newer(harness, expected):
    write_old_manifest(harness, read_old_manifest(harness) | {"format": 3})
    for operation, fields in ((ops.GET_COLLECTION, {}), (ops.CHECK, {"repair": True})):
        with pytest.raises(Conflict, match="format 3, from a newer Keyblock"):
            harness.call_on_collection(operation, **fields)
    with pytest.raises(NotFound):
        harness.call(ops.GET_COLLECTION, collection="other")
