"""The papers' figures on the Wang set, measured through the command line."""

import json
from statistics import mean, median

import pytest
from scipy.stats import spearmanr

from keyblock import Keyblock


def get_class(name):
    return name.split("/")[-2]


def compute_average_precision(hits):
    ranks = [rank for rank, hit in enumerate(hits, 1) if hit]
    return mean(hit_count / rank for hit_count, rank in enumerate(ranks, 1))


@pytest.fixture(scope="module")
def results_by_method(wang, command, data, tmp_path_factory):
    """Return, by method, each query's complexity and whether each match is relevant."""
    directory = tmp_path_factory.mktemp("batch")
    lines = [
        {"id": f"{method}:{path}", "examples": [{"path": str(path)}], "method": method, "k": 790}
        for method in ("vsm", "histogram", "auto")
        for path in sorted(data.glob("wang/queries/*/*"))
    ]
    (directory / "queries.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command("batch", wang.name, directory / "queries.jsonl", "--output", directory / "results.jsonl")
    results = {}
    for result in map(json.loads, (directory / "results.jsonl").read_text().splitlines()):
        method, _, query = result["id"].partition(":")
        hits = [get_class(match["name"]) == get_class(query) for match in result["matches"]]
        results.setdefault(method, []).append((result["examples"][0]["complexity"], hits))
    return results


@pytest.mark.parametrize(("method", "minimum"), [("vsm", 0.48), ("histogram", 0.44), ("auto", 0.80)])
def test_mean_average_precision_reaches_its_minimum(results_by_method, method, minimum):
    assert len(results_by_method[method]) == 210
    assert mean(compute_average_precision(hits) for _, hits in results_by_method[method]) >= minimum


def test_complex_queries_retrieve_worse(results_by_method):
    complexities, hits = zip(*results_by_method["histogram"], strict=True)
    assert spearmanr(complexities, [sum(query_hits[:20]) for query_hits in hits]).statistic <= -0.3


@pytest.mark.parametrize("copies", [1, 2])
def test_indexed_images_are_as_complex_as_external_ones(data, tmp_path, copies):
    photos = sorted(data.glob("wang/database/*/*"))
    with Keyblock(tmp_path) as library:
        collection = library.collection("wang")
        collection.add_bytes(
            (f"{copy}/{path.name}", path.read_bytes()) for copy in range(copies) for path in photos
        )
        collection.train(codebook_size=395)
        indexed = median(image.complexity for image in collection.images())
        external = median(
            collection.complexity(path).examples[0].complexity for path in data.glob("wang/queries/*/*")
        )
    assert indexed == pytest.approx(external, rel=0.25)
