"""The fused and the generalized lasso."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.image import grid_to_graph
from structured_cases import compute_objectives, make_dataset, make_differences

from skadmm import ADMMFusedLasso, ADMMGeneralizedLasso, ADMMLasso


@pytest.mark.parametrize(
    ("alpha", "l1_ratio", "expected"),
    [(1, 0, [0.5, 0.5, 2.5, 2.5]), (2, 0.5, [0, 0, 1.5, 1.5]), (1, 1, [0, 0, 2, 2])],
)
def test_closed_forms(alpha, l1_ratio, expected):
    model = ADMMFusedLasso(alpha, l1_ratio=l1_ratio, fit_intercept=False)
    assert_allclose(model.fit(2 * np.eye(4), [0, 0, 6, 6]).coef_, expected, rtol=1e-13)


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("kind", ["plain", "wide", "collinear"])
def test_ties_and_zeros_are_exact(kind, polish):
    coef = ADMMFusedLasso(0.2, polish=polish).fit(*make_dataset(kind)).coef_
    for values in (coef, np.diff(coef)):
        assert 0 < np.count_nonzero(values) < len(values)
        assert np.abs(values[values != 0]).min() > 1e-6


@pytest.mark.parametrize("polish", [True, False])
def test_trend_is_straight_between_knots(polish):
    X, y = make_dataset("plain")
    D = make_differences(X.shape[1], 2)
    bends = np.abs(D @ ADMMGeneralizedLasso(0.5, penalty_matrix=D, polish=polish).fit(X, y).coef_)
    assert (bends < 1e-13).sum() >= 5
    assert ((bends < 1e-13) | (bends > 1e-4)).all()


def test_long_cubic_trend():
    rng, size = np.random.default_rng(0), 400
    y = np.sin(np.linspace(0, 9, size)) + 0.2 * rng.normal(size=size)
    model = ADMMGeneralizedLasso(1.0, penalty_matrix=sparse.csr_array(make_differences(size, 3)))
    value, least = compute_objectives(model.fit(sparse.eye_array(size), y), np.eye(size), y)
    assert value <= least * (1 + 1e-6)


def test_every_spelling_of_a_graph_agrees():
    X, y = make_dataset("plain")
    frame = pd.DataFrame(X, columns=[f"c{j}" for j in range(18)])
    adjacency = grid_to_graph(3, 6)
    pairs = np.column_stack(sparse.triu(adjacency, 1).nonzero())
    incidence = np.eye(18)[pairs[:, 0]] - np.eye(18)[pairs[:, 1]]
    D = np.vstack([incidence, np.eye(18)]) / 2
    expected = ADMMGeneralizedLasso(0.1, penalty_matrix=D).fit(X, y).coef_
    names = [(f"c{j}", f"c{i}") for i, j in pairs]
    for edges in (adjacency, pairs.astype(np.uint8), [*pairs.tolist(), (2, 2)], names, set(names)):
        assert_allclose(ADMMFusedLasso(0.1, edges=edges).fit(frame, y).coef_, expected, atol=1e-10)


def test_special_cases_are_the_lasso():
    X, y = make_dataset("singular")
    X = X[:, 1:-1]
    expected = ADMMLasso(0.05).fit(X, y).coef_
    for model in (
        ADMMFusedLasso(0.1, edges=[]),
        ADMMGeneralizedLasso(0.05),
        ADMMGeneralizedLasso(0.05, penalty_matrix=-np.eye(16, dtype=int)),
        ADMMGeneralizedLasso(0.05, penalty_matrix=np.eye(20, 16, dtype=bool)),
    ):
        coef = model.fit(X, y).coef_
        assert_allclose(coef, expected, atol=1e-10)
        assert_array_equal(coef == 0, expected == 0)


def test_zero_matrix_gives_least_squares():
    X, y = make_dataset("plain")
    model = ADMMGeneralizedLasso(penalty_matrix=np.zeros((2, 18)), fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, np.linalg.lstsq(X, y)[0], atol=1e-10)


def test_untidy_sparse_matrix_is_read_and_left_alone():
    X, y = make_dataset("plain")
    D = sparse.csr_array(([1.0, -0.5, -0.5, 0.0], [7, 2, 2, 0], [0, 4]), shape=(1, 18))
    coef = ADMMGeneralizedLasso(10.0, penalty_matrix=D).fit(X, y).coef_
    assert coef[2] == coef[7]
    assert_array_equal(D.indices, [7, 2, 2, 0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ADMMFusedLasso(edges=[0, 1, 2]), "edges must be a list of pairs"),
        (ADMMFusedLasso(edges=[(0, 1), (2,)]), "edges must be a list of pairs"),
        (ADMMFusedLasso(edges=[(0, 18)]), "18 is not one of the 18 columns"),
        (ADMMFusedLasso(edges=np.array([(-1, 2)])), "-1 is not one of"),
        (ADMMFusedLasso(edges=[(0, 0.5)]), "0.5 is not one of"),
        (ADMMFusedLasso(edges=[("a", "b")]), "names if X is a DataFrame"),
        (ADMMFusedLasso(edges=sparse.csr_array(make_differences(18))), "adjacency matrix"),
        (ADMMGeneralizedLasso(penalty_matrix=np.eye(17)), "penalty_matrix has shape"),
        (ADMMGeneralizedLasso(penalty_matrix=np.ones(18)), "penalty_matrix must be a 2-D"),
        (ADMMGeneralizedLasso(penalty_matrix=np.full((1, 18), np.nan)), "finite"),
    ],
)
def test_bad_structure_is_explained(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*make_dataset("plain"))
