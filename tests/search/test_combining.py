import numpy as np
import pytest

from keyblock.errors import Invalid
from keyblock.search.corpus import RankingExample
from keyblock.search.index.combining import combine_distances, normalize_weights


@pytest.mark.parametrize(("combine", "expected"), [("sum", 6.5), ("min", 2), ("max", 4.5), ("mean", 3.25)])
def test_weights_count_relative_to_their_mean(combine, expected):
    examples = [RankingExample({}, weight=30), RankingExample({}, weight=10)]
    assert combine_distances([np.array([3.0]), np.array([4.0])], examples, combine) == pytest.approx(
        [expected]
    )


def test_a_negative_example_multiplies_a_distance_by_one_to_five():
    to_positive, to_negative = np.array([0, 0, 1, 1, 1.0]), np.array([0, 1, 1e9, 1, 0.0])
    actual = combine_distances(
        [to_positive, to_negative], [RankingExample({}), RankingExample({}, negative=True)], "sum"
    )
    assert actual == pytest.approx([0, 0, 1, 2, 5])


@pytest.mark.parametrize("combine", ["sum", "min", "max", "mean"])
def test_extreme_weights_leave_distances_finite(combine):
    examples = [
        RankingExample({}, 1e308),
        RankingExample({}, 1e308),
        RankingExample({}, 1e-308),
        RankingExample({}, 1e308, negative=True),
    ]
    assert np.isfinite(combine_distances(np.ones((4, 1)), examples, combine)).all()


@pytest.mark.parametrize("weight", [0, -1, np.inf, np.nan])
def test_a_weight_must_be_a_positive_number(weight):
    with pytest.raises(Invalid, match="weight must be above 0"):
        normalize_weights([RankingExample({}, weight)])


@pytest.mark.parametrize("examples", [[], [RankingExample({}, negative=True)]])
def test_a_query_needs_a_positive_example(examples):
    with pytest.raises(Invalid, match="at least one example that is not negative"):
        normalize_weights(examples)
