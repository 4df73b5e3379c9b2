"""Profiler traces: time by kernel and by phase."""
