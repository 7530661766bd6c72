"""Large collections of perturbed real descriptors.

The base collection has 16,384 seeded crops of the Wang and Caltech photographs, added by a regular import. Each
segment of a large collection is a copy of the base, with every image blended with up to 35% of another and its
histograms jittered. Training, encoding and counting then run as usual. All rows share one original file.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import KEYBLOCK, BenchmarkContext, CommandCost, measure_command_cost
from keyblock import Keyblock
from keyblock.api.service import open_store
from keyblock.arrays import Array, Columns
from keyblock.collection.catalog import Catalog
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.image_records import read_image_records, write_image_bundles
from keyblock.collection.manifest import Manifest
from keyblock.collection.packs import write_pack
from keyblock.collection.segment_record import FILES, Segment
from keyblock.collection.segments import MAX_SEGMENT_ROW_COUNT, write_bundle
from keyblock.collection.snapshot import Snapshot
from keyblock.descriptors.registry import get_descriptor
from keyblock.settings import Settings

NO_GC_GRACE_SECONDS = 10**9
"""A grace period in seconds that keeps garbage collection out of the timings."""

_HISTOGRAMS = get_descriptor("lab").columns


def generate_crops(photos: list[Path], count: int) -> Iterator[tuple[str, bytes]]:
    generator = random.Random(0)
    for index in range(count):
        pixels = cv2.imread(str(photos[index % len(photos)]))
        height, width = (round(side * generator.uniform(0.6, 1)) for side in pixels.shape[:2])
        top, left = (
            generator.randint(0, pixels.shape[0] - height),
            generator.randint(0, pixels.shape[1] - width),
        )
        crop = pixels[top : top + height, left : left + width][:, :: generator.choice((1, -1))]
        yield f"{index:05}.jpg", cv2.imencode(".jpg", crop)[1].tobytes()


def open_catalog(context: BenchmarkContext) -> Catalog:
    settings = Settings(data=context.library_directory)
    return Catalog(open_store(settings), settings)


def get_base_snapshot(context: BenchmarkContext) -> Snapshot:
    photos = [
        *context.data_directory.glob("wang/database/*/*"),
        *context.data_directory.glob("caltech/database/*/*"),
    ]
    with Keyblock(context.library_directory) as library:
        if library.collection("base").create().images < MAX_SEGMENT_ROW_COUNT:
            library.collection("base").add_bytes(generate_crops(sorted(photos), MAX_SEGMENT_ROW_COUNT))
    return open_catalog(context).get_current_snapshot("base")


def ensure_collection(context: BenchmarkContext, size: int) -> str:
    """Return the name of a trained collection of `size` images, which is built on first use."""
    name = f"n{size}"
    if not CollectionHandle.create(open_catalog(context).store, name).manifest.model.counts:
        _populate_collection(context, name, size)
        run_training(context, name)
    return name


def run_training(context: BenchmarkContext, name: str) -> CommandCost:
    return measure_command_cost(
        [KEYBLOCK, "train", name], context.library_directory, grace_seconds=NO_GC_GRACE_SECONDS
    )


@contextmanager
def borrow_collection(context: BenchmarkContext, size: int) -> Iterator[str]:
    """Yield the name of a collection that may be modified with `NO_GC_GRACE_SECONDS`, and then restore its manifest."""
    handle = open_catalog(context).open_collection(ensure_collection(context, size))
    before = dict(handle.manifest)
    try:
        yield handle.name
    finally:
        handle.commit(lambda manifest: [setattr(manifest, field, value) for field, value in before.items()])


def measure_training_cost(context: BenchmarkContext, size: int) -> CommandCost:
    return run_training(context, ensure_collection(context, size))


def blend_rows(rows: Array, generator: np.random.Generator, count: int) -> Array:
    """Return `count` of the `rows`, each interpolated by up to 35% toward another."""
    own, other = (
        rows[generator.permutation(np.arange(max(count, len(rows))) % len(rows))[:count]] for _ in range(2)
    )
    other -= own
    other *= generator.uniform(0, 0.35, (count,) + (1,) * (rows.ndim - 1)).astype(np.float32)
    return own + other


def _populate_collection(context: BenchmarkContext, name: str, size: int) -> None:
    source, store = get_base_snapshot(context), open_catalog(context).store
    CollectionHandle.create(store, name).delete()
    target = CollectionHandle.create(store, name)
    descriptors = {
        column: np.concatenate(list(source.iter_live_columns(column))).astype(np.float32)
        for column in ("blocks", "views", "color64", *_HISTOGRAMS)
    }
    records = [
        record for segment in source.segments for record in read_image_records(segment.get_bundle(FILES))
    ]
    [original] = write_pack(target, [next(source.read_originals([(0, 0)]))], ["shared.jpg"], "originals")
    tags = target.manifest.model.get_pixel_tags()
    segments = []
    for index, start in enumerate(range(0, size, MAX_SEGMENT_ROW_COUNT)):
        row_count = min(MAX_SEGMENT_ROW_COUNT, size - start)
        groups = _perturb_descriptors(descriptors, index, row_count)
        bundles = {tags[group]: write_bundle(target, columns) for group, columns in groups.items()}
        generator = np.random.default_rng(index)
        copies = [
            replace(
                record,
                id=start + row,
                name=f"album-{index:03}/{row:05}.jpg",
                sha256=generator.bytes(32).hex(),
                original=original,
            )
            for row, record in enumerate(records[:row_count])
        ]
        bundles |= write_image_bundles(target, copies)
        segments.append(Segment(row_count=row_count, bundles=bundles))

    def publish_segments(manifest: Manifest) -> None:
        manifest.segments, manifest.change_count = segments, size
        manifest.sequence = (size >> 20) + 1  # The ids of later imports must exceed those above.

    target.commit(publish_segments)


def _perturb_descriptors(descriptors: Columns, seed: int, row_count: int) -> dict[str, Columns]:
    def blend_column(column: str) -> Array:
        return blend_rows(descriptors[column], np.random.default_rng(seed), row_count)

    generator = np.random.default_rng(seed)
    chosen = generator.permutation(len(descriptors["views"]))[:row_count]
    jitter = generator.uniform(0.5, 1.5, (row_count, 512)).astype(np.float32)
    color_columns = {"color64": blend_column("color64")}
    for space in _HISTOGRAMS:
        counts = descriptors[space][chosen] * jitter
        color_columns[space] = np.rint(counts * (65535 / counts.sum(axis=1, keepdims=True))).astype(
            np.uint16, order="F"
        )
    float16_groups = {
        column: {column: blend_column(column).astype(np.float16)} for column in ("blocks", "views")
    }
    return {**float16_groups, "colour": color_columns}
