"""Fitting, scoring and storing models. Predicting needs NumPy alone."""
