"""The graphical lasso: screening into blocks, ADMM on each, and a Newton polish."""
