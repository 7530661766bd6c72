"""The gateway's overhead: peak memory during a large upload, and latency per request."""

import http.client
import json
import tarfile
import tempfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from urllib3 import encode_multipart_formdata

from benchmarks.empty import run_empty_flask
from benchmarks.harness import BenchmarkContext, ResultRow, format_duration, time_interleaved
from keyblock import Keyblock
from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from tests.processes import GatewayProcess

_ARCHIVE_BYTES = 2 << 30
_ROUND_COUNT = 1000


def measure_archive_upload(context: BenchmarkContext) -> Iterator[ResultRow]:
    with tempfile.TemporaryDirectory(dir=context.work_directory) as directory:
        archive = Path(directory, "photos.tar")
        image_count = _write_archive(archive)
        with (
            GatewayProcess({"KEYBLOCK_DATA": Path(directory, "data"), "TMPDIR": directory}) as gateway,
            Keyblock(server=gateway.url) as library,
            archive.open("rb") as file,
        ):
            idle_bytes = _read_peak_rss_bytes(gateway)
            job = library.connection.call(ops.ADD_IMAGES, [Upload(archive.name, file)], collection="large")
            assert library.job(job.id).wait().counts["indexed"] == image_count
            peak_bytes = _read_peak_rss_bytes(gateway)
    measured = f"{image_count} images of 12 megapixels; {idle_bytes / 1e6:.0f} MB before the upload"
    yield ResultRow(
        "Peak memory of the gateway, adding a 2 GiB archive", measured, peak_bytes / 1e6, 500, unit=" MB"
    )


def measure_http_overhead(context: BenchmarkContext) -> Iterator[ResultRow]:
    """The three variants are interleaved call by call, so that all run with equally cold CPU caches."""
    photos = [path.read_bytes() for path in sorted(context.data_directory.glob("wang/queries/*/*"))[::10]]
    queries = [photos[index % len(photos)] for index in range(_ROUND_COUNT + 1)]
    # Each form has its own boundary, as with a real client.
    forms = [encode_multipart_formdata({"image": ("query.jpg", photo)}) for photo in queries]
    with tempfile.TemporaryDirectory(dir=context.work_directory) as data, Keyblock(data) as library:
        wang = library.collection("wang")
        wang.add(context.data_directory / "wang/database")
        with GatewayProcess({"KEYBLOCK_DATA": data}) as gateway, run_empty_flask(Path(data, "flask")) as port:
            gateway_connection, baseline_connection = (
                http.client.HTTPConnection("127.0.0.1", p) for p in (gateway.port, port)
            )

            def search_over_http(index: int) -> None:
                body, media_type = forms[index]
                gateway_connection.request(
                    "POST", ops.SEARCH.path.format(collection="wang"), body, {"Content-Type": media_type}
                )
                assert json.loads(gateway_connection.getresponse().read())["matches"]

            def request_empty_route(_: int) -> None:
                baseline_connection.request("GET", "/")
                baseline_connection.getresponse().read()

            http_seconds, empty_seconds, local_seconds = time_interleaved(
                search_over_http,
                request_empty_route,
                lambda index: wang.search(queries[index]),
                rounds=_ROUND_COUNT,
            )
    measured = f"{format_duration(http_seconds)} over HTTP, {format_duration(local_seconds)} in process"
    measured += f"; an empty Flask request {format_duration(empty_seconds)}"
    yield ResultRow(
        "What HTTP adds to a search with an uploaded photo",
        measured,
        (http_seconds - local_seconds) / empty_seconds,
        2,
    )


def _write_archive(path: Path) -> int:
    """Write JPEGs of about 8 MB, each a different crop of one noisy image, and return their count."""
    rng = np.random.default_rng(0)
    colors = cv2.resize(rng.integers(0, 200, (12, 16, 3), dtype=np.uint8), (4600, 3000))
    image = colors + rng.integers(0, 56, colors.shape, dtype=np.uint8)
    with tarfile.open(path, "w") as archive:
        while archive.offset < _ARCHIVE_BYTES:
            left = len(archive.getmembers())
            jpeg = cv2.imencode(".jpg", image[:, left : left + 4000], [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
            member = tarfile.TarInfo(f"{left:03}.jpg")
            member.size = len(jpeg)
            archive.addfile(member, BytesIO(jpeg.tobytes()))
        return len(archive.getmembers())


def _read_peak_rss_bytes(gateway: GatewayProcess) -> int:
    """Return Linux's high-water mark of resident memory, which sampling could miss."""
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
