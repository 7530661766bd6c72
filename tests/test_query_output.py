import pytest

from keyblock.cli.query_output import (
    format_complexity,
    format_confidence,
    format_percentile,
    print_search_result,
)
from keyblock.collection.query.models import SearchResult


@pytest.mark.parametrize(
    ("format_value", "value", "expected"),
    [
        (format_confidence, 1.575e-05, "0.00 (poor)"),
        (format_confidence, 0.399, "0.40 (fair)"),
        (format_confidence, 0.91234, "0.91 (good)"),
        (format_complexity, 12671.4, "12,700"),
        (format_complexity, 43.27, "43"),
        (format_complexity, 2.118, "2.1"),
        (format_complexity, None, "-"),
        (format_percentile, 0.2, "simpler than 99%"),
        (format_percentile, 71.6, "more complex than 72%"),
        (format_percentile, None, "-"),
    ],
)
def test_values_are_rounded_and_explained(format_value, value, expected):
    assert format_value(value) == expected


@pytest.mark.parametrize(
    ("score", "expected_row"), [(-0.5, ["21", "0.500", "a.jpg"]), (0.75, ["21", "0.500", "0.750", "a.jpg"])]
)
def test_the_score_is_printed_where_it_is_not_the_negated_distance(capsys, score, expected_row):
    result = SearchResult(
        matches=[{"name": "a.jpg", "distance": 0.5, "score": score}],
        examples=[{"complexity": None, "percentile": None, "reason": "Too few images."}],
        confidence=0.5,
        method="fused",
    )
    print_search_result(result, ["query.jpg"], offset=20, is_filtered=False)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == expected_row
    assert "Too few images." in lines and "method fused, confidence 0.50 (fair)" in lines
