"""What every part shares: errors, units, values, and reading and writing files."""
