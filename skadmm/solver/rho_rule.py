"""The rule that adapts rho: keep the relative primal and dual residuals in balance."""

import numpy as np

from skadmm._jit import inner_kernel
from skadmm.solver.vectors import clip

RHO_MIN, RHO_MAX = 1e-10, 1e8
#: The ratio of the iterations at which rho may change. Ever rarer changes preserve convergence.
ADAPTATION_SPACING = 1.3
LONG_RUN = 1000  # iterations

_DEAD_BAND = 3.0  # a change may cost a factorisation, so small ones are not made
_LARGEST_CHANGE = 100.0


@inner_kernel
def clip_rho(rho: float) -> float:
    """Return the nearest rho that the loop supports."""
    return clip(rho, RHO_MIN, RHO_MAX)


@inner_kernel
def propose_rho(
    rho: float, residuals: tuple[float, ...], iteration: int, relaxation: float
) -> float:
    """Return a rho that balances the fields of `Residuals`; `rho` itself if it nearly does."""
    primal, _, dual, _, relative_primal, relative_dual = residuals
    # Residuals at rounding level carry no information about the balance.
    factor = np.sqrt((relative_primal + 1e-15) / (relative_dual + 1e-15))
    # Over-relaxation adds a multiple of the dual residual to the primal one. If that is all of it,
    # the iterate is drifting along a flat direction, and a smaller rho is faster.
    is_drifting = abs(primal - abs(1 - 1 / relaxation) * dual) < 0.02 * dual
    if iteration >= LONG_RUN and is_drifting and factor > 0.1:
        factor = 0.1
    if factor > _DEAD_BAND or factor < 1 / _DEAD_BAND:
        return clip_rho(rho * clip(factor, 1 / _LARGEST_CHANGE, _LARGEST_CHANGE))
    return rho
