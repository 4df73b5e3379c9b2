"""Stacks of layers run tile by tile: regions, caches, placement and copies."""
