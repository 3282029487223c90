"""Report the progress of fits, paths and searches, to a bar and to scikit-learn's callbacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import get_config

from skadmm.problems.linear.problem import Fits
from skadmm.solver import Settings, Trace

_FIRST_STAGE_ITERATIONS = 10
_STEP_ROUNDING = 1e-6  # of a sum of fractional steps


class CallbackMixin:
    """``CallbackSupportMixin``, imported at first use because its package imports rich."""

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Set the callbacks of ``sklearn.callback`` that observe the fit, and return self."""
        return _import_callback_support().CallbackSupportMixin.set_callbacks(self, *callbacks)

    def _set_callbacks(self, callbacks: Any) -> Self:
        return _import_callback_support().CallbackSupportMixin._set_callbacks(self, callbacks)


def _import_callback_support() -> Any:
    from sklearn.callback import _callback_support

    return _callback_support


def has_callbacks(estimator: Any) -> bool:
    """Return whether callbacks are set on `estimator`, or propagated to it."""
    return "_skl_callbacks" in vars(estimator)


@contextmanager
def open_progress_bar(total: int, unit: str, verbose: int) -> Iterator[Callable[[float], object]]:
    """Yield a function that advances a bar, which shows the whole steps if `verbose`."""
    if not verbose:  # even a disabled bar would start tqdm's monitor thread
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    position = _STEP_ROUNDING

    def advance_bar(amount: float) -> None:
        nonlocal position
        position += amount
        bar.update(int(position) - bar.n)

    with tqdm(total=total, unit=unit) as bar:
        yield advance_bar


@contextmanager
def open_task(
    estimator: Any, total: int, unit: str, verbose: int, data: tuple, is_fit: bool = True
) -> Iterator[Callable[..., Any]]:
    """Yield ``advance(amount, get_attributes=None)``, which is true if a callback requests a stop.

    Each whole step is a subtask. `data` is X, y and the sample weights. If `is_fit`, `estimator`
    is fitted when the block ends; `get_attributes` returns the fitted attributes of a step.
    """
    with open_progress_bar(total, unit, verbose) as advance_bar:
        if not has_callbacks(estimator):
            yield lambda amount, _=None: advance_bar(amount)
            return
        X, y, weights = data
        has_weights = weights is not None and not get_config()["enable_metadata_routing"]
        metadata = {"sample_weight": weights} if has_weights else None
        arguments = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
        support, position = _import_callback_support(), _STEP_ROUNDING

        step: Any = None

        def begin_step(index: int) -> Any:
            return index < total and root.subcontext(unit).call_on_fit_task_begin(**arguments)

        def advance_task(amount: float, get_attributes: Callable | None = None) -> bool:
            nonlocal position, step
            advance_bar(amount)
            first, position, is_stopped = int(position), position + amount, False
            for index in range(first, int(position)):
                is_stopped |= step.call_on_fit_task_end(
                    **arguments, reconstruction_attributes=get_attributes
                )
                step = begin_step(index + 1)
            return is_stopped

        with support.callback_management_context(estimator):
            root = support.CallbackSupportMixin._init_callback_context(estimator, "fit", 0, total)
            root.call_on_fit_task_begin(**arguments)
            step = begin_step(0)
            yield advance_task
            if step:
                step.call_on_fit_task_end(**arguments)
            root.call_on_fit_task_end(**arguments, reconstruction_attributes={} if is_fit else None)


def fit_in_stages(
    estimator: Any, problem: Any, X: Any, y: np.ndarray, start: Any, settings: Settings, data: tuple
) -> None:
    """Fit a linear model in warm-started stages of doubling length, each a subtask of `data`."""
    limits, is_stopped = [0, min(_FIRST_STAGE_ITERATIONS, settings.max_iter)], False
    while limits[-1] < settings.max_iter:
        limits.append(min(2 * limits[-1], settings.max_iter))

    def get_attributes(fits: Fits) -> dict[str, Any]:
        (snapshot := copy(estimator))._set_fit(fits, 0, X, y)
        return vars(snapshot)

    def solve_stages(alphas: np.ndarray, start: Any, settings: Settings, trace: Trace) -> Fits:
        nonlocal is_stopped
        counts = 0
        for budget in np.diff(limits).tolist():
            stage = problem.solve(alphas, start, settings._replace(max_iter=budget), trace)
            fits = stage._replace(n_iters=(counts := counts + stage.n_iters))
            start, is_stopped = fits.coefs[0], advance(1, partial(get_attributes, fits))
            if is_stopped or (settings.tol and (stage.converged | (stage.n_iters < budget)).all()):
                break
        return fits

    with open_task(estimator, len(limits) - 1, "stage", 0, data) as advance:
        fits = estimator._fit_model(solve_stages, X, y, start, settings)
    if not is_stopped:
        estimator._warn_if_unconverged(fits, settings)
