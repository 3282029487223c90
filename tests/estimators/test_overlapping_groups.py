"""The two readings of overlapping groups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from structured_cases import make_dataset, make_windows

from skadmm import ADMMGroupLasso, ADMMLasso

READINGS = ["sum", "latent"]


def get_union(groups, chosen):
    return np.unique([column for index in chosen for column in groups[index]])


def test_overlap_must_be_specified():
    with pytest.raises(ValueError, match=r'(?s)overlap="sum".*overlap="latent"'):
        ADMMGroupLasso(groups=make_windows(18)).fit(*make_dataset("plain"))
    with pytest.raises(ValueError, match="'overlap' parameter"):
        ADMMGroupLasso(groups=make_windows(18), overlap=True).fit(*make_dataset("plain"))


@pytest.mark.parametrize("polish", [True, False])
def test_zeros_of_the_sum_are_a_union_of_groups(polish):
    groups = make_windows(102)
    model = ADMMGroupLasso(0.5, groups=groups, overlap="sum", polish=polish).fit(
        *make_dataset("wide")
    )
    dropped = np.setdiff1d(model.groups_, model.active_groups_)
    assert 0 < len(dropped) < len(groups)
    assert_array_equal(np.flatnonzero(model.coef_ == 0), get_union(groups, dropped))
    assert np.abs(model.coef_[model.coef_ != 0]).min() > 1e-7


@pytest.mark.parametrize("polish", [True, False])
def test_latent_support_is_a_union_of_groups(polish):
    groups = make_windows(102)
    model = ADMMGroupLasso(0.5, groups=groups, overlap="latent", polish=polish)
    model.fit(*make_dataset("wide"))
    assert 0 < len(model.active_groups_) < len(groups)
    assert_array_equal(np.flatnonzero(model.coef_), get_union(groups, model.active_groups_))


def test_latent_group_is_not_active_merely_because_others_cover_it():
    groups = {"left": [0, 1], "middle": [1, 2], "right": [2, 3]}
    model = ADMMGroupLasso(
        groups=groups, group_weights=[1, 1, 1], overlap="latent", fit_intercept=False
    )
    model.fit(2 * np.eye(4), [8, 6, 6, 8])
    assert_allclose(model.coef_, [3.2, 2.4, 2.4, 3.2])
    assert model.active_groups_.tolist() == ["left", "right"]


@pytest.mark.parametrize(("overlap", "expected"), [("sum", [3, 0, 0]), ("latent", [3, 4, 0])])
def test_free_and_excluded_groups(overlap, expected):
    model = ADMMGroupLasso(
        groups=[[0, 1], [1, 2]], group_weights=[0, np.inf], overlap=overlap, fit_intercept=False
    )
    assert_allclose(model.fit(np.eye(3), [3, 4, 5]).coef_, expected)


@pytest.mark.parametrize("overlap", READINGS)
def test_special_cases(overlap):
    X, y = make_dataset("plain")
    disjoint = ADMMGroupLasso(0.1, groups=3, overlap=overlap).fit(X, y)
    assert_array_equal(disjoint.coef_, ADMMGroupLasso(0.1, groups=3).fit(X, y).coef_)
    lasso = ADMMGroupLasso(0.1, groups=make_windows(18), l1_ratio=1, overlap=overlap).fit(X, y)
    assert_allclose(lasso.coef_, ADMMLasso(0.1).fit(X, y).coef_, atol=1e-9)


@pytest.mark.parametrize("overlap", READINGS)
def test_constant_columns_are_zero(overlap):
    coef = (
        ADMMGroupLasso(0.01, groups=make_windows(18), overlap=overlap)
        .fit(*make_dataset("singular"))
        .coef_
    )
    assert coef[4] == coef[7] == 0
