"""A report on the terminal, and in each file format."""
