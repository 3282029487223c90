"""The design matrix: products with X and with subsets of its columns, without a copy of X."""

from skadmm.linalg.design.columns import Columns
from skadmm.linalg.design.matrix import Design

__all__ = ["Columns", "Design"]
