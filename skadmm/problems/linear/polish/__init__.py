"""Steps that solve a quadratic subproblem exactly on the active set that ADMM has found."""
