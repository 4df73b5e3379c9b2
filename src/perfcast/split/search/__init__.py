"""Exact searches for the best cuts. They take costs and return placements."""
