"""Exact scikit-learn estimators over one ADMM solver.

The names listed in ``__init__.pyi`` are imported at first use, so that a program loads only the
models that it fits.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# A star import must not load the submodules, whose dependencies are optional.
_SUBMODULES = "constraints", "distributed", "functions", "penalties", "plot", "restoration"
__all__ = [name for name in _names if name not in _SUBMODULES]
