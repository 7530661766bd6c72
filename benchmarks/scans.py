"""The first stage of ranking compared with Faiss and SciPy, one thread each, on the same descriptors."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import faiss
import numpy as np
from scipy import sparse

from benchmarks import large
from benchmarks.harness import BenchmarkContext, ResultRow, format_duration, time_interleaved
from keyblock.arrays import Array
from keyblock.collection.query import models
from keyblock.collection.query.examples import extract_examples
from keyblock.collection.segments import MAX_SEGMENT_ROW_COUNT
from keyblock.collection.snapshot import Snapshot
from keyblock.imaging.decode import decode_image
from keyblock.search.corpus import Corpus, MemorySegment, Ranking, RankingExample, RankingQuery
from keyblock.search.index.first_stage import run_first_stage
from keyblock.search.index.vectors import build_vector_columns

K = 20
QUERY_COUNT = 40
_CALLS_PER_TURN = 10
"""Consecutive calls per implementation, so that each is timed with its own data in the CPU cache."""


def open_snapshot(context: BenchmarkContext, size: int) -> Snapshot:
    return large.open_catalog(context).get_current_snapshot(large.ensure_collection(context, size))


def concatenate_column(corpus: Corpus | Snapshot, column: str) -> Array:
    return np.concatenate([segment.get_column(column) for segment in corpus.segments])


def build_flat_index(vectors: Array, metric: int = faiss.METRIC_INNER_PRODUCT) -> faiss.Index:
    index = faiss.IndexFlat(vectors.shape[1], metric)
    index.add(np.ascontiguousarray(vectors, np.float32))
    return index


def measure_fused(context: BenchmarkContext) -> Iterator[ResultRow]:
    snapshot = open_snapshot(context, context.max_image_count)
    corpus, examples = _build_corpus(snapshot), _extract_external_examples(context, snapshot, "fused")
    yield from _compare_with_flat_index(corpus, examples, "fused")
    stored = [_get_stored_example(corpus, row, "fused") for row in range(0, 3000, 25)]
    one, three = time_interleaved(
        lambda i: _search_top_k(corpus, stored[i : i + 1], "fused"),
        lambda i: _search_top_k(corpus, stored[i::QUERY_COUNT][:3], "fused"),
        rounds=QUERY_COUNT - 1,
    )
    yield ResultRow(
        "Three stored examples against one, `fused`",
        f"{format_duration(three)}; one {format_duration(one)}",
        three / one,
        1.5,
    )


def measure_neural(context: BenchmarkContext) -> Iterator[ResultRow]:
    from benchmarks.encoders import MODEL
    from keyblock.descriptors.encoders.encoder import Encoder
    from keyblock.descriptors.encoders.export import export_encoder

    with tempfile.TemporaryDirectory() as directory:
        export_encoder(MODEL, Path(directory))
        photos = context.list_photos("wang")[::2] + context.list_photos("caltech")[::2]
        embeddings = Encoder(Path(directory).joinpath, 2).encode_images(
            [decode_image(path.read_bytes()).pixels for path in photos]
        )
    rng = np.random.default_rng(0)
    embeddings = rng.permutation(embeddings)
    segments = []
    for start in range(0, context.max_image_count, MAX_SEGMENT_ROW_COUNT):
        vectors = large.blend_rows(
            embeddings[QUERY_COUNT + 1 :], rng, min(MAX_SEGMENT_ROW_COUNT, context.max_image_count - start)
        )
        names = np.strings.zfill(np.arange(start, start + len(vectors)).astype("U8"), 8)
        segments.append(
            MemorySegment(
                names, build_vector_columns("neural", vectors / np.linalg.norm(vectors, axis=1)[:, None])
            )
        )
    examples = [
        RankingExample({"neural": vector.astype(np.float16)}) for vector in embeddings[: QUERY_COUNT + 1]
    ]
    yield from _compare_with_flat_index(
        Corpus(segments, [None] * len(segments), np.ones(1)), examples, "neural"
    )


def measure_hnsw(context: BenchmarkContext) -> Iterator[ResultRow]:
    snapshot = open_snapshot(context, context.max_image_count)
    vectors = concatenate_column(snapshot, "fused").astype(np.float32)
    queries = np.array(
        [example.columns["fused"] for example in _extract_external_examples(context, snapshot, "fused")],
        np.float32,
    )
    true_neighbors = build_flat_index(vectors).search(queries, K)[1]
    index = faiss.IndexHNSWFlat(vectors.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
    faiss.omp_set_num_threads(2)
    start = time.perf_counter()
    index.add(vectors)
    built = time.perf_counter() - start
    faiss.omp_set_num_threads(1)
    memory = (vectors.nbytes + 4 * index.hnsw.neighbors.size()) >> 20
    for depth, ef_search in ((K, 64), (K, 512), (800, 2048)):
        index.hnsw.efSearch = ef_search
        recall = _compute_recall(index.search(queries, depth)[1][:, :K], true_neighbors)
        [seconds] = time_interleaved(
            lambda i, depth=depth: index.search(queries[i : i + 1], depth), rounds=QUERY_COUNT
        )
        operation = f"Faiss HNSW32 on `fused`, top {depth}, efSearch {ef_search}: recall of the top {K}"
        yield ResultRow(
            operation,
            f"{format_duration(seconds)}; built in {format_duration(built)}, {memory} MB",
            recall,
            unit="",
        )


def measure_batch(context: BenchmarkContext) -> Iterator[ResultRow]:
    corpus = _build_corpus(open_snapshot(context, min(context.max_image_count, 100_000)))
    queries = [RankingQuery([_get_stored_example(corpus, row, "fused")], "fused", K) for row in range(1000)]
    index = build_flat_index(concatenate_column(corpus, "fused"))
    probes = corpus.segments[0].get_column("fused")[:1000].astype(np.float32)
    own_seconds, baseline_seconds = time_interleaved(
        lambda _: run_first_stage(corpus, queries, [K] * len(queries)),
        lambda _: index.search(probes, K + 1),
        rounds=7,
    )
    measured = (
        f"{1000 / own_seconds:,.0f} queries/s; batched `faiss.IndexFlat` {1000 / baseline_seconds:,.0f}"
    )
    yield ResultRow(
        f"Batch of stored examples at {index.ntotal:,}, before re-ranking",
        measured,
        baseline_seconds / own_seconds,
        2,
        True,
    )


def measure_papers(context: BenchmarkContext) -> Iterator[ResultRow]:
    snapshot = open_snapshot(context, context.max_image_count)
    corpus = _build_corpus(snapshot)
    for method, build_baselines in (
        ("vsm", _build_vsm_baselines),
        ("histogram", _build_histogram_baselines),
        ("color64", _build_color64_baselines),
        ("yuv", _build_bin_baselines),
        ("hsv", _build_bin_baselines),
    ):
        examples = _extract_external_examples(
            context, snapshot, "codes" if method in ("vsm", "histogram") else method
        )
        baselines = build_baselines(corpus, method)
        own_seconds, *all_baseline_seconds = time_interleaved(
            lambda i, e=examples, m=method: _search_top_k(corpus, e[i : i + 1], m),
            *(lambda i, e=examples, search=search: search(e[i].columns) for search in baselines.values()),
            rounds=QUERY_COUNT,
            turn=_CALLS_PER_TURN,
        )
        for search in baselines.values():
            _assert_same_distances(
                _search_top_k(corpus, examples[:1], method).distances, search(examples[0].columns)
            )
        baseline_seconds, name = min(zip(all_baseline_seconds, baselines, strict=True))
        yield ResultRow(
            f"`{method}`, exact top {K}",
            f"{format_duration(own_seconds)}; {name} {format_duration(baseline_seconds)}",
            baseline_seconds / own_seconds,
            2,
            at_least=True,
        )


def _compare_with_flat_index(
    corpus: Corpus, examples: Sequence[RankingExample], method: str
) -> Iterator[ResultRow]:
    index = build_flat_index(concatenate_column(corpus, method))
    probes = np.array([example.columns[method] for example in examples], np.float32)
    own_seconds, baseline_seconds = time_interleaved(
        lambda i: _search_top_k(corpus, examples[i : i + 1], method),
        lambda i: index.search(probes[i : i + 1], K),
        rounds=QUERY_COUNT,
        turn=_CALLS_PER_TURN,
    )
    found = [_search_top_k(corpus, [example], method) for example in examples]
    exact = build_flat_index(concatenate_column(corpus, method), faiss.METRIC_L2).search(probes, K)[1]
    recall = _compute_recall(
        [ranking.segment_indices * MAX_SEGMENT_ROW_COUNT + ranking.rows for ranking in found], exact
    )
    operation = f"Top {K} of {index.ntotal:,} by `{method}`, before re-ranking"
    yield ResultRow(
        operation,
        f"{format_duration(own_seconds)} at recall {recall:.3f}; `faiss.IndexFlat` {format_duration(baseline_seconds)}",
        baseline_seconds / own_seconds,
        4,
        at_least=True,
    )


def _build_corpus(snapshot: Snapshot) -> Corpus:
    return Corpus(snapshot.segments, snapshot.live_masks, snapshot.model.idf)


def _extract_external_examples(
    context: BenchmarkContext, snapshot: Snapshot, column: str
) -> list[RankingExample]:
    """Return examples of real photographs that are not in the collection."""
    photos = sorted(context.data_directory.glob("*/queries/*/*"))
    uploads = [
        models.QueryExample(image=path.read_bytes())
        for path in photos[:: len(photos) // (QUERY_COUNT + 1)][: QUERY_COUNT + 1]
    ]
    return [RankingExample(extracted.columns) for extracted in extract_examples(snapshot, uploads, [column])]


def _get_stored_example(corpus: Corpus, row: int, column: str) -> RankingExample:
    return RankingExample({column: corpus.segments[0].get_column(column)[row]}, address=(0, row))


def _search_top_k(corpus: Corpus, examples: Sequence[RankingExample], method: str) -> Ranking:
    return run_first_stage(corpus, [RankingQuery(examples, method, K)], [K])[0]


def _compute_recall(found: Sequence[Array], true_neighbors: Array) -> float:
    return float(
        np.mean(
            [np.isin(expected, rows).mean() for rows, expected in zip(found, true_neighbors, strict=True)]
        )
    )


def _assert_same_distances(actual: Array, expected: Array) -> None:
    """Check that a baseline computes the same distances; otherwise the time ratio is meaningless."""
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def _select_smallest(distances: Array) -> Array:
    return np.sort(distances[np.argpartition(distances, K)[:K]])


def _build_count_matrix(corpus: Corpus) -> sparse.csr_array:
    codes = concatenate_column(corpus, "codes")
    starts = np.arange(0, codes.size + 1, codes.shape[1], dtype=np.int32)
    counts = sparse.csr_array(
        (np.ones(codes.size, np.float32), codes.ravel().astype(np.int32), starts),
        (len(codes), len(corpus.idf)),
    )
    counts.sum_duplicates()
    return counts


def _build_vsm_baselines(corpus: Corpus, method: str) -> dict[str, Callable[..., Array]]:
    weights = _build_count_matrix(corpus) * corpus.idf
    postings = sparse.csr_array((weights / sparse.linalg.norm(weights, axis=1)[:, None]).T, dtype=np.float32)

    def compute_query_weights(columns: dict[str, Array]) -> tuple[Array, Array]:
        codes, counts = np.unique(columns["codes"], return_counts=True)
        query = (counts * corpus.idf[codes]).astype(np.float32)
        return codes, query / np.linalg.norm(query)

    def search_sparse(columns: dict[str, Array]) -> Array:
        codes, query = compute_query_weights(columns)
        index = postings.indices.dtype  # With any other dtype, SciPy converts the postings on every call.
        row = sparse.csr_array(
            (query, codes.astype(index), np.array([0, len(codes)], index)), (1, len(corpus.idf))
        )
        return _select_smallest(1 - (row @ postings).data)

    def search_dense(columns: dict[str, Array]) -> Array:
        codes, query = compute_query_weights(columns)
        cosines = query @ postings[codes]
        return _select_smallest(1 - cosines[cosines > 0])  # Selection is slow among the many zeros.

    return {"SciPy sparse product": search_sparse, "SciPy postings": search_dense}


def _build_histogram_baselines(corpus: Corpus, method: str) -> dict[str, Callable[..., Array]]:
    """Compute Eq. 11 as a constant per image, plus a correction for the codes that it shares with the query."""
    counts = _build_count_matrix(corpus)
    base_sums = np.add.reduceat(counts.data / (1 + counts.data), counts.indptr[:-1])
    postings = counts.T.tocsr()

    def search(columns: dict[str, Array]) -> Array:
        codes, own = np.unique(columns["codes"], return_counts=True)
        shared = postings[codes]
        query, image = np.repeat(own.astype(np.float32), np.diff(shared.indptr)), shared.data
        shared.data = abs(image - query) / (1 + image + query) - image / (1 + image) - query / (1 + query)
        return (
            _select_smallest(base_sums + np.ones(len(codes), np.float32) @ shared) + (own / (1 + own)).sum()
        )

    return {"SciPy postings": search}


def _build_color64_baselines(corpus: Corpus, method: str) -> dict[str, Callable[..., Array]]:
    index = build_flat_index(concatenate_column(corpus, method), faiss.METRIC_L2)
    return {"`faiss.IndexFlat`": lambda columns: np.sqrt(index.search(columns[method][None], K)[0][0])}


def _build_bin_baselines(corpus: Corpus, method: str) -> dict[str, Callable[..., Array]]:
    """For histograms that sum to 1, the Manhattan distance is 2 minus twice their intersection."""
    shares = concatenate_column(corpus, method).astype(np.float32) / 65535
    index, postings = build_flat_index(shares, faiss.METRIC_L1), sparse.csr_array(shares.T)
    totals = shares.sum(axis=1)

    def search(columns: dict[str, Array]) -> Array:
        query = columns[method].astype(np.float32) / 65535
        bins = np.flatnonzero(query)
        shared = postings[bins]
        shared.data = np.minimum(shared.data, np.repeat(query[bins], np.diff(shared.indptr)))
        return _select_smallest(totals - np.full(len(bins), 2, np.float32) @ shared) + query.sum()

    def search_flat(columns: dict[str, Array]) -> Array:
        return index.search(columns[method][None].astype(np.float32) / 65535, K)[0][0]

    return {"SciPy postings": search, "`faiss.IndexFlat`": search_flat}
