"""Capture times from the sidecars of a Google Takeout export."""

import io
import os

import pytest
import urllib3

from keyblock import Keyblock
from keyblock.imaging.items import SourceFile
from keyblock.imaging.sources import iterate_source_items, unpack_upload
from tests.imaging.packing import PACKERS, pack_tar, pack_zip, write_files
from tests.imaging.takeout_files import build_export, build_sidecar
from tests.photos import encode_image, make_scene
from tests.processes import GatewayProcess

FILES, EXPECTED = build_export()
SIDECAR_TIMES = EXPECTED | {"Takeout/Photos/exif.jpg": "2016-02-01T10:28:33"}


def get_times(items):
    return {item.name: item.taken or None for item in items if isinstance(item, SourceFile)}


def test_sidecars_are_found_in_a_directory(tmp_path):
    assert get_times(iterate_source_items([write_files(tmp_path, FILES)])) == SIDECAR_TIMES
    assert get_times(iterate_source_items([tmp_path / "Takeout/Photos/old.jpg"])) == {
        "old.jpg": "2016-02-01T10:28:33"
    }


@pytest.mark.parametrize("name", PACKERS)
def test_sidecars_are_found_in_an_archive(name):
    assert get_times(unpack_upload(name, io.BytesIO(PACKERS[name](FILES)))) == SIDECAR_TIMES


def test_a_damaged_sidecar_does_not_fail_its_image(tmp_path):
    files = {"Takeout/a.jpg": encode_image(make_scene()), "Takeout/a.jpg.json": build_sidecar(1)}
    corrupt_zip = pack_zip(files, method=0).replace(b"timestamp", b"timestomp")
    whole_tar = pack_tar(files)
    for archive in (corrupt_zip, whole_tar[: whole_tar.index(b"timestamp")]):
        assert get_times(unpack_upload("export", io.BytesIO(archive))) == {"Takeout/a.jpg": None}
    os.mkfifo(write_files(tmp_path, {"a.jpg": encode_image(make_scene())}) / "a.jpg.json")
    assert get_times(iterate_source_items([tmp_path])) == {"a.jpg": None}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with GatewayProcess({"KEYBLOCK_DATA": tmp_path_factory.mktemp("takeout")}) as started:
        yield started


def post_request(gateway, path, fields):
    return urllib3.request("POST", f"{gateway.url}/api/v1{path}", fields=fields, timeout=120)


def fetch_times(gateway, collection, job=None):
    with Keyblock(server=gateway.url) as library:
        if job:
            library.job(job).wait()
        return {image.name: image.taken for image in library.collection(collection).images()}


@pytest.mark.slow
def test_the_client_sends_the_times_and_exif_has_priority(gateway, tmp_path):
    with Keyblock(server=gateway.url) as library:
        library.collection("client").add(write_files(tmp_path, FILES))
    assert fetch_times(gateway, "client") == EXPECTED


@pytest.mark.slow
@pytest.mark.parametrize("collection", ["files", "archive"])
def test_an_http_upload_may_include_the_sidecars(gateway, collection):
    files, expected = build_export(directory="")
    files.pop("other/elsewhere.jpg.json")
    uploads = files if collection == "files" else {"export.zip": pack_zip(files)}
    reply = post_request(
        gateway, f"/collections/{collection}/images", [("file", upload) for upload in uploads.items()]
    )
    assert fetch_times(gateway, collection, reply.json()["id"]) == expected


@pytest.mark.slow
def test_a_part_may_declare_capture_times(gateway):
    job = urllib3.request("POST", f"{gateway.url}/api/v1/collections/declared/imports", json={}).json()["id"]

    def send_part(*times):
        fields = [("file", ("a.jpg", encode_image(make_scene()))), *(("taken", time) for time in times)]
        return post_request(gateway, f"/jobs/{job}/parts", fields)

    for times, cause in [(["yesterday"], "'yesterday' is not a date"), (["2016-02-03"] * 2, "2 times for 1")]:
        reply = send_part(*times)
        assert reply.status == 400 and cause in reply.json()["error"]["message"]
    assert send_part("2016-02-03T10:30:00+01:00").status < 300
    urllib3.request("POST", f"{gateway.url}/api/v1/jobs/{job}/seal", json={})
    assert fetch_times(gateway, "declared", job) == {"a.jpg": "2016-02-03T10:30:00"}
