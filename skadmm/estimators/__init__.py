"""The scikit-learn classes: parameters, validation and fitted attributes. No numerics."""
