"""One reader for each kind of file that a split can be planned from."""
