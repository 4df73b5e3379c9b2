"""The ways to estimate a whole surface, and the file that holds a trained one."""
