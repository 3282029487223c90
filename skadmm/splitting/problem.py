"""``min f(x) + g(z)`` subject to ``Ax + Bz = c``, as the two blocks of the ADMM loop."""

import math
from typing import Any

import numpy as np

from skadmm._validation import check_finite_array
from skadmm.linalg.linear_map import VECTOR_COUNT
from skadmm.linalg.memory import require_allocation
from skadmm.splitting.result import Result
from skadmm.splitting.scaling import compute_geometric_mean, estimate_row_norms, is_unbalanced
from skadmm.splitting.subproblem import Subproblem


class Problem:
    """The validated arguments of `solve`, with each row of the constraint times `row_scales`."""

    def __init__(
        self,
        f: Any,
        g: Any,
        A: Any,
        B: Any,
        c: Any,
        x0: Any,
        warm_start: Result | None,
        anderson: int,
    ):
        self.f = Subproblem(f, A, 1.0, ("f", "A", "x"))
        self.g = Subproblem(g, B, -1.0, ("g", "B", "z"))
        self.c = np.zeros(()) if c is None else check_finite_array(c, "c")
        self.x0 = None if x0 is None else np.atleast_1d(check_finite_array(x0, "x0"))
        self.warm_start = warm_start
        self.shape = self._infer_constraint_shape()
        size = math.prod(self.shape)
        require_allocation(
            (VECTOR_COUNT + 2 * anderson) * size,
            f"solve with anderson={anderson} and a constraint of {size:,} elements",
            "Lower anderson, or reduce the problem",
        )
        self.row_scales: Any = 1.0
        #: The row norms after scaling, if they remain unbalanced.
        self.unbalanced_row_norms: np.ndarray | None = None
        #: ``c − Bz`` before the latest z-update, and after it.
        self.previous_b = self._b = self.c

    def update_x(self, target: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
        """Return ``x`` and ``Ax``."""
        x = self.f.minimize(target, rho)
        return x, self.f.map @ x

    def update_z(self, target: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
        """Return ``z`` and ``c − Bz``."""
        z = self.g.minimize(self.c - target, rho)
        self.previous_b, self._b = self._b, self.c - self.g.map @ z
        return z, self._b

    def estimate_rho(self) -> float:
        """Return an initial rho from the curvature of the quadratic functions, or else 1."""
        estimates = [rho for rho in (self.f.balanced_rho, self.g.balanced_rho) if rho > 0]
        return compute_geometric_mean(np.array(estimates)) if estimates else 1.0

    def create_initial_state(self, rho: float) -> np.ndarray:
        """Return the loop's initial state, which is complex if any part of the problem is."""
        if (start := self.warm_start) is not None:
            state = self.c - self.g.map @ start.z + start.multiplier / (self.row_scales * rho)
        else:
            state = np.zeros(self.shape) if self.x0 is None else self.f.map @ self.x0
        # Only a trial step shows whether a user's prox returns complex values. It also starts CG.
        b = self.update_z(state, rho)[1]
        a = self.update_x(2 * b - state, rho)[1]
        return np.array(state, np.result_type(state, a, b), order="C")

    def scale_rows(self, equilibrate: bool) -> None:
        """Set `row_scales` if `equilibrate`, and record the row norms if they stay unbalanced."""
        if not (self.f.map.shape or self.g.map.shape):
            return
        norms = estimate_row_norms([self.f.map, self.g.map], self.c)
        if not is_unbalanced(norms):
            return
        pooled = self.f.pool_row_norms(self.g.pool_row_norms(norms))
        column_shape = (-1,) + (1,) * (len(self.shape) - 1)
        if equilibrate and is_unbalanced(pooled):
            self.row_scales = (compute_geometric_mean(pooled) / pooled).reshape(column_shape)
            self.f.scale_rows(self.row_scales)
            self.g.scale_rows(self.row_scales)
            self.c = self.c * self.row_scales
        if is_unbalanced(norms := norms.reshape(column_shape) * self.row_scales):
            self.unbalanced_row_norms = norms

    def _infer_constraint_shape(self) -> tuple[int, ...]:
        """Return the shape of ``Ax + Bz``, on which all the arguments must agree."""
        shapes = self.f.get_constraint_shapes() | self.g.get_constraint_shapes()
        if self.c.ndim:
            shapes["c"] = self.c.shape
        if self.warm_start is not None:
            shapes["warm_start"] = self.g.get_image_shape(self.warm_start.z.shape, "warm_start")
        elif self.x0 is not None:
            shapes["x0"] = self.f.get_image_shape(self.x0.shape, "x0")
        maps = {"A": self.f.map, "B": self.g.map}
        rows = {name: M.shape[:1] for name, M in maps.items() if M.shape}
        if not (implied := shapes | rows):
            raise ValueError(
                "Cannot infer x.shape from f, g, A, B or c. Pass x0, such as x0=np.zeros(n)."
            )
        shape = next(iter(implied.values()))
        if {*shapes.values()} - {shape} or {*rows.values()} - {shape[:1]} or (rows and shape[2:]):
            listed = ", ".join(f"{value} from {name}" for name, value in implied.items())
            raise ValueError(f"The terms of Ax + Bz = c must have the same shape; got {listed}.")
        return shape
