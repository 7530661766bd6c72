"""Listing the values by which a collection can be filtered."""

from collections import Counter
from pathlib import PurePosixPath

import numpy as np

from keyblock.api.schemas.images import ComplexityBin, FacetCount, Facets
from keyblock.api.service import Service
from keyblock.collection.fields.lookup import get_field_names
from keyblock.collection.snapshot import Snapshot
from keyblock.validation import CollectionRequest

_MAX_VALUE_COUNT = 500
_BIN_COUNT = 32


def get_facets(service: Service, request: CollectionRequest) -> Facets:
    snapshot = service.catalog.get_current_snapshot(request.collection)
    return snapshot.memoize("facets", lambda: _compute_facets(snapshot))


def _compute_facets(snapshot: Snapshot) -> Facets:
    parents = Counter(name.rpartition("/")[0] for name in snapshot.iter_live_text("name"))
    folders: Counter[str] = Counter()
    for parent, image_count in parents.items():
        for ancestor in PurePosixPath(parent, "image").parents[:-1]:
            folders[str(ancestor)] += image_count
    cameras = Counter(filter(None, snapshot.iter_live_text("camera")))
    return Facets(
        folders=_list_most_common(folders),
        cameras=_list_most_common(cameras),
        fields=get_field_names(snapshot),
        complexity=_build_histogram(snapshot) if snapshot.segments and snapshot.state.is_searchable else [],
    )


def _list_most_common(counts: Counter[str]) -> list[FacetCount]:
    return [
        FacetCount(value=value, images=count) for value, count in sorted(counts.most_common(_MAX_VALUE_COUNT))
    ]


def _build_histogram(snapshot: Snapshot) -> list[ComplexityBin]:
    values = np.concatenate(list(snapshot.iter_live_columns("complexity"))).astype(np.float64)
    values = values[np.isfinite(values)]
    if not len(values):
        return []
    edges = np.geomspace(values.min(), max(values.max(), values.min() * 1.01), _BIN_COUNT + 1)
    counts = np.histogram(values, edges)[0].tolist()
    return [ComplexityBin(low=edges[i], high=edges[i + 1], images=count) for i, count in enumerate(counts)]
