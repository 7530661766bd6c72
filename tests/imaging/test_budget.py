"""The bound on the memory of concurrent decodes."""

import gc
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from PIL import Image

from keyblock import Keyblock
from keyblock.errors import Overloaded, UnreadableImage
from keyblock.imaging import budget
from keyblock.imaging.budget import Reservation
from keyblock.imaging.decode import decode_image
from keyblock.imaging.frames import iterate_frames
from tests.imaging.sample_images import SCENE
from tests.photos import encode_image, write_scenes
from tests.processes import GatewayProcess

MEBIBYTE = 1 << 20
TIMEOUT_SECONDS = 60


def wait_for_queue_length(length):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while sum(len(size_class.queue) for size_class in budget._PROCESS_BUDGET._size_classes) != length:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def get_reserved_bytes():
    return sum(size_class.used_bytes for size_class in budget._PROCESS_BUDGET._size_classes)


def run_with_reservation(byte_count, action=lambda: None):
    with closing(Reservation()) as reservation:
        reservation.reserve(byte_count)
        action()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(20) as executor:
        yield executor
    assert get_reserved_bytes() == 0


@pytest.fixture
def reservation(pool):
    """Closed before `pool` joins its threads."""
    with closing(Reservation()) as opened:
        yield opened


def test_a_large_image_is_not_overtaken_by_later_ones_that_fit(pool, reservation):
    reservation.reserve(200 * MEBIBYTE)
    order = []
    for index, byte_count in enumerate([2000 * MEBIBYTE, 200 * MEBIBYTE]):
        pool.submit(run_with_reservation, byte_count, lambda index=index: order.append(index))
        wait_for_queue_length(index + 1)
    assert order == []
    reservation.close()
    pool.shutdown()
    assert order == [0, 1]


def test_images_that_fit_are_decoded_concurrently(pool):
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)
    for future in [pool.submit(run_with_reservation, 200 * MEBIBYTE, barrier.wait) for _ in range(2)]:
        future.result()


def test_a_full_queue_rejects_large_images_and_still_serves_smaller_ones(pool, reservation):
    reservation.reserve(500 * MEBIBYTE)
    waiting = [pool.submit(run_with_reservation, 400 * MEBIBYTE) for _ in range(16)]
    wait_for_queue_length(16)
    # The file is 1 bit deep, and is reserved for as if it had 32.
    large_file = encode_image(Image.new("1", (8000, 6000)), "PNG")
    with pytest.raises(Overloaded, match="16 large images"):
        pool.submit(decode_image, large_file).result(TIMEOUT_SECONDS)
    for file in (encode_image(SCENE), encode_image(Image.new("1", (4000, 3000)), "PNG")):
        assert pool.submit(decode_image, file).result(TIMEOUT_SECONDS).pixels.size
    reservation.close()
    assert [future.exception(TIMEOUT_SECONDS) for future in waiting] == [None] * 16


def test_a_thread_never_waits_for_its_own_reservation(pool):
    nested = pool.submit(run_with_reservation, 500 * MEBIBYTE, lambda: run_with_reservation(500 * MEBIBYTE))
    nested.result(TIMEOUT_SECONDS)


def test_a_jpeg_crop_reserves_for_the_scale_that_it_decodes(pool, reservation):
    file = encode_image(Image.new("L", (6000, 4000)))
    reservation.reserve(500 * MEBIBYTE)
    assert pool.submit(decode_image, file).result(TIMEOUT_SECONDS).width == 6000
    crop = pool.submit(decode_image, file, (0, 0, 0.05, 0.05))
    wait_for_queue_length(1)
    reservation.close()
    assert crop.result(TIMEOUT_SECONDS).pixels.shape == (200, 300, 3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "GIF"])
def test_failures_and_abandoned_iterations_release_their_reservations(format):
    file = encode_image(SCENE, format)
    with closing(iterate_frames(file, 480)) as frames:
        next(frames)
        assert get_reserved_bytes() >= SCENE.size
    with pytest.raises(UnreadableImage):
        decode_image(file[: len(file) * 2 // 3])
    assert get_reserved_bytes() == 0


def test_an_error_does_not_keep_the_decoded_pixels():
    def count_live_blocks():
        stats = Image.core.get_stats()
        return stats["allocated_blocks"] - stats["freed_blocks"]

    file = encode_image(SCENE, "PNG")[:-500]
    gc.collect()
    block_count = count_live_blocks()
    with pytest.raises(UnreadableImage) as raised:
        decode_image(file)
    assert raised.value.__cause__ and count_live_blocks() == block_count


def read_peak_bytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a process's peak memory")
def test_concurrent_searches_with_a_100_megapixel_png_take_the_memory_of_one(tmp_path):
    write_scenes(tmp_path / "photos", range(6))
    large_file = encode_image(Image.new("RGB", (10_000, 10_000), "teal"), "PNG", compress_level=1)
    with ExitStack() as stack:
        gateway = stack.enter_context(GatewayProcess({"KEYBLOCK_DATA": tmp_path / "data"}))
        collection = stack.enter_context(Keyblock(server=gateway.url)).collection("photos")
        collection.add(tmp_path / "photos")
        collection.search(encode_image(SCENE))
        baseline_bytes = read_peak_bytes(gateway.process.pid)
        results = list(stack.enter_context(ThreadPoolExecutor(8)).map(collection.search, [large_file] * 8))
        growth_bytes = read_peak_bytes(gateway.process.pid) - baseline_bytes
    assert [len(result.matches) for result in results] == [6] * 8
    # One decoded image is 400 MB.
    assert 300e6 < growth_bytes < 750e6
