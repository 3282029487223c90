"""The L1 norm and the elastic net, and the base of the functions that lower to `Terms`."""

from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from skadmm.functions.base import Function, validate_weights
from skadmm.functions.terms import Terms, apply_prox, compute_value


class LoweredFunction(Function):
    """A function of the moduli of its argument, evaluated by the kernels of `Terms`."""

    positive: bool

    @abstractmethod
    def _lower(self, shape: tuple[int, ...]) -> tuple[Terms, np.ndarray | slice]:
        """Return the terms, and the order in which they take the elements of a flat argument."""

    def __call__(self, x: np.ndarray) -> float:
        if self.positive and np.any(np.real(x) < 0):
            return np.inf
        terms, order = self._lower(np.shape(x))
        return compute_value(terms, np.abs(x).astype(np.float64, copy=False).ravel()[order])

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        v = np.asarray(v)
        if np.iscomplexobj(v):
            if self.positive:
                raise ValueError("positive=True has no meaning for complex values.")
            return np.sign(v) * self.prox(np.abs(v), step)
        terms, order = self._lower(v.shape)
        ordered, out = np.empty(v.size), np.empty(v.size, np.result_type(v, np.float32))
        apply_prox(terms, float(step), v.astype(np.float64, copy=False).ravel()[order], ordered)
        out[order] = np.maximum(ordered, 0) if self.positive and step == 0 else ordered
        return out.reshape(v.shape)


class L1(LoweredFunction):
    """``Σ weightⱼ |xⱼ| + ½ Σ ridgeⱼ |xⱼ|²``: the L1 norm or, with a ridge, the elastic net.

    The prox of a complex value shrinks its modulus and keeps its phase.

    Parameters
    ----------
    weight, ridge : float or array-like
        Non-negative and finite; broadcast against the argument.
    positive : bool, default=False
        Also require ``x ≥ 0``.
    """

    def __init__(self, weight: ArrayLike = 1.0, *, ridge: ArrayLike = 0.0, positive: bool = False):
        self.weight = validate_weights(weight, "weight")
        self.ridge = validate_weights(ridge, "ridge")
        self.positive = bool(positive)

    def _lower(self, shape: tuple[int, ...]) -> tuple[Terms, np.ndarray | slice]:
        upper = validate_weights(self.weight, "weight", shape)
        lower = np.full(len(upper), np.inf) if self.positive else upper
        return Terms(upper, lower, validate_weights(self.ridge, "ridge", shape)), slice(None)
