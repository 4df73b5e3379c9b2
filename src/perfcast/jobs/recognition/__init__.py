"""Which application a job ran, told from its metrics."""
