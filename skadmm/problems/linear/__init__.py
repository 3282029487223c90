"""Linear models: ``loss(Xw + b) + Σ terms(Dw)``."""
