"""DINOv2-small from file bytes to vectors: Keyblock beside float32 ONNX Runtime and plain transformers."""

import io
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.metrics import average_precision_score

from benchmarks.harness import BenchmarkContext, ResultRow
from keyblock.arrays import Array
from keyblock.descriptors.encoders.encoder import Encoder
from keyblock.descriptors.encoders.export import export_encoder
from keyblock.descriptors.encoders.runtime import open_session
from keyblock.imaging.decode import decode_image

MODEL = "facebook/dinov2-small"
BATCH_SIZES = (1, 8)
"""The baselines are timed at each of these batch sizes, and the faster time counts."""

Embedder = Callable[[Sequence[bytes]], Array]


@dataclass(frozen=True)
class EncoderMeasurement:
    """The throughput of one implementation, and its mAP under plain cosine ranking."""

    images_per_second: float
    mean_average_precision: float | None


def measure_encoder(context: BenchmarkContext) -> Iterator[ResultRow]:
    measurements = measure_implementations(context.data_directory / "caltech", count_per_class=8)
    keyblock = measurements.pop("keyblock")
    for (baseline_name, baseline), target in zip(measurements.items(), (2, 4), strict=True):
        measured = "; ".join(
            f"{name}{each.images_per_second:.1f} images/s at mAP {each.mean_average_precision:.3f}"
            for name, each in (("", keyblock), (f"{baseline_name} ", baseline))
        )
        speed = keyblock.images_per_second / baseline.images_per_second
        yield ResultRow("Indexing with DINOv2-small", measured, speed, target, at_least=True)


def measure_implementations(
    photo_set: Path,
    thread_count: int = 1,
    image_count: int = 16,
    round_count: int = 3,
    count_per_class: int = 0,
) -> dict[str, EncoderMeasurement]:
    """Measure "keyblock", "onnxruntime-float32" and "transformers", all on `thread_count` threads.

    Speed is the best of `round_count` interleaved passes over `image_count` files. mAP is measured on
    `count_per_class` database images and queries of each class, unless that is 0.
    """
    paths = sorted(photo_set.glob("database/*/*"))
    files = [path.read_bytes() for path in paths[:: max(1, len(paths) // image_count)][:image_count]]
    with tempfile.TemporaryDirectory() as directory:
        implementations = {
            "keyblock": _build_keyblock_embedder(Path(directory), thread_count),
            **_build_baseline_embedders(thread_count),
        }
        speeds = dict.fromkeys(implementations, 0.0)
        for _ in range(round_count):
            for name, embed in implementations.items():
                speeds[name] = max(
                    speeds[name], *(_measure_speed(embed, files, batch_size) for batch_size in BATCH_SIZES)
                )
        return {
            name: EncoderMeasurement(
                speeds[name], _measure_map(embed, photo_set, count_per_class) if count_per_class else None
            )
            for name, embed in implementations.items()
        }


def _build_keyblock_embedder(directory: Path, thread_count: int) -> Embedder:
    export_encoder(MODEL, directory)
    encoder = Encoder(directory.joinpath, thread_count)
    return lambda files: encoder.encode_images([decode_image(data).pixels for data in files])


def _build_baseline_embedders(thread_count: int) -> dict[str, Embedder]:
    """Return the model card's transformers pipeline, and the same model and preprocessing on ONNX Runtime."""
    import torch
    import transformers

    torch.set_num_threads(thread_count)
    processor = transformers.BitImageProcessorPil.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL)

    def preprocess_files(files: Sequence[bytes]) -> Any:
        return processor([Image.open(io.BytesIO(data)) for data in files], return_tensors="pt").pixel_values

    def embed_with_transformers(files: Sequence[bytes]) -> Array:
        with torch.inference_mode():
            return np.asarray(model(preprocess_files(files)).pooler_output)

    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            transformers.AutoModel.from_pretrained(MODEL, attn_implementation="eager"),
            (torch.zeros(2, 3, processor.crop_size["height"], processor.crop_size["width"]),),
            input_names=["pixels"],
            output_names=["tokens", "vectors"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            verbose=False,
        )
    session = open_session(program.model_proto.SerializeToString(), thread_count)
    return {
        "onnxruntime-float32": lambda files: session.run(
            ["vectors"], {"pixels": preprocess_files(files).numpy()}
        )[0],
        "transformers": embed_with_transformers,
    }


def _measure_speed(embed: Embedder, files: Sequence[bytes], batch_size: int) -> float:
    start = time.perf_counter()
    for first in range(0, len(files), batch_size):
        embed(files[first : first + batch_size])
    return len(files) / (time.perf_counter() - start)


def _measure_map(embed: Embedder, photo_set: Path, count_per_class: int) -> float:
    database, classes = _embed_directory(embed, photo_set / "database", count_per_class)
    queries, query_classes = _embed_directory(embed, photo_set / "queries", count_per_class)
    pairs = zip(queries, query_classes, strict=True)
    return float(np.mean([average_precision_score(classes == name, database @ row) for row, name in pairs]))


def _embed_directory(embed: Embedder, directory: Path, count_per_class: int) -> tuple[Array, Array]:
    """Return the unit vectors and classes of the first images of each class."""
    paths = [
        path
        for class_directory in sorted(directory.iterdir())
        for path in sorted(class_directory.iterdir())[:count_per_class]
    ]
    vectors = np.vstack([embed([path.read_bytes()]) for path in paths])
    classes = np.array([path.parent.name for path in paths])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), classes
