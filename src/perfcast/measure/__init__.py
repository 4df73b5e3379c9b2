"""Timing with noise control, and the runtime that is timed."""
