"""`crashline gate`: named checks from a file, held against a baseline."""
