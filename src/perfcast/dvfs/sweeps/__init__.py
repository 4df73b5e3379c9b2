"""Programs measured at several clocks, from each format that people keep them in."""
