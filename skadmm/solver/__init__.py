"""The one ADMM loop, with its rho rule, residuals and acceleration. It is model-agnostic."""

from skadmm.solver.history import History, Residuals, Trace
from skadmm.solver.loop import CheckResult, Iterate, run_admm
from skadmm.solver.rho_rule import clip_rho
from skadmm.solver.settings import Settings

__all__ = [
    "CheckResult",
    "History",
    "Iterate",
    "Residuals",
    "Settings",
    "Trace",
    "clip_rho",
    "run_admm",
]
