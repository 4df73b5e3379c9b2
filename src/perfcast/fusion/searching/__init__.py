"""Chooses cuts, tiles and overlap modes together."""
