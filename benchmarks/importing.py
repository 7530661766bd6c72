"""Benchmarks of feature extraction, import and codebook training."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import faiss
import imagehash
import numpy as np
from PIL import Image

from benchmarks import large
from benchmarks.harness import (
    KEYBLOCK,
    BenchmarkContext,
    CommandCost,
    ResultRow,
    decode_all,
    format_duration,
    measure_command_cost,
    time_interleaved,
)
from keyblock.arrays import Array
from keyblock.complexity import codebook
from keyblock.descriptors.color64 import compute_block_features
from keyblock.imaging.decode import decode_image


def measure_features(context: BenchmarkContext) -> Iterator[ResultRow]:
    for photo_set in ("wang", "caltech"):
        files = [path.read_bytes() for path in context.list_photos(photo_set)[::4]]
        images = [decode_image(data).pixels for data in files]
        keyblock_seconds, decode_seconds = time_interleaved(
            lambda _, images=images: [compute_block_features(pixels, 6) for pixels in images],
            lambda _, files=files: decode_all(files),
            rounds=9,
        )
        own, baseline = (format_duration(s / len(files)) for s in (keyblock_seconds, decode_seconds))
        measured = f"{own}; decode {baseline}"
        yield ResultRow(
            f"64-D features of all 36 blocks, {photo_set.title()}",
            measured,
            keyblock_seconds / decode_seconds,
            0.6,
        )


def measure_small_photos(context: BenchmarkContext) -> Iterator[ResultRow]:
    """Measure the marginal cost of an image, as the difference between adding all images and adding 100."""
    for photo_set in ("wang", "caltech"):
        photos = context.list_photos(photo_set)
        files = [path.read_bytes() for path in photos]
        marginal_seconds, decode_seconds = (
            _measure_marginal_cpu(context, photos, 100),
            time_interleaved(lambda _, f=files: decode_all(f), rounds=3)[0],
        )
        measured = (
            f"{format_duration(marginal_seconds)}; decode {format_duration(decode_seconds / len(files))}"
        )
        label = f"`add` and a first search, marginal CPU per image, {photo_set.title()}"
        yield ResultRow(label, measured, marginal_seconds / (decode_seconds / len(files)), 4.9)


def measure_large_photos(context: BenchmarkContext) -> Iterator[ResultRow]:
    cameras = sorted(context.data_directory.glob("formats/camera/*"))
    marginal_seconds = _measure_marginal_cpu(context, cameras * 21, len(cameras))
    [baseline] = time_interleaved(lambda _: [imagehash.phash(Image.open(path)) for path in cameras], rounds=3)
    measured = (
        f"{format_duration(marginal_seconds)}; `imagehash.phash` {format_duration(baseline / len(cameras))}"
    )
    yield ResultRow(
        "`add` and a first search, marginal CPU per 8–12 MP JPEG",
        measured,
        baseline / len(cameras) / marginal_seconds,
        2,
        at_least=True,
    )


def measure_two_cores(context: BenchmarkContext) -> Iterator[ResultRow]:
    photos = context.list_photos("wang")
    with _copy_photos(context, photos * 20) as directory:
        pin_command = ["taskset", "-c", min(os.sched_getaffinity(0))]
        one_core_seconds, two_core_seconds = (
            _run_import(context, Path(directory), prefix).seconds for prefix in (pin_command, [])
        )
    measured = f"{format_duration(two_core_seconds)}; one core {format_duration(one_core_seconds)}"
    yield ResultRow(
        "`add` of 20,000 photos, whole command, on two cores",
        measured,
        one_core_seconds / two_core_seconds,
        1.7,
        at_least=True,
    )


def measure_import_memory(context: BenchmarkContext) -> Iterator[ResultRow]:
    peaks = []
    for copy_count in (10, 100):
        with _copy_photos(context, context.list_photos("wang") * copy_count) as directory:
            peaks.append(_run_import(context, Path(directory)).peak_bytes)
    measured = f"{peaks[1] >> 20} MB; 10,000 photos {peaks[0] >> 20} MB"
    yield ResultRow(
        "Peak memory of the largest process, `add` of 100,000 photos", measured, peaks[1] / peaks[0]
    )
    smaller, larger = (large.measure_training_cost(context, size) for size in context.sizes[-2:])
    measured = "; a tenth ".join(
        f"{cost.peak_bytes >> 20} MB, {format_duration(cost.seconds)}" for cost in (larger, smaller)
    )
    yield ResultRow(
        f"Peak memory, `train` of {context.sizes[-1]:,}", measured, larger.peak_bytes / smaller.peak_bytes
    )


def measure_kmeans(context: BenchmarkContext) -> Iterator[ResultRow]:
    blocks = np.concatenate(list(large.get_base_snapshot(context).iter_live_columns("blocks"))).reshape(
        -1, 64
    )[:395_000]
    blocks = blocks.astype(np.float32)
    centers = {}

    def train_with_faiss(_: int) -> None:
        baseline = faiss.Kmeans(64, 395)
        baseline.train(blocks)
        centers["faiss"] = baseline.centroids

    faiss.omp_set_num_threads(1)
    keyblock_seconds, baseline = time_interleaved(
        lambda _: centers.update(keyblock=codebook.train_codebook(blocks, 395)), train_with_faiss, rounds=3
    )
    measured = f"{format_duration(keyblock_seconds)}; `faiss.Kmeans` {format_duration(baseline)}"
    yield ResultRow(
        "Codebook, 395 codes from 395,000 blocks, one thread",
        measured,
        baseline / keyblock_seconds,
        1,
        at_least=True,
    )
    inertia = [_compute_inertia(blocks, centers[name]) for name in ("keyblock", "faiss")]
    yield ResultRow(
        "Codebook inertia", f"{inertia[0]:,.0f}; Faiss {inertia[1]:,.0f}", inertia[0] / inertia[1], 1.01
    )


def _compute_inertia(blocks: Array, centers: Array) -> float:
    return float(faiss.knn(blocks, centers, 1)[0].sum(dtype=np.float64))


def _measure_marginal_cpu(context: BenchmarkContext, photos: Sequence[Path], subset_size: int) -> float:
    with (
        _copy_photos(context, photos) as full_directory,
        _copy_photos(context, photos[:subset_size]) as subset_directory,
    ):
        differences = [
            _run_import(context, Path(full_directory), search=True).cpu_seconds
            - _run_import(context, Path(subset_directory), search=True).cpu_seconds
            for _ in range(5)
        ]
    return median(differences) / (len(photos) - subset_size)


def _copy_photos(context: BenchmarkContext, photos: Sequence[Path]) -> tempfile.TemporaryDirectory[str]:
    """Copy the photos to a temporary directory. Each copy gets a unique suffix, and so a unique content hash."""
    directory = tempfile.TemporaryDirectory(dir=context.work_directory)
    for index, photo in enumerate(photos):
        Path(directory.name, f"{index:06}.jpg").write_bytes(photo.read_bytes() + b"%d" % index)
    return directory


def _run_import(
    context: BenchmarkContext, directory: Path, prefix: Sequence[object] = (), search: bool = False
) -> CommandCost:
    data = context.work_directory / "scratch"
    shutil.rmtree(data, ignore_errors=True)
    cost = measure_command_cost([*prefix, KEYBLOCK, "add", "photos", directory], data)
    if search:
        first = measure_command_cost([KEYBLOCK, "search", "photos", directory / "000000.jpg"], data)
        cost = CommandCost(
            cost.seconds + first.seconds, cost.cpu_seconds + first.cpu_seconds, cost.peak_bytes
        )
    shutil.rmtree(data)
    return cost
