"""Networks that run over time, one step after another."""
