"""Dictionary learning, matrix completion and matrix factorisation."""
