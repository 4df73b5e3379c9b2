"""Tables of single layers and their times, in the form that PerfNet's scripts use."""
