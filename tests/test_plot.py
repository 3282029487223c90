"""The plots draw the numbers that they are given."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_small_regression
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skadmm import (
    ADMMElasticNetCV,
    ADMMGraphicalLasso,
    ADMMGroupLasso,
    ADMMLasso,
    ADMMLassoCV,
    ADMMLogisticRegression,
    ADMMPathCV,
    ADMMPathIC,
    ADMMStabilitySelection,
    GroupedPipeline,
    get_iteration_count,
)
from skadmm.plot import (
    plot_coefficients,
    plot_convergence,
    plot_cv,
    plot_grid_search,
    plot_path,
    plot_stability,
)

NAMES = [r"$\oops$", "_hidden", "c", "d", "5% & $", "f"]


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_bars(ax):
    ax.figure.canvas.draw()  # fails if a name is parsed as mathematics
    labels = [text.get_text() for text in ax.get_yticklabels()]
    return dict(zip(labels, [bar.get_width() for bar in ax.patches], strict=True))


def test_convergence():
    model, (_, ax) = (
        ADMMLasso(0.1, polish=False, rho=1e3).fit(*make_small_regression()),
        plt.subplots(),
    )
    assert plot_convergence(model, ax=ax) is ax
    for line, key in zip(ax.lines[:3], ["primal_residual", "dual_residual", "rho"], strict=True):
        assert_array_equal(line.get_ydata(), model.history_[key])
    with pytest.raises(NotFittedError):
        plot_convergence(ADMMLasso())


def test_convergence_shows_the_gap_the_tolerance_and_the_polish():
    model = ADMMLasso(0.1, tol=1e-7).fit(*make_small_regression())
    ax, history = plot_convergence(model), model.history_
    assert ax.lines[-1].get_ydata()[0] == 1e-7
    expected = max(history.dual_gap[-1] / history.objective[-1], np.finfo(float).eps)
    assert ax.lines[3].get_ydata()[-1] == expected
    positions = [segment[0, 0] for segment in ax.collections[0].get_segments()]
    assert_array_equal(positions, np.unique(history.iteration[history.polished]))

    del history["dual_gap"], history["polished"]  # as in a pickle from 0.2.0
    ax = plot_convergence(history)
    assert (len(ax.lines), len(ax.collections)) == (3, 0)


def test_path_shows_names_as_plain_text():
    X, y = make_small_regression()
    path = ADMMLasso().path(pd.DataFrame(X, columns=NAMES), y, alphas=[3, 1, 0.1, 0])
    ax = plot_path(path, max_labels=3)
    ax.figure.canvas.draw()
    assert get_legend_labels(ax) == [NAMES[i] for i in (1, 0, 4)]
    assert_array_equal(ax.lines[-1].get_ydata(), path.coefs[4])
    with pytest.raises(ValueError, match="2 outputs"):
        plot_path(ADMMLasso().path(X, np.column_stack([y, y])))


def test_cv_marks_both_choices():
    search = ADMMLassoCV(eps=1e-4).fit(*make_small_regression(noise=1))
    curve, best, simplest = plot_cv(search).lines
    assert_allclose(curve.get_ydata(), search.mse_path_.mean(axis=1))
    assert (best.get_xdata()[0], simplest.get_xdata()[0]) == (search.alpha_, search.alpha_1se_)


def test_pipelines_and_grid_searches_are_unwrapped():
    pipeline = make_pipeline(StandardScaler(), ADMMLassoCV(eps=1e-4)).fit(
        *make_small_regression(noise=1)
    )
    assert plot_cv(pipeline).lines[1].get_xdata()[0] == pipeline[-1].alpha_
    search = GridSearchCV(make_pipeline(ADMMLasso()), {"admmlasso__alpha": [0.1]}).fit(
        *make_small_regression()
    )
    expected = search.best_estimator_[-1].history_.rho
    assert_array_equal(plot_convergence(search).lines[2].get_ydata(), expected)


def test_standardised_plots_do_not_depend_on_units():
    X, y = make_small_regression()
    groups, scaled = ["_a", "$b$", "$b$", "c", "_a", "c"], X / X.std(axis=0)
    reference = ADMMGroupLasso(0.1, groups=groups).fit(scaled, y)
    model = ADMMGroupLasso(0.1, groups=groups, standardize=True)
    X = X * [1e3, 1e3, 1, 1e-6, 1, 1]
    actual = plot_path(model.path(X, y, alphas=5))
    expected = plot_path(reference.path(scaled, y, alphas=5))
    assert get_legend_labels(actual) == get_legend_labels(expected) == ["$b$", "_a", "c"]
    for line, expected_line in zip(actual.lines, expected.lines, strict=True):
        assert_allclose(line.get_ydata(), expected_line.get_ydata(), atol=1e-3)
    assert len({(line.get_color(), line.get_label()) for line in actual.lines}) == 3

    ax = plot_coefficients(model.fit(X, y), feature_names=NAMES, max_features=3)
    assert get_bars(ax) == pytest.approx({NAMES[i]: reference.coef_[i] for i in (1, 0, 4)}, 1e-3)
    assert (ax.get_xlabel(), get_legend_labels(ax)) == ("standardised coefficient", ["$b$", "_a"])


@pytest.mark.parametrize("eps", [0.7, 0.1, 0.02, 1e-6])
def test_path_labels_do_not_overlap(eps):
    path = ADMMLasso().path(*make_small_regression(), alphas=5, eps=eps)
    ax = plot_path(path)
    ax.figure.canvas.draw()
    labels = [text for text in ax.get_xticklabels(which="both") if text.get_text()]
    low, high = sorted(ax.get_xlim())
    boxes = [text.get_window_extent() for text in labels if low <= text.get_position()[0] <= high]
    assert len(boxes) >= 2
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1


def test_coefficients_take_names_from_a_sparse_pipeline():
    X = pd.DataFrame({r"$\a$": list("pqpqpq"), "b": list("rrssss")})
    model = GroupedPipeline(OneHotEncoder(), ADMMGroupLasso(0.1)).fit(X, [0, 1] * 3)
    # w = (−a, a) minimises ½ (0.5 − a)² + 0.2 a.
    assert get_bars(plot_coefficients(model)) == pytest.approx(
        {r"$\a$_p": -0.3, r"$\a$_q": 0.3}, 1e-3
    )
    assert get_bars(plot_coefficients(model.fit(X, np.ones(6)))) == {}
    with pytest.raises(ValueError, match="1 names, but X has 4"):
        plot_coefficients(model, feature_names=["a"])


def test_cv_has_a_curve_for_each_l1_ratio():
    search = ADMMElasticNetCV(l1_ratio=[0.1, 1], alphas=20).fit(*make_small_regression(noise=3))
    curves = {line.get_label()[:12]: line for line in plot_cv(search).lines}
    for index, label in enumerate(["l1_ratio = 0", "l1_ratio = 1"]):
        assert_allclose(curves[label].get_xdata(), search.alphas_[index])
        assert_allclose(curves[label].get_ydata(), search.mse_path_[index].mean(axis=1))


def test_grid_search_averages_over_other_parameters():
    grid = {"alpha": [1, 0.1, 0.01], "polish": [True, False], "rho": ["auto", 1e3]}
    search = GridSearchCV(
        make_pipeline(ADMMLasso()),
        {f"admmlasso__{name}": values for name, values in grid.items()},
        scoring={"r2": "r2", r"$\n$": get_iteration_count},
        refit=False,
        cv=2,
    ).fit(*make_small_regression())
    axes = plot_grid_search(search, hue="rho")
    axes[0].figure.canvas.draw()
    assert get_legend_labels(axes[-1]) == ["auto", "1000"]
    for ax, key in zip(axes, ["test_r2", r"test_$\n$", "fit_time"], strict=True):
        expected = search.cv_results_[f"mean_{key}"].reshape(3, 2, 2).mean(axis=1)
        assert_allclose([line.get_ydata() for line in ax.lines], expected[::-1].T)
    (ax,) = plot_grid_search(search, "rho", scores=["r2"])
    assert [text.get_text() for text in ax.get_xticklabels()] == ["auto", "1000"]
    with pytest.raises(ValueError, match=r"x must identify one of .*; got 'tol'"):
        plot_grid_search(search, "tol")
    with pytest.raises(ValueError, match="call plot_grid_search"):
        plot_cv(search)


@pytest.mark.parametrize(
    "search",
    [
        ADMMLassoCV(standardize=True),
        ADMMLassoCV(standardize=True, max_features=3),
        ADMMPathIC(ADMMLasso(standardize=True)),
    ],
)
@pytest.mark.filterwarnings("ignore:The best alpha")
def test_path_of_a_fitted_search(search):
    X, y = make_small_regression(noise=1)
    pipeline = make_pipeline(StandardScaler(with_std=False), search)
    ax = plot_path(pipeline.fit(pd.DataFrame(X, columns=NAMES), y))
    *curves, marker = ax.lines
    assert marker.get_xdata()[0] == search.alpha_ in curves[0].get_xdata()
    coefs = ADMMLasso(standardize=True).path(X, y, alphas=curves[0].get_xdata()).coefs
    expected = coefs * X.std(axis=0)[:, None]
    assert len(curves) == expected.any(axis=1).sum()
    for line in curves:
        assert_allclose(line.get_ydata(), expected[NAMES.index(line.get_label())], atol=1e-6)


def test_cv_names_the_scorer_and_counts_columns():
    X, y = make_small_regression()
    search = ADMMPathCV(ADMMLogisticRegression(), alphas=[9, 0.03], scoring="roc_auc", cv=2)
    with pytest.warns(UserWarning, match="smallest"):
        ax = plot_cv(search.fit(X, y > np.median(y)))
    assert ax.get_ylabel() == "held-out roc auc"
    (top,) = ax.child_axes
    assert_array_equal(top.get_xticks(), [9, 0.03])
    assert [text.get_text() for text in top.get_xticklabels()] == ["0", str(search.n_nonzero_[1])]


def test_stability_has_a_bar_for_each_feature_or_group():
    X, y = make_small_regression()
    selector = ADMMStabilitySelection(ADMMLasso(), n_subsamples=4, max_features=2, random_state=0)
    pipeline = make_pipeline(selector, ADMMLasso()).fit(pd.DataFrame(X, columns=NAMES), y)
    pairs = zip(NAMES, selector.selection_probabilities_, strict=True)
    assert get_bars(plot_stability(pipeline)) == {name: value for name, value in pairs if value}
    selector.set_params(estimator=ADMMGroupLasso(groups=list("aabbcc")), max_features=1)
    assert get_bars(plot_stability(selector.fit(X, y))) == {"a": 1}


@pytest.mark.parametrize("plot", [plot_path, plot_coefficients])
def test_a_graphical_lasso_is_rejected_by_name(plot):
    X, _ = make_small_regression()
    model = ADMMGraphicalLasso(0.5)
    for source in make_pipeline(StandardScaler(), model).fit(X), model, model.path(X, alphas=2):
        with pytest.raises(TypeError, match=rf"{plot.__name__} .* has precision matrices"):
            plot(source)
