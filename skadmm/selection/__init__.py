"""Choosing alpha and features: cross-validation, information criteria, stability selection."""
