"""Convex functions for `skadmm.solve`, each known by its value and its proximal operator."""

from skadmm._pickling import set_public_module
from skadmm.functions.base import Function
from skadmm.functions.box import Box
from skadmm.functions.elementwise import L1
from skadmm.functions.groups import GroupNorm
from skadmm.functions.nuclear import NuclearNorm
from skadmm.functions.pinball import Pinball
from skadmm.functions.quadratic import AffineSet, LeastSquares, Quadratic
from skadmm.functions.stacked import Stacked
from skadmm.functions.total_variation import TotalVariation1D

__all__ = [
    "L1",
    "AffineSet",
    "Box",
    "Function",
    "GroupNorm",
    "LeastSquares",
    "NuclearNorm",
    "Pinball",
    "Quadratic",
    "Stacked",
    "TotalVariation1D",
]

for _name in __all__:
    set_public_module(globals()[_name], __name__)
