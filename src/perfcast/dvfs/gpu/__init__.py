"""Measuring a real GPU through NVML, and putting its clocks back."""
