"""Devices learnt from tables of layer timings, or from a data sheet."""
