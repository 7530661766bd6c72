import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from keyblock.search.rerank.feedback import SLACK, fit_direction, fit_svm, stretch_vectors
from tests.search.corpora import draw_clusters, normalize_rows

AXES = np.eye(64, dtype=np.float32)
CANDIDATES = draw_clusters(8, 20).astype(np.float32)


def fit_examples(positives, negatives=(), weights=None):
    examples = np.array([*positives, *negatives], np.float32)
    weights = np.ones(len(examples)) if weights is None else np.array(weights)
    return fit_direction(CANDIDATES, examples, weights, np.arange(len(examples)) >= len(positives))


@given(st.integers(1, 12))
def test_the_svm_agrees_with_a_general_solver(count):
    random = np.random.default_rng(count)
    rows, margins = normalize_rows(0.5 + random.normal(size=(count, 16))), random.uniform(-0.5, 1.5, count)

    def compute_cost(vector):
        return vector @ vector + np.square(np.maximum(margins - rows @ vector, 0)).sum() / SLACK

    actual = fit_svm(rows.astype(np.float32), margins.astype(np.float32))
    assert actual == pytest.approx(minimize(compute_cost, np.zeros(16)).x, abs=1e-3)


def test_the_shared_component_of_the_positives_dominates():
    actual = fit_examples([normalize_rows(AXES[0] + AXES[other]) for other in (1, 2, 3)])
    assert actual[0] > 0.9 and np.linalg.norm(actual) == pytest.approx(1, abs=1e-4)


def test_a_negative_removes_its_component_in_proportion_to_its_weight():
    positives, negatives = [AXES[0]], [normalize_rows(AXES[0] + AXES[1])]
    light, plain, heavy = (
        fit_examples(positives, negatives, [1, weight]) @ negatives[0] for weight in (0.001, 1, 3)
    )
    assert light > 0.6 and light - 0.2 > plain > heavy + 0.2


def test_a_negative_that_is_already_far_changes_nothing():
    assert fit_examples([AXES[0]], [normalize_rows(AXES[5] - AXES[0])]) == pytest.approx(
        fit_examples([AXES[0]])
    )


def test_stretching_increases_the_influence_of_the_direction_on_cosines():
    vectors = normalize_rows(np.array([AXES[0] + AXES[1], AXES[0] + AXES[2], AXES[1] + AXES[2]]))
    actual = stretch_vectors(vectors, AXES[0])
    assert actual[0] @ actual[1:].T == pytest.approx([0.8, 0.1**0.5], abs=1e-4)
