"""The unsupervised projection from the raw views to the 128-D `fused` vector."""

from itertools import pairwise

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.descriptors.fused import VIEWS
from keyblock.descriptors.training_set import TrainingSet

DIMENSION_COUNT = 128

_SAMPLE_IMAGE_COUNT = 4000
"""The time that `fit_projection` takes grows with the square of this."""
_VIEW_COMPONENT_COUNT = 64
_JOINT_COMPONENT_COUNT = 256
_NEIGHBOR_COUNT = 4
_HOP_COUNT = 3
_VARIANCE_FLOOR = 0.001
"""The fraction of the total variance that is added to each axis before whitening."""


def fit_parameters(training_set: TrainingSet) -> Columns:
    return fit_projection(training_set.read_sample("views", _SAMPLE_IMAGE_COUNT))


def encode_views(views: Array, parameters: Columns) -> Columns:
    return {"fused": project_views(views, parameters)}


def fit_projection(views: Array) -> dict[str, Array]:
    """Fit a projection to the (n, V) views of n ≥ 1 images. Row order and duplicate rows have no effect."""
    from threadpoolctl import threadpool_limits

    distinct_rows = sorted({row.tobytes() for row in views})
    sample = np.frombuffer(b"".join(distinct_rows), views.dtype).reshape(len(distinct_rows), -1)
    edges = np.cumsum([0] + [view.size for view in VIEWS], dtype=np.int64)
    weights = np.array([view.weight for view in VIEWS], np.float32)
    # Counting one extra zero row prevents a single image from being its own mean, which has no direction.
    mean = sample.sum(axis=0, dtype=np.float32) / np.float32(len(sample) + 1)
    # LAPACK's rounding depends on its thread count, and more threads gain little at these sizes.
    with threadpool_limits(1, user_api="blas"):
        centered_views = np.split(sample - mean, edges[1:-1], axis=1)
        bases = np.vstack([_fit_whitening(view, _VIEW_COMPONENT_COUNT) for view in centered_views])
        projection = {"mean": mean, "edges": edges, "weights": weights, "bases": np.ascontiguousarray(bases)}
        return projection | {"mixing": _fit_mixing(_join_views(sample, projection))}


def project_views(views: Array, projection: Columns) -> Array:
    """Map (n, V) views to (n, 128) float16 unit vectors. A row's bits do not depend on the other rows."""
    vectors = np.vecmat(_join_views(views, projection), projection["mixing"])
    vectors[~vectors.any(axis=1), 0] = 1  # Views without a direction get an arbitrary unit vector.
    return _normalize_rows(vectors, epsilon=0).astype(np.float16)


def _join_views(views: Array, projection: Columns) -> Array:
    """Whiten, normalize and weight each view. Unlike `matmul`, `vecmat` rounds alike in any batch size."""
    centered, bases = views.astype(np.float32) - projection["mean"], projection["bases"]
    return np.hstack(
        [
            weight * _normalize_rows(np.vecmat(centered[:, start:stop], bases[start:stop]))
            for weight, (start, stop) in zip(
                projection["weights"], pairwise(projection["edges"]), strict=True
            )
        ]
    )


def _fit_mixing(joined: Array) -> Array:
    """Return the map from the joined views to the vector. It attenuates the variation among neighbors."""
    reduction = _compute_principal_axes(joined, _JOINT_COMPONENT_COUNT)[1]
    reduced = _normalize_rows(joined @ reduction)
    whitening = _fit_whitening(reduced - _compute_neighborhood_means(reduced), _JOINT_COMPONENT_COUNT)
    mixing: Array = reduction @ whitening @ _compute_principal_axes(reduced @ whitening, DIMENSION_COUNT)[1]
    return mixing


def _compute_neighborhood_means(vectors: Array) -> Array:
    """Estimate class means as the expected end of a short random walk on the nearest-neighbor graph."""
    from sklearn.neighbors import kneighbors_graph

    if len(vectors) == 1:
        return np.zeros_like(vectors)
    graph = kneighbors_graph(vectors, min(_NEIGHBOR_COUNT, len(vectors) - 1), metric="cosine")
    graph += graph.T
    for _ in range(_HOP_COUNT):
        vectors = graph @ vectors / (graph @ np.ones((len(vectors), 1)))
    return vectors.astype(np.float32)


def _fit_whitening(centered: Array, axis_count: int) -> Array:
    """Return the principal axes, each divided by its regularized standard deviation."""
    variances, axes = _compute_principal_axes(centered, axis_count)
    # The floor is higher for few images, whose small variances are unreliable.
    floor = variances.sum() * (_VARIANCE_FLOOR + 1 / len(centered)) + 1e-8
    whitening: Array = axes * np.sqrt(floor / (variances + floor))
    return whitening


def _compute_principal_axes(centered: Array, axis_count: int) -> tuple[Array, Array]:
    """Return the `axis_count` largest variances, and their axes as columns."""
    variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
    return np.maximum(variances[::-1][:axis_count], 0), np.ascontiguousarray(axes[:, ::-1][:, :axis_count])


def _normalize_rows(rows: Array, epsilon: float = 1e-6) -> Array:
    normalized: Array = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + epsilon)
    return normalized
