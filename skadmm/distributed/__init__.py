"""Consensus ADMM, for data that does not fit on one machine or may not leave its site."""

from skadmm._pickling import set_public_module
from skadmm.distributed.consensus import ADMMConsensus

__all__ = ["ADMMConsensus"]

set_public_module(ADMMConsensus, __name__)
