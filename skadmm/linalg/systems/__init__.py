"""The linear systems ``H + DᵀWD``, for a Hessian ``H``, rows ``D`` and diagonal weights ``W``."""
