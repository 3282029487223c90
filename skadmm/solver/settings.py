"""The options that every model passes to the solver."""

from typing import NamedTuple


class Settings(NamedTuple):
    """Solver options. The first seven are the estimators' parameters of the same names."""

    rho: float | None = None  # None lets the model choose
    adaptive_rho: bool = True
    relaxation: float = 1.7
    polish: bool = True
    tol: float = 1e-6
    max_iter: int = 100_000
    verbose: int = 0
    anderson: int = 0  # past steps that Anderson acceleration mixes; 0 turns it off
    min_interval: int = 5  # iterations between checks at first ...
    max_interval: int = 100  # ... and in a long run
    min_iter: int = 0
