"""One module for each kind of work. Its `measure` yields the rows of the table."""
