"""The roofline features of each job and node."""
