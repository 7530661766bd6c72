import gzip
import io
import lzma
import os
import stat
import sys
import tarfile
import threading
import time
from compression import zstd

import pytest

from keyblock import limits
from keyblock.api import operations as ops
from keyblock.api.schemas.base import Download, Upload
from keyblock.client.collection import Collection
from keyblock.collection.backup.staging import stage_collection
from keyblock.collection.manifest import Manifest
from keyblock.errors import Conflict, Damaged, Invalid, NotFound, TooLarge, Unavailable
from keyblock.imaging.sources import iterate_source_items, unpack_upload
from keyblock.jobs.scheduler import Scheduler
from keyblock.storage.checksums import CHECKSUM_LINE_BYTES, prepend_checksum
from tests.cluster import wait_until
from tests.imaging.packing import pack_zip, write_files
from tests.jobs.harness import COLLECTION_NAME, make_photo, make_photos


@pytest.fixture
def archive(harness):
    """The export of a collection with fields, an optional descriptor, and a deleted row that is not purged."""
    harness.run_import(make_photos(range(5)), make_photos(range(5, 9)))
    harness.run_job(ops.TRAIN, grid=4, enable=["color-names"])
    harness.set_fields(**{"p001.jpg": "Oslo", "p003.jpg": "Secret"})
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p003.jpg"])
    return Collection(harness, COLLECTION_NAME).export().read()


def import_archive(harness, archive, name="copy"):
    return harness.call(ops.IMPORT_COLLECTION, [Upload("a", io.BytesIO(archive))], collection=name)


def read_members(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar}


def build_archive(contents):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, data in contents.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def test_imported_collection_returns_the_same_results(harness, archive):
    expected = harness.get_query_results(methods=("fused", "vsm", "lab", "color-names"))
    assert import_archive(harness, archive).settings == harness.manifest.model.settings
    harness.call_on_collection(ops.DELETE_COLLECTION)
    assert harness.get_query_results("copy", ("fused", "vsm", "lab", "color-names")) == expected
    assert Collection(harness, "copy").check().problems == []


def test_archive_contains_no_data_of_a_removed_image(harness, archive):
    assert harness.manifest.segments[0].deleted_count
    assert make_photo(2) in archive
    assert not any(trace in archive for trace in (make_photo(3), b"p003", b"Secret"))


def test_running_export_is_protected_from_garbage_collection(harness, archive):
    chunks = iter(Collection(harness, COLLECTION_NAME).export().chunks)
    first_chunk = next(chunks)
    harness.call_on_collection(ops.REMOVE_IMAGES, names=harness.list_names())
    harness.run_until_idle()
    assert import_archive(harness, first_chunk + b"".join(chunks)).images == 8
    harness.run_until_idle()
    assert make_photo(2) not in harness.read_stored_bytes().replace(make_photo(2), b"", 1)


def test_export_of_a_damaged_collection_fails(harness, archive):
    path = harness.store.get_local_path(
        harness.collection.prefix + harness.manifest.segments[1].bundles["colour"]
    )
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(Damaged):
        Collection(harness, COLLECTION_NAME).export().read()
    assert "export" not in [job.kind for job in harness.manifest.jobs]


def test_truncated_download_raises_unavailable(harness, archive, monkeypatch):
    monkeypatch.setattr(harness, "call", lambda *_, **__: Download("", [archive[:-2048]]))
    with pytest.raises(Unavailable, match="incomplete"):
        Collection(harness, COLLECTION_NAME).export().read()


def test_import_requires_a_missing_or_empty_collection(harness, archive):
    with pytest.raises(Conflict, match="choose another name"):
        import_archive(harness, archive, COLLECTION_NAME)
    harness.call(ops.CREATE_COLLECTION, collection="copy")
    assert import_archive(harness, archive).images == 8


def test_archive_of_a_newer_format_is_refused(harness, archive):
    contents = read_members(archive)
    contents["manifest"] = prepend_checksum(
        contents["manifest"][CHECKSUM_LINE_BYTES:].replace(b'"format":2', b'"format":3')
    )
    with pytest.raises(Conflict, match="newer Keyblock"):
        import_archive(harness, build_archive(contents))


def test_invalid_archive_is_refused_and_leaves_no_object(harness, archive):
    contents = read_members(archive)
    invalid_archives = [
        b"",
        make_photo(1),
        build_archive({"a.jpg": make_photo(1)}),
        archive[: len(archive) // 2],
        archive[:-1536],
    ]
    invalid_archives += [build_archive(contents | {name: b"x"}) for name in ("../up", "jobs/a", "0" * 16)]
    compressed = gzip.compress(archive)
    invalid_archives += [
        compressed[:-99],
        compressed[:-8] + bytes(8),
        gzip.compress(make_photo(1)),
        zstd.compress(archive)[:-99],
    ]
    for name in contents.keys() - {"end"}:
        offset = len(contents[name].rstrip(b"\0")) - 1
        invalid_archives.append(
            build_archive(contents | {name: contents[name][:offset] + b"\0" + contents[name][offset + 1 :]})
        )
        invalid_archives.append(
            build_archive({other: data for other, data in contents.items() if other != name})
        )
    for data in invalid_archives:
        with pytest.raises(Invalid, match="keyblock export"):
            import_archive(harness, data)
        assert not list(harness.store.list("data/copy/"))
    assert [info.name for info in harness.call(ops.LIST_COLLECTIONS).collections] == [COLLECTION_NAME]


@pytest.mark.parametrize(
    ("file_name", "decompress"),
    [
        ("a.tar", bytes),
        ("a.tar.gz", gzip.decompress),
        ("a.TGZ", gzip.decompress),
        ("a.tar.zst", zstd.decompress),
        ("a.tar.xz", lzma.decompress),
    ],
)
def test_export_file_is_private_and_compressed_by_suffix(harness, archive, tmp_path, file_name, decompress):
    Collection(harness, COLLECTION_NAME).export_file(path := tmp_path / file_name)
    assert read_members(decompress(path.read_bytes())).keys() == read_members(archive).keys()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert Collection(harness, "copy").import_archive(path).images == 8


def test_an_import_reads_a_pipe_on_standard_input(harness, archive, monkeypatch):
    def write_archive():
        with os.fdopen(write_end, "wb") as pipe:
            pipe.write(gzip.compress(archive))

    read_end, write_end = os.pipe()
    threading.Thread(target=write_archive).start()
    with os.fdopen(read_end) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert Collection(harness, "copy").import_archive("-").images == 8


def test_objects_too_large_for_memory_are_imported_through_a_file(harness, archive, monkeypatch):
    contents = read_members(archive)
    monkeypatch.setattr(
        "keyblock.collection.backup.restoring._MAX_IN_MEMORY_BYTES", size_limit := len(contents["manifest"])
    )
    assert max(map(len, contents.values())) > 2 * size_limit
    assert import_archive(harness, gzip.compress(archive)).images == 8


def test_a_compressed_import_cannot_expand_without_bound(harness, archive, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_FREE_BYTES", 0)
    bomb = build_archive({"manifest": read_members(archive)["manifest"], "0" * 16: bytes(10_000_000)})
    with pytest.raises(TooLarge, match="expands"):
        import_archive(harness, zstd.compress(bomb))


def test_add_of_a_backup_reads_no_image_and_points_to_import(archive, tmp_path):
    files = {"a.tar": archive, "b": gzip.compress(archive), "c.tar.zst": zstd.compress(archive)}
    files["d.zip"] = pack_zip({"a.tar": archive})
    directory = write_files(tmp_path / "backups", files)
    write_files(directory / "extracted", read_members(archive))
    uploaded = [item for name, data in files.items() for item in unpack_upload(name, io.BytesIO(data))]
    items = [*iterate_source_items([directory]), *iterate_source_items([directory / "a.tar"]), *uploaded]
    assert [(item.status, "keyblock import" in item.reason) for item in items] == [("failed", True)] * 10


def test_add_skips_a_copy_of_a_data_directory(harness, archive):
    assert [(item.name, item.status) for item in iterate_source_items([harness.settings.data])] == [
        ("store", "skipped")
    ]


def list_exports(harness):
    return [job for job in harness.manifest.jobs if job.kind == "export"]


def test_an_export_that_cannot_be_written_ends_its_job_at_once(harness, archive):
    with pytest.raises(Invalid, match="cannot write") as _traceback_holder:
        Collection(harness, COLLECTION_NAME).export_file("/dev/full")
    assert list_exports(harness) == []


def test_a_paused_export_renews_its_pin(harness, archive, clock, monkeypatch):
    monkeypatch.setattr("keyblock.api.handlers.backup._HEARTBEAT_SECONDS", 0.01)
    next(chunks := iter(Collection(harness, COLLECTION_NAME).export().chunks))
    clock.now += 600
    wait_until(lambda: time.time() - list_exports(harness)[0].updated_at < 10)
    chunks.close()
    assert list_exports(harness) == []


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_killed_export_stops_pinning_removed_images(harness, archive, clock, monkeypatch, is_cancelled):
    monkeypatch.setattr("keyblock.api.handlers.backup._HEARTBEAT_SECONDS", 3600)
    next(_chunks := iter(Collection(harness, COLLECTION_NAME).export().chunks))
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p002.jpg"])
    harness.run_until_idle()
    assert make_photo(2) in harness.read_stored_bytes()
    if is_cancelled:
        harness.call(ops.CANCEL_JOB, job=f"{COLLECTION_NAME}.{list_exports(harness)[0].id}")
    else:
        clock.now += 60
        Scheduler(harness.catalog, harness.runner).visit_all_collections()
    harness.run_until_idle()
    assert make_photo(2) not in harness.read_stored_bytes()
    assert list_exports(harness) == []


@pytest.mark.parametrize("exists", [False, True])
def test_delete_aborts_an_import_and_deletes_its_objects(harness, exists):
    if exists:
        harness.call_on_collection(ops.CREATE_COLLECTION)
    with (
        pytest.raises(Conflict, match="deleted during the import"),
        stage_collection(harness.store, Manifest(name=COLLECTION_NAME)) as staged,
    ):
        staged.put(make_photo(1))
        assert harness.call_on_collection(ops.DELETE_COLLECTION).removed == 0
        assert list(harness.store.list("data/")) == []
    with pytest.raises(NotFound):
        harness.call_on_collection(ops.DELETE_COLLECTION)


def test_step_that_runs_after_delete_leaves_no_object(harness):
    harness.call_on_collection(ops.CREATE_COLLECTION)
    handle = harness.collection
    harness.call_on_collection(ops.DELETE_COLLECTION)
    handle.put(make_photo(1))
    with pytest.raises(NotFound):
        handle.commit(lambda manifest: None)
    assert list(harness.store.list("data/")) == []


def test_scheduler_deletes_late_objects_of_a_deleted_collection(harness, clock, monkeypatch):
    monkeypatch.setattr(time, "monotonic", clock)
    harness.call_on_collection(ops.CREATE_COLLECTION)
    handle, scheduler = harness.collection, Scheduler(harness.catalog, harness.runner)
    harness.call_on_collection(ops.DELETE_COLLECTION)
    scheduler.visit_all_collections()
    handle.put(make_photo(1))
    clock.now += 3
    scheduler.visit_all_collections()
    assert list(harness.store.list("data/")) == []


def test_export_originals_keeps_names_and_overwrites_no_file(harness, tmp_path):
    harness.run_import([("trip/a.jpg", make_photo(1)), ("b.jpg", make_photo(2))])
    (directory := tmp_path / "out").mkdir()
    (directory / "b.jpg").write_bytes(b"mine")
    report = Collection(harness, COLLECTION_NAME).export_originals(directory)
    assert (report.written, [problem.name for problem in report.problems]) == (2, ["b.jpg"])
    assert (directory / "trip/a.jpg").read_bytes() == make_photo(1)
    assert sorted(path.read_bytes() for path in directory.glob("b*")) == [b"mine", make_photo(2)]
    assert Collection(harness, COLLECTION_NAME).export_originals(directory).unchanged == 2
