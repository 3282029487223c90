"""Losses, as functions of the linear predictor. They never see X."""
