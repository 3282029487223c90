"""The public solver: ADMM and Douglas-Rachford splitting on the user's own functions."""

from skadmm.splitting.methods import douglas_rachford, solve
from skadmm.splitting.result import Result

__all__ = ["Result", "douglas_rachford", "solve"]
