"""Accelerators: what they are, the built-in ones, and their YAML."""
