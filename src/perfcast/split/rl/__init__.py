"""SplitRL: its data preparation, its environment and its learned policy."""
