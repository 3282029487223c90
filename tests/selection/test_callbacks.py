"""scikit-learn's callbacks, and the progress bars."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV

import skadmm
from skadmm import ADMMLasso

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")


class Recorder(FitCallback):
    """Records the hooks, and requests a stop once `max_end_count` tasks have ended."""

    def __init__(self, max_end_count=np.inf):
        self.events, self.models, self.max_end_count = [], [], max_end_count

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(f"end {context.task_name}")
        self.models.append(fitted_estimator)
        return len(self.models) >= self.max_end_count

    def teardown(self, estimator, context):
        self.events.append("teardown")


@pytest.mark.parametrize(
    ("model", "unit", "count"),
    [
        (skadmm.ADMMElasticNetCV(l1_ratio=[0.5, 1], alphas=10, cv=3), "fold", 6),
        (skadmm.ADMMPathCV(ADMMLasso(), early_stopping=True, alphas=40), "fold", 5),
        (skadmm.ADMMPathIC(ADMMLasso(), alphas=7), "alpha", 7),
        (skadmm.ADMMStabilitySelection(ADMMLasso(), n_subsamples=4), "half", 4),
    ],
)
def test_searches_report_each_step(wide_data, model, unit, count):
    clone(model).set_callbacks(recorder := Recorder()).fit(*wide_data)
    steps = [f"begin {unit}", f"end {unit}"] * count
    assert recorder.events == ["setup", "begin fit", *steps, "end fit", "teardown"]
    assert recorder.models[-1].get_support()[:2].all()


def test_a_fit_reports_its_stages_and_can_be_stopped(wide_data):
    model = ADMMLasso(0.01, polish=False)
    observed = clone(model).set_callbacks(recorder := Recorder()).fit(*wide_data)
    assert observed.converged_
    assert_allclose(observed.coef_, model.fit(*wide_data).coef_, atol=1e-3)
    assert [stage.n_iter_ for stage in recorder.models[:3]] == [10, 20, 40]
    assert recorder.models[0].score(*wide_data) < recorder.models[-1].score(*wide_data)
    stopped = model.set_callbacks(Recorder(2)).fit(*wide_data)
    assert (stopped.n_iter_, stopped.converged_) == (20, False)


def test_a_callback_stops_a_path(wide_data):
    path = ADMMLasso().set_callbacks(Recorder(10)).path(*wide_data)
    assert 10 <= len(path.alphas) < 20
    assert_allclose(path.coefs, ADMMLasso().path(*wide_data, alphas=path.alphas).coefs, atol=1e-8)


def test_a_failed_fit_tears_its_callbacks_down(wide_data):
    search = skadmm.ADMMPathCV(ADMMLasso(), scoring=lambda *_: np.nan, alphas=2)
    with pytest.raises(ValueError, match="No alpha has a finite score"):
        search.set_callbacks(recorder := Recorder()).fit(*wide_data)
    assert recorder.events[-1] == "teardown"
    assert not hasattr(search, "_callback_fit_ctx")


@pytest.mark.filterwarnings("error")
def test_scikit_learn_callbacks(wide_data):
    monitor = ScoringMonitor(scoring_train="r2")
    model = ADMMLasso(0.1).set_callbacks(monitor).fit(*wide_data)
    assert monitor.get_logs().train_scores[-1]["r2"] == pytest.approx(model.score(*wide_data))
    pytest.importorskip("rich")
    search = GridSearchCV(ADMMLasso(), {"alpha": [0.1, 9]}, cv=2)
    search.set_callbacks(ProgressBar(max_propagation_depth=None)).fit(*wide_data)
    assert search.best_params_ == {"alpha": 0.1}


def test_progress_bars_count_whole_steps(wide_data, capsys):
    X, y = wide_data
    ADMMLasso(verbose=1).path(X, np.c_[y, -y, 2 * y], alphas=10)
    counts = re.findall(r"(\S+)/10\S* ", capsys.readouterr().err)
    assert counts[-1] == "10"
    assert all(map(str.isdigit, counts))
