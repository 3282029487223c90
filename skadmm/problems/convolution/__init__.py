"""Convolutional sparse coding: ADMM on all the shifts, and a Newton polish on a working set."""
