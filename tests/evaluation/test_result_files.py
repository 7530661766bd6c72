import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyblock.evaluation.result_files import format_results_csv, format_results_trec, format_trec_run

RESULT = {"id": "q", "method": "fused", "confidence": 0.5}
FAILED_LINE = {"id": "bad", "error": {"code": "invalid_request", "message": "no examples"}}


def encode_lines(*results):
    return ["".join(json.dumps(result) + "\n" for result in results).encode()]


def read_csv(pieces, kind):
    return list(csv.reader(io.StringIO(b"".join(format_results_csv(pieces, kind)).decode("utf-8-sig"))))


def read_trec_scores(run):
    return [float(line.split()[4]) for line in run.splitlines()]


@given(st.lists(st.sampled_from([2.0, 1.0, 0.25, 1e-20, 0.0, -1.0, -3000.5]), max_size=200))
def test_trec_scores_are_the_matches_and_fall_strictly_in_single_precision(scores):
    scores.sort(reverse=True)
    written = read_trec_scores(format_trec_run("q", ["a"] * len(scores), scores, "fused"))
    assert written == pytest.approx(scores, rel=1e-4, abs=1e-9)
    assert (np.diff(np.array(written, np.float32)) < 0).all()


def test_a_result_stored_without_scores_uses_its_negated_distances():
    pieces = encode_lines(
        RESULT | {"matches": [{"name": "a", "distance": 0.5}, {"name": "b", "distance": 2}]}
    )
    assert read_trec_scores(b"".join(format_results_trec(pieces)).decode()) == [-0.5, -2]
    assert [float(row[-1]) for row in read_csv(pieces, "search")[1:]] == [-0.5, -2]


def test_every_csv_row_has_the_width_of_the_header():
    match = {"name": "a", "distance": 0.5, "score": 1.25}
    rows = read_csv(
        encode_lines(RESULT | {"matches": [match]}, RESULT | {"matches": []}, FAILED_LINE), "search"
    )
    assert rows == [
        ["id", "rank", "name", "distance", "confidence", "error", "score"],
        ["q", "1", "a", "0.5", "0.5", "", "1.25"],
        ["q", "", "", "", "0.5", "", ""],
        ["bad", "", "", "", "", "no examples", ""],
    ]
    assert [len(row) for row in read_csv(encode_lines(FAILED_LINE), "complexity")] == [6, 6]
